//! Makes a value that fits a JSON Schema: its example, default or first choice, or else one made up from its rules.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::spellings::Spellings;
use crate::credentials::SAMPLE_UUID;
use crate::json::Lenient;
use crate::url::decode;

const MAX_DEPTH: usize = 12;
/// Below this depth, objects get only their required properties.
const MAX_OPTIONAL_DEPTH: usize = 3;
const MAX_REFERENCE_CHAIN: usize = 16;
/// What the values of one request may cost, in about the bytes that they take.
const REQUEST_BUDGET: usize = 256 << 10;
const NODE_COST: usize = 32;

pub struct Sampler<'a> {
    document: &'a Value,
    spellings: &'a Spellings<'a>,
    /// The schemas that enclose the one being sampled.
    enclosing: Vec<&'a Value>,
    budget: usize,
    /// Whether a `$ref` led to another file or to nothing.
    pub has_missed_reference: bool,
}

impl<'a> Sampler<'a> {
    pub fn new(document: &'a Value, spellings: &'a Spellings<'a>) -> Self {
        Self { document, spellings, enclosing: Vec::new(), budget: REQUEST_BUDGET, has_missed_reference: false }
    }

    pub fn spent(&self) -> usize {
        REQUEST_BUDGET - self.budget
    }

    pub fn is_exhausted(&self) -> bool {
        self.budget == 0
    }

    pub fn spend(&mut self, cost: usize) -> Option<()> {
        self.budget = self.budget.saturating_sub(cost);
        (self.budget > 0).then_some(())
    }

    /// Follows `$ref`s within the document.
    pub fn resolve(&mut self, mut value: &'a Value) -> &'a Value {
        for _ in 0..MAX_REFERENCE_CHAIN {
            let Some(reference) = value["$ref"].as_str() else { return value };
            let pointer = reference.strip_prefix('#').filter(|pointer| pointer.len() < 1024);
            let Some(found) = pointer.and_then(|pointer| self.document.pointer(&decode(pointer))) else { break };
            value = found;
        }
        self.has_missed_reference = true;
        &Value::Null
    }

    /// The example of a parameter, a media type or a schema.
    pub fn example(&mut self, holder: &'a Value) -> Option<Value> {
        let named = holder["examples"].members().next().map(|(_, example)| &self.resolve(example)["value"]);
        let examples = [&holder["example"], &holder["x-example"], &holder["examples"][0]].into_iter().chain(named);
        self.first_given(examples)
    }

    fn first_given(&mut self, mut values: impl Iterator<Item = &'a Value>) -> Option<Value> {
        self.spend(1)?;
        let value = values.find(|value| !value.is_null())?;
        self.spend(value.to_string().len()).map(|()| value.clone())
    }

    /// The value that the description itself gives for a schema.
    pub fn given(&mut self, schema: &'a Value) -> Option<Value> {
        let resolved = self.resolve(schema);
        let choices = [&resolved["const"], &schema["default"], &resolved["default"]].into_iter();
        let example = self.example(schema).or_else(|| self.example(resolved));
        let value = example.or_else(|| self.first_given(choices.chain(resolved["enum"].items())))?;
        Some(self.typed(value, schema))
    }

    /// A given value with strings wherever its schema has them, since YAML reads `01234` as a number.
    pub fn typed(&mut self, mut value: Value, schema: &'a Value) -> Value {
        self.restore_strings(&mut value, schema, 0);
        value
    }

    fn restore_strings(&mut self, value: &mut Value, schema: &'a Value, depth: usize) {
        if depth > MAX_DEPTH || schema.is_null() || value.is_string() || self.spend(1).is_none() {
            return;
        }
        // A reference that only an example leads to takes nothing from the request.
        let had_missed_reference = self.has_missed_reference;
        let schema = self.resolve(schema);
        self.has_missed_reference = had_missed_reference;
        let choices = ["oneOf", "anyOf"].iter().flat_map(|key| schema[key].items().iter().take(16));
        let choices: Vec<_> = choices.filter(|choice| choice["type"] != "null").collect();
        for part in
            schema["allOf"].items().iter().take(16).chain(choices.first().copied().filter(|_| choices.len() == 1))
        {
            self.restore_strings(value, part, depth + 1);
        }
        let is_string = kind(schema) == Some("string")
            && schema["type"].items().iter().take(8).all(|it| it == "string" || it == "null");
        match value {
            Value::Number(_) if is_string => {
                *value = self.spellings.get(value).map_or_else(|| string(schema, ""), str::to_owned).into();
                self.spend(value.text().len());
            }
            Value::Bool(flag) if is_string => *value = flag.to_string().into(),
            Value::Array(items) => {
                items.iter_mut().for_each(|item| self.restore_strings(item, &schema["items"], depth + 1))
            }
            Value::Object(members) => {
                self.spend(members.len());
                for (name, member) in members {
                    let property = schema["properties"].get(name).unwrap_or(&schema["additionalProperties"]);
                    self.restore_strings(member, property, depth + 1);
                }
            }
            _ => {}
        }
    }

    /// `None` if the schema contains itself here, or the budget is spent. `name` is that of the field.
    pub fn sample(&mut self, schema: &'a Value, name: &str) -> Option<Value> {
        self.spend(NODE_COST + name.len())?;
        if let Some(value) = self.given(schema) {
            return Some(value);
        }
        let schema = self.resolve(schema);
        if self.enclosing.len() >= MAX_DEPTH || self.enclosing.iter().any(|outer| std::ptr::eq(*outer, schema)) {
            return None;
        }
        self.enclosing.push(schema);
        let value = self.combined(schema, name);
        self.enclosing.pop();
        value
    }

    fn combined(&mut self, schema: &'a Value, name: &str) -> Option<Value> {
        let mut parts = Vec::new();
        for part in schema["allOf"].items() {
            self.spend(1)?;
            parts.extend(self.sample(part, name));
        }
        for choices in [schema["oneOf"].items(), schema["anyOf"].items()] {
            let mut typed = choices.iter().take(16).filter(|choice| choice["type"] != "null");
            parts.extend(typed.find_map(|choice| self.sample(choice, name)));
        }
        let is_combination = ["allOf", "oneOf", "anyOf"].iter().any(|key| schema.get(key).is_some());
        if !is_combination || schema.get("properties").is_some() || (parts.is_empty() && kind(schema).is_some()) {
            parts.extend(self.by_type(schema, name));
        }
        parts.into_iter().reduce(|merged, part| match (merged, part) {
            (Value::Object(merged), Value::Object(part)) => merged.into_iter().chain(part).collect(),
            (Value::String(_), part @ Value::Object(_)) => part,
            (merged, _) => merged,
        })
    }

    fn by_type(&mut self, schema: &'a Value, name: &str) -> Option<Value> {
        match kind(schema).unwrap_or("string") {
            "object" => self.object(schema),
            "array" => {
                if let Some(items) = schema["prefixItems"].as_array() {
                    return items.iter().map(|item| self.sample(item, name)).collect();
                }
                let count =
                    schema["minItems"].as_u64().unwrap_or(1).max(1).min(schema["maxItems"].as_u64().unwrap_or(100));
                Some((0..count.min(100)).map_while(|_| self.sample(&schema["items"], name)).collect())
            }
            "integer" => Some(number(schema, true)),
            "number" => Some(number(schema, false)),
            "boolean" => Some(true.into()),
            _ => Some(string(schema, name)).filter(|text| self.spend(text.len()).is_some()).map(Value::from),
        }
    }

    fn object(&mut self, schema: &'a Value) -> Option<Value> {
        self.spend(schema["required"].items().len())?;
        let required: BTreeSet<_> = schema["required"].items().iter().map(Lenient::text).collect();
        let wants_all = required.is_empty() && self.enclosing.len() <= MAX_OPTIONAL_DEPTH;
        let mut object = Map::new();
        for (name, property) in schema["properties"].members() {
            self.spend(1)?;
            let resolved = self.resolve(property);
            let value = match required.contains(name) {
                _ if property["readOnly"] == true || resolved["readOnly"] == true => None,
                true => Some(self.sample(property, name).unwrap_or_default()),
                false if wants_all => self.sample(property, name),
                false => self
                    .example(property)
                    .filter(|_| self.spend(name.len()).is_some())
                    .map(|value| self.typed(value, property)),
            };
            object.extend(value.map(|value| (name.to_owned(), value)));
        }
        Some(object.into())
    }
}

fn kind(schema: &Value) -> Option<&str> {
    let listed = || schema["type"].items().iter().take(8).map(Lenient::text).find(|kind| *kind != "null");
    let implied = [("properties", "object"), ("required", "object"), ("items", "array")];
    let implied = || implied.iter().find(|(key, _)| schema[key].is_object() || schema[key].is_array()).map(|it| it.1);
    schema["type"].as_str().or_else(listed).or_else(implied)
}

/// 1, or the nearest number that the schema allows.
fn number(schema: &Value, is_integer: bool) -> Value {
    let step = schema["multipleOf"].as_f64().filter(|step| *step > 0.0).or(is_integer.then_some(1.0));
    // An exclusive bound is a number of its own in OpenAPI 3.1, and a flag before that.
    let bound = |inclusive: &str, exclusive: &str| match schema[exclusive].as_f64() {
        Some(bound) => Some((bound, true)),
        None => schema[inclusive].as_f64().map(|bound| (bound, schema[exclusive] == true)),
    };
    let (low, high) = (bound("minimum", "exclusiveMinimum"), bound("maximum", "exclusiveMaximum"));
    let gap = step.unwrap_or(low.zip(high).map_or(1.0, |(low, high)| ((high.0 - low.0) / 2.0).min(1.0)));
    let inside = |(bound, is_exclusive), gap: f64| if is_exclusive { bound + gap } else { bound };
    let mut value = low.map_or(1.0, |low| inside(low, gap).max(1.0));
    value = step.map_or(value, |step| (value / step).ceil() * step);
    if let Some(high) = high.map(|high| inside(high, -gap)).filter(|high| value > *high) {
        value = step.map_or(high, |step| (high / step).floor() * step);
    }
    if is_integer || (value.fract() == 0.0 && value.abs() < 1e15) { json!(value as i64) } else { json!(value) }
}

fn string(schema: &Value, name: &str) -> String {
    let formatted = match schema["format"].text() {
        "date" => "2024-01-15",
        "date-time" => "2024-01-15T12:00:00Z",
        "time" => "12:00:00",
        "duration" => "PT1H",
        "uuid" | "uuid4" => SAMPLE_UUID,
        "email" | "idn-email" => "user@example.com",
        "uri" | "url" | "iri" | "uri-reference" => "https://example.com/",
        "hostname" => "example.com",
        "ipv4" => "192.0.2.1",
        "ipv6" => "2001:db8::1",
        "byte" => "dGV4dA==",
        "int32" | "int64" | "decimal" => "1",
        _ if name.len() < 64 && name.to_lowercase().ends_with("email") => "user@example.com",
        _ => "",
    };
    // FastAPI describes a field with one allowed value by a pattern.
    let fixed = schema["pattern"].text().trim_start_matches('^').trim_end_matches('$');
    if !formatted.is_empty() {
        return formatted.to_owned();
    } else if !fixed.is_empty() && fixed.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return fixed.to_owned();
    }
    let length = schema["minLength"].as_u64().unwrap_or(0).max(4).min(schema["maxLength"].as_u64().unwrap_or(u64::MAX));
    "text".chars().cycle().take(length.min(4096) as usize).collect()
}
