//! Why the server cannot start or continue.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error("cannot serve the folder {0}: {1}")]
    Root(PathBuf, io::Error),
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, io::Error),
    #[error("cannot write the access log {0}: {1}")]
    Log(PathBuf, io::Error),
    #[error("CPU {0} does not exist, or this process may not use it")]
    Cpu(usize),
    #[error("'{0}' is not a plain path on the site; write one such as /index.php or /status")]
    Path(String),
    #[error("the server cannot continue: {0}")]
    Failed(#[from] io::Error),
}
