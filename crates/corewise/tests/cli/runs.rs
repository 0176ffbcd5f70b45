//! Study files and run folders.

mod resume;
mod secrets;
mod writing;

use corewise_testkit::behaviour::instant;
use corewise_testkit::server::KnownServer;

use crate::support::{Finished, TestDir, is_suggestion};

#[test]
#[ignore = "needs the whole machine"]
fn the_study_that_init_writes_runs_and_all_its_suggestions_are_valid() {
    let dir = TestDir::exclusive();
    dir.run("init").exits(0);
    dir.run("init").exits(2).says("exists");
    dir.json("load --study study.toml -R 100 -d 500ms --slo 'p50<1s'").exits(0);

    let text = dir.read("study.toml");
    let suggestions: Vec<_> = text.lines().filter(|line| is_suggestion(line)).collect();
    assert!(suggestions.len() > 15 && text.contains("# workers = "));
    let wanted =
        |line: &&str| !["url =", "image =", "command =", "_cpus =", "body ="].iter().any(|key| line.contains(key));
    let all = suggestions.into_iter().filter(wanted).fold(text.clone(), |text, line| text.replace(line, &line[2..]));
    dir.write("all.toml", all);
    let short = "-R 100 -d 500ms --warmup 100ms -X GET --slo 'p50<1s'";
    Finished::from(dir.shell(&format!("export TOKEN=t; corewise load --study all.toml {short}"))).exits(0);
}

#[test]
#[ignore = "needs the whole machine"]
fn a_study_saved_on_windows_works_from_anywhere_and_flags_override_it() {
    let (dir, mut server) = (TestDir::exclusive(), KnownServer::start(instant()).unwrap());
    std::fs::create_dir(dir.path("far")).unwrap();
    dir.write("far/body", "from beside the study");
    let lines = [
        "\u{feff}stack = 'builtin'",
        "rate = 2",
        "duration = 0.5",
        "arrivals = 'uniform'",
        "",
        "body = '@body'",
        "header = ['A: file', 'B: file']",
    ];
    dir.write("far/study.toml", lines.join("\r\n"));
    dir.json(&format!("load --study far/study.toml {} -H 'b: flag'", server.url())).exits(0).has("requests.ok", 1);
    let request = server.stop().unwrap()[0].text();
    assert!(request.ends_with("A: file\r\nb: flag\r\nContent-Length: 21\r\n\r\nfrom beside the study"), "{request}");
}

#[test]
fn a_runs_study_finds_the_files_that_the_run_had() {
    let dir = TestDir::shared();
    dir.write("urls.txt", "/index.html\n");
    dir.run("load --workload urls.txt -R 10 -d 200ms --arrivals uniform --out run").exits(0);
    dir.run("load --study run/study.toml --dry-run").exits(0).says(" urls.txt: GET");
    Finished::from(dir.shell("cd run && corewise load --study study.toml --dry-run")).exits(0).says("/urls.txt");
}

#[test]
fn load_writes_a_folder_only_when_asked_and_never_over_another() {
    let dir = TestDir::shared();
    assert!(dir.json("load -c 1 -d 200ms").exits(0).get("run").is_null());
    assert!(!dir.path("corewise-runs").exists());
    let first = dir.json("load -c 1 -d 200ms --out run").exits(0);
    dir.run("load --out run").exits(2).says("not empty");
    assert_eq!(dir.json("report run").exits(0).out, first.out);
}
