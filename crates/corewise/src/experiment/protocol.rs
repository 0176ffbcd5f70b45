//! The protocol of a study's workload, with what its flags add: a gRPC schema, or how a WebSocket's replies are matched.

use corewise_grpc::{ProtoFile, Schema};
use corewise_model::text::BadInput;
use corewise_workload::file::json_keys;
use corewise_workload::protocol::{Protocol, Replies};

use crate::study::{ProtocolName, Study};

pub fn load(study: &Study) -> Result<Protocol, BadInput> {
    let traffic = &study.traffic;
    Ok(match (study.protocol(), &traffic.reply_field) {
        (ProtocolName::Http, _) => Protocol::Http,
        (ProtocolName::Grpc, _) if study.target.proto.is_empty() => Protocol::Grpc(None),
        (ProtocolName::Grpc, _) => {
            let given = study.target.proto.iter();
            let files =
                given.map(|path| if path.is_dir() { ProtoFile::ImportFolder(path) } else { ProtoFile::Source(path) });
            Protocol::Grpc(Some(Schema::compile(&Vec::from_iter(files)).map_err(|cause| cause.within("--proto"))?))
        }
        (ProtocolName::WebSocket, _) if traffic.hold.is_some() => Protocol::WebSocket(Replies::Stream),
        (ProtocolName::WebSocket, Some(path)) => Protocol::WebSocket(Replies::ByField(json_keys(path))),
        (ProtocolName::WebSocket, None) => Protocol::WebSocket(Replies::InOrder),
    })
}
