//! The user's options for the generator.

use std::path::PathBuf;

use corewise_model::choice;
use corewise_model::units::{Count, Rate};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GeneratorOptions {
    /// The most busy connections that an open loop may have.
    pub connection_cap: Option<Count>,
    /// The rate that a closed loop is throttled to. Open loads above it are refused before they get here.
    pub max_rate: Option<Rate>,
    /// `None` unless the user chose one.
    pub dispatch: Option<Dispatch>,
    pub http2: bool,
    /// The most requests at once on an HTTP/2 connection.
    pub streams: Option<Count>,
    /// A Unix socket that is connected to in place of the target's address.
    pub unix_socket: Option<PathBuf>,
    pub trust: Trust,
    /// The client's certificate chain and its private key, in PEM form.
    pub identity: Option<String>,
    /// Whether a new TLS connection may resume an earlier session.
    pub resumption: bool,
}

/// Which server certificates are accepted.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum Trust {
    #[default]
    System,
    /// Certificates in PEM form.
    Only(String),
    Anyone,
}

choice! {
    /// How requests are spread over several addresses.
    pub enum Dispatch("dispatch") {
        RoundRobin = "round-robin",
        Fixed = "fixed",
        FewestPending = "fewest-pending",
    }
}
