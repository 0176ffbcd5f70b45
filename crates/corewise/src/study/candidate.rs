//! An argument of `compare`: `[NAME=]` and then a URL, `stack:NAME`, `image:NAME`, `command:LINE`, `set:KEY=VALUE ...`
//! or a run folder.

use std::fmt::{self, Display};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Candidate<'a> {
    /// The user's short name for it.
    pub name: Option<&'a str>,
    pub kind: CandidateKind,
    /// What follows the name and the prefix of its kind.
    pub spec: &'a str,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CandidateKind {
    Stack,
    Image,
    Command,
    /// The study's own target with other settings.
    Settings,
    UrlOrFolder,
}

impl CandidateKind {
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Stack => "stack:",
            Self::Image => "image:",
            Self::Command => "command:",
            Self::Settings => "set:",
            Self::UrlOrFolder => "",
        }
    }
}

impl<'a> Candidate<'a> {
    /// An `=` after a `:` or a `?` belongs to a setting, a command or a URL, and does not end a name.
    pub fn parse(text: &'a str) -> Self {
        let named = text.split_once('=').filter(|(name, _)| !name.trim().is_empty() && !name.contains([':', '?']));
        let (name, rest) = named.map_or((None, text), |(name, rest)| (Some(name), rest));
        let prefixed = [CandidateKind::Stack, CandidateKind::Image, CandidateKind::Command, CandidateKind::Settings];
        let kind =
            prefixed.into_iter().find(|kind| rest.starts_with(kind.prefix())).unwrap_or(CandidateKind::UrlOrFolder);
        Self { name, kind, spec: &rest[kind.prefix().len()..] }
    }

    /// The candidate's spec, or none if the candidate is of another `kind`.
    pub fn spec_of(self, kind: CandidateKind) -> Option<&'a str> {
        (self.kind == kind).then_some(self.spec)
    }
}

impl Display for Candidate<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.name.iter().try_for_each(|name| write!(out, "{name}="))?;
        write!(out, "{}{}", self.kind.prefix(), self.spec)
    }
}

#[cfg(test)]
mod tests {
    use super::CandidateKind::*;
    use super::*;

    #[test]
    fn only_an_equals_sign_before_the_spec_ends_a_name() {
        for (text, name, kind, spec) in [
            ("set:workers=2", None, Settings, "workers=2"),
            ("two workers=set:workers=2", Some("two workers"), Settings, "workers=2"),
            ("command:env A=b app", None, Command, "env A=b app"),
            ("old=image:shop:1.2", Some("old"), Image, "shop:1.2"),
            ("HTTP/2=stack:nginx", Some("HTTP/2"), Stack, "nginx"),
            ("http://host/a=b?c=d", None, UrlOrFolder, "http://host/a=b?c=d"),
            ("old=localhost:80/?a=b", Some("old"), UrlOrFolder, "localhost:80/?a=b"),
            ("=stack:nginx", None, UrlOrFolder, "=stack:nginx"),
        ] {
            assert_eq!(Candidate::parse(text), Candidate { name, kind, spec });
            assert_eq!(Candidate::parse(text).to_string(), text);
        }
    }
}
