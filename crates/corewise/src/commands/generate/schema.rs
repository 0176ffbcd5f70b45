//! The study file's JSON Schema. Its keys are the fields of [`Study`], and each is described by its flag.

use std::any::TypeId;
use std::path::PathBuf;

use clap::{Arg, ArgAction, Command};
use corewise_model::FORMAT_VERSION;
use serde_json::{Map, Value, json};

use super::choices::choices;
use crate::study::Study;

pub fn of_study(root: &Command) -> Value {
    let takes_study = |command: &&Command| command.get_arguments().any(|flag| flag.get_id() == "study_file");
    let flags: Vec<_> = root.get_subcommands().filter(takes_study).flat_map(Command::get_arguments).collect();
    let property = |key: &&str| {
        let flag = flags.iter().find(|flag| flag.get_id() == key);
        ((*key).to_owned(), without_flag(key).or_else(|| flag.copied().map(of_flag)).unwrap_or(json!({})))
    };
    json!({
        // The latest draft that most editors know.
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "corewise study",
        "type": "object",
        "additionalProperties": false,
        "properties": Study::keys().iter().map(property).collect::<Map<_, _>>(),
    })
}

fn without_flag(key: &str) -> Option<Value> {
    let texts = |about: &str| json!({"description": about, "type": ["string", "array"], "items": {"type": "string"}});
    Some(match key {
        "format_version" => {
            json!({"description": "The version of this format", "type": "integer", "maximum": FORMAT_VERSION})
        }
        "candidates" => texts("For compare: the baseline, and then what to compare with it"),
        "recordings" => {
            texts("For replay: access logs, captures, HAR files or traces, or a folder from `trace sample`")
        }
        _ => return None,
    })
}

fn of_flag(flag: &Arg) -> Value {
    let is = |kinds: &[TypeId]| kinds.iter().any(|kind| flag.get_value_parser().type_id() == *kind);
    let types: &[&str] = match flag.get_action() {
        ArgAction::SetTrue => &["boolean"],
        _ if is(&[TypeId::of::<String>(), TypeId::of::<PathBuf>()]) => &["string"],
        _ if is(&[TypeId::of::<u16>(), TypeId::of::<u32>(), TypeId::of::<u64>()]) => &["integer"],
        // A value with a syntax of its own may be written as a number too: `budget = 60`.
        _ => &["string", "number"],
    };
    let mut schema = match (flag.get_action(), choices(flag.get_id().as_str())) {
        (_, Some(names)) => json!({"enum": names}),
        _ if is(&[TypeId::of::<(String, String)>()]) => settings(),
        (ArgAction::Append, _) => json!({"type": ([types, &["array"]].concat()), "items": {"type": types}}),
        _ => json!({"type": types}),
    };
    schema["description"] = flag.get_help().map(|help| help.to_string().replace(" (repeatable)", "")).into();
    schema
}

/// In TOML, `placement.pin = "core"` is a table within the table.
fn settings() -> Value {
    let inner = json!({"type": ["string", "number", "boolean"]});
    let outer = json!({"type": ["string", "number", "boolean", "object"], "additionalProperties": inner});
    json!({"type": "object", "additionalProperties": outer})
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A value of each shape, and texts that suit one key or another.
    const VALUES: &str = "values = [true, 1, 1.5, '1', 'a: b', 'p50<1s', 'exec:env', [1], ['1'], ['a: b'], ['p50<1s'], \
                          ['exec:env'], {a = 1}, {a.b = 'c'}, {a = [1]}, [[1]]]";

    #[test]
    fn each_key_is_described_and_has_the_shapes_that_a_study_takes() {
        let schema = of_study(&crate::cli::command());
        let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
        compiler.add_resource("urn:study", schema.clone()).unwrap();
        let index = compiler.compile("urn:study", &mut schemas).unwrap();
        let values = VALUES.parse::<toml::Table>().unwrap()["values"].as_array().unwrap().clone();
        assert!(Study::keys().contains(&"slo"));
        for key in Study::keys() {
            assert!(schema["properties"][key]["description"].is_string(), "{key} has no flag; add it to without_flag");
            for value in &values {
                let is_valid = schemas.validate(&json!({key: value}), index).is_ok();
                match Study::parse(&format!("{key} = {value}")) {
                    // A path or method of `true` is a mistake that an editor may point out.
                    Ok(_) => assert!(is_valid || value.is_bool(), "the schema refuses {key} = {value}"),
                    Err(refusal) if refusal.0.contains("invalid type") && !value.is_float() => {
                        assert!(!is_valid, "the schema takes {key} = {value}");
                    }
                    Err(_) => {}
                }
            }
        }
    }
}
