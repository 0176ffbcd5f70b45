//! A server in a folder of its own, and a client that sends exactly the bytes it is given.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, thread};

use corewise_http::response::{Observer, ResponseReader};
use corewise_serve::{ConcurrencyModel, Config, ServeError, Server, StageSizes, StopSignal};
use tempfile::TempDir;

pub const TIMEOUT: Duration = Duration::from_secs(20);

pub fn count(number: usize) -> NonZeroUsize {
    NonZeroUsize::new(number).unwrap()
}

/// Runs `test` for each model, on a thread that a failure names.
pub fn each_model(test: impl Fn(ConcurrencyModel) + Sync) {
    let models = [
        ("event", ConcurrencyModel::Event { shared_listener: false }),
        ("event, shared listener", ConcurrencyModel::Event { shared_listener: true }),
        ("thread", ConcurrencyModel::Thread { threads: count(40) }),
        (
            "staged",
            ConcurrencyModel::Staged(StageSizes { accept: count(2), read: count(2), write: count(3), queue: count(2) }),
        ),
    ];
    thread::scope(|scope| {
        for (name, model) in models {
            let test = &test;
            thread::Builder::new().name(name.into()).spawn_scoped(scope, move || test(model)).unwrap();
        }
    });
}

pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < TIMEOUT, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// Bytes that never repeat, so that any misplaced part is detected.
pub fn pattern(length: usize) -> Vec<u8> {
    (0u32..).flat_map(u32::to_le_bytes).take(length).collect()
}

pub struct TestServer {
    pub address: SocketAddr,
    pub stop: StopSignal,
    running: Option<thread::JoinHandle<Result<(), ServeError>>>,
    folder: TempDir,
}

impl TestServer {
    pub fn plain(model: ConcurrencyModel) -> Self {
        Self::new(model, |_| ())
    }

    /// The root is `site`, a link to `release`, which holds an index. The status page is at `/status`.
    pub fn new(model: ConcurrencyModel, adjust: impl FnOnce(&mut Config)) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("release")).unwrap();
        fs::write(folder.path().join("release/index.html"), "home").unwrap();
        std::os::unix::fs::symlink("release", folder.path().join("site")).unwrap();
        let defaults = Config::new(folder.path().join("site"), ([127, 0, 0, 1], 0).into());
        let mut config = Config { model, workers: count(2), status_path: Some("/status".into()), ..defaults };
        adjust(&mut config);
        let (server, stop) = (Server::bind(config).unwrap(), StopSignal::default());
        let (address, signal) = (server.address(), stop.clone());
        Self { address, stop, running: Some(thread::spawn(move || server.run(&signal))), folder }
    }

    /// `name` is relative to the root, and may climb out of it.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join("site").join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn link(&self, name: &str, target: impl AsRef<Path>) {
        std::os::unix::fs::symlink(target, self.path(name)).unwrap();
    }

    pub fn connect(&self) -> RawClient {
        let stream = TcpStream::connect(self.address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        RawClient(BufReader::new(stream))
    }

    pub fn get(&self, target: &str) -> TestResponse {
        self.connect().get(target)
    }

    /// A number from the status page, by its JSON pointer.
    pub fn count(&self, pointer: &str) -> u64 {
        let report: serde_json::Value = serde_json::from_slice(&self.get("/status").body).unwrap();
        report.pointer(pointer).unwrap().as_u64().unwrap()
    }

    pub fn finish(&mut self) {
        self.stop.request();
        if let Some(running) = self.running.take_if(|_| !thread::panicking()) {
            running.join().unwrap().unwrap();
        }
    }
}

impl Drop for TestServer {
    fn drop(&mut self) {
        self.finish();
    }
}

pub struct RawClient(pub BufReader<TcpStream>);

#[derive(Debug, Default)]
pub struct TestResponse {
    pub status: u16,
    pub keep_alive: bool,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl RawClient {
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.0.get_mut().write_all(bytes.as_ref()).unwrap();
        self
    }

    /// Each of `headers` ends in its own CRLF.
    pub fn request(&mut self, method: &str, target: &str, headers: &str) -> &mut Self {
        self.send(format!("{method} {target} HTTP/1.1\r\nHost: site.test:81\r\n{headers}\r\n"))
    }

    pub fn get(&mut self, target: &str) -> TestResponse {
        self.request("GET", target, "").response()
    }

    pub fn response(&mut self) -> TestResponse {
        self.read(false).expect("the response was truncated")
    }

    pub fn read(&mut self, is_head_request: bool) -> Option<TestResponse> {
        let (mut reader, mut response) = (ResponseReader::new(is_head_request), TestResponse::default());
        let head = loop {
            match (self.0.fill_buf().unwrap(), reader.complete_at_close()) {
                ([], head) => break head?,
                (input, _) => {
                    let used = reader.feed(input, &mut response).unwrap();
                    self.0.consume(used);
                }
            }
            if let Some(head) = reader.complete() {
                break head;
            }
        };
        Some(TestResponse { status: head.status, keep_alive: head.keep_alive, ..response })
    }

    /// Waits for the server to close, and returns whether it did so cleanly and with no more data.
    pub fn is_closed(&mut self) -> bool {
        matches!(self.0.read(&mut [0]), Ok(0))
    }
}

impl TestResponse {
    pub fn header(&self, header: &str) -> Option<&str> {
        self.headers.iter().find(|(name, _)| name.eq_ignore_ascii_case(header)).map(|(_, value)| value.as_str())
    }

    pub fn status_and_body(&self) -> (u16, &str) {
        (self.status, str::from_utf8(&self.body).unwrap())
    }
}

impl Observer for TestResponse {
    fn header(&mut self, name: &str, value: &[u8]) {
        self.headers.push((name.into(), String::from_utf8(value.into()).unwrap()));
    }

    fn content(&mut self, bytes: &[u8]) {
        self.body.extend_from_slice(bytes);
    }
}
