//! Renders templates, and ensures that no value can inject syntax into a config file.

use std::collections::BTreeMap;
use std::sync::Arc;

use corewise_model::cpus::CpuList;
use corewise_model::refuse;
use corewise_model::text::{BadInput, unknown};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Object, ValueKind};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, State, UndefinedBehavior, Value};

use crate::installed::ProgramFinder;
use crate::slots;

/// The variables that corewise fills in, and the functions that it adds.
const RESERVED: [&str; 19] = [
    "address",
    "certificate",
    "certificate_key",
    "config",
    "cores",
    "corewise",
    "cpu_list",
    "descriptors",
    "group",
    "index",
    "installed",
    "online_cpus",
    "port",
    "ports",
    "refuse",
    "scratch",
    "site",
    "user",
    "writable",
];

/// The variable with the slots of a process that pins its own workers. The parentheses keep it from clashing with a
/// setting.
pub const SLOTS: &str = "(slots)";
/// The variable that carries the [`ProgramFinder`].
pub const FINDER: &str = "(finder)";
/// More workers than any server accepts.
const MAX_WORKERS: usize = 1 << 16;

pub type Variables = BTreeMap<String, Value>;

impl Object for ProgramFinder {}

/// The finder among these variables, or else one for this host.
pub fn finder(variables: &Variables) -> Arc<ProgramFinder> {
    variables.get(FINDER).and_then(Value::downcast_object).unwrap_or_default()
}

pub fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Rejects a setting name that a template could not use.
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

/// Renders a command-line word or the like, in which a value may contain any character.
pub fn word(source: &str, variables: &Variables) -> Result<String, BadInput> {
    let templates = [(String::new(), source.to_owned())].into();
    render("", &templates, variables, |value| Ok(plain(value)))
        .map_err(|(_, message)| BadInput(format!("{message} (in '{source}')")))
}

/// Renders one of `templates`, which may extend or include the others, as a config file.
pub fn config(name: &str, templates: &BTreeMap<String, String>, variables: &Variables) -> Result<String, BadInput> {
    render(name, templates, variables, plain_word).map_err(|(place, message)| {
        BadInput(place.map_or_else(|| message.clone(), |place| format!("{message} ({place})")))
    })
}

/// The error is a location and a message.
fn render(
    name: &str,
    templates: &BTreeMap<String, String>,
    variables: &Variables,
    write: fn(&Value) -> Result<String, Error>,
) -> Result<String, (Option<String>, String)> {
    let place = |error: &Error| Some(format!("{}, line {}", error.name()?, error.line()?));
    let message = |error: &Error| error.detail().map_or_else(|| error.kind().to_string(), str::to_owned);
    let failure = |error: Error| (place(&error), message(&error));
    let mut environment = Environment::new();
    let syntax = SyntaxConfig::builder().trim_blocks(true).keep_trailing_newline(true).build();
    environment.set_syntax(syntax.map_err(failure)?);
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_formatter(move |out, _, value| Ok(out.write_str(&write(value)?)?));
    environment.add_filter("quote", quote);
    environment.add_function("refuse", |message: String| Err::<Value, _>(template_error(message)));
    environment.add_filter("cpu_count", |list: String| cpu_list(&list).map(|cpus| cpus.len()));
    environment.add_filter("cpu_mask", cpu_mask);
    environment.add_filter("worker_cpus", worker_cpus);
    let finder = finder(variables);
    environment.add_function("installed", move |pattern: String, package: String| {
        finder.file(&pattern, &package).map(|path| path.display().to_string()).map_err(|cause| template_error(cause.0))
    });
    templates.iter().try_for_each(|(name, source)| environment.add_template(name, source)).map_err(failure)?;
    let rendered = environment.get_template(name).and_then(|template| template.render(Value::from(variables.clone())));
    rendered.map_err(|error| {
        // An error in an included template or an inherited block is wrapped.
        let mut error = &error;
        while let Some(inner) = std::error::Error::source(error).and_then(|inner| inner.downcast_ref()) {
            error = inner;
        }
        let is_known = |name: &String| variables.contains_key(name) || environment.globals().any(|(n, _)| n == name);
        let template = environment.get_template(error.name().unwrap_or(name));
        let used = template.into_iter().flat_map(|template| template.undeclared_variables(false));
        let undefined = used.filter(|name| !is_known(name)).min().filter(|_| error.kind() == ErrorKind::UndefinedError);
        let names = variables.keys().map(String::as_str).filter(|it| is_name(it));
        (place(error), undefined.map_or_else(|| message(error), |name| unknown("variable", &name, names).0))
    })
}

fn template_error(message: String) -> Error {
    Error::new(ErrorKind::InvalidOperation, message)
}

fn cpu_list(text: &str) -> Result<CpuList, Error> {
    text.parse().map_err(|BadInput(cause)| template_error(cause))
}

/// In binary, with CPU 0 at the right.
fn cpu_mask(list: &str) -> Result<String, Error> {
    let cpus = cpu_list(list)?;
    Ok((0..=cpus.last().copied().unwrap_or(0)).rev().map(|cpu| if cpus.contains(&cpu) { '1' } else { '0' }).collect())
}

/// The CPU list of each of this many workers. Empty unless the server pins them itself.
fn worker_cpus(state: &State, workers: usize) -> Result<Vec<String>, Error> {
    let Some(lists) = state.lookup(SLOTS) else { return Ok(Vec::new()) };
    let slots = lists.try_iter()?.map(|list| cpu_list(&list.to_string())).collect::<Result<Vec<_>, _>>()?;
    let shares = slots::assign(&vec![None; workers.min(MAX_WORKERS)], &slots);
    Ok(shares.into_iter().map(|share| slots::cpus(share).to_string()).collect())
}

/// Accepts only a value that is a single word in every server's syntax.
fn plain_word(value: &Value) -> Result<String, Error> {
    let text = plain(value);
    if value.is_safe() || text.chars().all(|c| c.is_alphanumeric() || "_-./:,@+".contains(c)) {
        return Ok(text);
    }
    Err(template_error(format!("{text:?} is not a plain word, so the template must write it with '| quote'")))
}

/// Servers agree on double quotes but not on escapes, and nginx has none for `$`. So a value that needs one is
/// rejected.
fn quote(value: &Value) -> Result<Value, Error> {
    if value.is_undefined() {
        return Err(ErrorKind::UndefinedError.into());
    }
    let text = plain(value);
    match text.chars().find(|&c| c.is_control() || "\"\\$`".contains(c)) {
        Some(c) => Err(template_error(format!("{text:?} cannot go into a config file, since it holds {c:?}"))),
        None => Ok(Value::from_safe_string(format!("\"{text}\""))),
    }
}
