//! The gateway against a scripted FastCGI pool that misbehaves.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use corewise_serve::{ConcurrencyModel, PhpHandler};
use socket2::{Domain, SockAddr, Socket, Type};

use crate::support::{RawClient, TestServer, each_model, eventually};

const END_REQUEST: &[u8] = &[1, 3, 0, 1, 0, 8, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];

fn stdout(content: &str) -> Vec<u8> {
    [&[1, 6, 0, 1][..], &(content.len() as u16).to_be_bytes(), &[0, 0], content.as_bytes()].concat()
}

struct ScriptedPool {
    server: TestServer,
    pool: Socket,
}

impl ScriptedPool {
    fn new(model: ConcurrencyModel, timeout: Duration) -> Self {
        let mut path = Default::default();
        let server = TestServer::new(model, |config| {
            path = config.root.with_file_name("pool");
            (config.app, config.timeout) = (PhpHandler::Php(path.to_str().unwrap().parse().unwrap()), timeout);
        });
        server.write("a.php", "");
        let pool = Socket::new(Domain::UNIX, Type::STREAM, None).unwrap();
        pool.bind(&SockAddr::unix(path).unwrap()).unwrap();
        // One connection fills this backlog.
        pool.listen(0).unwrap();
        Self { server, pool }
    }

    fn request(&self) -> RawClient {
        let mut client = self.server.connect();
        client.request("GET", "/a.php", "");
        client
    }

    /// Accepts and reads the next request, and returns the pool's end of its connection.
    fn take(&self) -> UnixStream {
        let (mut stream, mut request) = (UnixStream::from(self.pool.accept().unwrap().0), Vec::new());
        while !request.ends_with(&[1, 5, 0, 1, 0, 0, 0, 0]) {
            assert_eq!((&mut stream).take(1).read_to_end(&mut request).unwrap(), 1);
        }
        stream
    }
}

const LONG_TIMEOUT: Duration = Duration::from_secs(60);

#[test]
fn a_pool_that_is_not_there_gives_502() {
    each_model(|model| {
        // It is bound to the port, so nothing else can be, but does not listen.
        let closed = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        closed.bind(&std::net::SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        for address in
            [TcpListener::from(closed.try_clone().unwrap()).local_addr().unwrap().to_string(), "unix:no-pool".into()]
        {
            let server = TestServer::new(model, |config| config.app = PhpHandler::Php(address.parse().unwrap()));
            server.write("a.php", "");
            let mut client = server.connect();
            assert_eq!(["/a.php", "/none.php", "/"].map(|target| client.get(target).status), [502, 404, 200]);
        }
    });
}

#[test]
fn a_broken_response_gives_502_or_is_truncated_after_its_head() {
    let whole = |output: &str| [&stdout(output), END_REQUEST].concat();
    let cases = [
        (Vec::new(), Some(502)),
        (b"HTTP/1.1 200 OK\r\n\r\n".to_vec(), Some(502)),
        (END_REQUEST.to_vec(), Some(502)),
        (whole("no head"), Some(502)),
        (whole("Status: 99\r\n\r\n"), Some(502)),
        (whole("Location: /b\n\n"), Some(302)),
        (whole("Content-Length: 9\r\n\r\nshort"), None),
        (stdout("A: b\r\n\r\nand no end"), None),
    ];
    each_model(|model| {
        let scripted = ScriptedPool::new(model, LONG_TIMEOUT);
        for (records, status) in &cases {
            let mut client = scripted.request();
            scripted.take().write_all(records).unwrap();
            assert_eq!(client.read(false).map(|response| response.status), *status, "{}", records.escape_ascii());
        }
    });
}

#[test]
fn output_beyond_content_length_is_dropped() {
    each_model(|model| {
        let scripted = ScriptedPool::new(model, LONG_TIMEOUT);
        let mut client = scripted.request();
        client.request("GET", "/", "");
        scripted
            .take()
            .write_all(&[&stdout("Content-Length: 2\r\n\r\nokHTTP/1.1 410 Gone\r\n\r\n"), END_REQUEST].concat())
            .unwrap();
        assert_eq!(
            [client.response().status_and_body(), client.response().status_and_body()],
            [(200, "ok"), (200, "home")]
        );
    });
}

#[test]
fn a_silent_pool_gives_504_and_so_does_one_whose_backlog_stays_full() {
    each_model(|model| {
        let scripted = ScriptedPool::new(model, Duration::from_millis(700));
        for mut client in [scripted.request(), scripted.request()] {
            assert_eq!([client.response().status, client.get("/").status], [504, 200]);
        }
    });
}

#[test]
fn requests_wait_for_room_in_the_backlog() {
    each_model(|model| {
        let scripted = ScriptedPool::new(model, LONG_TIMEOUT);
        let clients = [(); 3].map(|()| scripted.request());
        eventually("all three and the status request are pending", || scripted.server.count("/requests/pending") == 4);
        (0..3).for_each(|_| scripted.take().write_all(&[&stdout("\r\nok"), END_REQUEST].concat()).unwrap());
        clients.into_iter().for_each(|mut client| assert_eq!(client.response().status_and_body(), (200, "ok")));
    });
}

#[test]
fn a_client_that_does_not_read_holds_back_the_pool() {
    each_model(|model| {
        let scripted = ScriptedPool::new(model, LONG_TIMEOUT);
        let (mut client, piece) = (scripted.request(), stdout(&"a".repeat(1000)));
        let mut stream = scripted.take();
        stream.write_all(&stdout("\r\n")).unwrap();
        stream.set_write_timeout(Some(Duration::from_millis(300))).unwrap();
        let pieces = (0..100_000).take_while(|_| stream.write_all(&piece).is_ok()).count();
        assert!(pieces < 100_000);
        stream.set_write_timeout(None).unwrap();
        let ending = std::thread::spawn(move || stream.write_all(END_REQUEST).unwrap());
        assert_eq!(client.response().body.len(), pieces * 1000);
        ending.join().unwrap();
    });
}
