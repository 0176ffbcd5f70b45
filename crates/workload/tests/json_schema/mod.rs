//! Generates the published JSON Schema of a workload file from its types, and tests that the file is current.
#![allow(dead_code, reason = "these types only stand for shapes in the schema")]

use std::borrow::Cow;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::Value;

use super::{Document, Located};

#[derive(JsonSchema)]
#[schemars(untagged, inline)]
pub enum AnyScalar {
    Text(String),
    Number(f64),
    Switch(bool),
}

#[derive(JsonSchema)]
#[schemars(untagged, inline)]
pub enum Statuses {
    One(u16),
    Many(Vec<u16>),
}

#[derive(JsonSchema)]
#[schemars(untagged, inline)]
pub enum Time {
    WithUnit(String),
    Seconds(f64),
}

impl<T: JsonSchema> JsonSchema for Located<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<T>()
    }
}

/// TOML has no null, and an editor needs neither Rust's defaults nor its types of number.
fn for_toml(schema: &mut Schema) {
    let Some(schema) = schema.as_object_mut() else { return };
    schema.retain(|key, _| key != "default" && key != "format");
    for key in ["type", "anyOf"] {
        if let Some(Value::Array(choices)) = schema.get_mut(key) {
            choices.retain(|choice| choice != "null" && choice["type"] != "null");
        }
    }
    if let Some(Value::String(text)) = schema.get_mut("description") {
        *text = text.replace('\n', " ");
    }
}

#[test]
fn the_published_schema_is_current() {
    let settings = SchemaSettings::draft07().with_transform(RecursiveTransform(for_toml));
    let text = format!("{:#}\n", settings.into_generator().into_root_schema_for::<Document>().to_value());
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/workload.schema.json");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, &text).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == text, "run UPDATE_DOCS=1 scripts/test --quick");
}
