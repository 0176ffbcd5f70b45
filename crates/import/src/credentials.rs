//! Replaces the credentials in requests with environment variables. They are known by their names and their shapes.

use crate::draft::Draft;
use crate::fields::{self, Place};
use crate::naming::words;
use crate::placeholders::{Placeholders, is_mark};

const SECRET_PARTS: &str = "password passwd passphrase secret credential apikey csrf xsrf authorization authentication";
const SECRET_ENDINGS: &str = "token sessionid sessid signature nonce jwt cookie accesskey privatekey authkey appkey \
    sessionkey subscriptionkey licensekey consumerkey clientkey masterkey assertion codeverifier cardnumber";
const SECRET_LAST_WORDS: &str = "pwd pw pass auth bearer session sid sig otp totp pin passcode cvv cvc";
/// Names that look secret and are not.
const HARMLESS_PARTS: &str = "pagetoken nexttoken continuationtoken secretar idempotency";
const ANALYTICS_COOKIES: &str = "_ga _gid _gcl _fbp _hj _pk_ __utm _clck _clsk _uet ajs_ amp_ mp_";
const AUTHORIZATION_SCHEMES: [&str; 6] = ["bearer", "basic", "token", "jwt", "apikey", "api-key"];
/// The prefixes of the keys of widely used services.
const KEY_PREFIXES: &str = "sk_live_ sk_test_ sk- ghp_ gho_ github_pat_ glpat- xoxb- xoxp- AKIA AIza";

/// How many secrets are looked for in places whose names do not give them away.
const MAX_TRACED: usize = 200;

/// The UUID that is made up for a schema. It is no secret, even in a field named `key`.
pub const SAMPLE_UUID: &str = "00000000-0000-4000-8000-000000000001";

pub const BASIC_PURPOSE: &str = "USER:PASSWORD in Base64, as from: printf %s USER:PASSWORD | base64";
pub const BEARER_PURPOSE: &str = "the token in the Authorization header";

pub fn is_secret_name(name: &str) -> bool {
    let words = words(name);
    let joined = words.concat();
    let joined = joined.trim_end_matches(|c: char| c.is_ascii_digit());
    let last = words.last().map_or("", |word| word.trim_end_matches(|c: char| c.is_ascii_digit()));
    !HARMLESS_PARTS.split(' ').any(|part| joined.contains(part))
        && (joined == "key"
            || SECRET_PARTS.split(' ').any(|part| joined.contains(part))
            || SECRET_ENDINGS.split(' ').any(|ending| joined.ends_with(ending))
            || SECRET_LAST_WORDS.split(' ').any(|word| word == last))
}

/// Whether a value looks generated, so that meeting it twice is no coincidence.
pub fn is_opaque(value: &str) -> bool {
    value.len() >= 8 && !value.contains(' ') && (value.len() >= 20 || value.contains(|c: char| c.is_ascii_digit()))
}

/// The scheme of an Authorization header, with its space, and the credential after it.
pub fn split_scheme(value: &str) -> (&str, &str) {
    let scheme = value.split_once(' ').filter(|(scheme, _)| AUTHORIZATION_SCHEMES.contains(&&*scheme.to_lowercase()));
    value.split_at(scheme.map_or(0, |(scheme, _)| scheme.len() + 1))
}

pub fn replace(draft: &mut Draft) {
    let mut secrets = Secrets { placeholders: &mut draft.placeholders, traced: Vec::new() };
    for request in &mut draft.requests {
        fields::rewrite(request, &mut |place, name, value| secrets.in_value(place, name, value));
        request.headers.retain(|(_, value)| !value.is_empty());
    }
    let mut traced = secrets.traced;
    traced.sort_by_key(|(secret, _)| std::cmp::Reverse(secret.len()));
    let without_traced = |text: &str| {
        let mut found = traced.iter().filter(|(secret, _)| text.contains(secret)).peekable();
        found.peek()?;
        Some(found.fold(text.to_owned(), |text, (secret, mark)| text.replace(secret, &mark.to_string())))
    };
    for request in &mut draft.requests {
        fields::rewrite(request, &mut |_, _, value| without_traced(value));
        for text in request.comments.iter_mut().chain([&mut request.title]) {
            *text = without_traced(text).unwrap_or_else(|| text.clone());
        }
    }
}

struct Secrets<'a> {
    placeholders: &'a mut Placeholders,
    traced: Vec<(String, char)>,
}

impl Secrets<'_> {
    fn in_value(&mut self, place: Place, name: &str, value: &str) -> Option<String> {
        let is_secret_header =
            || is_secret_name(name) || name.to_ascii_lowercase().ends_with("-key") && is_opaque(value);
        match place {
            _ if ["", "true", "false", SAMPLE_UUID].contains(&value) => None,
            Place::Header if name.eq_ignore_ascii_case("cookie") => Some(self.in_cookies(value)),
            Place::Header if !name.to_ascii_lowercase().contains("idempotency") && is_secret_header() => {
                let (scheme, secret) = split_scheme(value);
                let replaced = match scheme.trim().to_lowercase().as_str() {
                    "" => self.hide(name, secret, &format!("the header {name}")),
                    "basic" => self.hide("basic_auth", secret, BASIC_PURPOSE),
                    _ => self.hide("token", secret, BEARER_PURPOSE),
                };
                Some(format!("{scheme}{replaced}"))
            }
            // Most short values of this name are the keys of records.
            Place::Field if name == "key" && value.len() < 8 => None,
            Place::Field if is_secret_name(name) => Some(self.hide(name, value, &format!("the field {name}"))),
            Place::Segment if is_secret_name(name) && is_opaque(value) && !value.contains(is_mark) => {
                let is_random = value.len() >= 16 && value.contains(|c: char| c.is_ascii_digit());
                is_random.then(|| self.hide(name, value, &format!("the part of a path after /{name}")))
            }
            _ => self.in_text(value),
        }
    }

    /// Each cookie gets its own variable, since a `;` in a value would be encoded.
    fn in_cookies(&mut self, header: &str) -> String {
        let cookies = header.split(';').map(str::trim).filter(|cookie| !cookie.is_empty());
        let kept = cookies.filter(|cookie| !ANALYTICS_COOKIES.split(' ').any(|start| cookie.starts_with(start)));
        let replaced = kept.map(|cookie| match cookie.split_once('=') {
            Some((name, value)) => format!("{name}={}", self.hide(name, value, &format!("the cookie {name}"))),
            None => self.hide("cookie", cookie, "a cookie, as NAME=VALUE"),
        });
        replaced.collect::<Vec<_>>().join("; ")
    }

    fn hide(&mut self, name: &str, secret: &str, purpose: &str) -> String {
        if secret.chars().all(is_mark) {
            return secret.to_owned();
        }
        // Two short values may be equal by chance.
        let identity = if is_opaque(secret) { secret.to_owned() } else { format!("{} {secret}", words(name).concat()) };
        let mark = self.placeholders.environment(name, &identity, purpose);
        if is_opaque(secret) && self.traced.len() < MAX_TRACED && self.traced.iter().all(|(_, own)| *own != mark) {
            self.traced.push((secret.to_owned(), mark));
        }
        mark.to_string()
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
                .or_else(|| is_secret_name(word).then(|| value_after_name(tail, is_tag)).flatten());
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
