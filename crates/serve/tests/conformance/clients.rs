//! Interoperability with curl and wrk.

use std::fs;
use std::process::Command;

use crate::support::{TestServer, each_model, pattern};

fn output_of(program: &str, arguments: &[&str]) -> String {
    let output = Command::new(program).args(arguments).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
#[ignore = "needs curl"]
fn curl_follows_reuses_resumes_and_revalidates() {
    let curl = |arguments: &[&str]| output_of("curl", &[&["-qsS", "--noproxy", "*"], arguments].concat());
    each_model(|model| {
        let (server, content) = (TestServer::plain(model), pattern(300_000));
        server.write("a/index.html", "a");
        server.write("file", &content);
        server.write("../copy", &content[..1000]);
        let [folder, file] = ["a", "file"].map(|name| format!("http://{}/{name}", server.address));
        let [copy, tag] = ["../copy", "../tag"].map(|name| server.path(name).display().to_string());
        assert_eq!(curl(&["-L", "-w", " %{num_connects},", &folder, &folder]), "a 1,a 0,");
        assert_eq!(curl(&["-C", "-", "-o", &copy, "--etag-save", &tag, "-w", "%{http_code}", &file]), "206");
        assert!(fs::read(&copy).unwrap() == content);
        assert_eq!(curl(&["--etag-compare", &tag, "-w", "%{http_code}", &file]), "304");
        assert_eq!(curl(&["-T", &copy, "-H", "Transfer-Encoding: chunked", &file]), "Method Not Allowed");
    });
}

#[test]
#[ignore = "needs wrk"]
fn wrk_meets_no_error_and_counts_what_the_server_counts() {
    each_model(|model| {
        for header in ["Connection: keep-alive", "Connection: close"] {
            let server = TestServer::plain(model);
            let report = output_of(
                "wrk",
                &["-t1", "-c16", "-d1s", "--timeout=20s", "-H", header, &format!("http://{}/", server.address)],
            );
            assert!(!report.contains("errors") && !report.contains("Non-2xx"), "{report}");
            let line = report.lines().find(|line| line.contains("requests in")).unwrap();
            let received: u64 = line.split_whitespace().next().unwrap().parse().unwrap();
            assert!(received > 0 && (received..=received + 16).contains(&server.count("/statuses/2xx")));
        }
    });
}
