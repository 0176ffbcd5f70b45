//! Keeps the placeholders that an importer makes apart from the text of its input.
//!
//! Until the file is written, a placeholder is one character of Unicode's last private plane, called its mark. A mark
//! passes unchanged through the splitting of URLs and JSON, and a `{{` in the input is never taken for one.

use std::collections::{BTreeMap, BTreeSet};

use crate::naming::{UniqueNames, snake_case};

const FIRST_MARK: u32 = 0x10_0000;

/// With this prefix, an imported file cannot ask for a variable that was set for another program.
const ENVIRONMENT_PREFIX: &str = "API_";

pub fn is_mark(c: char) -> bool {
    u32::from(c) >= FIRST_MARK
}

/// Text from the input, in which nothing is a mark.
pub fn literal(text: &str) -> String {
    if text.is_ascii() { text.to_owned() } else { text.replace(is_mark, "\u{fffd}") }
}

pub enum Meaning {
    /// An environment variable, with what to set it to.
    Environment(String),
    /// An entry of `[values]`, with its definition.
    Value(&'static str),
    Capture,
}

pub struct Placeholder {
    pub name: String,
    pub meaning: Meaning,
    pub is_used: bool,
}

#[derive(Default)]
pub struct Placeholders {
    all: Vec<Placeholder>,
    names: UniqueNames,
    by_identity: BTreeMap<String, char>,
}

impl Placeholders {
    /// An environment variable named after `name`. Equal `identity`s, such as the same secret, share one.
    pub fn environment(&mut self, name: &str, identity: &str, purpose: &str) -> char {
        let name = snake_case(name).to_uppercase();
        let name = name.trim_start_matches("X_").trim_start_matches(ENVIRONMENT_PREFIX);
        let name = format!("{ENVIRONMENT_PREFIX}{}", if name.is_empty() { "SECRET" } else { name });
        self.shared(format!("environment {identity}"), &name, Meaning::Environment(purpose.to_owned()))
    }

    pub fn value(&mut self, name: &str, definition: &'static str) -> char {
        self.shared(format!("value {name}"), name, Meaning::Value(definition))
    }

    /// A new capture's mark and name.
    pub fn capture(&mut self, name: &str) -> (char, String) {
        let name = Some(snake_case(name)).filter(|name| !["", "env"].contains(&name.as_str()));
        let name = self.names.claim(name.as_deref().unwrap_or("value"));
        (self.add(name.clone(), Meaning::Capture), name)
    }

    fn shared(&mut self, identity: String, name: &str, meaning: Meaning) -> char {
        if let Some(&mark) = self.by_identity.get(&identity) {
            return mark;
        }
        let name = self.names.claim(name);
        let mark = self.add(name, meaning);
        self.by_identity.insert(identity, mark);
        mark
    }

    fn add(&mut self, name: String, meaning: Meaning) -> char {
        let mark = char::from_u32(FIRST_MARK.saturating_add(self.all.len() as u32));
        self.all.push(Placeholder { name, meaning, is_used: false });
        mark.unwrap_or(char::REPLACEMENT_CHARACTER)
    }

    /// Whether there are more placeholders than marks.
    pub fn has_overflowed(&self) -> bool {
        self.all.len() > (u32::from(char::MAX) - FIRST_MARK) as usize
    }

    fn index(mark: char) -> Option<usize> {
        u32::from(mark).checked_sub(FIRST_MARK).map(|index| index as usize)
    }

    pub fn has_capture(&self, text: &str) -> bool {
        let mut placeholders = text.chars().filter_map(|c| self.all.get(Self::index(c)?));
        placeholders.any(|placeholder| matches!(placeholder.meaning, Meaning::Capture))
    }

    /// `text` as a workload file has it. The format has no escape, so a `{` that would open a placeholder is a value.
    pub fn spell(&mut self, text: &str) -> String {
        let (mut spelled, mut characters) = (String::new(), text.chars().peekable());
        while let Some(mut c) = characters.next() {
            if c == '{' && characters.peek().is_some_and(|&next| next == '{' || is_mark(next)) {
                c = self.value("open_brace", r#"{ one_of = ["{"] }"#);
            }
            let Some(placeholder) = Self::index(c).and_then(|index| self.all.get_mut(index)) else {
                spelled.push(c);
                continue;
            };
            placeholder.is_used = true;
            let scope = if matches!(placeholder.meaning, Meaning::Environment(_)) { "env." } else { "" };
            spelled.extend(["{{", scope, &placeholder.name, "}}"]);
        }
        spelled
    }

    /// Those that `spell` has met.
    pub fn used(&self) -> impl Iterator<Item = &Placeholder> {
        self.all.iter().filter(|placeholder| placeholder.is_used)
    }

    pub fn used_names(&self, wanted: impl Fn(&Meaning) -> bool) -> Vec<String> {
        let names = self.used().filter(|it| wanted(&it.meaning)).map(|it| it.name.clone());
        BTreeSet::from_iter(names).into_iter().collect()
    }
}
