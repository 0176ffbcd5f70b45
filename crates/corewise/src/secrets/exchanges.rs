//! Masks what is kept of single exchanges: the examples of failures, and the transcript of a probe.

use corewise_model::failure::{Failure, FailureExample, SETUP_REMARK};
use corewise_model::text::keep_start;
use corewise_model::transcript::TranscriptEntry;
use corewise_workload::response::EXCERPT_BYTES;
use html_escape::decode_html_entities;
use serde_json::Value;

use super::pattern::{Pattern, pattern};
use super::redact::{MASK, Redactor};
use super::scrub::Secrets;

/// The most characters of a response's body in an example.
const EXAMPLE_LENGTH: usize = 200;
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
            let text = |body: &str| own.in_output(&if is_markup(body) { plain_text(body) } else { body.to_owned() });
            entry.request_body = entry.request_body.take().map(|body| {
                with_fields_masked(&body, &redactor.masked).map_or_else(|| text(&body), |body| self.in_message(&body))
            });
            entry.response_body = entry.response_body.as_deref().map(text);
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

/// Whether it is one of the further headers whose values describe the message or the program, and never the user.
fn is_plain(header_name: &str) -> bool {
    pattern!(
        r"(?ix)^(accept-ranges|access-control-(allow-(credentials|headers|methods)|expose-headers|max-age)|age|allow
        |content-length|cross-origin-[a-z]+-policy|date|expires|keep-alive|last-modified|referrer-policy|retry-after|server
        |strict-transport-security|transfer-encoding|user-agent|vary|(x-)?ratelimit-(limit|remaining|reset)
        |x-(content-type-options|download-options|frame-options|permitted-cross-domain-policies|powered-by|runtime|xss-protection))$"
    )
    .matches(header_name)
}

/// A form or JSON with its names, and only those values that are harmless. None for any other body, for one that is cut
/// off, and if a name may be a token or is one of the `captured` values.
fn with_fields_masked(body: &str, captured: &[String]) -> Option<String> {
    let is_shown = |name: &str| is_field_name(name) && !captured.iter().any(|value| name.contains(value));
    if body.len() >= EXCERPT_BYTES {
        return None;
    } else if let Ok(mut json @ (Value::Object(_) | Value::Array(_))) = serde_json::from_str(body) {
        return mask_json(&mut json, &is_shown).map(|()| json.to_string());
    }
    let field = |pair: &str| {
        // Base64 also ends in equals signs.
        let (name, value) = pair.split_once('=').filter(|(name, value)| is_shown(name) && !value.starts_with('='))?;
        Some(format!("{name}={}", Redactor::default().data(value))).filter(|_| !value.is_empty() || body.contains('&'))
    };
    Some(body.split('&').map(field).collect::<Option<Vec<_>>>()?.join("&"))
}

/// None if it has a name that is not to be shown.
fn mask_json(value: &mut Value, is_shown: &dyn Fn(&str) -> bool) -> Option<()> {
    match value {
        Value::Object(fields) => {
            for (name, value) in fields {
                mask_json(value, is_shown).filter(|()| is_shown(name))?;
            }
        }
        Value::Array(items) if items.iter().all(Value::is_object) => {
            items.iter_mut().try_for_each(|item| mask_json(item, is_shown))?;
        }
        Value::String(text) => *text = Redactor::default().data(text),
        Value::Null => {}
        // Any other list counts as one value, since its small numbers may be the bytes of a key.
        _ if Redactor::default().data(&value.to_string()) == MASK => *value = MASK.into(),
        _ => {}
    }
    Some(())
}

/// Whether it is made of words, as the name of a field is. The keys of a map may be tokens or addresses.
fn is_field_name(name: &str) -> bool {
    let word = pattern!(r"^([a-z]{0,19}([A-Z][a-z]{2,15})*(Id|ID|URL)?|[A-Z]{1,8})\d{0,3}$");
    !name.is_empty() && pattern!(r"%5[BD]|[.$\[\] -]|^@").replaced(name, "_").split('_').all(|part| word.matches(part))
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
    let markup = pattern!(r"(?is)<script.*?(</script>|$)|<style.*?(</style>|$)|<[^>]*(>|$)");
    let text =
        if is_markup(body) { decode_html_entities(&markup.replaced(body, " ")).into_owned() } else { body.to_owned() };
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
    fn a_probe_shows_the_names_of_a_requests_fields_whatever_its_values() {
        for (body, masked) in [
            (
                "authenticity_token=k3J%2B9&username=user1&password=password123&n=2&memo=",
                "authenticity_token=*****&username=*****&password=*****&n=2&memo=",
            ),
            ("user%5Bname%5D=user", "user%5Bname%5D=*****"),
            (
                r#"{"a":[{"n":7,"pin":4711}],"key":[115,119],"password":"password123","userId":null}"#,
                r#"{"a":[{"n":7,"pin":"*****"}],"key":"*****","password":"*****","userId":null}"#,
            ),
            ("c3dvcmRmaXNoQQ==", MASK),
            ("swordfishes=", MASK),
            (r#"{"xKq7PzRtWmLbVc3NdHsy":true}"#, r#"{"*****":true}"#),
        ] {
            let mut transcript = [TranscriptEntry { request_body: Some(body.into()), ..TranscriptEntry::default() }];
            Secrets::default().in_transcript(&mut transcript);
            assert_eq!(transcript[0].request_body.as_deref(), Some(masked));
        }
    }

    #[test]
    fn a_captured_name_and_a_form_that_is_cut_off_are_not_taken_for_plain_fields() {
        assert_eq!(with_fields_masked("mellon=1", &[]).as_deref(), Some("mellon=1"));
        assert_eq!(with_fields_masked("mellon=1", &["mellon".to_owned()]), None);
        assert_eq!(with_fields_masked(&format!("a={}&pin=471", "x".repeat(EXCERPT_BYTES - 10)), &[]), None);
    }

    #[test]
    fn headers_that_describe_the_program_are_shown() {
        for header in ["X-Powered-By: Express", "X-RateLimit-Limit: 10000", "Vary: Cookie", "X-Runtime: 0.012345"] {
            assert_eq!(Secrets::default().in_header(header), header);
        }
        assert_eq!(Secrets::default().in_header("X-Runtime-Key: swordfish"), "X-Runtime-Key: *****");
    }

    #[test]
    fn of_a_page_only_the_text_stays() {
        let page = "<html><style>p { x: y }</style>\n<h1>Server&nbsp;&#69;rror</h1><input value=\"abc\"><script>var a";
        assert_eq!(shown("GET / HTTP/1.1\r\n\r\n", page).body.as_deref(), Some("Server Error"));
    }
}
