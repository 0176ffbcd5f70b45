//! What gRPC and WebSocket make of a workload's steps. Each stays a request with a path, headers and a body, so values,
//! checks and captures work as in HTTP.

use std::collections::BTreeSet;

use corewise_grpc::Schema;
use corewise_model::refuse;
use corewise_model::text::BadInput;
use serde::{Deserialize, Serialize};

use crate::json_path;
use crate::step::Step;

/// The status of a WebSocket's upgrade, which also stands for each reply on it.
pub const SWITCHING_PROTOCOLS: u16 = 101;
const GRPC_HEADERS: [(&str, &str); 2] = [("Content-Type", "application/grpc"), ("TE", "trailers")];
const WEBSOCKET_HEADERS: [(&str, &str); 3] =
    [("Connection", "Upgrade"), ("Upgrade", "websocket"), ("Sec-WebSocket-Version", "13")];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Protocol {
    #[default]
    Http,
    /// Without a schema, each generator asks the server for one.
    Grpc(Option<Schema>),
    WebSocket(Replies),
}

/// Which of the messages from a WebSocket server reply to one that was sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Replies {
    /// Each replies to the oldest that has no reply yet.
    InOrder,
    /// The one that has the same value at these JSON keys.
    ByField(Vec<String>),
    /// All of them, as a stream of events.
    Stream,
}

impl Replies {
    /// The value that a message shares with its reply, if they are matched by one.
    pub fn key_of(&self, message: &[u8]) -> Option<String> {
        let Self::ByField(keys) = self else { return None };
        json_path::text_of(json_path::find(message, keys.iter().map(Some)).first()?)
    }
}

impl Protocol {
    /// The headers that it sets on every request, in place of any of the user's.
    pub(crate) fn headers(&self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Http => &[],
            Self::Grpc(_) => &GRPC_HEADERS,
            Self::WebSocket(_) => &WEBSOCKET_HEADERS,
        }
    }

    /// Makes a step a call or a message.
    pub(crate) fn adapt(&self, step: &mut Step) -> Result<(), BadInput> {
        match self {
            Self::Http => return Ok(()),
            Self::Grpc(_) => step.method = "POST".parse()?,
            Self::WebSocket(_) => (step.method, step.statuses) = ("GET".parse()?, vec![SWITCHING_PROTOCOLS]),
        }
        step.follows_redirects = false;
        Ok(())
    }

    /// Refuses steps that cannot be sent, as far as that is known.
    pub(crate) fn check<'a>(&self, steps: impl Iterator<Item = &'a Step> + Clone) -> Result<(), BadInput> {
        let sample = |step: &Step| {
            let mut body = Vec::new();
            step.body.write_sample(&mut body);
            body
        };
        match self {
            Self::Http => Ok(()),
            Self::Grpc(None) => services(steps).map(drop),
            Self::Grpc(Some(schema)) => steps.into_iter().try_for_each(|step| {
                schema.method(method_path(step)?)?.check_request(&sample(step), step.body.fixed().is_none())
            }),
            Self::WebSocket(_) if steps.clone().zip(steps.clone().skip(1)).any(|(one, next)| one.path != next.path) => {
                refuse!("all messages go over the same WebSocket, so give them the same path")
            }
            Self::WebSocket(replies @ Replies::ByField(keys)) => {
                // A body that is one value may well have the field.
                let lacks_field = |body: Vec<u8>| body != b"0" && replies.key_of(&body).is_none();
                match steps.map(sample).any(lacks_field) {
                    true => refuse!("--reply-field: a message is not JSON with the field '{}'", keys.join(".")),
                    false => Ok(()),
                }
            }
            Self::WebSocket(_) => Ok(()),
        }
    }
}

pub(crate) fn method_path(step: &Step) -> Result<&str, BadInput> {
    match step.path.fixed().map(str::from_utf8) {
        Some(Ok(path)) => Ok(path),
        _ => refuse!("the path of a gRPC call names its method, so it cannot hold values"),
    }
}

/// The gRPC services that these steps call.
pub(crate) fn services<'a>(steps: impl Iterator<Item = &'a Step>) -> Result<BTreeSet<String>, BadInput> {
    steps.map(|step| Ok(Schema::split_path(method_path(step)?)?.0.to_owned())).collect()
}
