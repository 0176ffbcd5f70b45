//! Masks what is kept of single exchanges: the examples of failures, and the transcript of a probe.

use corewise_model::failure::{Failure, FailureExample, SETUP_REMARK};
use corewise_model::text::keep_start;
use corewise_model::transcript::TranscriptEntry;

use super::pattern::{Pattern, pattern};
use super::redact::{MASK, Redactor};
use super::scrub::Secrets;

/// The most characters of a response's body in an example.
const EXAMPLE_LENGTH: usize = 200;
/// Further headers whose values describe the message or the program, and never the user.
const PLAIN_HEADERS: &str = "allow content-length date expires keep-alive last-modified referrer-policy retry-after server \
    transfer-encoding user-agent vary x-content-type-options x-frame-options";
const REDIRECT: &str = "redirects to ";

impl Secrets {
    pub fn in_failure(&self, failure: &mut Failure) {
        let masked = |request: &str| match request.strip_suffix(SETUP_REMARK) {
            Some(request) => self.in_request(request) + SETUP_REMARK,
            None => self.in_request(request),
        };
        failure.example = masked(&failure.example);
        for FailureExample { request, status, reason, body, sent } in std::mem::take(&mut failure.examples) {
            let (head, sent_body) = sent.split_once("\r\n\r\n").unwrap_or((&sent, ""));
            let mut lines = head.lines();
            let own = self.with_values(values_of(lines.next().unwrap_or_default(), lines, sent_body));
            let reason = reason.map(|reason| match reason.split_once(REDIRECT) {
                Some((before, location)) => format!("{before}{REDIRECT}{}", own.in_request(location)),
                None => reason,
            });
            let body = body
                .map(|body| keep_start(&own.in_output(&plain_text(&body)), EXAMPLE_LENGTH))
                .filter(|body| !body.is_empty());
            let request = masked(&request);
            failure.add_example(FailureExample { request, status, reason, body, sent: String::new() });
        }
    }

    pub fn in_transcript(&self, transcript: &mut [TranscriptEntry]) {
        let mut redactor = Redactor::default();
        for value in transcript.iter_mut().flat_map(|entry| &mut entry.captures).flat_map(|it| &mut it.value) {
            *value = redactor.data(value);
        }
        for entry in transcript {
            let headers = entry.request_headers.iter().map(String::as_str);
            let sent = values_of(&entry.request, headers, entry.request_body.as_deref().unwrap_or_default());
            let own = self.with_values([sent, redactor.masked.clone()].concat());
            let (method, target) = entry.request.split_once(' ').unwrap_or_default();
            entry.request = format!("{method} {}", self.in_request(target));
            for header in entry.request_headers.iter_mut().chain(&mut entry.response_headers) {
                *header = self.in_header(header);
            }
            for body in entry.request_body.iter_mut().chain(&mut entry.response_body) {
                *body = own.in_output(&if is_markup(body) { plain_text(body) } else { body.clone() });
            }
        }
    }

    /// These secrets and some more, without the names of fields: an error that names a field is of no use without them.
    fn with_values(&self, more: Vec<String>) -> Self {
        let all = self.values.iter().map(|value| String::from_utf8_lossy(value).into_owned()).chain(more);
        let names = pattern!(r#"[{,]?\s*"[\w.-]{1,40}"\s*:\s*"?|"\s*[,}]|(\d)\}+$"#);
        let mut redactor = Redactor::default();
        for value in all {
            let fields = pattern!(r"(^|&|; )[A-Za-z_][\w.\[\]-]{0,23}=([^=])").replaced(&value, "\0$2");
            match names.replaced(&fields, "$1\0") {
                fields if fields.contains('\0') => fields.split('\0').for_each(|field| drop(redactor.data(field))),
                _ => redactor.masked.push(value),
            }
        }
        Self { values: redactor.masked.into_iter().map(String::into_bytes).collect(), ..self.clone() }
    }

    fn in_header(&self, header: &str) -> String {
        let (name, value) = header.split_once(": ").unwrap_or((header, ""));
        let cookie = |pair: &str| pair.split_once('=').map_or(MASK.to_owned(), |(name, _)| format!("{name}={MASK}"));
        match name.to_lowercase().as_str() {
            _ if is_plain(name) => self.in_message(header),
            "location" => format!("{name}: {}", self.in_request(value)),
            "cookie" => format!("{name}: {}", Vec::from_iter(value.split(';').map(cookie)).join(";")),
            "set-cookie" => format!("{name}: {}", cookie(value)),
            _ => Redactor::default().header(header),
        }
    }
}

fn is_plain(header_name: &str) -> bool {
    PLAIN_HEADERS.split_whitespace().any(|plain| plain.eq_ignore_ascii_case(header_name))
}

/// The values of a request that may be secret.
fn values_of<'a>(line: &str, headers: impl Iterator<Item = &'a str>, body: &str) -> Vec<String> {
    let mut redactor = Redactor::default();
    redactor.url(line.split(' ').nth(1).unwrap_or_default());
    headers.filter(|it| !is_plain(it.split(':').next().unwrap_or_default())).for_each(|it| drop(redactor.header(it)));
    redactor.data(body);
    redactor.masked
}

fn is_markup(body: &str) -> bool {
    body.trim_start().starts_with('<')
}

/// A body on one line. Of HTML, only the text stays.
fn plain_text(body: &str) -> String {
    let markup = pattern!(r"(?is)<script.*?(</script>|$)|<style.*?(</style>|$)|<[^>]*(>|$)|&nbsp;");
    let text = if is_markup(body) { markup.replaced(body, " ") } else { body.to_owned() };
    Vec::from_iter(text.split_whitespace()).join(" ")
}

#[cfg(test)]
mod tests {
    use corewise_model::failure::FailureCause;

    use super::*;

    fn shown(sent: &str, body: &str) -> FailureExample {
        let example = FailureExample { body: Some(body.into()), sent: sent.into(), ..FailureExample::default() };
        let (class, cause, examples) = (String::new(), FailureCause::Status, vec![example]);
        let mut failure = Failure { class, cause, status: None, count: 1, example: String::new(), examples };
        Secrets::default().in_failure(&mut failure);
        failure.examples.remove(0)
    }

    #[test]
    fn an_example_names_the_field_and_the_fault_but_no_value_that_was_sent() {
        let sent = "POST /a?key=mellon HTTP/1.1\r\nCookie: id=oakenshield\r\n\r\n{\"password\": \"swordfish\"}";
        let example =
            shown(sent, r#"{"detail":[{"loc":["password"],"msg":"swordfish, mellon, oakenshield: too weak"}]}"#);
        let masked = r#"{"detail":[{"loc":["password"],"msg":"*****, *****, *****: too weak"}]}"#;
        assert_eq!((example.body.as_deref(), &*example.sent), (Some(masked), ""));
    }

    #[test]
    fn of_a_page_only_the_text_stays() {
        let page = "<html><style>p { x: y }</style>\n<h1>Server Error</h1><input value=\"abc\"><script>var a";
        assert_eq!(shown("GET / HTTP/1.1\r\n\r\n", page).body.as_deref(), Some("Server Error"));
    }
}
