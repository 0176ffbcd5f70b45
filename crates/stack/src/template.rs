//! Fills in templates, so that no value can break out of the place where it is put.

use std::collections::BTreeMap;

use corewise_model::refuse;
use corewise_model::text::{BadInput, unknown};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::ValueKind;
use minijinja::{AutoEscape, Environment, Error, ErrorKind, UndefinedBehavior, Value};

/// The variables that corewise fills in, and the function that it adds.
const RESERVED: [&str; 13] = [
    "address",
    "cores",
    "corewise",
    "cpu_list",
    "descriptors",
    "group",
    "port",
    "ports",
    "refuse",
    "scratch",
    "site",
    "user",
    "writable",
];

pub type Variables = BTreeMap<String, Value>;

pub fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Refuses a setting's name that a template could not use.
pub fn check_name(name: &str) -> Result<(), BadInput> {
    if RESERVED.contains(&name) {
        return refuse!("'{name}' cannot be a setting, since corewise fills it in");
    }
    if !is_name(name) {
        return refuse!("'{name}' cannot be a setting; use letters, digits and underscores, with no digit first");
    }
    Ok(())
}

/// A value as users write it.
pub fn plain(value: &Value) -> String {
    if value.kind() == ValueKind::Bool { value.is_true().to_string() } else { value.to_string() }
}

/// Fills in one word of a command line or the like, where a value may hold any character.
pub fn word(source: &str, variables: &Variables) -> Result<String, BadInput> {
    render(source, variables, |value| Ok(plain(value)))
        .map_err(|(_, message)| BadInput(format!("{message} (in '{source}')")))
}

/// Fills in a config file.
pub fn config(name: &str, source: &str, variables: &Variables) -> Result<String, BadInput> {
    render(source, variables, bare).map_err(|(line, message)| {
        BadInput(line.map_or_else(|| message.clone(), |line| format!("{message} ({name}, line {line})")))
    })
}

/// A failure is the line and the message.
fn render(
    source: &str,
    variables: &Variables,
    write: fn(&Value) -> Result<String, Error>,
) -> Result<String, (Option<usize>, String)> {
    let failure = |error: Error| (error.line(), error.detail().map_or_else(|| error.kind().to_string(), str::to_owned));
    let mut environment = Environment::new();
    let syntax = SyntaxConfig::builder().trim_blocks(true).keep_trailing_newline(true).build();
    environment.set_syntax(syntax.map_err(failure)?);
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_formatter(move |out, _, value| Ok(out.write_str(&write(value)?)?));
    environment.add_filter("quote", quote);
    environment.add_function("refuse", |message: String| Err::<Value, _>(refusal(message)));
    let template = environment.template_from_str(source).map_err(failure)?;
    template.render(Value::from(variables.clone())).map_err(|error| {
        let is_known = |name: &String| variables.contains_key(name) || environment.globals().any(|(n, _)| n == name);
        match template.undeclared_variables(false).into_iter().filter(|name| !is_known(name)).min() {
            Some(name) => (error.line(), unknown("variable", &name, variables.keys().map(String::as_str)).0),
            None => failure(error),
        }
    })
}

fn refusal(message: String) -> Error {
    Error::new(ErrorKind::InvalidOperation, message)
}

/// Lets through only what is a single word in the syntax of every server.
fn bare(value: &Value) -> Result<String, Error> {
    let text = plain(value);
    if value.is_safe() || text.chars().all(|c| c.is_alphanumeric() || "_-./:,@+".contains(c)) {
        return Ok(text);
    }
    Err(refusal(format!("{text:?} is not a plain word, so the template must write it with '| quote'")))
}

/// Servers agree on double quotes but not on escapes, and nginx has none for `$`. So what would need one is refused.
fn quote(value: &Value) -> Result<Value, Error> {
    if value.is_undefined() {
        return Err(ErrorKind::UndefinedError.into());
    }
    let text = plain(value);
    match text.chars().find(|&c| c.is_control() || "\"\\$`".contains(c)) {
        Some(c) => Err(refusal(format!("{text:?} cannot go into a config file, since it holds {c:?}"))),
        None => Ok(Value::from_safe_string(format!("\"{text}\""))),
    }
}
