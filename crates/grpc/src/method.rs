//! One method of a service: its messages to and from JSON.

use std::borrow::Cow;

use corewise_model::refuse;
use corewise_model::text::{BadInput, decode};
use prost_reflect::{DynamicMessage, MessageDescriptor, MethodDescriptor, SerializeOptions};

use crate::fields::check_names;
use crate::framing;

/// Checks and captures name fields as the `.proto` file does, and see numbers as numbers, even where they are zero.
const AS_JSON: SerializeOptions =
    SerializeOptions::new().use_proto_field_name(true).stringify_64_bit_integers(false).skip_default_fields(false);

#[derive(Clone, Debug)]
pub struct Method(pub(crate) MethodDescriptor);

impl Method {
    pub fn is_server_streaming(&self) -> bool {
        self.0.is_server_streaming()
    }

    /// The full name of its request's message type.
    pub fn request_type(&self) -> String {
        self.0.input().full_name().to_owned()
    }

    /// Refuses a body that is not JSON or does not fit the request's type. Of one that `has_placeholders`, only the names
    /// of its fields are checked.
    pub fn check_request(&self, json: &[u8], has_placeholders: bool) -> Result<(), BadInput> {
        match serde_json::from_str(&text_of(json)?) {
            Ok(value) => check_names(&value, &self.0.input(), !has_placeholders)?,
            Err(error) => return refuse!("the body of a gRPC call is JSON, and this one is not: {error}"),
        }
        if has_placeholders { Ok(()) } else { self.write_request(json, &mut Vec::new()) }
    }

    /// Appends the body of a call with this message. No JSON at all stands for an empty message.
    pub fn write_request(&self, json: &[u8], out: &mut Vec<u8>) -> Result<(), BadInput> {
        let json = text_of(json)?;
        let mut input = serde_json::Deserializer::from_str(&json);
        match DynamicMessage::deserialize(self.0.input(), &mut input).and_then(|message| input.end().map(|()| message))
        {
            Ok(message) => framing::write(&message, out),
            Err(error) => return refuse!("the body is not a valid {}: {error}", self.request_type()),
        }
        Ok(())
    }

    /// The JSON of a body that [`Self::write_request`] wrote.
    pub fn request_json(&self, body: &[u8]) -> Option<Vec<u8>> {
        let mut json = Vec::new();
        write_json(self.0.input(), framing::messages(body).next()?, &AS_JSON.skip_default_fields(true), &mut json)?;
        Some(json)
    }

    /// The JSON of a response's body: its message, or an array of a stream's. None if it is not of the method's type.
    pub fn response_json(&self, body: &[u8]) -> Option<Vec<u8>> {
        let (mut json, mut messages) = (Vec::new(), framing::messages(body));
        if !self.is_server_streaming() {
            return write_json(self.0.output(), messages.next()?, &AS_JSON, &mut json).map(|()| json);
        }
        json.push(b'[');
        for (index, message) in messages.enumerate() {
            json.extend((index > 0).then_some(b','));
            write_json(self.0.output(), message, &AS_JSON, &mut json)?;
            if json.len() > MAX_STREAM_JSON_BYTES {
                break;
            }
        }
        json.push(b']');
        Some(json)
    }
}

/// Later messages of a stream are left out. With its default values, a message's JSON can be far larger than it is.
const MAX_STREAM_JSON_BYTES: usize = 4 << 20;

fn text_of(json: &[u8]) -> Result<Cow<'_, str>, BadInput> {
    let text = decode(json).map_err(|cause| cause.within("the body"))?;
    Ok(if text.trim_ascii().is_empty() { "{}".into() } else { text })
}

fn write_json(kind: MessageDescriptor, message: &[u8], options: &SerializeOptions, out: &mut Vec<u8>) -> Option<()> {
    let message = DynamicMessage::decode(kind, message).ok()?;
    message.serialize_with_options(&mut serde_json::Serializer::new(out), options).ok()
}
