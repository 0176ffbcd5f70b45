//! Generates the published JSON Schemas of `--json` from the result types, and tests that the files are current.

use std::fs;
use std::path::Path;

use schemars::Schema;
use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, Transform};
use serde_json::{Map, Value, json};

use crate::FORMAT_VERSION;
use crate::results::CommandResult;

/// The commands that output.schema.json describes. Each of the others has a file of its own.
const MAIN_QUESTIONS: [&str; 2] = ["capacity", "load"];

/// Each schema, with its path under docs/.
fn schemas() -> Vec<(String, Value)> {
    let generator = SchemaSettings::draft2020_12().for_serialize().into_generator();
    let mut shared = generator.into_root_schema_for::<CommandResult>().to_value();
    let definitions = shared.as_object_mut().unwrap().remove("$defs").unwrap();
    let variants = shared.as_object_mut().unwrap().remove("anyOf").unwrap();
    shared["properties"]["format_version"] = json!({"const": FORMAT_VERSION});

    let (mut files, mut main_cases) = (Vec::new(), Vec::new());
    for variant in variants[0]["oneOf"].as_array().unwrap() {
        let question = variant["properties"]["question"]["const"].as_str().unwrap();
        if MAIN_QUESTIONS.contains(&question) {
            let condition = json!({"required": ["question"], "properties": {"question": {"const": question}}});
            main_cases.push(json!({"if": condition, "then": variant}));
        } else {
            let mut schema = shared.clone();
            schema["title"] = json!(format!("corewise --json: {question}"));
            schema["allOf"] = json!([variant]);
            files.push((format!("schemas/{question}.json"), publishable(schema, &definitions)));
        }
    }
    shared["title"] = json!("corewise --json");
    shared["properties"]["question"] = json!({
        "type": "string",
        "examples": MAIN_QUESTIONS,
        "description": "Absent if the command ended before it had a result. \
            The keys of other questions are in schemas/QUESTION.json.",
    });
    shared["anyOf"] = json!([{"required": ["question"]}, {"required": ["error"]}]);
    shared["allOf"] = json!(main_cases);
    files.push(("output.schema.json".to_owned(), publishable(shared, &definitions)));
    files
}

/// Adds the definitions that `schema` needs, and lets it accept the keys and values of later versions.
fn publishable(mut schema: Value, definitions: &Value) -> Value {
    let mut used = Map::new();
    collect_definitions(&schema, definitions, &mut used);
    schema["$defs"] = used.into();
    let mut schema = Schema::try_from(schema).unwrap();
    RecursiveTransform(open_enum).transform(&mut schema);
    RecursiveTransform(allow_missing_later_keys).transform(&mut schema);
    RecursiveTransform(remove_rust_details).transform(&mut schema);
    schema.to_value()
}

fn collect_definitions(schema: &Value, all: &Value, used: &mut Map<String, Value>) {
    for rest in schema.to_string().split("\"#/$defs/").skip(1) {
        let (name, _) = rest.split_once('"').unwrap();
        if used.insert(name.to_owned(), all[name].clone()).is_none() {
            collect_definitions(&all[name], all, used);
        }
    }
}

/// Turns an enum's plain variants into examples of a string, and its variants with data into optional keys.
fn open_enum(schema: &mut Schema) {
    if let Some(codes) = schema.remove("enum") {
        schema.insert("examples".into(), codes);
    }
    let Some(Value::Array(variants)) = schema.remove("oneOf") else { return };
    let mut paragraphs = Vec::from_iter(schema.get("description").and_then(Value::as_str).map(str::to_owned));
    let (mut codes, mut keys) = (Vec::new(), Map::new());
    for variant in &variants {
        let description = variant["description"].as_str();
        codes.extend(variant["enum"].as_array().into_iter().flatten());
        if let Some(code) = variant["const"].as_str() {
            codes.push(&variant["const"]);
            paragraphs.extend(description.map(|text| format!("`{code}`: {text}")));
        }
        for (key, value) in variant["properties"].as_object().into_iter().flatten() {
            keys.insert(key.clone(), value.clone());
            if let Some(text) = description {
                keys[key]["description"] = text.into();
            }
        }
    }
    let mut open = match (codes.is_empty(), keys.is_empty()) {
        (false, true) => json!({"type": "string", "examples": codes}),
        (false, false) => json!({"type": ["object", "string"], "examples": codes, "properties": keys}),
        (true, _) => json!({"type": "object", "properties": keys}),
    };
    if !paragraphs.is_empty() {
        open["description"] = paragraphs.join("\n\n").into();
    }
    *schema = open.try_into().unwrap();
}

/// A key with a default was added later, so the results of earlier versions lack it.
fn allow_missing_later_keys(schema: &mut Schema) {
    let properties = schema.get("properties").cloned().unwrap_or_default();
    if let Some(Value::Array(required)) = schema.get_mut("required") {
        required.retain(|key| properties[key.as_str().unwrap()].get("default").is_none());
    }
}

/// Removes formats such as `uint64`, the defaults for reading old runs, and the line breaks and links of doc comments.
fn remove_rust_details(schema: &mut Schema) {
    let Some(schema) = schema.as_object_mut() else { return };
    schema.retain(|key, value| key != "default" && (key != "format" || *value == "date-time"));
    if let Some(Value::String(text)) = schema.get_mut("description") {
        let paragraphs = Vec::from_iter(text.split("\n\n").map(|paragraph| paragraph.replace('\n', " ")));
        *text = paragraphs.join("\n\n").replace("[`", "`").replace("`]", "`");
    }
}

#[test]
fn the_published_schemas_are_current() {
    for (file, schema) in schemas() {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs").join(&file);
        if std::env::var_os("UPDATE_DOCS").is_some() {
            fs::write(&path, format!("{schema:#}\n")).unwrap();
        }
        let published = fs::read(path).ok().and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok());
        assert!(published == Some(schema), "docs/{file} is out of date: run UPDATE_DOCS=1 scripts/test --quick");
    }
}
