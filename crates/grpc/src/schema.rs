//! The services that a server has, with their message types.

use corewise_model::refuse;
use corewise_model::text::{BadInput, unknown};
use prost_reflect::{DescriptorPool, Kind, MessageDescriptor};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::method::Method;
use crate::sources::{self, ProtoFile};

/// It is serialised as a `FileDescriptorSet`.
#[derive(Clone, Debug)]
pub struct Schema(DescriptorPool);

impl Schema {
    pub fn compile(given: &[ProtoFile]) -> Result<Self, BadInput> {
        Self::new(sources::compile(given)?)
    }

    /// Refuses a map that no compiler would write. The pool takes it, and then panics on each message that has one.
    pub(crate) fn new(pool: DescriptorPool) -> Result<Self, BadInput> {
        let is_valid = |entry: &MessageDescriptor| {
            let [key, value] = [1, 2].map(|number| entry.get_field(number).filter(|it| !it.is_list() && !it.is_map()));
            let is_key =
                |kind| !matches!(kind, Kind::Double | Kind::Float | Kind::Bytes | Kind::Message(_) | Kind::Enum(_));
            key.is_some_and(|key| is_key(key.kind())) && value.is_some()
        };
        let invalid = pool.all_messages().find(|message| message.is_map_entry() && !is_valid(message));
        match invalid {
            Some(entry) => refuse!("the map entry {} needs a key and a value of valid types", entry.full_name()),
            None => Ok(Self(pool)),
        }
    }

    /// The service and the method in a path such as `/shop.Orders/Get`.
    pub fn split_path(path: &str) -> Result<(&str, &str), BadInput> {
        let path = path.trim_start_matches('/');
        match (path.split_once('/'), path.rsplit_once('.')) {
            (Some(names), _) => Ok(names),
            (None, Some((service, method))) if service.contains('.') => {
                refuse!("the path of a gRPC call is /package.Service/Method; did you mean /{service}/{method}?")
            }
            _ => refuse!("the path of a gRPC call is /package.Service/Method"),
        }
    }

    /// The method at a path such as `/shop.Orders/Get`.
    pub fn method(&self, path: &str) -> Result<Method, BadInput> {
        let (service_name, name) = Self::split_path(path)?;
        let Some(service) = self.0.get_service_by_name(service_name) else {
            let services = Vec::from_iter(self.0.services());
            return Err(unknown_service(service_name, services.iter().map(|service| service.full_name())));
        };
        let methods = Vec::from_iter(service.methods());
        match methods.iter().find(|method| method.name() == name) {
            Some(method) if method.is_client_streaming() => {
                refuse!("{name} takes a stream of requests; corewise makes unary and server-streaming calls")
            }
            Some(method) => Ok(Method(method.clone())),
            None => Err(unknown("method", name, methods.iter().map(|method| method.name())).within(service_name)),
        }
    }

    fn to_bytes(&self) -> Vec<u8> {
        self.0.encode_to_vec()
    }
}

/// A name that lacks only its package is far from the full one in spelling.
pub(crate) fn unknown_service<'a>(typed: &str, known: impl Iterator<Item = &'a str> + Clone) -> BadInput {
    match known.clone().find(|name| name.rsplit('.').next() == typed.rsplit('.').next()) {
        Some(name) => BadInput(format!("unknown service '{typed}'; did you mean '{name}'?")),
        None => unknown("service", typed, known),
    }
}

impl PartialEq for Schema {
    fn eq(&self, other: &Self) -> bool {
        self.to_bytes() == other.to_bytes()
    }
}

impl Serialize for Schema {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        self.to_bytes().serialize(out)
    }
}

impl<'de> Deserialize<'de> for Schema {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        DescriptorPool::decode(&Vec::<u8>::deserialize(input)?[..]).map(Self).map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHOP: &str = r#"syntax = "proto3"; package shop;
        import "common/item.proto"; import "google/protobuf/timestamp.proto";
        message Order { int64 order_id = 1; map<string, Item> items = 2; google.protobuf.Timestamp at = 3; }
        service Orders { rpc Get(Order) returns (Order); rpc List(Order) returns (stream Item);
            rpc Upload(stream Order) returns (Order); }"#;
    const ITEM: &str =
        r#"syntax = "proto3"; package shop; enum Size { SMALL = 0; LARGE = 1; } message Item { Size size = 1; }"#;

    const FILES: [&str; 2] = ["api/shop.proto", "common/item.proto"];

    /// Writes both files, and names the first `count`.
    fn compile_first(count: usize, shop: &[u8]) -> Result<Schema, BadInput> {
        let folder = tempfile::tempdir().unwrap();
        let paths = FILES.map(|name| folder.path().join(name));
        for (path, text) in paths.iter().zip([shop, ITEM.as_bytes()]) {
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        Schema::compile(&Vec::from_iter(paths[..count].iter().map(|path| ProtoFile::Source(path))))
    }

    fn compile(shop: &str) -> Result<Schema, BadInput> {
        compile_first(1, shop.as_bytes())
    }

    #[test]
    fn a_file_may_be_both_named_and_imported() {
        assert_eq!(compile_first(2, SHOP.as_bytes()).unwrap(), compile(SHOP).unwrap());
    }

    #[test]
    fn a_schema_and_a_body_may_have_a_byte_order_mark() {
        let utf16 = |text: &str| Vec::from_iter(format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes));
        let utf8 = |text: &str| format!("\u{feff}{text}").into_bytes();
        for encode in [&utf8 as &dyn Fn(&str) -> Vec<u8>, &utf16] {
            let get = compile_first(1, &encode(SHOP)).unwrap().method("/shop.Orders/Get").unwrap();
            let (json, mut body) = (encode(r#"{"order_id": 7}"#), Vec::new());
            get.check_request(&json, false).and_then(|()| get.write_request(&json, &mut body)).unwrap();
            assert_eq!(body, b"\0\0\0\0\x02\x08\x07");
        }
    }

    #[test]
    fn json_becomes_a_body_and_a_body_json() {
        let sent = serde_json::to_string(&compile(SHOP).unwrap()).unwrap();
        let schema: Schema = serde_json::from_str(&sent).unwrap();
        let [get, list] = ["Get", "List"].map(|name| schema.method(&format!("/shop.Orders/{name}")).unwrap());
        let mut body = Vec::new();
        get.write_request(br#"{"orderId": 7}"#, &mut body).unwrap();
        assert_eq!(body, b"\0\0\0\0\x02\x08\x07");
        assert_eq!(get.response_json(&body).unwrap(), br#"{"order_id":7,"items":{}}"#);
        let stream = b"\0\0\0\0\x02\x08\x01\0\0\0\0\0\0\0\0\0\x09cut";
        assert_eq!(list.response_json(stream).unwrap(), br#"[{"size":"LARGE"},{"size":"SMALL"}]"#);
        assert_eq!(get.response_json(b"\0\0\0\0\x01\xff"), None);
    }

    #[test]
    fn mistakes_are_refused_with_the_nearest_valid_name() {
        let schema = compile(SHOP).unwrap();
        for (path, body, advice) in [
            ("/shop.Orders/Gte", "", "did you mean 'Get'?"),
            ("/Orders/Get", "", "did you mean 'shop.Orders'?"),
            ("/shop.Orders", "", "/package.Service/Method"),
            ("/shop.Orders.Get", "", "did you mean /shop.Orders/Get?"),
            ("/shop.Orders/Upload", "", "a stream of requests"),
            ("/shop.Orders/Get", r#"{"order_di": 1}"#, "did you mean 'order_id'?"),
            (
                "/shop.Orders/Get",
                r#"{"items": {"a": {"sise": 1}}}"#,
                "shop.Item: unknown field 'sise'; did you mean 'size'?",
            ),
            ("/shop.Orders/Get", r#"{"items": {"a": {"size": "large"}}}"#, "did you mean 'LARGE'?"),
            ("/shop.Orders/Get", r#"{"at": "noon"}"#, "not a valid shop.Order"),
            ("/shop.Orders/Get", "id=7", "is JSON"),
        ] {
            let error =
                schema.method(path).and_then(|method| method.check_request(body.as_bytes(), false)).unwrap_err();
            assert!(error.0.contains(advice), "{error}");
        }
        assert!(compile("syntax = 'proto3';\nmessage {").unwrap_err().0.starts_with("shop.proto:2:"));
    }
}
