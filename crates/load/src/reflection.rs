//! Fetches a gRPC server's schema before any load, over a connection of its own.

use std::io::{self, ErrorKind};
use std::time::Duration;

use corewise_grpc::reflection::{self, Reply};
use corewise_http::grpc::UNKNOWN;
use corewise_http::h2::{Client, Listener, StreamEnd};
use corewise_model::load::Load;
use corewise_model::results::{CommandError, ErrorCode};
use mio::Token;

use crate::job::GeneratorJob;
use crate::os::{Events, Poller};
use crate::pool::Connector;
use crate::transport::{BULK_READ_BYTES, Fill, Transport};

/// The time for all calls together.
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_BODY_BYTES: usize = 16 << 20;

impl GeneratorJob {
    /// Gives a gRPC workload that has no schema the server's own, and refuses the calls that do not fit it.
    pub fn with_schema(mut self) -> Result<Self, CommandError> {
        let Some(services) = self.workload.services_to_reflect()? else { return Ok(self) };
        let unreachable = |error: io::Error| {
            ErrorCode::Unreachable.with_message(format!("cannot ask the server for its gRPC services: {error}"))
        };
        let mut caller = Caller::connect(&self).map_err(unreachable)?;
        let call = |path: &str, body: &[u8]| {
            caller.call(&self.workload.reflection_request(path, body, self.origin())).map_err(unreachable)
        };
        let schema = reflection::fetch(&Vec::from_iter(services.iter().map(String::as_str)), call)?;
        self.workload.set_schema(schema)?;
        Ok(self)
    }
}

/// Makes one call at a time, and waits for it.
struct Caller {
    transport: Transport,
    poller: Poller,
    client: Client<()>,
}

#[derive(Default)]
struct Received {
    body: Vec<u8>,
    end: Option<StreamEnd>,
}

impl Listener<()> for Received {
    fn content(&mut self, (): &(), bytes: &[u8]) {
        self.body.extend(bytes.iter().take(MAX_BODY_BYTES - self.body.len()));
    }

    fn ended(&mut self, (): (), end: StreamEnd) {
        self.end = Some(end);
    }
}

impl Caller {
    fn connect(job: &GeneratorJob) -> io::Result<Self> {
        let mut transport = Connector { routes: job.routes(Load::OneOfEach), ..job.connector(1) }.connect(0)?;
        let poller = Poller::new()?;
        poller.register(&mut transport.socket, Token(0), true)?;
        Ok(Self { client: Client::new(transport.is_secure(), 1), transport, poller })
    }

    fn call(&mut self, request: &[u8]) -> io::Result<Reply> {
        let Self { transport, poller, client } = self;
        let (mut events, buffer, mut received) =
            (Events::with_capacity(4), &mut vec![0; BULK_READ_BYTES], Received::default());
        client.request((), request, false);
        loop {
            let mut is_valid = true;
            let read = transport.receive_all(buffer, |bytes| is_valid &= client.feed(bytes, &mut received).is_ok());
            match received.end {
                Some(StreamEnd::Response { status: 200, grpc_status: Some(0), .. }) => return Ok(Ok(received.body)),
                Some(StreamEnd::Response { grpc_status, .. }) => return Ok(Err(grpc_status.unwrap_or(UNKNOWN))),
                Some(_) => return Ok(Err(UNKNOWN)),
                None if !is_valid => {
                    return Err(io::Error::other("it does not speak HTTP/2; if it uses TLS, write grpcs://"));
                }
                None => {}
            }
            let fill = read?;
            client.frame_bodies(&mut received);
            let sent = transport.send(&client.output)?;
            client.output.drain(..sent);
            let left = TIMEOUT.checked_sub(poller.now()).ok_or(ErrorKind::TimedOut)?;
            if fill == Fill::Empty {
                poller.poll(&mut events, Some(left))?;
            }
        }
    }
}
