//! The CPU use of a URL's server is found without `--pid`.

use std::net::TcpStream;

use rustix::process::Signal;

use crate::support::{TestDir, free_port, signal, wait_until};

#[test]
#[ignore = "needs nginx"]
fn a_web_server_is_found_by_its_port_and_said_to_be_only_the_front() {
    let (dir, port) = (TestDir::shared(), free_port());
    let site = format!("http {{ access_log off; server {{ listen 127.0.0.1:{port}; return 200 ok; }} }}");
    dir.write("nginx.conf", format!("daemon off; pid nginx.pid; error_log stderr; events {{}} {site}"));
    let mut nginx = dir.shell("PATH=$PATH:/usr/sbin exec nginx -p \"$PWD\" -c nginx.conf");
    wait_until("nginx listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    let ran = dir.json(&format!("load 127.0.0.1:{port} -c 2 -d 500ms"));
    signal(nginx.id(), Signal::TERM);
    nginx.wait().unwrap();
    let symptom = ran.within("server_cpu", 0.01..).doubt("only_listener_watched")["symptom"].as_str().unwrap();
    assert!(symptom.contains(&format!("nginx (process {})", nginx.id())), "{symptom}");
}
