//! Redacts commands, requests and settings: each value is masked unless it is known to be harmless.

use std::path::{Path, PathBuf};

use toml::Value;

use super::pattern::{Pattern, pattern};

pub const MASK: &str = "*****";

/// Words that say how a server runs, and nothing about who runs it.
const COMMON_WORDS: &str = "true false on off yes no none auto all default production prod development dev staging \
    debug info warn warning error bearer basic token http https tcp unix json text html asc desc static dynamic \
    ondemand run serve server start exec env runserver http.server file-server sync gthread gevent eventlet uvloop \
    node python python3 java php nginx gunicorn uvicorn hypercorn daphne flask puma rails next sh bash";
/// Headers whose values describe the message, and never its sender.
const PLAIN_HEADERS: &str = "accept accept-charset accept-encoding accept-language cache-control connection \
    content-encoding content-language content-type host if-modified-since pragma range te upgrade";
/// A longer number in a request or a variable could be a PIN or an account.
const MAX_DIGITS_IN_DATA: usize = 3;
/// Enough digits for a port or a pool's size.
const MAX_DIGITS_IN_SETTING: usize = 5;
/// Enough punctuation for `tcp://:{{port}}/`.
const MAX_PUNCTUATION: usize = 6;

/// Whether it holds nothing but placeholders, loopback addresses, common words and one small number.
fn is_harmless(value: &str, max_digits: usize) -> bool {
    let rest = pattern!(r"([A-Za-z_][\w.\[\]-]{0,30}=)?\{\{\s*[\w.-]+\s*\}\}[;&]?|\*{5}").replaced(value, " ");
    let rest = pattern!(r"\b(127\.0\.0\.1|0\.0\.0\.0|localhost)\b|\[::1?\]").replaced(&rest, " ");
    let is_in_word = |c: char| c.is_alphanumeric() || c == '.';
    let is_common = |word: &str| COMMON_WORDS.split(' ').any(|common| common.eq_ignore_ascii_case(word));
    let is_small_number = |word: &str| {
        pattern!(r"(?i)^\d+(\.\d+)?([kmgt]i?b?|[mu]?s|min|h|d|[mg]hz)?$").matches(word)
            && word.bytes().filter(u8::is_ascii_digit).count() <= max_digits
    };
    let others = rest.split(|c| !is_in_word(c)).filter(|word| !word.is_empty() && !is_common(word));
    is_common(rest.trim())
        || rest.chars().filter(|&c| !is_in_word(c) && c != ' ').count() <= MAX_PUNCTUATION
            && others.enumerate().all(|(index, word)| index == 0 && is_small_number(word))
}

/// Whether a value that the user compares with others can name its deployment: it is made of words and numbers, as
/// `gthread`, `v2`, `512m` and `-XX:+UseG1GC` are.
pub fn is_label(value: &str) -> bool {
    let is_part = |part: &str| part.len() <= 4 || pattern!(r"^([A-Za-z]{1,19}|\d{1,12}[A-Za-z]{0,3})$").matches(part);
    is_option(value) || pattern!(r"^[\w.+*/%-]*$").matches(value) && value.split(['.', '-', '_', '/']).all(is_part)
}

/// Whether it is an option's name, with at most a small number attached.
fn is_option(word: &str) -> bool {
    pattern!(r"^(--[A-Za-z._-]*\d{0,2}[a-z._-]*|-[A-Za-z]{0,4}|-[A-Za-z]{1,3}\d{1,3}[kmgKMG]?|-Xm[sx]\d+[kmgKMG]|-XX:[+-]\w+)$")
        .matches(word)
}

/// Whether a larger number is harmless as the value of this option or variable, since it is a port, a size or a count.
fn takes_quantity(name: &str) -> bool {
    pattern!(r"(?i)^-[bclnpw]$|size$|(^|[^a-z])(port|listen|bind|count|conn|backlog|worker|thread|max|min|limit|timeout|keep|pool|mem|heap|buffer|cache|queue|request)")
        .matches(name)
}

/// Redacts a line of a recording that could not be parsed. Its place in the file and its layout stay, and so do times,
/// addresses, small numbers, methods, paths and the names of fields.
pub fn unparsed_line(line: &str) -> String {
    let quoted = pattern!(r"^.*?(:|, entry |, by packet )\d+: ").replaced(line, "");
    let mut shown = line.strip_suffix(&quoted).unwrap_or_default().to_owned();
    let is_separator = |c: char| c.is_whitespace() || "\"[]{},|".contains(c);
    let mut rest = quoted.as_str();
    while !rest.is_empty() {
        let (word, after) = rest.split_at(rest.find(is_separator).unwrap_or(rest.len()));
        let is_layout = pattern!(
            r"^:?(\d{1,3}|\d{4}-\d\d-\d\d(T[\d:.+Z-]+)?|\d\d/\w{3}/[\d:]+|[\d.]{1,15}(:[\d.]{1,9}){1,2}|\d{1,3}(\.\d{1,3}){3}|[+-]\d{4}|GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS|HTTP(/[\d.]+)?)?$"
        );
        shown += &match word.split_once('=') {
            _ if is_layout.matches(word) || after.starts_with("\":") => word.to_owned(),
            _ if word.starts_with('/') => Redactor::default().url(word),
            Some((name, value)) if pattern!(r"^[a-z_.]+=[^=]").matches(word) => {
                format!("{name}={}", Redactor::default().data(value))
            }
            _ => Redactor::default().data(word),
        };
        rest = after.trim_start_matches(is_separator);
        shown += &after[..after.len() - rest.len()];
    }
    shown
}

/// Redacts an error about a recording, which quotes the unparsed line after its own first line.
pub fn recording_refusal(message: &str) -> String {
    message.split_once('\n').map_or(message.to_owned(), |(own, quoted)| format!("{own}\n{}", unparsed_line(quoted)))
}

/// Redacts values, and collects what it has masked.
#[derive(Default)]
pub struct Redactor<'a> {
    /// The folder that paths are relative to. The name of a file that exists is harmless.
    pub directory: PathBuf,
    /// Further values that are known to be harmless in a command or a setting.
    pub is_known: Option<&'a dyn Fn(&str) -> bool>,
    pub masked: Vec<String>,
}

impl Redactor<'_> {
    pub fn in_folder(directory: &Path) -> Self {
        Self { directory: directory.to_owned(), ..Self::default() }
    }

    fn masked_unless(&mut self, is_harmless: bool, value: &str) -> String {
        if is_harmless {
            return value.to_owned();
        }
        self.masked.push(value.to_owned());
        MASK.to_owned()
    }

    /// A body, or the value of a header or a query's parameter.
    pub fn data(&mut self, value: &str) -> String {
        self.masked_unless(is_harmless(value, MAX_DIGITS_IN_DATA), value)
    }

    pub fn variable(&mut self, value: &str) -> String {
        if self.is_file_or_known(value) { value.to_owned() } else { self.data(value) }
    }

    /// A setting that takes any text, or an argument that is not an option.
    pub fn setting(&mut self, value: &str) -> String {
        let is_harmless = is_harmless(value, MAX_DIGITS_IN_SETTING) || self.is_python_application(value);
        self.masked_unless(is_harmless || self.is_file_or_known(value), value)
    }

    /// Whether it is a name such as `shop.wsgi:application`, and its module exists.
    fn is_python_application(&self, value: &str) -> bool {
        let module = self.directory.join(value.split(':').next().unwrap_or(value).replace('.', "/"));
        pattern!(r"^\w[\w.]*(:(app|application|api|main|server|create_app\(\)))?$").matches(value)
            && (module.with_extension("py").exists() || module.join("__init__.py").exists())
    }

    fn is_file_or_known(&self, value: &str) -> bool {
        let is_in_stack_folder = pattern!(
            r"^\{\{\s*\w+\s*\}\}/[\w./-]+\.([mc]?js|ts|py|rb|ru|php|[jw]ar|dll|sh|conf|cfg|ini|toml|ya?ml|json|xml)$"
        );
        is_in_stack_folder.matches(value)
            || self.directory.join(value).exists()
            || self.is_known.is_some_and(|is| is(value))
    }

    fn header_value(&mut self, name: &str, value: &str) -> String {
        let is_plain = PLAIN_HEADERS.split(' ').any(|plain| plain.eq_ignore_ascii_case(name));
        if is_plain { value.to_owned() } else { self.data(value) }
    }

    /// `Name: value`.
    pub fn header(&mut self, line: &str) -> String {
        match line.split_once(": ") {
            Some((name, value)) => format!("{name}: {}", self.header_value(name, value)),
            None => self.data(line),
        }
    }

    /// A URL with or without its scheme, or a path. Its host, its path and the names of its parameters stay.
    pub fn url(&mut self, url: &str) -> String {
        let scheme = url.split_once("://").filter(|(scheme, _)| scheme.trim().chars().all(char::is_alphanumeric));
        let (scheme, rest) = url.split_at(scheme.map_or(0, |(scheme, _)| scheme.len() + 3));
        let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
        // A password that was typed with a slash or the like in it makes the port look like something other than a number.
        let is_cut = !authority.contains('@') && pattern!(r"^[^\[:]*:\d*[^\d{]").matches(authority);
        let (user, rest) = match if is_cut { rest } else { authority }.rfind('@') {
            Some(at) => (self.masked_unless(is_harmless(&rest[..at], 0), &rest[..at]) + "@", &rest[at + 1..]),
            None => (String::new(), rest),
        };
        let (place, parameters) = rest.split_at(rest.find(['?', ';', '#']).unwrap_or(rest.len()));
        let (host, path) = place.split_at(place.find('/').unwrap_or(place.len()));
        let path = Vec::from_iter(path.split('/').map(|segment| self.segment(segment))).join("/");
        format!("{scheme}{user}{host}{path}{}", self.parameters(parameters))
    }

    /// A segment of a path is shown if it is made of plain words, short numbers, versions and file extensions.
    fn segment(&mut self, segment: &str) -> String {
        let is_plain = |part: &str| {
            pattern!(r"^(([a-z]{1,19}|[A-Z]{1,8}|[a-z]*([A-Z][a-z]{2,15})+)\d{0,2}|[a-z]?\d{0,5}|\d{1,4}([A-Za-z]{1,3}|x\d{1,4}))$")
                .matches(part)
        };
        let words = pattern!(r"\{\{\s*[\w.-]+\s*\}\}|\{value\}|\*{5}|%20|@\dx\b|^@").replaced(segment, "-");
        self.masked_unless(words.split(['-', '_', '.', '~', ',', '+', ' ']).all(is_plain), segment)
    }

    /// The part of a URL from the `?`, `;` or `#` on.
    fn parameters(&mut self, text: &str) -> String {
        let Some((sign, rest)) = text.split_at_checked(1) else { return String::new() };
        let parameter = |pair: &str| match pair.split_once('=') {
            Some((name, value)) if pattern!(r"^[\w.\[\]%$-]{1,40}=[^=]").matches(pair) => {
                format!("{name}={}", self.data(value))
            }
            _ => self.data(pair),
        };
        sign.to_owned() + &Vec::from_iter(rest.split('&').map(parameter)).join("&")
    }

    /// A command line. Its program, its options' names and its files stay.
    pub fn command(&mut self, line: &str) -> String {
        let tight = pattern!(r"\{\{\s*([\w.]+)\s*\}\}").replaced(line, "{{$1}}");
        let Ok(words) = shell_words::split(&tight) else { return self.masked_unless(false, line) };
        let Some((program, arguments)) = words.split_first() else { return line.to_owned() };
        let program = if program.contains(['=', '@']) { self.argument("", program, None) } else { program.clone() };
        let shown = [vec![program], self.arguments(arguments)].concat();
        let quoted = |word: &String| match word.is_empty() || word.contains([' ', '\t', '\n', '\'', '"']) {
            true => shell_words::quote(word).into_owned(),
            false => word.clone(),
        };
        if shown == words { line.to_owned() } else { Vec::from_iter(shown.iter().map(quoted)).join(" ") }
    }

    pub fn arguments(&mut self, words: &[String]) -> Vec<String> {
        let shown = |(index, word): (usize, &String)| match index.checked_sub(1).map(|before| &*words[before]) {
            Some("-c" | "-ec" | "-lc") if word.contains(' ') => self.script(word),
            before => self.argument(before.unwrap_or_default(), word, words.get(index + 1).map(String::as_str)),
        };
        words.iter().enumerate().map(shown).collect()
    }

    fn argument(&mut self, before: &str, word: &str, next: Option<&str>) -> String {
        // Go's options are long but have one dash, as an option with its value attached has.
        let takes_placeholder = pattern!(r"^-[a-z-]+$").matches(word) && next.is_some_and(|next| next.contains("{{"));
        let has_name = pattern!(r"^(--[A-Za-z][\w.-]*|-(D|XX:)[A-Za-z._-]+|-?[a-z_.-]+|[A-Z_]+)=[^=]").matches(word);
        match word.split_once('=') {
            _ if is_option(word) || takes_placeholder => word.to_owned(),
            Some((name, value)) if has_name => format!("{name}={}", self.option_value(name, value)),
            _ => self.option_value(if is_option(before) { before } else { "" }, word),
        }
    }

    fn option_value(&mut self, name: &str, value: &str) -> String {
        let may_be_pin = value.bytes().all(|byte| byte.is_ascii_digit()) && !takes_quantity(name);
        if may_be_pin { self.variable(value) } else { self.setting(value) }
    }

    /// The argument of `sh -c`, word by word.
    fn script(&mut self, script: &str) -> String {
        let words: Vec<_> = script.split_whitespace().collect();
        let (mut shown, mut is_message) = (Vec::new(), false);
        for (index, &word) in words.iter().enumerate() {
            let is_program = index == 0 && pattern!(r"^[\w./-]+$").matches(word);
            let bare = word.trim_end_matches(';');
            shown.push(match bare {
                _ if is_program || pattern!(r#"^("?\$\{?[A-Z_@*\d]+\}?"?|echo|exit|sleep)$"#).matches(bare) => {
                    word.to_owned()
                }
                // The script means to print it, so it is not looked for in the output.
                _ if is_message && !bare.contains(|c: char| c.is_ascii_digit()) => MASK.to_owned(),
                _ => {
                    self.argument(words[index.saturating_sub(1)], bare, words.get(index + 1).copied())
                        + &word[bare.len()..]
                }
            });
            is_message = (is_message || word == "echo") && !word.contains([';', '|', '&']);
        }
        if shown == words {
            return script.to_owned();
        }
        shown.dedup_by(|one, other| one == MASK && other == MASK);
        shown.join(" ")
    }

    /// A TOML workload, without its comments.
    pub fn workload(&mut self, text: &str) -> String {
        let Ok(mut document) = text.parse().map(Value::Table) else { return self.masked_unless(false, text) };
        self.workload_value("", &mut document);
        toml::to_string(&document).unwrap_or_default()
    }

    fn workload_value(&mut self, key: &str, value: &mut Value) {
        match (key, value) {
            ("headers", Value::Table(headers)) => {
                for (name, value) in headers {
                    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                    *value = self.header_value(name, &text).into();
                }
            }
            // The keys of these tables are the user's own, and say nothing about their values.
            ("multipart" | "expect_json", Value::Table(fields)) => {
                for (_, value) in
                    fields.iter_mut().filter(|(_, value)| key != "multipart" || value.get("file").is_none())
                {
                    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                    *value = self.data(&text).into();
                }
            }
            (_, Value::Table(table)) => table.iter_mut().for_each(|(key, value)| self.workload_value(key, value)),
            (_, Value::Array(list)) => list.iter_mut().for_each(|value| self.workload_value(key, value)),
            ("path" | "embedded", Value::String(path)) => *path = self.url(path),
            ("class" | "method" | "think" | "mean_think" | "unit" | "order" | "per", _) => {}
            ("every" | "time" | "cookie" | "pick" | "decode" | "file" | "content_type", _) => {}
            ("csv" | "body_file" | "json" | "header" | "regex", _) => {}
            (_, Value::String(text)) => *text = self.data(text),
            ("one_of", value) => *value = self.data(&value.to_string()).into(),
            _ => {}
        }
    }

    /// A list of URLs or httperf's sessions, without its comments.
    pub fn request_lines(&mut self, text: &str) -> String {
        let (mut shown, mut is_continued) = (String::new(), false);
        for line in text.split_terminator(['\n', '\0']) {
            // httperf's contents may go on after a backslash.
            if std::mem::replace(&mut is_continued, line.ends_with('\\')) {
                self.masked.push(line.to_owned());
            } else if !line.trim_start().starts_with('#') {
                let (indent, request) = line.split_at(line.len() - line.trim_start().len());
                let (url, options) = request.split_at(request.find([' ', '\t']).unwrap_or(request.len()));
                let options = match options.split_once("contents=") {
                    Some((before, contents)) => format!("{before}contents={}", self.masked_unless(false, contents)),
                    None => options.to_owned(),
                };
                shown += &format!("{indent}{}{options}\n", self.url(url.trim_start_matches('"')));
            }
        }
        shown
    }
}
