//! Keeps credentials out of run folders: `{{env.NAME}}` is filled in only for sending, and literal ones are masked.

use corewise_model::refuse;
use corewise_model::text::{BadInput, from_toml};
use regex::bytes::{Captures, Match, Regex};
use toml::Value;

pub const MASK: &str = "*****";

/// Words that mark a header, parameter, field or variable as a credential.
const NAME: &str = r"(?:pass(?:word|wd|phrase)|pwd|secret|token|credential|signature|session|cookie|authorization|authentication|key\b|\bauth\b|\bpass\b|_pass\b|\bsig\b|\bjwt\b)[\w.-]*";
const VARIABLE: &str = r"\{\{\s*env\.(\w+)\s*\}\}";

fn pattern(text: &str) -> Result<Regex, BadInput> {
    Regex::new(&format!("(?i-u){text}")).map_err(|error| BadInput(error.to_string()))
}

/// The first group of each match. Matches may overlap: what looks like the value of `--auth` can be the next flag.
fn groups<'a>(pattern: &Regex, text: &'a str) -> impl Iterator<Item = Match<'a>> {
    let next = move |last: &Captures| {
        let from = last.get(1).map_or(last.get_match().end(), |group| group.start() - 1);
        pattern.captures_at(text.as_bytes(), from.max(last.get_match().start() + 1))
    };
    std::iter::successors(pattern.captures(text.as_bytes()), next).filter_map(|found| found.get(1))
}

/// Fills in each `{{env.NAME}}`.
pub fn expand(text: &[u8]) -> Result<Vec<u8>, BadInput> {
    let mut missing = None;
    let filled = pattern(VARIABLE)?.replace_all(text, |found: &Captures| {
        let name = String::from_utf8_lossy(&found[1]).into_owned();
        std::env::var_os(&name).map(|value| value.into_encoded_bytes()).unwrap_or_else(|| {
            missing = Some(name);
            Vec::new()
        })
    });
    missing.map_or(Ok(filled.into_owned()), |name| refuse!("the environment variable {name} is not set"))
}

pub struct Masker {
    /// In each, the group is the credential.
    patterns: [Regex; 4],
    header: Regex,
    name: Regex,
    /// A value with nothing literal in it but a scheme or names: `Bearer {{env.A}}`, `id={{env.A}}; b={{env.B}}`.
    variable: Regex,
}

impl Masker {
    pub fn new() -> Result<Self, BadInput> {
        let value = r#"("(?:[^"\\]|\\.)*"|'[^']*'|\{\{[^}]*\}\}|[^\s&"',;]+)"#;
        Ok(Self {
            patterns: [
                pattern(r"(?:^|//)[^\s/:@]*:([^\s/]+)@")?,
                // A name alone before a host is often a token, but for ssh it is a login.
                pattern(r"ssh://|//([^\s/:@]+)@")?,
                pattern(&format!(r#"{NAME}(?:=|["']\s*:\s*){value}"#))?,
                pattern(&format!(r"\s--[\w-]*{NAME}\s+{value}"))?,
            ],
            header: pattern(&format!(r"^[\w-]*{NAME}: (.+)"))?,
            name: pattern(NAME)?,
            variable: pattern(&format!(r#"^["']?(\w+ )?(([\w-]+=)?{VARIABLE};?\s*)+["']?$"#))?,
        })
    }

    pub fn mask(&self, text: &str) -> String {
        let found = std::iter::once(&self.header).chain(&self.patterns).flat_map(|pattern| groups(pattern, text));
        let mut bytes = Vec::from_iter(text.bytes().map(Some));
        for secret in found.filter(|secret| !self.variable.is_match(secret.as_bytes())) {
            bytes[secret.range()].fill(None);
        }
        bytes.dedup_by(|one, other| one.is_none() && other.is_none());
        let masked = bytes.iter().flat_map(|byte| byte.as_ref().map_or(MASK.as_bytes(), std::slice::from_ref));
        String::from_utf8_lossy(&Vec::from_iter(masked.copied())).into_owned()
    }

    pub fn is_credential(&self, name: &str) -> bool {
        self.name.is_match(name.as_bytes())
    }

    /// Those in a command line or a setting's value, without their quotes.
    pub fn credentials_in(&self, text: &str) -> impl Iterator<Item = String> {
        let found = self.patterns.iter().flat_map(move |pattern| groups(pattern, text));
        found.map(|found| String::from_utf8_lossy(found.as_bytes()).trim_matches(['"', '\'']).to_owned())
    }

    /// Masks the value of a setting or variable.
    pub fn mask_named(&self, name: &str, text: &str) -> String {
        if self.is_credential(name) { MASK.to_owned() } else { self.mask(text) }
    }

    /// The same document with its credentials masked, and without its comments.
    pub fn mask_toml(&self, text: &str) -> Result<String, BadInput> {
        let mut document = Value::Table(from_toml(text)?);
        self.mask_value("", &mut document);
        toml::to_string(&document).map_err(|error| BadInput(error.to_string()))
    }

    pub fn mask_value(&self, name: &str, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.mask_named(name, text),
            Value::Array(list) => list.iter_mut().for_each(|value| self.mask_value(name, value)),
            Value::Table(table) => {
                // A workload's list of values goes by the name of its table.
                for (key, value) in table {
                    self.mask_value(if key == "one_of" { name } else { key }, value);
                }
            }
            Value::Integer(_) if self.is_credential(name) => *value = MASK.into(),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn literal_credentials_are_masked_and_the_rest_is_kept() {
        let masker = Masker::new().unwrap();
        for (text, masked) in [
            ("Authorization: Bearer abc def", "Authorization: *****"),
            ("Cookie: a={{env.A}}; sid=abc", "Cookie: *****"),
            ("X-Authentication: abc", "X-Authentication: *****"),
            ("http://abc@host/?accessKey=def", "http://*****@host/?accessKey=*****"),
            ("X-Api-Key: abc", "X-Api-Key: *****"),
            ("Cookie: a=b; c=d", "Cookie: *****"),
            (
                "http://ann:p@ss@host:80/?page=2&access_token=abc&author=b",
                "http://ann:*****@host:80/?page=2&access_token=*****&author=b",
            ),
            ("app --auth --db-password abc", "app --auth ***** *****"),
            ("ann:pw@host/", "ann:*****@host/"),
            ("ssh://ann@host ssh://ann:pw@host", "ssh://ann@host ssh://ann:*****@host"),
            (r#"{"user": "ann", "password": "a \"b\" c"}"#, r#"{"user": "ann", "password": *****}"#),
            (
                "app --port {{port}} --db-password abc --secret=def",
                "app --port {{port}} --db-password ***** --secret=*****",
            ),
        ] {
            assert_eq!(masker.mask(text), masked);
        }
        for text in ["Authorization: Bearer {{env.TOKEN}}", "password={{ env.P }}", "Accept: */*", "http://host:80/a@b"]
        {
            assert_eq!(masker.mask(text), text);
        }
    }
}
