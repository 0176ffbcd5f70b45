//! Imports curl commands.

mod shell;

use corewise_model::refuse;
use corewise_model::text::BadInput;

use crate::draft::{BAD_URL, Draft, MAX_OUTPUT_BYTES, TOO_LARGE};
use crate::request::{Body, FORM, JSON, Part, Request};
use crate::url::{Url, append_query, encode_component};

/// The long names of the short options that matter here.
const SHORT_OPTIONS: &str = "X=request H=header d=data F=form b=cookie u=user A=user-agent e=referer G=get L=location \
    I=head T=upload-file r=range o=output w=write-out m=max-time c=cookie-jar D=dump-header x=proxy U=proxy-user \
    E=cert K=config C=continue-at y=speed-time Y=speed-limit z=time-cond k=insecure :=next";
/// The options with a value that shape the request.
const REQUEST_OPTIONS: &str = "request header data data-raw data-binary data-ascii data-urlencode json form \
    form-string cookie user user-agent referer upload-file range url url-query oauth2-bearer";
/// The options with a value that concern only curl's output and patience.
const IGNORED_OPTIONS: &str = "output output-dir write-out max-time connect-timeout cookie-jar dump-header retry \
    retry-delay retry-max-time max-redirs speed-time speed-limit stderr trace trace-ascii keepalive-time max-filesize";
/// The options with a value that a workload file has no key for.
const UNSUPPORTED_OPTIONS: &str = "proxy proxy-user proxy-header noproxy socks5 socks5-hostname cert cert-type key \
    key-type pass cacert capath ciphers tls-max config continue-at time-cond resolve connect-to interface unix-socket \
    limit-rate aws-sigv4 netrc-file request-target pinnedpubkey proto variable";
const UNSUPPORTED_SWITCHES: &str = "insecure digest ntlm negotiate netrc http2 http2-prior-knowledge http3";

pub fn is_curl(program: &str) -> bool {
    matches!(program.rsplit(['/', '\\']).next(), Some("curl" | "curl.exe"))
        && !program.contains("://")
        && (!program.starts_with('/') || program.contains("/bin/"))
}

fn is_among(list: &str, name: &str) -> bool {
    list.split(' ').any(|listed| listed == name)
}

pub fn read(script: &str, draft: &mut Draft) -> Result<(), BadInput> {
    draft.result.format = "curl".to_owned();
    let (mut requests, mut size) = (Vec::new(), 0);
    for words in shell::commands(script, &mut draft.placeholders)? {
        let mut words = words.into_iter().skip_while(|word| word == "$");
        if !words.next().is_some_and(|program| is_curl(&program)) {
            continue;
        }
        for options in options(words)?.split(|(name, _)| name == "next") {
            let mut command = Command::default();
            options.iter().for_each(|(name, value)| command.apply(name, value, draft));
            if command.urls.is_empty() {
                draft.skip(BAD_URL, "");
            }
            for url in &command.urls {
                match Url::parse(url).map(|url| command.request(url)) {
                    Some(request) => {
                        size += request.size();
                        requests.push(request);
                    }
                    None => draft.skip(BAD_URL, ""),
                }
                if size > MAX_OUTPUT_BYTES {
                    return refuse!("{TOO_LARGE}");
                }
            }
        }
    }
    draft.add_for_main_host(requests)
}

/// Each option by its long name, with its value. A URL is the option `url`.
fn options(mut words: impl Iterator<Item = String>) -> Result<Vec<(String, String)>, BadInput> {
    let takes_value =
        |name: &str| [REQUEST_OPTIONS, IGNORED_OPTIONS, UNSUPPORTED_OPTIONS].iter().any(|list| is_among(list, name));
    let mut options = Vec::new();
    while let Some(word) = words.next() {
        let mut value = |name: &str, attached: &str| match attached {
            _ if !takes_value(name) => Ok(String::new()),
            "" => words.next().map_or_else(|| refuse!("curl's option --{name} needs a value"), Ok),
            _ => Ok(attached.to_owned()),
        };
        if let Some(long) = word.strip_prefix("--") {
            let (name, attached) = long.split_once('=').unwrap_or((long, ""));
            options.push((name.to_owned(), value(name, attached)?));
        } else if let Some(letters) = word.strip_prefix('-') {
            for (at, letter) in letters.char_indices() {
                let long = SHORT_OPTIONS.split(' ').find_map(|pair| pair.strip_prefix(letter)?.strip_prefix('='));
                let Some(name) = long else { continue };
                options.push((name.to_owned(), value(name, &letters[at + 1..])?));
                if takes_value(name) {
                    break;
                }
            }
        } else {
            options.push(("url".to_owned(), word));
        }
    }
    Ok(options)
}

#[derive(Default)]
struct Command {
    urls: Vec<String>,
    method: Option<String>,
    headers: Vec<(String, String)>,
    /// Headers that options imply, and that `--header` overrides.
    default_headers: Vec<(&'static str, String)>,
    user: Option<String>,
    data: Vec<String>,
    query: Vec<String>,
    file: Option<String>,
    /// Each `--form`, with whether its value is taken as it is.
    form: Vec<(String, bool)>,
    is_upload: bool,
    is_get: bool,
    follows_redirects: bool,
}

impl Command {
    fn apply(&mut self, name: &str, value: &str, draft: &mut Draft) {
        let mut imply = |header, value: &str| self.default_headers.push((header, value.to_owned()));
        match name {
            "user-agent" => imply("User-Agent", value),
            "referer" => imply("Referer", value),
            "range" => imply("Range", &format!("bytes={value}")),
            "oauth2-bearer" => imply("Authorization", &format!("Bearer {value}")),
            "compressed" => imply("Accept-Encoding", "gzip, br, zstd"),
            "json" => ["Content-Type", "Accept"].into_iter().for_each(|header| imply(header, JSON)),
            _ => {}
        }
        let mut unsupported = || draft.omit("curl options that a workload file has no key for", &format!("--{name}"));
        match name {
            "url" => self.urls.push(without_glob_escapes(value)),
            "request" => self.method = Some(value.to_owned()),
            "head" => self.method = Some("HEAD".to_owned()),
            "get" => self.is_get = true,
            "location" | "location-trusted" => self.follows_redirects = true,
            "user" => self.user = Some(value.to_owned()),
            "header" => match value.split_once(':') {
                Some((name, value)) => self.headers.push((name.trim().to_owned(), value.trim().to_owned())),
                None if value.starts_with('@') => unsupported(),
                None => {}
            },
            "cookie" if value.contains('=') => self.headers.push(("Cookie".to_owned(), value.to_owned())),
            "cookie" => unsupported(),
            "data-raw" => self.data.push(value.to_owned()),
            "data" | "data-ascii" | "data-binary" | "json" => match value.strip_prefix('@') {
                Some("-") => unsupported(),
                Some(path) => self.file = Some(path.to_owned()),
                None => self.data.push(value.to_owned()),
            },
            "data-urlencode" | "url-query" => {
                let list = if name == "url-query" { &mut self.query } else { &mut self.data };
                match value.split_once('=') {
                    Some(("", content)) => list.push(encode_component(content)),
                    Some((name, content)) => list.push(format!("{name}={}", encode_component(content))),
                    None if value.contains('@') => unsupported(),
                    None => list.push(encode_component(value)),
                }
            }
            "upload-file" => (self.file, self.is_upload) = (Some(value.to_owned()), true),
            "form" | "form-string" => self.form.push((value.to_owned(), name == "form-string")),
            _ if is_among(UNSUPPORTED_OPTIONS, name) || is_among(UNSUPPORTED_SWITCHES, name) => unsupported(),
            _ => {}
        }
    }

    fn request(&self, url: Url) -> Request {
        let has_body = !self.is_get && (!self.data.is_empty() || self.file.is_some() || !self.form.is_empty());
        let usual_method = match (self.is_upload, has_body) {
            (true, _) => "PUT",
            (_, true) => "POST",
            _ => "GET",
        };
        let mut request = Request::new(self.method.as_deref().unwrap_or(usual_method), url, self.headers.clone());
        request.follows_redirects = self.follows_redirects;
        self.default_headers.iter().for_each(|(name, value)| request.default_header(name, value));
        self.user.iter().for_each(|user| request.log_in_as(user));
        append_query(&mut request.target, &self.query.join("&"));
        if self.is_get {
            append_query(&mut request.target, &self.data.join("&"));
        } else if !self.form.is_empty() {
            request.body =
                Body::Multipart(self.form.iter().filter_map(|(field, is_text)| part(field, *is_text)).collect());
        } else if let Some(path) = &self.file {
            if !self.is_upload {
                request.default_header("Content-Type", FORM);
            }
            request.body = Body::File(path.clone());
            request.comments.push("A relative body_file is looked for in the folder of this file.".to_owned());
        } else {
            request.set_body(self.data.join("&"), FORM);
        }
        request
    }
}

/// Browsers escape the brackets that curl would expand.
fn without_glob_escapes(url: &str) -> String {
    ["[", "]", "{", "}"].iter().fold(url.to_owned(), |url, bracket| url.replace(&format!("\\{bracket}"), bracket))
}

fn part(field: &str, is_text: bool) -> Option<(String, Part)> {
    let (name, value) = field.split_once('=')?;
    let unquoted = |text: &str| {
        let inner = text.strip_prefix('"').and_then(|text| text.strip_suffix('"'));
        inner.map_or(text.to_owned(), |inner| inner.replace("\\\"", "\""))
    };
    let detail = |key: &str| value.split(';').find_map(|detail| detail.trim().strip_prefix(key)).map(unquoted);
    let part = match value.strip_prefix(['@', '<']) {
        _ if is_text => Part::Text(value.to_owned()),
        Some(file) => {
            let path = unquoted(file.split(';').next()?);
            Part::File { path, filename: detail("filename="), content_type: detail("type=") }
        }
        None => Part::Text(unquoted(value.split(";type=").next()?)),
    };
    Some((name.to_owned(), part))
}
