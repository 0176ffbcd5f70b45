//! Asks a server for its schema, by gRPC's server reflection protocol.

use std::collections::BTreeMap;

use corewise_model::failure::grpc_status_name;
use corewise_model::text::BadInput;
use prost_reflect::DescriptorPool;
use prost_reflect::prost::{self, Message};
use prost_reflect::prost_types::FileDescriptorProto;

use crate::framing;
use crate::schema::{Schema, unknown_service};

/// The two versions have the same messages. Many servers have only the older.
const PATHS: [&str; 2] = [
    "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
    "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
];
/// The limit on files, against a server whose imports never end.
const MAX_FILES: usize = 1000;

#[derive(Message)]
#[prost(prost_path = "prost")]
struct Request {
    #[prost(string, optional, tag = "3")]
    file_by_filename: Option<String>,
    #[prost(string, optional, tag = "4")]
    file_containing_symbol: Option<String>,
    #[prost(string, optional, tag = "7")]
    list_services: Option<String>,
}

#[derive(Message)]
#[prost(prost_path = "prost")]
struct Response {
    #[prost(message, optional, tag = "4")]
    files: Option<Files>,
    #[prost(message, optional, tag = "6")]
    services: Option<Services>,
}

#[derive(Message)]
#[prost(prost_path = "prost")]
struct Files {
    #[prost(message, repeated, tag = "1")]
    all: Vec<FileDescriptorProto>,
}

#[derive(Message)]
#[prost(prost_path = "prost")]
struct Services {
    #[prost(message, repeated, tag = "1")]
    all: Vec<Service>,
}

#[derive(Message)]
#[prost(prost_path = "prost")]
struct Service {
    #[prost(string, tag = "1")]
    name: String,
}

/// The body of a call's response, or its gRPC status if that is not 0.
pub type Reply = Result<Vec<u8>, u16>;

/// Fetches the files that define these services. `call` sends a body to a path on the server.
pub fn fetch<E: From<BadInput>>(
    services: &[&str],
    mut call: impl FnMut(&str, &[u8]) -> Result<Reply, E>,
) -> Result<Schema, E> {
    let mut ask = |path, request: Request| -> Result<Result<Response, u16>, E> {
        let mut body = Vec::new();
        framing::write(&request, &mut body);
        let decode = |body: Vec<u8>| framing::messages(&body).find_map(|message| Response::decode(message).ok());
        Ok(call(path, &body)?.map(|body| decode(body).unwrap_or_default()))
    };
    let list = || Request { list_services: Some("*".to_owned()), ..Request::default() };
    let (path, listed) = match ask(PATHS[0], list())? {
        Ok(response) => (PATHS[0], response),
        Err(_) => (PATHS[1], ask(PATHS[1], list())?.map_err(no_reflection)?),
    };
    let listed = listed.services.unwrap_or_default().all;
    let names = listed.iter().map(|service| service.name.as_str());
    if let Some(name) = services.iter().find(|name| !names.clone().any(|own| own == **name)) {
        return Err(unknown_service(name, names).into());
    }

    let mut files = BTreeMap::new();
    let mut fetch_into = |files: &mut BTreeMap<_, _>, request| -> Result<(), E> {
        let found = ask(path, request)?.unwrap_or_default().files.unwrap_or_default().all;
        let room = MAX_FILES.saturating_sub(files.len()).max(1);
        files.extend(found.into_iter().take(room).map(|file| (file.name().to_owned(), file)));
        Ok(())
    };
    for name in services {
        fetch_into(&mut files, Request { file_containing_symbol: Some((*name).to_owned()), ..Request::default() })?;
    }
    while let Some(name) = first_missing(&files).filter(|_| files.len() < MAX_FILES) {
        // A file that the server cannot find stays empty. It mostly holds only options, which no call needs.
        files.insert(name.clone(), FileDescriptorProto { name: Some(name.clone()), ..Default::default() });
        fetch_into(&mut files, Request { file_by_filename: Some(name), ..Request::default() })?;
    }
    Ok(schema_of(files)?)
}

/// A file that is imported, and has not been fetched.
fn first_missing(files: &BTreeMap<String, FileDescriptorProto>) -> Option<String> {
    files.values().flat_map(|file| &file.dependency).find(|name| !files.contains_key(*name)).cloned()
}

fn schema_of(files: BTreeMap<String, FileDescriptorProto>) -> Result<Schema, BadInput> {
    let names = Vec::from_iter(files.keys().cloned());
    let readable = files.into_iter().map(|(own, file)| FileDescriptorProto {
        // Node.js's servers list no imports, so each file may use all the others.
        dependency: names.iter().filter(|name| **name != own).cloned().collect(),
        public_dependency: Vec::new(),
        weak_dependency: Vec::new(),
        // The pool knows no editions. Like proto2, they send each field that is set.
        syntax: file.syntax.clone().filter(|syntax| syntax == "proto3"),
        ..file
    });
    let mut pool = DescriptorPool::new();
    let added = pool.add_file_descriptor_protos(readable).map_err(|error| BadInput(error.to_string()));
    added.and_then(|()| Schema::new(pool)).map_err(|BadInput(error)| {
        BadInput(format!("the server's reflection gives a schema that is not valid ({error}); give --proto FILE"))
    })
}

fn no_reflection(status: u16) -> BadInput {
    let name = grpc_status_name(status).unwrap_or("an unknown status");
    BadInput(format!("the server's reflection gives {name}; name the service's .proto file with --proto"))
}

#[cfg(test)]
mod tests {
    use protox::file::File;

    use super::*;

    const SHOP: &str = "syntax = 'proto3'; package shop; service Orders { rpc Get(Order) returns (Order); }
        message Order { common.Money price = 1; map<string, int32> counts = 2; }";
    const COMMON: &str = "syntax = 'proto3'; package common; message Money { int32 cents = 1; }";

    /// The schema of a server that has these two files, which import nothing, after a change to the first.
    fn reflect(change: fn(&mut FileDescriptorProto)) -> Result<Schema, BadInput> {
        let mut files = [("shop.proto", SHOP), ("common.proto", COMMON)]
            .map(|(name, text)| File::from_source(name, text).unwrap().file_descriptor_proto().clone());
        change(&mut files[0]);
        let services = Services { all: vec![Service { name: "shop.Orders".to_owned() }] };
        let mut body = Vec::new();
        framing::write(&Response { files: Some(Files { all: files.into() }), services: Some(services) }, &mut body);
        fetch(&["shop.Orders"], |_, _| Ok(Ok(body.clone())))
    }

    #[test]
    fn a_schema_is_read_without_its_imports_in_an_edition_or_with_a_cycle_of_imports() {
        let changes: [fn(&mut FileDescriptorProto); 3] = [
            |_| {},
            |file| file.syntax = Some("editions".to_owned()),
            |file| (file.dependency, file.public_dependency) = (vec![file.name().to_owned()], vec![0]),
        ];
        for change in changes {
            let (get, mut body) = (reflect(change).unwrap().method("/shop.Orders/Get").unwrap(), Vec::new());
            get.write_request(br#"{"price": {"cents": 5}}"#, &mut body).unwrap();
            assert_eq!(body, b"\0\0\0\0\x04\x0a\x02\x08\x05");
        }
    }

    #[test]
    fn a_map_without_a_value_is_refused() {
        let error = reflect(|file| file.message_type[0].nested_type[0].field.truncate(1)).unwrap_err();
        assert!(error.0.contains("shop.Order.CountsEntry needs a key and a value"), "{error}");
    }
}
