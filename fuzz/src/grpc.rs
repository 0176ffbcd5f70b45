//! What a gRPC server says of its schema, and the messages that are then written and read with that.

use corewise_grpc::reflection::fetch;
use corewise_model::text::BadInput;

const REQUEST: &[u8] = br#"{"id": 7, "tags": ["a"], "counts": {"a": 1}, "size": "LARGE", "next": {"id": 1}}"#;

/// The input is the response to every call of the reflection, and also stands for the method's own response.
pub fn reflection(input: &[u8]) -> Option<()> {
    let schema = fetch::<BadInput>(&["shop.Orders"], |_, _| Ok(Ok(input.to_vec()))).ok()?;
    let (method, mut body) = (schema.method("/shop.Orders/Get").ok()?, Vec::new());
    method.response_json(input);
    method.check_request(REQUEST, false).ok()?;
    method.write_request(REQUEST, &mut body).unwrap();
    method.response_json(&body).map(drop)
}
