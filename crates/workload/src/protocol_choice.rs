//! Sets a workload's protocol, and completes a gRPC workload with the server's own schema.

use std::collections::BTreeSet;

use corewise_grpc::Schema;
use corewise_model::refuse;
use corewise_model::text::BadInput;

use crate::browsing::Browsing;
use crate::protocol::{Protocol, services};
use crate::request::{Origin, end_with_body};
use crate::step::Step;
use crate::{Traffic, Visits, Workload};

impl Workload {
    /// Refuses a workload that the protocol cannot send.
    pub fn set_protocol(&mut self, protocol: Protocol) -> Result<(), BadInput> {
        let steps = match &mut self.traffic {
            _ if protocol == Protocol::Http => return Ok(()),
            Traffic::Requests(requests) => &mut requests.steps,
            Traffic::Visits(Visits { browsing: Browsing::Scripts { steps, .. }, .. }) => steps,
            _ => return refuse!("this workload is HTTP; for gRPC or WebSocket, give --body or a TOML workload"),
        };
        let is_own = |name: &str| protocol.headers().iter().any(|(own, _)| own.eq_ignore_ascii_case(name));
        self.template.headers.retain(|header| !is_own(header.name()));
        let setup = self.setup.steps.iter_mut().filter(|_| matches!(protocol, Protocol::Grpc(_)));
        for step in steps.iter_mut().chain(setup) {
            protocol.adapt(step)?;
            step.headers.retain(|(name, _)| !is_own(name));
            step.headers.extend(protocol.headers().iter().map(|&(name, value)| (name.to_owned(), value.into())));
        }
        self.protocol = protocol;
        self.protocol.check(self.steps().iter().chain(self.setup_calls()))
    }

    /// The steps of the shared set-up if they are gRPC calls. Beside a WebSocket they stay HTTP requests, such as a login.
    fn setup_calls(&self) -> &[Step] {
        if matches!(self.protocol, Protocol::Grpc(_)) { &self.setup.steps } else { &[] }
    }

    /// The gRPC services that it calls, if it has no schema for them.
    pub fn services_to_reflect(&self) -> Result<Option<BTreeSet<String>>, BadInput> {
        let lacks_schema = self.protocol == Protocol::Grpc(None);
        lacks_schema.then(|| services(self.steps().iter().chain(self.setup_calls()))).transpose()
    }

    /// A call of the server's reflection, in HTTP/1.1 form. It has the metadata of the first step that holds no values.
    pub fn reflection_request(&self, path: &str, body: &[u8], origin: Origin) -> Vec<u8> {
        let (steps, shared) = (self.steps(), &self.template.headers);
        let own = steps.iter().take(1).flat_map(|step| &step.headers);
        let own = own.filter(|(name, _)| !shared.iter().any(|header| header.is(name)));
        let own = own.filter_map(|(name, value)| Some((name.as_str(), value.fixed()?)));
        let mut headers = Vec::from_iter(shared.iter().map(|it| (it.name(), it.value().as_bytes())).chain(own));
        let host = headers.extract_if(.., |(name, _)| name.eq_ignore_ascii_case("host")).last();
        let mut request = format!("POST {path} HTTP/1.1\r\n").into_bytes();
        for (name, value) in [host.unwrap_or(("Host", origin.authority.as_bytes()))].into_iter().chain(headers) {
            request.extend([name.as_bytes(), b": ", value, b"\r\n"].concat());
        }
        end_with_body(&mut request, body, false);
        request
    }

    /// Takes the schema that the server has given, and refuses the calls that do not fit it.
    pub fn set_schema(&mut self, schema: Schema) -> Result<(), BadInput> {
        self.protocol = Protocol::Grpc(Some(schema));
        self.protocol.check(self.steps().iter().chain(self.setup_calls()))
    }
}
