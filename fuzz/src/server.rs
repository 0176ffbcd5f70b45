//! What clients send to the built-in server, and to the back end of the generated sites.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::path::Path;
use std::sync::LazyLock;
use std::thread;

use corewise_serve::backend::RowTable;
use corewise_serve::{Config, PhpHandler, Server, StopSignal};

/// A server whose root has a page and a script, with a private file in the parent folder. Only the script and that file
/// contain `SECRET`.
static SERVER: LazyLock<SocketAddr> = LazyLock::new(|| {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("site/root");
    let (access_log, status_path) = (Some("/dev/null".into()), Some("/status".to_owned()));
    let config =
        Config { app: PhpHandler::Render, access_log, status_path, ..Config::new(root, ([127, 0, 0, 1], 0).into()) };
    let server = Server::bind(config).unwrap();
    let address = server.address();
    thread::spawn(move || server.run(&StopSignal::default()).unwrap());
    address
});

/// The input is everything that a client sends on one connection. The server must close it, and reveal neither source
/// nor files outside its root.
pub fn connection(input: &[u8]) -> Option<()> {
    let (mut stream, mut responses) = (TcpStream::connect(*SERVER).unwrap(), Vec::new());
    drop(stream.write_all(input).and_then(|()| stream.shutdown(Shutdown::Write)));
    // A few requests can ask for many megabytes.
    if let Err(error) = stream.take(1 << 20).read_to_end(&mut responses) {
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    }
    let holds_secret = |bytes: &[u8]| bytes.windows(6).any(|window| window == b"SECRET");
    assert!(responses.is_empty() || responses.starts_with(b"HTTP/1.1 "));
    assert!(holds_secret(input) || !holds_secret(&responses));
    responses.starts_with(b"HTTP/1.1 200").then_some(())
}

pub fn query(input: &[u8]) -> Option<()> {
    static TABLE: LazyLock<RowTable> = LazyLock::new(RowTable::generate);
    let query = str::from_utf8(input).ok()?;
    let rows = TABLE.find(query)?;
    assert_eq!(query.split_whitespace().nth(1).map(str::parse), Some(Ok(rows.lines().count())));
    Some(())
}
