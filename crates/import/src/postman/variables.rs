//! Fills in Postman's `{{variables}}`.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::draft::MAX_OUTPUT_BYTES;
use crate::json::Lenient;
use crate::placeholders::Placeholders;
use crate::secret_names::is_secret_name;

/// How deep variables may refer to others.
const MAX_DEPTH: usize = 8;

/// Postman's dynamic variables that a workload has a value for: their names there, and the name and definition here.
const DYNAMIC: [(&[&str], &str, &str); 6] = [
    (&["$guid", "$randomUUID"], "uuid", r#"{ uuid = true, per = "request" }"#),
    (&["$timestamp"], "timestamp", r#"{ time = "unix" }"#),
    (&["$isoTimestamp"], "iso_timestamp", r#"{ time = "rfc3339" }"#),
    (&["$randomInt"], "random_int", r#"{ range = [0, 1000], per = "request" }"#),
    (&["$randomBoolean"], "random_boolean", r#"{ one_of = [true, false], per = "request" }"#),
    (&["$randomPrice"], "random_price", r#"{ range = [1, 1000], per = "request" }"#),
];

#[derive(Default)]
pub struct Variables<'a> {
    /// From the least to the most binding.
    pub scopes: Vec<Scope<'a>>,
    pub environment: Scope<'a>,
    /// The dynamic variables that became random letters.
    pub approximated: Vec<String>,
    /// The values of the secret variables that are used, by their marks.
    pub secrets: BTreeMap<char, String>,
    /// How often the current request has used each random value.
    pub draws: BTreeMap<&'static str, usize>,
    /// How many bytes have been filled in.
    written: usize,
}

pub type Scope<'a> = BTreeMap<&'a str, &'a Value>;

pub fn scope(list: &Value) -> Scope<'_> {
    enabled(list).map(|variable| (variable.get("key").unwrap_or(&variable["id"]).text(), variable)).collect()
}

pub fn enabled(list: &Value) -> impl Iterator<Item = &Value> {
    list.items().iter().filter(|entry| entry["disabled"] != true && entry["enabled"] != false)
}

impl Variables<'_> {
    pub fn is_over_limit(&self) -> bool {
        self.written > 2 * MAX_OUTPUT_BYTES
    }

    pub fn fill(&mut self, text: &str, placeholders: &mut Placeholders) -> String {
        let mut filled = String::new();
        self.append(text, 0, placeholders, &mut filled);
        filled
    }

    fn append(&mut self, mut rest: &str, depth: usize, placeholders: &mut Placeholders, filled: &mut String) {
        self.written += rest.len() + 16;
        while let Some((start, tail)) = rest.split_once("}}").filter(|_| !self.is_over_limit()) {
            let variable =
                start.rsplit_once("{{").filter(|(_, name)| !name.is_empty() && !name.contains(['"', '\n', '{', '}']));
            match variable {
                Some((before, name)) => {
                    filled.push_str(before);
                    self.append_value(name.trim(), depth, placeholders, filled);
                }
                None => filled.extend([start, "}}"]),
            }
            rest = tail;
        }
        filled.push_str(rest);
    }

    /// Postman draws anew for each occurrence, and a workload once for each name in a request.
    fn dynamic(&mut self, name: &'static str, definition: &'static str, placeholders: &mut Placeholders) -> char {
        let draws = self.draws.entry(name).or_default();
        *draws += 1;
        match *draws == 1 || definition.contains("time =") {
            true => placeholders.value(name, definition),
            false => placeholders.value(&format!("{name}_{draws}"), definition),
        }
    }

    fn append_value(&mut self, name: &str, depth: usize, placeholders: &mut Placeholders, filled: &mut String) {
        let found = self.scopes.iter().chain([&self.environment]).rev().find_map(|scope| scope.get(name).copied());
        let variable = found.unwrap_or(&Value::Null);
        let is_secret = variable["type"] == "secret" || variable["secret"] == true || is_secret_name(name);
        let value = if is_secret { String::new() } else { variable["value"].spelling() };
        if let Some((_, name, definition)) = DYNAMIC.iter().find(|(names, ..)| names.contains(&name)) {
            filled.push(self.dynamic(name, definition, placeholders));
        } else if name.starts_with("$random") {
            filled.push(self.dynamic("random_text", r#"{ text = 12, per = "request" }"#, placeholders));
            match name.ends_with("Email") {
                true => filled.push_str("@example.com"),
                false => self.approximated.push(name.to_owned()),
            }
        } else if value.is_empty() || depth == MAX_DEPTH {
            self.written += value.len();
            let why = if is_secret { "is secret" } else { "has no value in the collection or the environment" };
            let purpose = format!("Postman's variable {name}, which {why}");
            let mark = placeholders.environment(name, &format!("variable {name}"), &purpose);
            if is_secret {
                self.secrets.entry(mark).or_insert_with(|| variable["value"].spelling());
            }
            filled.push(mark);
        } else {
            self.append(&value, depth + 1, placeholders, filled);
        }
    }
}
