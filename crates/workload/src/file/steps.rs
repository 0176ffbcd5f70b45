//! Parses one request of a TOML workload, with its body, checks and captures.

use corewise_model::classes::{ALL, PAGE};
use corewise_model::refuse;
use corewise_model::text::BadInput;
use toml::Spanned;

use super::builder::{Builder, is_word, value_name};
use super::input::check_request_count;
use super::multipart;
use super::names::json_keys;
use super::schema::{self, Request};
use crate::capture::{Capture, Extractor, MatchChoice};
use crate::check::{Check, CheckKind};
use crate::interpolation::{Interpolated, ValueRef};
use crate::step::Step;

/// Where a request stands in the file, which decides the keys that it may have.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Independent,
    Page,
    Embedded,
    UserSetup,
    SharedSetup,
}

impl Role {
    fn is_setup(self) -> bool {
        matches!(self, Self::UserSetup | Self::SharedSetup)
    }

    fn check_keys(self, request: &Request) -> Result<(), BadInput> {
        use Role::*;
        const PAGE_ONLY: &str = "goes with a [[visit.page]]";
        let keys: [(_, _, &[Role], _); _] = [
            ("think", request.think.is_some(), &[Page], PAGE_ONLY),
            ("mean_think", request.mean_think.is_some(), &[Page], PAGE_ONLY),
            ("embedded", !request.embedded.is_empty(), &[Page], PAGE_ONLY),
            ("repeat", request.repeat.is_some(), &[Page], "goes with a [[visit]] or a [[visit.page]]"),
            (
                "capture",
                !request.capture.is_empty(),
                &[Page, UserSetup, SharedSetup],
                "goes with a [[visit.page]] or a set-up",
            ),
            ("weight", request.weight.is_some(), &[Independent], "goes with a [[request]] or a [[visit]]"),
            ("download", request.download, &[Independent, Page], "goes with a [[request]] or a [[visit.page]]"),
            ("every", request.every.is_some(), &[SharedSetup], "goes with a [[setup]]"),
        ];
        let misplaced = keys.iter().find(|(_, is_given, roles, _)| *is_given && !roles.contains(&self));
        misplaced.map_or(Ok(()), |(key, .., place)| refuse!("{key} {place}"))
    }
}

impl Builder<'_> {
    /// Adds the step and returns its number. Its captures are known to the steps after it.
    pub fn step<T>(&mut self, request: &Request, role: Role, place: &Spanned<T>) -> Result<usize, BadInput> {
        self.at(place, role.check_keys(request))?;
        let Some(path) = &request.path else { return self.at(place, refuse!("a request needs a path")) };
        let is_own = |name: &String| request.headers.keys().any(|own| own.eq_ignore_ascii_case(name));
        // A set-up cannot send a header with the token that it is about to get.
        let shared = self.document.headers.iter().filter(|(name, value)| {
            !is_own(name) && (!role.is_setup() || self.names.header(name, &value.get_ref().0).is_ok())
        });
        let given: Vec<_> = shared.chain(&request.headers).collect();
        let headers = given.iter().map(|(name, value)| self.at(value, self.names.header(name, &value.get_ref().0)));
        let mut headers: Vec<_> = headers.collect::<Result<_, _>>()?;
        let is_content_type = |name: &str| name.eq_ignore_ascii_case("content-type");
        let content_type =
            given.iter().find(|(name, _)| is_content_type(name)).map(|(_, value)| &value.get_ref().0[..]);
        let body = match (&request.body, &request.body_file, request.multipart.is_empty()) {
            (None, None, true) => None,
            (Some(body), None, true) => {
                Some(self.at(body, self.names.body(body.get_ref(), content_type.unwrap_or_default()))?)
            }
            (None, Some(file), true) => {
                let body = self.attach(file.get_ref(), |bytes| Ok(Interpolated::from(bytes)));
                Some(self.at(file, body)?)
            }
            (None, None, false) => {
                headers.retain(|(name, _)| !is_content_type(name));
                headers.push(("Content-Type".to_owned(), multipart::content_type().into()));
                Some(self.multipart(&request.multipart)?)
            }
            (Some(_), Some(file), _) => return self.at(file, refuse!("give body or body_file, not both")),
            (.., false) => return self.at(place, refuse!("multipart is the body; leave out body and body_file")),
        };
        let usual_class = match role {
            Role::Embedded => "embedded",
            _ if request.download => "download",
            _ => ALL,
        };
        let class = request.class.as_ref().map(|class| self.at(class, class_name(class.get_ref())));
        let step = Step {
            class: class.unwrap_or(Ok(usual_class))?.to_owned(),
            method: request.method.clone().map_or(if body.is_some() { "POST" } else { "GET" }.parse(), Ok)?,
            path: self.at(path, self.names.path(path.get_ref()))?,
            headers,
            body: body.unwrap_or_default(),
            is_download: request.download,
            statuses: request.status.clone(),
            follows_redirects: request.follow_redirects.unwrap_or(self.document.follow_redirects),
            checks: self.checks(request)?,
            content: None,
            captures: self.captures(request)?,
        };
        self.steps.push(step);
        check_request_count(self.steps.len()).map(|()| self.steps.len() - 1)
    }

    fn checks(&self, request: &Request) -> Result<Vec<Check>, BadInput> {
        let mut checks = Vec::new();
        for (kind, text) in [(CheckKind::Contains, &request.contains), (CheckKind::NotContains, &request.not_contains)]
        {
            let Some(text) = text else { continue };
            checks.push(Check { kind, expected: self.at(text, self.names.plain(text.get_ref()))? });
        }
        if let Some(table) = &request.expect_json {
            self.at(table, self.add_json_checks(&[], table.get_ref(), &mut checks))?;
        }
        Ok(checks)
    }

    /// A dotted key that is not in quotes is a table within the table.
    fn add_json_checks(&self, above: &[String], table: &toml::Table, checks: &mut Vec<Check>) -> Result<(), BadInput> {
        for (path, value) in table {
            let keys = [above, &json_keys(path)].concat();
            let (expected, is_text) = match value {
                _ if path.contains("{{") => {
                    return refuse!("a path in expect_json cannot hold values; * stands for any key");
                }
                toml::Value::Table(inner) => {
                    self.add_json_checks(&keys, inner, checks)?;
                    continue;
                }
                toml::Value::String(text) => (self.names.plain(text)?, true),
                toml::Value::Integer(_) | toml::Value::Float(_) | toml::Value::Boolean(_) => {
                    (value.to_string().into(), false)
                }
                _ => {
                    return refuse!("expect_json takes text, numbers, true and false; name an item as in \"items[0]\"");
                }
            };
            checks.push(Check { kind: CheckKind::Json { keys, is_text }, expected });
        }
        Ok(())
    }

    /// All are parsed before any is named, so that none can depend on another from the same response.
    fn captures(&mut self, request: &Request) -> Result<Vec<Capture<String>>, BadInput> {
        let first = self.names.known.iter().filter(|(_, value_ref)| matches!(value_ref, ValueRef::Captured(_))).count();
        let each = request.capture.iter().zip(first..);
        let captures = each.map(|((name, rule), index)| self.at(rule, self.capture(name, rule.get_ref(), index)));
        let captures = captures.collect::<Result<Vec<_>, _>>()?;
        self.names.known.extend(captures.iter().map(|it| (it.name.clone(), ValueRef::Captured(it.index))));
        Ok(captures)
    }

    fn capture(&self, name: &str, rule: &schema::Capture, index: usize) -> Result<Capture<String>, BadInput> {
        let (name, from) = (value_name(name)?.to_owned(), self.names.extractor(rule)?);
        let usual = if matches!(from, Extractor::Header(_)) { MatchChoice::Last } else { MatchChoice::Nth(0) };
        let (pick, decode) = (rule.pick.unwrap_or(usual), rule.decode);
        let capture = Capture { name, index, from, pick, decode, is_link: false, may_be_null: false };
        capture.compiled().map(|_| capture)
    }
}

fn class_name(name: &str) -> Result<&str, BadInput> {
    match name {
        PAGE => refuse!("'{PAGE}' is the class of whole pages; name this one otherwise"),
        _ if is_word(name) && name.starts_with(char::is_alphabetic) => Ok(name),
        _ => refuse!("{name:?} cannot name a class; start with a letter, and use letters, digits, _ and -"),
    }
}
