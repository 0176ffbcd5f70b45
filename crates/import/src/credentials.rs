//! Replaces the credentials in requests with environment variables. They are known by their names and their shapes.

use crate::draft::Draft;
use crate::fields::{self, Place};
use crate::naming::words;
use crate::placeholders::{Placeholders, is_mark};
use crate::secret_names::is_secret_name;
use crate::traces::{Traces, is_opaque};

const ANALYTICS_COOKIES: &str = "_ga _gid _gcl _fbp _hj _pk_ __utm _clck _clsk _uet ajs_ amp_ mp_";
const AUTHORIZATION_SCHEMES: [&str; 6] = ["bearer", "basic", "token", "jwt", "apikey", "api-key"];
/// The prefixes of the keys of widely used services.
const KEY_PREFIXES: &str = "sk_live_ sk_test_ sk- ghp_ gho_ github_pat_ glpat- xoxb- xoxp- AKIA AIza";

/// The UUID that is made up for a schema. It is no secret, even in a field named `key`.
pub const SAMPLE_UUID: &str = "00000000-0000-4000-8000-000000000001";

pub const BASIC_PURPOSE: &str = "USER:PASSWORD in Base64, as from: printf %s USER:PASSWORD | base64";
pub const BEARER_PURPOSE: &str = "the token in the Authorization header";

/// Whether the value of a `key` or a `code` looks like a credential, and not like `color`, `US` or `404`.
fn looks_random(value: &str) -> bool {
    let has = |class: fn(&u8) -> bool| value.as_bytes().iter().any(class);
    let (digit, upper, lower) = (has(u8::is_ascii_digit), has(u8::is_ascii_uppercase), has(u8::is_ascii_lowercase));
    value.chars().all(|c| c.is_ascii_alphanumeric() || "-_.~+/=".contains(c))
        && match value.len() {
            0..5 => false,
            5..8 => digit && upper,
            8..16 => digit && (upper || lower),
            _ => digit || (upper && lower),
        }
}

/// Whether a field within a secret only says what sort of secret that is.
fn is_description(name: &str, value: &str) -> bool {
    !is_opaque(value) && ["[type]", "[kind]"].iter().any(|ending| name.ends_with(ending))
}

/// The scheme of an Authorization header, with its space, and the credential after it.
pub fn split_scheme(value: &str) -> (&str, &str) {
    let scheme = value.split_once(' ').filter(|(scheme, _)| AUTHORIZATION_SCHEMES.contains(&&*scheme.to_lowercase()));
    value.split_at(scheme.map_or(0, |(scheme, _)| scheme.len() + 1))
}

pub fn replace(draft: &mut Draft) {
    let (placeholders, traces) = (&mut draft.placeholders, &mut draft.traces);
    let mut secrets = Secrets { placeholders, traces, basic_passwords: Vec::new(), is_in_string: false };
    for request in &mut draft.requests {
        fields::rewrite(request, &mut |place, name, value| secrets.in_value(place, name, value));
        request.headers.retain(|(_, value)| !value.is_empty());
    }
    for password in std::mem::take(&mut secrets.basic_passwords) {
        secrets.hide("password", &password, "the password of Basic authentication");
    }
    for request in &mut draft.requests {
        fields::rewrite(request, &mut |place, name, value| draft.traces.replace(place, name, value));
        for text in request.comments.iter_mut().chain([&mut request.title]) {
            *text = draft.traces.replace(Place::Segment, "", text).unwrap_or_else(|| text.clone());
        }
    }
}

struct Secrets<'a> {
    placeholders: &'a mut Placeholders,
    traces: &'a mut Traces,
    /// They get variables of their own, which are used only if they also stand elsewhere.
    basic_passwords: Vec<String>,
    /// Whether the values are those of JSON within a field.
    is_in_string: bool,
}

impl Secrets<'_> {
    fn in_value(&mut self, place: Place, name: &str, value: &str) -> Option<String> {
        let is_secret_header = || is_secret_name(name) || name.to_ascii_lowercase().ends_with("-key");
        match place {
            _ if ["", "true", "false", SAMPLE_UUID].contains(&value) => None,
            Place::Header if name.eq_ignore_ascii_case("cookie") => Some(self.in_cookies(value)),
            Place::Header if !name.to_ascii_lowercase().contains("idempotency") && is_secret_header() => {
                let (scheme, secret) = split_scheme(value);
                let replaced = match scheme.trim().to_lowercase().as_str() {
                    "" => self.hide(name, secret, &format!("the header {name}")),
                    "basic" => {
                        self.basic_passwords.extend(secret.splitn(3, ':').nth(2).map(str::to_owned));
                        self.hide("basic_auth", secret, BASIC_PURPOSE)
                    }
                    _ => self.hide("token", secret, BEARER_PURPOSE),
                };
                Some(format!("{scheme}{replaced}"))
            }
            // Most short values of this name are the keys of records.
            Place::Field if name == "key" && value.len() < 8 && !looks_random(value) => None,
            Place::Field if is_description(name, value) => None,
            Place::Field if name == "code" && looks_random(value) => Some(self.hide(name, value, "the field code")),
            Place::Field if is_secret_name(name) => Some(self.hide(name, value, &format!("the field {name}"))),
            Place::Segment if is_secret_name(name) && is_opaque(value) && !value.contains(is_mark) => {
                let is_random = value.len() >= 16 && value.contains(|c: char| c.is_ascii_digit());
                is_random.then(|| self.hide(name, value, &format!("the part of a path after /{name}")))
            }
            Place::Field | Place::Header if !self.is_in_string && value.starts_with(['{', '[']) => {
                self.is_in_string = true;
                let json = fields::in_json(value, &mut |place, name, value| self.in_value(place, name, value));
                self.is_in_string = false;
                self.in_text(&json).or((json != value).then_some(json))
            }
            _ => self.in_text(value),
        }
    }

    /// Each cookie gets its own variable, since a `;` in a value would be encoded.
    fn in_cookies(&mut self, header: &str) -> String {
        let cookies = header.split(';').map(str::trim).filter(|cookie| !cookie.is_empty());
        let kept = cookies.filter(|cookie| !ANALYTICS_COOKIES.split(' ').any(|start| cookie.starts_with(start)));
        let replaced = kept.map(|cookie| match cookie.split_once('=') {
            // A preference such as lang=en-US is no secret where else it stands.
            Some((name, value)) if !value.chars().all(is_mark) && !is_secret_name(name) && !is_opaque(value) => {
                format!("{name}={}", self.variable(name, value, &format!("the cookie {name}")))
            }
            Some((name, value)) => format!("{name}={}", self.hide(name, value, &format!("the cookie {name}"))),
            None => self.hide("cookie", cookie, "a cookie, as NAME=VALUE"),
        });
        replaced.collect::<Vec<_>>().join("; ")
    }

    fn hide(&mut self, name: &str, secret: &str, purpose: &str) -> String {
        if secret.chars().all(is_mark) {
            return secret.to_owned();
        }
        let mark = self.variable(name, secret, purpose);
        self.traces.add(secret, mark);
        mark.to_string()
    }

    fn variable(&mut self, name: &str, secret: &str, purpose: &str) -> char {
        // Two short values may be equal by chance.
        let identity = if is_opaque(secret) { secret.to_owned() } else { format!("{} {secret}", words(name).concat()) };
        self.placeholders.environment(name, &identity, purpose)
    }

    /// Finds credentials within text such as XML, GraphQL, a URL or JSON in a string.
    fn in_text(&mut self, text: &str) -> Option<String> {
        let is_in_word = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
        let (mut replaced, mut rest, mut was_tag) = (String::new(), text, false);
        while let Some(start) = rest.find(is_in_word) {
            let (before, tail) = rest.split_at(start);
            let (word, tail) = tail.split_at(tail.find(|c| !is_in_word(c)).unwrap_or(tail.len()));
            replaced.push_str(before);
            rest = tail;
            if is_token_shaped(word) {
                replaced.push_str(&self.hide("token", word, "a token"));
                continue;
            }
            let is_tag = before.ends_with('<') || (before == ":" && was_tag);
            was_tag = before.ends_with('<');
            let is_user = before.ends_with("://");
            let found = if is_user { password_after_user(tail) } else { None }
                .or_else(|| is_secret_name(word).then(|| value_after_name(tail, is_tag)).flatten())
                .or_else(|| {
                    let is_code = word == "code" && before.ends_with(['?', '&']);
                    let found = is_code.then(|| value_after_name(tail, false)).flatten();
                    found.filter(|&(start, length)| looks_random(&tail[start..start + length]))
                });
            replaced.push_str(word);
            if let Some((start, length)) = found {
                let name = if is_user { "password" } else { word };
                replaced.push_str(&tail[..start]);
                replaced.push_str(&self.hide(name, &tail[start..start + length], &format!("the field {name}")));
                rest = &tail[start + length..];
            }
        }
        replaced.push_str(rest);
        (replaced != text).then_some(replaced)
    }
}

fn is_token_shaped(word: &str) -> bool {
    let is_jwt = word.starts_with("eyJ") && word.matches('.').count() >= 2;
    let has_digit = || word.contains(|c: char| c.is_ascii_digit());
    is_jwt || (word.len() >= 20 && KEY_PREFIXES.split(' ').any(|prefix| word.starts_with(prefix)) && has_digit())
}

/// The start and length of the password in `:PASSWORD@host`.
fn password_after_user(text: &str) -> Option<(usize, usize)> {
    text.strip_prefix(':')?.split(['/', ' ', '"']).next()?.rfind('@').map(|length| (1, length))
}

/// The start and length of the value in `>VALUE<`, `: "VALUE"` or `=VALUE`.
fn value_after_name(text: &str, is_tag: bool) -> Option<(usize, usize)> {
    let (value, ends): (&str, &[char]) = if is_tag {
        let end = text.find(['>', '<']).filter(|&end| text[end..].starts_with('>'))?;
        let content = &text[end + 1..];
        content.strip_prefix("<![CDATA[").map_or((content, &['<']), |content| (content, &[']']))
    } else {
        let separator = text.trim_start_matches(['"', '\'', ' ']);
        let value = separator.strip_prefix([':', '='])?.trim_start_matches(' ');
        match value.chars().next()? {
            '"' => (&value[1..], &['"']),
            '\'' => (&value[1..], &['\'']),
            _ if separator.starts_with('=') => (value, &['&', ';', ' ', '\n', '\r', '"', '<']),
            _ => return None,
        }
    };
    let length = value.find(ends).unwrap_or(value.len());
    (!value[..length].trim().is_empty()).then_some((text.len() - value.len(), length))
}
