//! The certificate of a stack that serves TLS.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

pub const CERTIFICATE: &str = "certificate.pem";
pub const KEY: &str = "certificate-key.pem";

/// Writes a new self-signed ECDSA P-256 certificate and its key into `scratch`, and returns the certificate as PEM.
pub fn generate(scratch: &Path) -> io::Result<String> {
    let names = ["localhost", "127.0.0.1"].map(str::to_owned);
    let made = rcgen::generate_simple_self_signed(names).map_err(io::Error::other)?;
    // Servers read the key before they change user, so it can stay closed to all others.
    let mut key = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(scratch.join(KEY))?;
    key.write_all(made.signing_key.serialize_pem().as_bytes())?;
    let certificate = made.cert.pem();
    fs::write(scratch.join(CERTIFICATE), &certificate)?;
    Ok(certificate)
}
