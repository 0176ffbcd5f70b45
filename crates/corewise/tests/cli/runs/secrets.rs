//! Values that may be secret reach the server, and nothing that is made for sharing. Each has `hush` in it here.

use std::os::unix::fs::PermissionsExt;

use corewise_testkit::behaviour::instant;
use corewise_testkit::server::KnownServer;

use crate::support::{Finished, TestDir, V1_CAPACITY};

/// Takes a port, and crashes on the first request that is not the check of its readiness. It prints that request.
const CRASHING: &str = r#"
use IO::Socket::INET;
my $server = IO::Socket::INET->new(LocalAddr => "127.0.0.1:$ARGV[0]", Listen => 8);
while (my $client = $server->accept) {
    sysread $client, my $request, 9999 or next;
    die "unhandled: $request @ARGV $ENV{DB}\n" unless $request =~ m{^GET / };
    print $client "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";
}"#;

#[track_caller]
fn assert_nothing_leaks(dir: &TestDir, ran: &Finished, run: &str) {
    let files = glob::glob(&format!("{}/**/*", dir.path(run).display())).unwrap().flatten();
    let texts: Vec<_> = files.flat_map(std::fs::read_to_string).collect();
    assert!(texts.len() >= 5);
    for text in texts.iter().chain([&ran.out, &ran.err]) {
        assert!(!text.contains("hush"), "{}", text.lines().find(|line| line.contains("hush")).unwrap());
    }
}

fn mode(dir: &TestDir, name: &str) -> u32 {
    dir.path(name).metadata().unwrap().permissions().mode() & 0o777
}

#[test]
fn only_the_user_who_made_a_run_repeats_it_without_giving_its_values_again() {
    let (dir, mut server) = (TestDir::shared(), KnownServer::start(instant()).unwrap());
    let values = format!("'ann:hush1@{}/?id=hush2' -H 'X-Who: hush3' --body '<a>hush5</a>'", server.address);
    let run = |start: &str, rest: &str| {
        Finished::from(dir.shell(&format!("export S=hush4 {start}; corewise capacity {rest}")))
    };
    let flags = "-H 'Cookie: id={{env.S}}' --max-rate 50 --budget 1s --slo 'p50<5s' --out run";
    let ran = run("", &format!("{values} {flags}"));
    ran.says(&format!("http://*****@{}/?id=***** with POST /?id=*****", server.address));
    assert_nothing_leaks(&dir, &ran, "run");
    assert_eq!([mode(&dir, "run/digests.json"), mode(&dir, "state/corewise/private/key")], [0o600; 2]);

    run("", "--resume run --budget 2s").says("Measuring");
    run("", "--resume run --budget 1s").says("keeps its budget of 2s");
    run("", "--study run/study.toml --dry-run").exits(0);
    run("", "--resume run -H 'X-Who: other'").exits(2).says("'header' cannot change");
    let other_user = "XDG_STATE_HOME=$PWD/other";
    run(other_user, "--resume run").exits(2).says("header X-Who");
    run(other_user, "--study run/study.toml").exits(2).says("header X-Who");
    run(other_user, &format!("--resume run {}", values.replace("hush5", "other"))).exits(2).says("(the body)");
    run(other_user, &format!("--resume run {values}")).says("Measuring");
    let requests = server.stop().unwrap();
    assert!(!requests.is_empty());
    for request in requests.iter().map(|seen| seen.text()) {
        let sent = ["Basic YW5uOmh1c2gx", "id=hush2", "Who: hush3", "id=hush4", "<a>hush5</a>"];
        assert!(sent.iter().all(|value| request.contains(value)), "{request}");
    }
}

#[test]
#[ignore = "needs perl"]
fn what_a_crashing_server_repeats_is_masked_or_left_out() {
    let dir = TestDir::shared();
    dir.write("server.pl", CRASHING);
    dir.write("body.txt", "a=hush6");
    dir.write("users.csv", "name\nhush7\n");
    dir.write("own.toml", "[[request]]\npath = '/a/{{env.S}}'\nheaders.X-A = 'hush8'\nbody = 'hush9'");
    dir.write("table.toml", "values.user.csv = 'users.csv'\n[[request]]\npath = '/{{user.name}}'");
    dir.write("access.log", "192.0.2.1 - - [01/Mar/2026:10:00:00 +0000] \"GET /a?b=hush0 HTTP/1.1\" 200 2\n");
    for (run, flags, is_shown) in [
        ("a", "--path '/a?b=hush3' -H 'X-A: {{env.S}}' -H 'X-B: hush5' --body @body.txt", true),
        ("b", "--workload own.toml", true),
        ("c", "--workload table.toml", false),
        ("d", "--workload access.log", false),
    ] {
        let server = "--command 'perl server.pl {{port}} --db hush1' --env 'DB={{env.S}}'";
        let ran = Finished::from(dir.shell(&format!("export S=hush2; corewise capacity {server} {flags} --out {run}")));
        assert_nothing_leaks(&dir, &ran, run);
        ran.says("perl server.pl {{port}} --db *****").says("last-server-output.txt");
        assert_eq!(ran.err.contains("unhandled: POST /a"), is_shown, "{}", ran.err);
        let whole = "state/corewise/private/last-server-output.txt";
        assert!(dir.read(whole).contains("--db hush1 hush2") && mode(&dir, whole) == 0o600);
    }
}

#[test]
fn the_example_of_a_failed_request_has_no_value_that_was_filled_in() {
    let dir = TestDir::shared();
    dir.write("own.toml", "[[request]]\npath = '/absent/{{env.S}}/a?b=hush'");
    let ran =
        Finished::from(dir.shell("export S='hush hush'; corewise load --workload own.toml -c 1 -d 100ms --out run"));
    assert_nothing_leaks(&dir, &ran, "run");
    assert!(dir.read("run/result.json").contains("GET /absent/*****/a"));
}

#[test]
fn what_a_server_inherits_or_reads_from_a_file_of_variables_is_masked() {
    let dir = TestDir::shared();
    dir.write(".env.local", "A=hushdot");
    dir.write("live.env", "B='hushfile'");
    dir.write("start.sh", ". ./.env.local; . ./$2; DB=${DB%@*}; echo cannot connect: $A $B $C ${DB##*:}; exit 1");
    let line =
        "export C=hush DB=sql://shop:hushword@db; corewise load --command 'sh start.sh {{port}} live.env' --out run";
    let ran = Finished::from(dir.shell(line)).exits(3);
    ran.says("cannot connect: ***** ***** ***** *****");
    assert_nothing_leaks(&dir, &ran, "run");
}

#[test]
fn a_refusal_quotes_no_value() {
    let dir = TestDir::shared();
    dir.write("no-header.csv", "ann,hush\nbob,word\n");
    dir.write("table.toml", "values.user.csv = 'no-header.csv'\n[[request]]\npath = '/{{user.email}}'");
    dir.write("wrong.toml", "env = 'A=hush1'");
    for arguments in [
        "load -H 'Bearer hush1'",
        "load localhost:1 -H A: hush1",
        "load --env hush1",
        "load --path 'http://localhost/?a=hush1'",
        "load '/a?b=hush1'",
        "load --study wrong.toml",
        "load --workload table.toml",
        "load --command 'A=hush1 sh {{port}}'",
        "load --command 'sh {{port}} hush1' --ready '/a b?c=hush1' --set placement.workers_per_core=2",
        "load --stack builtin --set 'request_log=hush1$' --set wokers=1",
        "compare 'command:absent {{port}} hush1' 'command:sh {{port}}'",
        "compare 'sh {{port}} hush1' stack:builtin",
        "replay 'http://localhost/?a=hush1'",
    ] {
        let ran = dir.run(arguments).exits(2);
        assert!(!(ran.out + &ran.err).contains("hush"), "{arguments}: {}", ran.err);
    }
}

#[test]
fn the_report_of_a_run_of_the_first_release_masks_what_that_stored() {
    let dir = TestDir::shared();
    Finished::from(dir.shell(&format!("cp -r '{V1_CAPACITY}' run && chmod -R u+w run"))).exits(0);
    let edit = |file: &str, old: &str, new: &str| {
        assert!(dir.read(file).contains(old));
        dir.write(file, dir.read(file).replacen(old, new, 1));
    };
    dir.write("run/study.toml", "command = 'app {{port}} hush1'\nheader = ['X-A: hush2']\nenv.B = 'hush3'");
    dir.write("run/configs/workload.txt", "/a?b=hush4\n");
    edit("run/facts.json", "the built-in server", "app {{port}} hush1");
    edit("run/facts.json", "80% static and 20% dynamic requests", "GET /a?b=hush4");
    let mut crash = dir.trials("run").pop().unwrap();
    crash["outcome"] = serde_json::json!({"crashed": {"message": "app exited", "output": "no hush3 for hush2"}});
    dir.write("run/trials.jsonl", format!("{}{crash}\n", dir.read("run/trials.jsonl")));
    edit("run/result.json", "\"remedy\":", "\"output\": \"no hush3 for hush2\", \"remedy\":");
    let ran = dir.json("report run").exits(0);
    ran.has("doubts.0.output", "no ***** for *****");
    dir.assert_lacks("run/report.html", "hush");
    assert!(dir.read("run/report.html").contains("app {{port}} *****"));
}
