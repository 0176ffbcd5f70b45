//! A real nginx with a server block of the test's own, and its access log.

use std::process::Child;

use rustix::process::Signal;

use crate::support::{Finished, TestDir, free_port, signal, wait_until};

/// Directives that keep nginx out of its compiled-in folders.
pub fn temporary_paths() -> String {
    ["client_body", "proxy", "fastcgi", "scgi", "uwsgi"].map(|kind| format!("{kind}_temp_path {kind};")).concat()
}

pub struct Nginx {
    pub port: u16,
    process: Child,
}

impl Nginx {
    /// `LISTEN` in `servers` stands for the directive with its address. The certificate in `cert.pem` is for shop.test.
    pub fn start(dir: &TestDir, servers: &str) -> Self {
        let certify = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem \
                       -subj /CN=shop.test -addext subjectAltName=DNS:shop.test";
        Finished::from(dir.shell(certify)).exits(0);
        let port = free_port();
        let config = format!(
            "daemon off; master_process off; pid pid; events {{}} http {{ {} root .; client_max_body_size 0; \
             log_format own '$server_protocol $status $host $ssl_server_name $ssl_session_reused $connection'; \
             access_log log own; ssl_certificate cert.pem; ssl_certificate_key key.pem; ssl_protocols TLSv1.2 TLSv1.3; {} }}",
            temporary_paths(),
            servers.replace("LISTEN", &format!("listen 127.0.0.1:{port}"))
        );
        dir.write("nginx.conf", config);
        dir.write("pid", "");
        dir.write("index.html", "hello");
        dir.write("large", vec![b'a'; 3_000_001]);
        let process = dir.shell("PATH=$PATH:/usr/sbin exec nginx -p \"$TEST_DIR\" -e errors -c nginx.conf");
        wait_until("nginx listens", || !dir.read("pid").is_empty() || dir.read("errors").contains("emerg"));
        assert!(!dir.read("errors").contains("emerg"), "{}", dir.read("errors"));
        Self { port, process }
    }

    /// The fields of the log's lines since the last call, of which there must be `count`.
    pub fn log(&self, dir: &TestDir, count: usize) -> Vec<Vec<String>> {
        wait_until("nginx has logged every request", || dir.read("log").lines().count() >= count);
        let lines: Vec<_> = dir.read("log").lines().map(|line| line.split(' ').map(str::to_owned).collect()).collect();
        assert_eq!(lines.len(), count);
        dir.write("log", "");
        lines
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        signal(self.process.id(), Signal::KILL);
        self.process.wait().unwrap();
    }
}
