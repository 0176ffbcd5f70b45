//! Finds the names in a JSON body that its message type does not have.

use corewise_model::text::{BadInput, unknown};
use prost_reflect::{Kind, MessageDescriptor};
use serde_json::Value;

/// Refuses an unknown field with the nearest valid name. With `checks_enums`, it also refuses an unknown enum value.
pub fn check_names(json: &Value, message: &MessageDescriptor, checks_enums: bool) -> Result<(), BadInput> {
    // The well-known types have JSON forms of their own, in which any key may be valid.
    let Some(object) = json.as_object().filter(|_| message.package_name() != "google.protobuf") else { return Ok(()) };
    for (key, value) in object.iter().filter(|(key, _)| !key.starts_with('[')) {
        let Some(field) = message.get_field_by_name(key).or_else(|| message.get_field_by_json_name(key)) else {
            let fields = Vec::from_iter(message.fields());
            return Err(unknown("field", key, fields.iter().map(|field| field.name())).within(message.full_name()));
        };
        let (kind, items) = match (field.kind(), value) {
            (Kind::Message(entry), Value::Object(map)) if field.is_map() => {
                (entry.map_entry_value_field().kind(), map.values().collect())
            }
            (kind, Value::Array(list)) => (kind, list.iter().collect()),
            (kind, value) => (kind, vec![value]),
        };
        for item in items {
            match (&kind, item) {
                (Kind::Message(inner), _) => check_names(item, inner, checks_enums)?,
                (Kind::Enum(choices), Value::String(name))
                    if checks_enums && choices.get_value_by_name(name).is_none() =>
                {
                    let values = Vec::from_iter(choices.values());
                    return Err(unknown("value", name, values.iter().map(|it| it.name())).within(field.full_name()));
                }
                _ => {}
            }
        }
    }
    Ok(())
}
