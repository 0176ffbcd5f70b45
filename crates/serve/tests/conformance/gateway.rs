//! A FastCGI pool that misbehaves on cue.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use corewise_serve::{App, Model};
use socket2::{Domain, SockAddr, Socket, Type};

use crate::rig::{Client, Rig, each_model, eventually};

const END: &[u8] = &[1, 3, 0, 1, 0, 8, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];

fn stdout(content: &str) -> Vec<u8> {
    [&[1, 6, 0, 1][..], &(content.len() as u16).to_be_bytes(), &[0, 0], content.as_bytes()].concat()
}

struct Scripted {
    rig: Rig,
    pool: Socket,
}

impl Scripted {
    fn new(model: Model, timeout: Duration) -> Self {
        let mut path = Default::default();
        let rig = Rig::new(model, |config| {
            path = config.root.with_file_name("pool");
            (config.app, config.timeout) = (App::Php(path.to_str().unwrap().parse().unwrap()), timeout);
        });
        rig.write("a.php", "");
        let pool = Socket::new(Domain::UNIX, Type::STREAM, None).unwrap();
        pool.bind(&SockAddr::unix(path).unwrap()).unwrap();
        // One connection fills this backlog.
        pool.listen(0).unwrap();
        Self { rig, pool }
    }

    fn ask(&self) -> Client {
        let mut client = self.rig.connect();
        client.ask("GET", "/a.php", "");
        client
    }

    /// The pool's end of the next request, which has been read.
    fn take(&self) -> UnixStream {
        let (mut stream, mut request) = (UnixStream::from(self.pool.accept().unwrap().0), Vec::new());
        while !request.ends_with(&[1, 5, 0, 1, 0, 0, 0, 0]) {
            assert_eq!((&mut stream).take(1).read_to_end(&mut request).unwrap(), 1);
        }
        stream
    }
}

const LONG: Duration = Duration::from_secs(60);

#[test]
fn a_pool_that_is_not_there_gives_502() {
    each_model(|model| {
        // It is bound to the port, so nothing else can be, but does not listen.
        let closed = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        closed.bind(&std::net::SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        for address in
            [TcpListener::from(closed.try_clone().unwrap()).local_addr().unwrap().to_string(), "unix:no-pool".into()]
        {
            let rig = Rig::new(model, |config| config.app = App::Php(address.parse().unwrap()));
            rig.write("a.php", "");
            let mut client = rig.connect();
            assert_eq!(["/a.php", "/none.php", "/"].map(|target| client.get(target).status), [502, 404, 200]);
        }
    });
}

#[test]
fn a_broken_answer_gives_502_or_is_cut_short_if_its_head_has_gone() {
    let whole = |output: &str| [&stdout(output), END].concat();
    let cases = [
        (Vec::new(), Some(502)),
        (b"HTTP/1.1 200 OK\r\n\r\n".to_vec(), Some(502)),
        (END.to_vec(), Some(502)),
        (whole("no head"), Some(502)),
        (whole("Status: 99\r\n\r\n"), Some(502)),
        (whole("Location: /b\n\n"), Some(302)),
        (whole("Content-Length: 9\r\n\r\nshort"), None),
        (stdout("A: b\r\n\r\nand no end"), None),
    ];
    each_model(|model| {
        let scripted = Scripted::new(model, LONG);
        for (records, status) in &cases {
            let mut client = scripted.ask();
            scripted.take().write_all(records).unwrap();
            assert_eq!(client.read(false).map(|answer| answer.status), *status, "{}", records.escape_ascii());
        }
    });
}

#[test]
fn output_beyond_the_stated_length_is_not_taken_for_the_next_answer() {
    each_model(|model| {
        let scripted = Scripted::new(model, LONG);
        let mut client = scripted.ask();
        client.ask("GET", "/", "");
        scripted
            .take()
            .write_all(&[&stdout("Content-Length: 2\r\n\r\nokHTTP/1.1 410 Gone\r\n\r\n"), END].concat())
            .unwrap();
        assert_eq!([client.answer().seen(), client.answer().seen()], [(200, "ok"), (200, "home")]);
    });
}

#[test]
fn a_silent_pool_gives_504_and_so_does_one_whose_backlog_stays_full() {
    each_model(|model| {
        let scripted = Scripted::new(model, Duration::from_millis(700));
        for mut client in [scripted.ask(), scripted.ask()] {
            assert_eq!([client.answer().status, client.get("/").status], [504, 200]);
        }
    });
}

#[test]
fn requests_wait_for_room_in_the_backlog() {
    each_model(|model| {
        let scripted = Scripted::new(model, LONG);
        let clients = [(); 3].map(|()| scripted.ask());
        eventually("all three and the one that asks are in", || scripted.rig.count("/requests/pending") == 4);
        (0..3).for_each(|_| scripted.take().write_all(&[&stdout("\r\nok"), END].concat()).unwrap());
        clients.into_iter().for_each(|mut client| assert_eq!(client.answer().seen(), (200, "ok")));
    });
}

#[test]
fn a_client_that_does_not_read_holds_back_the_pool() {
    each_model(|model| {
        let scripted = Scripted::new(model, LONG);
        let (mut client, piece) = (scripted.ask(), stdout(&"a".repeat(1000)));
        let mut stream = scripted.take();
        stream.write_all(&stdout("\r\n")).unwrap();
        stream.set_write_timeout(Some(Duration::from_millis(300))).unwrap();
        let pieces = (0..100_000).take_while(|_| stream.write_all(&piece).is_ok()).count();
        assert!(pieces < 100_000);
        stream.set_write_timeout(None).unwrap();
        let ending = std::thread::spawn(move || stream.write_all(END).unwrap());
        assert_eq!(client.answer().body.len(), pieces * 1000);
        ending.join().unwrap();
    });
}
