//! Asks a server for its schema, by gRPC's server reflection protocol.

use std::collections::BTreeMap;

use corewise_model::failure::grpc_status_name;
use corewise_model::refuse;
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
        files.extend(found.into_iter().map(|file| (file.name().to_owned(), file)));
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
    Ok(schema_of(files.into_values())?)
}

/// A file that is imported, and has not been fetched.
fn first_missing(files: &BTreeMap<String, FileDescriptorProto>) -> Option<String> {
    files.values().flat_map(|file| &file.dependency).find(|name| !files.contains_key(*name)).cloned()
}

fn schema_of(files: impl Iterator<Item = FileDescriptorProto>) -> Result<Schema, BadInput> {
    let mut pool = DescriptorPool::new();
    match pool.add_file_descriptor_protos(files) {
        Ok(()) => Ok(Schema(pool)),
        Err(error) => refuse!("the server's reflection gives a schema that is not valid ({error}); give --proto FILE"),
    }
}

fn no_reflection(status: u16) -> BadInput {
    let name = grpc_status_name(status).unwrap_or("an unknown status");
    BadInput(format!("the server's reflection gives {name}; name the service's .proto file with --proto"))
}
