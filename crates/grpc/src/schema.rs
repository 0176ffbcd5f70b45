//! The services that a server has, with their message types.

use std::path::{Path, PathBuf};

use corewise_model::refuse;
use corewise_model::text::{BadInput, unknown};
use prost_reflect::DescriptorPool;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::method::Method;

/// It is serialised as a `FileDescriptorSet`.
#[derive(Clone, Debug)]
pub struct Schema(pub(crate) DescriptorPool);

/// What the user gives to describe services.
pub enum ProtoFile<'a> {
    Source(&'a Path),
    /// A folder from which imports are looked up.
    ImportFolder(&'a Path),
}

impl Schema {
    /// Compiles source files. Their imports are looked up in the given folders, or else from each file's own folder upwards.
    pub fn compile(given: &[ProtoFile]) -> Result<Self, BadInput> {
        let (mut sources, mut folders) = (Vec::new(), Vec::new());
        for file in given {
            let (all, path) = match file {
                ProtoFile::Source(path) => (&mut sources, path),
                ProtoFile::ImportFolder(path) => (&mut folders, path),
            };
            all.push(
                path.canonicalize().map_err(|error| BadInput(format!("cannot read {}: {error}", path.display())))?,
            );
        }
        if sources.is_empty() {
            return refuse!("give a .proto file too; a folder only says where its imports are");
        }
        let above = sources.iter().flat_map(|source| source.ancestors().skip(1)).map(PathBuf::from);
        // Only the debug form of this error has the line and the column.
        let described = |error: protox::Error| BadInput(format!("{error:?}"));
        let mut compiler = protox::Compiler::new(folders.into_iter().chain(above)).map_err(described)?;
        Ok(Self(compiler.open_files(&sources).map_err(described)?.descriptor_pool()))
    }

    /// The service and the method in a path such as `/shop.Orders/Get`.
    pub fn split_path(path: &str) -> Result<(&str, &str), BadInput> {
        match path.trim_start_matches('/').split_once('/') {
            Some(names) => Ok(names),
            None => refuse!("the path of a gRPC call is /package.Service/Method"),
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

    fn compile(shop: &str) -> Result<Schema, BadInput> {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in [("api/shop.proto", shop), ("common/item.proto", ITEM)] {
            std::fs::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        Schema::compile(&[ProtoFile::Source(&folder.path().join("api/shop.proto"))])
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
