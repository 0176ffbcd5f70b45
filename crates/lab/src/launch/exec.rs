//! `exec:PREFIX`: any program that runs the words after its own and passes standard input and output on.

use std::str::FromStr;

use corewise_model::refuse;
use corewise_model::text::BadInput;

use crate::launch::runner::{RemoteRunner, is_plain};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Prefix(Vec<String>);

impl FromStr for Prefix {
    type Err = BadInput;

    fn from_str(text: &str) -> Result<Self, BadInput> {
        match shell_words::split(text) {
            Ok(words) if words.is_empty() => refuse!("exec: needs a command, as in 'exec:docker exec -i load1'"),
            Ok(words) => Ok(Self(words)),
            Err(error) => refuse!("exec:{text}: {error}"),
        }
    }
}

impl Prefix {
    pub fn runner(&self) -> RemoteRunner {
        // The container or namespace is usually the last word that is not an option, a number or a setting.
        let names = self.0.iter().filter(|word| !word.contains('=')).filter_map(|word| word.rsplit('/').next());
        let name = names.rev().find(|word| is_plain(word, "._-") && word.contains(char::is_alphabetic));
        RemoteRunner {
            name: name.unwrap_or("exec").to_owned(),
            prefix: self.0.clone(),
            remedies: &[("without output", "it must pass standard input on, as docker exec does with -i")],
            ..RemoteRunner::default()
        }
    }
}
