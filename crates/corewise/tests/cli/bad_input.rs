//! Mistakes are refused before anything starts, with their place and the nearest valid spelling.

use corewise_testkit::behaviour::instant;
use corewise_testkit::server::KnownServer;

use crate::support::{Finished, TestDir};

#[test]
fn mistaken_flags_are_refused_with_the_fix() {
    let (dir, server) = (TestDir::shared(), KnownServer::start(instant()).unwrap());
    for (arguments, fix) in [
        ("capacty", "'capacity'"),
        ("capacity --budgit 1s", "'--budget'"),
        ("capacity --budget 5mni", "did you mean 'min'?"),
        ("capacity --slo 'p99<20ms,maen<5ms'", "did you mean 'mean'?"),
        ("capacity --slo 'dinamic:p99<1s'", "did you mean 'dynamic'?"),
        ("capacity --stack ngnix", "did you mean 'nginx'?"),
        ("capacity nginx", "--stack nginx"),
        ("capacity --set wokers=2", "did you mean 'workers'?"),
        ("capacity --workload tpc", "did you mean 'tcp'?"),
        ("capacity --cores 4096", "this machine has"),
        ("capacity --command 'app {{prot}}'", "{{port}}"),
        ("capacity --command 'no-such-program {{port}}'", "no-such-program"),
        ("capacity --env A=b", "goes with --command"),
        ("capacity --resume nowhere", "not a run folder"),
        ("capacity URL --stack nginx", "one target"),
        ("capacity URL --set workers=2", "cannot do to a URL"),
        ("load URL -R 0", "a rate lies between"),
        ("load URL -R 1,5k", "with a point"),
        ("load URL -s post.lua", "--workload FILE"),
        ("load URL -d 0s", "at least"),
        ("load URL --arrivals poison", "did you mean 'poisson'?"),
        ("load URL --slo 'mean<5x'", "as a time"),
        ("load URL -H 'no colon'", "'Name: value'"),
        ("load URL -H 'A: {{env.NOT_SET}}'", "NOT_SET is not set"),
        ("load URL --body @absent", "cannot read absent"),
        ("load URL --body @/dev/zero", "16 MiB"),
        ("load URL --expect-status 3000", "not a status"),
        ("load URL --pid 4194304", "4194304"),
        ("load htp://127.0.0.1/", "did you mean 'http'?"),
        ("load 127.0.0.1:99999", "port"),
    ] {
        let arguments = arguments.replace("URL", &server.url());
        assert_eq!(dir.run(&arguments).exits(2).says(fix).out, "");
        dir.json(&arguments).exits(2).has("error.code", "bad_input");
    }
    assert_eq!(server.requests(), 0);
    assert!(!dir.path("corewise-runs").exists());
}

#[test]
fn a_mistaken_study_is_refused_with_its_line() {
    let dir = TestDir::shared();
    for (text, fix) in [
        ("slo = 'p99<1s'\n\nbugdet = '1s'", "study.toml: line 3: unknown key 'bugdet'; did you mean 'budget'?"),
        ("max-rate = 5", "did you mean 'max_rate'?"),
        ("# note\nslo = ['p99<20 sm']", "line 2: in clause 'p99<20 sm'"),
        ("budget = 60s", "line 1"),
        ("format_version = 99\nlater = 1", "needs a newer corewise"),
    ] {
        dir.write("study.toml", text);
        dir.run("capacity --study study.toml").exits(2).says(fix);
    }
}

#[test]
fn a_variable_cannot_add_a_header() {
    let dir = TestDir::shared();
    let line = "export TOKEN=\"$(printf 'a\\r\\nB: c')\"; corewise load -H 'A: {{env.TOKEN}}'";
    Finished::from(dir.shell(line)).exits(2).says("line break");
}

#[test]
fn a_missing_program_names_its_package() {
    let dir = TestDir::shared();
    let profile = "format_version = 1\ndescription = 'x'\n[[processes]]\ntier = 'web'\nprogram = 'absentd'\npackage = 'absent-server'";
    dir.write("stack.toml", profile);
    dir.run("capacity --stack ./").exits(2).says("install absent-server");
}

#[test]
fn a_program_that_fails_to_start_shows_its_own_message() {
    let dir = TestDir::shared();
    for question in ["capacity", "load"] {
        let ran =
            dir.json(&format!("{question} --command \"sh -c 'echo no licence for port {{{{port}}}} >&2; exit 9'\""));
        ran.exits(3).has("error.code", "stack_failed").says("no licence for port");
    }
    dir.assert_nothing_left();
}
