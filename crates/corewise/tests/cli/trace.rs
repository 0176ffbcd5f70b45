//! `corewise trace info`, `import`, `anonymize` and `record`.

use std::io::Write;
use std::process::{Command, Stdio};

use corewise_trace::{ReadOptions, Record, Recording};
use rustix::process::Signal;
use serde_json::json;

use crate::support::{COREWISE, Finished, TestDir, signal, wait_until};

const LOG: &str = "\
    starting with password hunterTwo\n\
    203.0.113.7 - ann [01/Mar/2026:12:00:09 +0000] \"POST /login?token=hunterTwo HTTP/1.1\" 302 0\n\
    203.0.113.7 - - [01/Mar/2026:12:00:00 +0000] \"GET /a.png HTTP/1.1\" 200 2000\n\
    203.0.113.8 - - [01/Mar/2026:12:00:09 +0000] \"GET /b.png HTTP/1.1\" 200 4000\n";

fn dir() -> TestDir {
    let dir = TestDir::shared();
    dir.write("access.log", LOG);
    dir
}

fn records(dir: &TestDir, file: &str) -> Vec<Record> {
    Recording::open(&[dir.path(file)], &ReadOptions::default()).unwrap().map(Result::unwrap).collect()
}

fn drafts(dir: &TestDir) -> usize {
    let names = dir.path("").read_dir().unwrap().map(|entry| entry.unwrap().file_name());
    names.filter(|name| name.as_encoded_bytes().starts_with(b".corewise")).count()
}

#[test]
fn a_log_and_its_trace_hold_the_same() {
    let dir = dir();
    let imported = dir.json("trace import - -o a.trace < access.log").exits(0);
    imported.has("format", "common").has("output", "a.trace").has("skipped", json!({"not_a_request": 1}));
    imported.doubt("much_skipped");
    let stored = dir.json("trace info a.trace").exits(0);
    stored.has("format", "trace").has("requests", 3).has("methods", json!({"GET": 2, "POST": 1}));
    stored.has("first_time", "2026-03-01T12:00:00Z").has("last_time", "2026-03-01T12:00:09Z");
    for key in ["rate", "statuses", "types", "sizes"] {
        assert_eq!(stored.get(key), imported.get(key));
    }
    let text = dir.run("trace info access.log").exits(0);
    text.says("3 requests over 9 s")
        .says("*.png")
        .says("access.log:1: ***** ***** ***** *****")
        .says("the highest is 2/s");
}

#[test]
fn the_flags_choose_a_layout_and_a_stretch() {
    let dir = dir();
    dir.write("own.log", "1772366400.5|/a\n1772366460.5|/b\n1772366520.5|/c\n");
    dir.run("trace info own.log").exits(2).says("--log-format");
    let ran = dir.json("trace info own.log --log-format '$msec|$request_uri' --since 30s --until 2026-03-01T12:02Z");
    ran.exits(0).has("requests", 1).has("types.0.name", "/b");
    dir.json("trace info access.log --since 1h").exits(2).says("the first is at 2026-03-01T12:00:00Z");
    dir.run("trace info access.log --since 9s --until 2s").exits(2).says("must come before");
}

#[test]
fn an_output_never_replaces_an_input_and_a_failure_leaves_no_file() {
    let dir = dir();
    std::os::unix::fs::symlink("access.log", dir.path("link")).unwrap();
    for arguments in
        ["import access.log -o ./access.log", "anonymize access.log -o link", "import - -o link < access.log"]
    {
        dir.run(&format!("trace {arguments}")).exits(2).says("is also an input");
    }
    dir.write("bad.log", [LOG, &"x".repeat(2 << 20)].concat());
    dir.write("old.trace", "as it was");
    dir.run("trace import bad.log -o old.trace --force").exits(2).says("bad.log: line 5 is longer than 1 MiB");
    dir.run("trace import access.log -o nowhere/a.trace").exits(2).says("cannot write nowhere/a.trace");
    dir.run("trace import access.log -o /dev/full").exits(4).says("No space left");
    assert_eq!((dir.read("access.log").as_str(), dir.read("old.trace").as_str(), drafts(&dir)), (LOG, "as it was", 0));
}

#[test]
fn an_import_that_waits_on_its_pipe_can_be_interrupted() {
    let dir = dir();
    let mut command = Command::new(COREWISE);
    command.args(["trace", "import", "-", "-o", "a.trace", "--json"]).current_dir(dir.path(""));
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut pipe = child.stdin.take().unwrap();
    pipe.write_all(LOG.as_bytes()).unwrap();
    wait_until("it has begun to write", || drafts(&dir) == 1);
    signal(child.id(), Signal::TERM);
    Finished::from(child).exits(130).has("error.code", "interrupted");
    assert!(drafts(&dir) == 0 && !dir.path("a.trace").exists());
}

#[test]
fn anonymize_hides_secrets_under_a_key_from_a_file_the_environment_or_chance() {
    let dir = dir();
    dir.write("key", "\u{feff}sixteen bytes or more\r\n");
    let ran = dir.json("trace anonymize access.log -o 1 --key-file key").exits(0);
    let with_variable =
        "export COREWISE_ANONYMIZE_KEY='sixteen bytes or more'; corewise trace anonymize access.log -o 2";
    Finished::from(dir.shell(with_variable)).exits(0);
    dir.run("trace anonymize access.log -o 3").exits(0);
    dir.run("trace anonymize access.log -o 4").exits(0);
    let [filed, inherited, random, another] = ["1", "2", "3", "4"].map(|name| records(&dir, name));
    assert!(filed == inherited && filed != random && random != another && filed.len() == 3);
    let everything = format!("{filed:?}{}{}", ran.out, ran.err);
    assert!(["hunterTwo", "203.0.113"].iter().all(|secret| !everything.contains(secret)), "{everything}");
    dir.write("key", "short");
    dir.run("trace anonymize access.log -o 5 --key-file key").exits(2).says("key: a key needs at least 16 bytes");
}

#[test]
fn anonymize_hashes_paths_unless_they_are_to_be_kept() {
    let dir = TestDir::shared();
    dir.write("a.log", "203.0.113.9 - - [01/Mar/2026:10:00:00 +0000] \"GET /reset/hunterTwo HTTP/1.1\" 200 5\n");
    for (name, flags, is_kept) in [("hashed", "", false), ("kept", "--keep-paths", true)] {
        let ran = dir.json(&format!("trace anonymize a.log -o {name} {flags}")).exits(0);
        let found = [format!("{:?}", records(&dir, name)), ran.out].map(|text| text.contains("hunterTwo"));
        assert_eq!(found, [is_kept; 2], "{name}");
    }
}

/// Runs a script in a network of its own, after a recording of the built-in server has begun as `$recorder`.
fn recording(dir: &TestDir, flags: &str, script: &str) -> Finished {
    let script = format!(
        "ip link set lo up; mkdir site; echo hello > site/a.txt; head -c 1000000 /dev/zero > site/big\n\
         \"$COREWISE\" serve site --listen 127.0.0.1:8080 > /dev/null 2>&1 & server=$!\n\
         until curl -so /dev/null 127.0.0.1:8080; do sleep 0.02; done\n\
         \"$COREWISE\" trace record -p 8080 -o live.trace --json {flags} 2> said & recorder=$!\n\
         until test -s said; do sleep 0.02; done\n\
         {script}\n\
         wait $recorder; code=$?; cat said >&2; kill $server; exit $code"
    );
    dir.write("script", script);
    Finished::from(dir.shell("exec timeout 60 unshare --net sh script"))
}

#[test]
#[ignore = "needs root, tcpdump, curl, unshare and ip"]
fn record_captures_what_curl_sends_until_ctrl_c() {
    let dir = TestDir::exclusive();
    let curl =
        "curl -s -b a=1 '127.0.0.1:8080/a.txt?[1-50]' > /dev/null; curl -s -d n=7 127.0.0.1:8080/none > /dev/null";
    let ran = recording(&dir, "-i lo", &format!("{curl}; kill -INT $recorder")).exits(0);
    ran.has("requests", 51).has("packets.lost", 0).within("packets.captured", 102.0..).has("doubts", json!([]));
    let records = records(&dir, "live.trace");
    let (get, post) = (&records[49], &records[50]);
    assert_eq!(
        (get.target(), get.header("cookie"), get.status, get.size),
        ("/a.txt?50", Some(&b"a=1"[..]), Some(200), Some(6))
    );
    assert_eq!((post.method(), post.body()), ("POST", &b"n=7"[..]));
    assert!(get.connection == records[0].connection && get.connection != post.connection);
    dir.assert_nothing_left();
}

#[test]
#[ignore = "needs root, tcpdump, curl, unshare and ip"]
fn record_reports_the_packets_that_it_was_too_slow_for() {
    let dir = TestDir::exclusive();
    let flood = "curl -s 127.0.0.1:8080/a.txt '127.0.0.1:8080/big?[1-150]' > /dev/null";
    let script = format!("kill -STOP $recorder; {flood}; kill -CONT $recorder; kill -TERM $recorder");
    recording(&dir, "", &script).exits(0).within("packets.lost", 1.0..).doubt("packets_lost");
}

#[test]
#[ignore = "needs root, tcpdump, curl, unshare and ip"]
fn record_keeps_what_it_has_when_tcpdump_ends_early() {
    let dir = TestDir::shared();
    // Answers that fill several of the kernel's blocks push the first request through to the recorder.
    let traffic = "curl -s '127.0.0.1:8080/big?[1-20]' > /dev/null";
    let tcpdump = "$(cat /proc/$(tr -d ' ' < /proc/$recorder/task/$recorder/children)/task/*/children)";
    let written = "until test $(awk '/^wchar/ { print $2 }' /proc/$tcpdump/io) -gt 2000000; do sleep 0.02; done";
    let ran =
        recording(&dir, "-i lo", &format!("{traffic}; tcpdump=$(echo {tcpdump}); {written}; kill -KILL $tcpdump"));
    ran.exits(0).within("requests", 1.0..).has("packets", json!(null)).doubt("capture_ended");
}

#[test]
#[ignore = "needs root, tcpdump, curl, unshare and ip"]
fn record_says_why_it_has_nothing_and_leaves_nothing() {
    let [timed, absent, killed] =
        [("-i lo -d 0.1s", ""), ("-i nosuch0", ""), ("-i lo", "kill -KILL $recorder")].map(|(flags, script)| {
            let dir = TestDir::shared();
            let ran = recording(&dir, flags, script);
            dir.assert_nothing_left();
            assert!(!dir.path("live.trace").exists());
            ran
        });
    timed.exits(2).says("found no request in port 8080 on lo");
    absent.exits(2).says("cannot record on nosuch0");
    killed.exits(137);
}
