//! The state of parsing a TOML workload, which the files beside this one add to.

use corewise_model::refuse;
use corewise_model::text::BadInput;
use toml::Spanned;

use super::input::{line_at, read};
use super::names::Names;
use super::schema::Document;
use crate::step::Step;

pub struct Builder<'a> {
    pub text: &'a str,
    pub document: &'a Document,
    pub names: Names<'a>,
    pub steps: Vec<Step>,
    pub attachments: &'a mut Vec<(String, Vec<u8>)>,
}

impl Builder<'_> {
    /// Adds the line of `place` to an error.
    pub fn at<T, U>(&self, place: &Spanned<U>, result: Result<T, BadInput>) -> Result<T, BadInput> {
        result.map_err(|cause| cause.within(format!("line {}", line_at(self.text.as_bytes(), place.span().start))))
    }

    /// Reads a file that the workload names, and gives its content to `parse`.
    pub fn attach<T>(&mut self, name: &str, parse: impl FnOnce(&[u8]) -> Result<T, BadInput>) -> Result<T, BadInput> {
        let bytes = read(&self.names.context.folder.join(name))?;
        let parsed = parse(&bytes).map_err(|cause| cause.within(name));
        self.attachments.push((name.to_owned(), bytes));
        parsed
    }
}

pub fn is_word(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-'))
}

pub fn value_name(name: &str) -> Result<&str, BadInput> {
    match name {
        "env" => refuse!("'env' stands for the environment; name the value otherwise"),
        _ if is_word(name) => Ok(name),
        _ => refuse!("{name:?} cannot name a value; use letters, digits, _ and -"),
    }
}
