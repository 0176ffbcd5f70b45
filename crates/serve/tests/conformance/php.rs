//! Real PHP-FPM, over both kinds of socket.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};

use corewise_serve::PhpHandler;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{TestServer, each_model, eventually, pattern};

struct Pools {
    master: Child,
    addresses: [String; 2],
    _folder: TempDir,
}

impl Pools {
    fn start() -> Self {
        let (folder, port) =
            (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
        let addresses = [folder.path().join("socket").display().to_string(), port.to_string()];
        let pool =
            |index: usize| format!("[p{index}]\nlisten = {}\npm = static\npm.max_children = 4\n", addresses[index]);
        let config = folder.path().join("fpm.conf");
        fs::write(&config, format!("[global]\nerror_log = {}/log\n{}{}", folder.path().display(), pool(0), pool(1)))
            .unwrap();
        let mut installed = fs::read_dir("/usr/sbin").unwrap().map(|entry| entry.unwrap().path());
        let program =
            installed.find(|path| path.to_string_lossy().contains("php-fpm")).expect("no php-fpm in /usr/sbin");
        let master =
            Command::new(program).args(["-n", "-F", "-R", "-y"]).arg(config).stderr(Stdio::null()).spawn().unwrap();
        let pools = Self { master, addresses, _folder: folder };
        eventually("PHP listens", || {
            UnixStream::connect(&pools.addresses[0]).is_ok() && TcpStream::connect(port).is_ok()
        });
        pools
    }
}

impl Drop for Pools {
    fn drop(&mut self) {
        kill_process(Pid::from_child(&self.master), Signal::TERM).unwrap();
        self.master.wait().unwrap();
    }
}

fn with_php(test: impl Fn(&TestServer) + Sync) {
    let pools = Pools::start();
    each_model(|model| {
        for address in &pools.addresses {
            let app = PhpHandler::Php(address.parse().unwrap());
            test(&TestServer::new(model, |config| (config.app, config.fallback) = (app, Some("/front.php".into()))));
        }
    });
}

#[test]
#[ignore = "needs php-fpm"]
fn a_script_learns_of_its_request() {
    with_php(|server| {
        let script = "<?php echo json_encode($_SERVER + ['get' => $_GET, 'post' => $_POST, 'cookies' => $_COOKIE]);";
        ["app/index.php", "front.php"].iter().for_each(|name| server.write(name, script));
        server.write("upload.png", "<?php echo 'ran';");
        let mut client = server.connect();
        let headers = format!(
            "Content-Type: application/x-www-form-urlencoded\r\nContent-Length: 3\r\nCookie: a=1\r\nCookie: b=2\r\n\
             X-User: real\r\nX_User: other\r\nProxy: other\r\nX-Long: {}\r\n",
            "x".repeat(5000)
        );
        let response = client.request("POST", "/app/index.php/a%20b?q=%26", &headers).send("f=1").response();
        let seen: Value = serde_json::from_slice(&response.body).unwrap();
        let expected = json!({
            "SCRIPT_NAME": "/app/index.php", "PATH_INFO": "/a b", "REQUEST_URI": "/app/index.php/a%20b?q=%26",
            "SERVER_NAME": "site.test", "REMOTE_ADDR": "127.0.0.1", "HTTP_X_USER": "real", "HTTP_PROXY": null,
            "HTTP_X_LONG": "x".repeat(5000), "get": {"q": "&"}, "post": {"f": "1"}, "cookies": {"a": "1", "b": "2"},
        });
        expected.as_object().unwrap().iter().for_each(|(name, value)| assert_eq!(&seen[name], value, "{name}"));
        for (target, script) in
            [("/app/", "/app/index.php"), ("/a/route", "/front.php"), ("/upload.png/a.php", "/front.php")]
        {
            let seen: Value = serde_json::from_slice(&client.get(target).body).unwrap();
            assert_eq!([&seen["SCRIPT_NAME"], &seen["REQUEST_URI"]], [script, target]);
        }
    });
}

#[test]
#[ignore = "needs php-fpm"]
fn large_bodies_pass_both_ways_even_if_the_script_writes_first_or_never_reads() {
    with_php(|server| {
        server.write("echo.php", "<?php echo str_repeat('.', 1000000); flush(); readfile('php://input');");
        server.write("deaf.php", "<?php echo 'ok';");
        let (mut client, content) = (server.connect(), pattern(3_000_000));
        client.request("PUT", "/echo.php", "Transfer-Encoding: chunked\r\n");
        for chunk in content.chunks(70_001) {
            client.send(format!("{:x}\r\n", chunk.len())).send(chunk).send("\r\n");
        }
        assert!(client.send("0\r\n\r\n").response().body[1_000_000..] == content);
        assert_eq!(
            client
                .request("PUT", "/deaf.php", "Content-Length: 3000000\r\n")
                .send(&content)
                .response()
                .status_and_body(),
            (200, "ok")
        );
    });
}

#[test]
#[ignore = "needs php-fpm"]
fn a_script_sets_the_status_and_headers_and_the_server_the_framing() {
    with_php(|server| {
        let script = "<?php http_response_code($_GET['s']); setcookie('a', 1); setcookie('b', 2); error_log('noise');
                      echo str_repeat('.', 200000);";
        server.write("a.php", script);
        server.write("dies.php", "<?php exec('kill -9 ' . getmypid());");
        let mut client = server.connect();
        let response = client.get("/a.php?s=418");
        assert_eq!(
            (response.status, response.body.len(), response.header("transfer-encoding")),
            (418, 200_000, Some("chunked"))
        );
        assert_eq!(response.headers.iter().filter(|(name, _)| name == "Set-Cookie").count(), 2);
        assert_eq!(client.get("/a.php?s=204").status_and_body(), (204, ""));
        assert_eq!(client.request("HEAD", "/a.php?s=200", "").read(true).unwrap().status, 200);
        assert_eq!(client.get("/dies.php").status, 502);
        let old = client.send("GET /a.php?s=200 HTTP/1.0\r\nConnection: keep-alive\r\n\r\n").response();
        assert_eq!((old.body.len(), old.keep_alive, old.header("transfer-encoding")), (200_000, false, None));
    });
}
