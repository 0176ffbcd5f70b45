//! `compare` on servers whose capacities are known. How often it is right is for the simulated lab to say.

use corewise_testkit::behaviour::{delay, exponential};
use corewise_testkit::server::KnownServer;

use crate::support::{Finished, TestDir, V1_CAPACITY, ms};

#[test]
#[ignore = "needs the whole machine"]
fn a_planted_loss_is_measured_and_fails_the_gate() {
    let dir = TestDir::exclusive();
    let [old, new] = [3000.0, 1000.0].map(|rate| KnownServer::start(exponential(rate, 1)).unwrap());
    let flags = "--slo 'p50<20ms' --budget 11s --max-regression 5% --markdown pull.md --out run";
    let ran = dir.json(&format!("compare {} {} {flags}", old.url(), new.url())).exits(1);
    // (1000 - ln 2/0.02) / (3000 - ln 2/0.02) is 0.33.
    ran.has("error.code", "regression").has("gate.result", "regression").has("candidates.0.outcome", "worse");
    ran.within("candidates.0.ratio.estimate", 0.22..0.46).within("candidates.0.latency.ratios.p50.estimate", 1.3..);
    assert!(dir.read("pull.md").contains(r"- SLO: p50\<20ms") && dir.read("pull.md").contains("### Gate failed"));
    assert_eq!(dir.read("pull.md"), dir.read("run/summary.md"));
    assert!(dir.read("run/report.html").contains("Latency under the same load"));
    dir.run("report run").exits(0).says(&format!("{} is worse than {}", new.url(), old.url()));
    dir.run("compare run run").exits(2).says("it is a run of compare");
}

#[test]
#[ignore = "needs the whole machine"]
fn run_folders_are_judged_by_the_baselines_thresholds() {
    let dir = TestDir::exclusive();
    let [quick, slow] = [5, 150].map(|millis| KnownServer::start(delay(ms(millis))).unwrap());
    for (server, flags) in [(&quick, "--slo 'p50<100ms' --out a"), (&slow, "--slo 'p50<1s' --out b")] {
        // Under some seeds, no request falls due in the slow one's few short trials.
        dir.run(&format!("capacity {} --max-rate 300 --budget 2s --seed 1 {flags}", server.url())).exits(0);
    }
    let ran = dir.json("compare a b --max-regression 5%").exits(1);
    ran.has("slo", "p50<100ms,errors<0.1%").has("candidates.0.outcome", "worse").doubt("different_times");
    assert!(ran.get("candidates.0.capacity").is_null());
    // By the other's threshold, both reach --max-rate.
    dir.json("compare b a --max-regression 5%").exits(5).has("candidates.0.outcome", "undecided");

    let edit = |key: &str, value: &str| {
        let mut facts: serde_json::Value = serde_json::from_str(&dir.read("b/facts.json")).unwrap();
        *facts.pointer_mut(key).unwrap() = value.into();
        dir.write("b/facts.json", facts.to_string());
    };
    edit("/hosts/0/name", "another");
    dir.json("compare a b").exits(0).doubt("different_hosts");
    dir.write("b/digests.json", "unreadable");
    dir.json("compare a b").exits(0).doubt("requests_unchecked");
    edit("/workload", "GET /other");
    dir.run("compare a b").exits(2).says("runs of different workloads do not compare");
    dir.run("compare a a --budget 5s").exits(2).says("--budget has no use here");
}

#[test]
fn runs_with_other_headers_are_of_another_workload_unless_that_is_the_host() {
    let (dir, server) = (TestDir::shared(), KnownServer::start(delay(ms(1))).unwrap());
    for (run, header) in [("a", "Host: a.test"), ("b", "Host: b.test"), ("c", "Range: bytes=0-0")] {
        dir.run(&format!("load {} -R 600 -d 300ms --slo 'p50<5s' -H '{header}' --out {run}", server.url())).exits(0);
    }
    dir.run("compare a b").exits(0);
    dir.run("compare a c").exits(2).says("'header' in its study.toml");
    dir.run("report a --csv ./a/trials.jsonl").exits(2).says("is part of the run");
}

#[test]
fn runs_whose_requests_differ_in_any_part_are_refused() {
    let (dir, server) = (TestDir::shared(), KnownServer::start(delay(ms(1))).unwrap());
    let load = |run: &str, flags: &str| {
        dir.run(&format!("load {} -c 2 -d 100ms --workload urls.txt {flags} --out {run} --force", server.url()))
            .exits(0);
    };
    dir.write("urls.txt", "/a?id=first\n/b\n");
    dir.write("body.txt", "first");
    let usual = "-H 'X-Who: ann' --body @body.txt";
    load("a", usual);
    load("b", "-H 'x-who: ann' --body @body.txt -X post");
    dir.run("compare a b").exits(0);
    dir.write(
        "cost.toml",
        "years = 1\n".to_owned()
            + &["a", "b"]
                .map(|run| format!("[[option]]\nname = '{run}'\nrun = '{run}'\ntiers = [{{price = 1}}]\n"))
                .concat(),
    );
    for (flags, edit, cause) in [
        (&*format!("{usual} -X PUT"), None, "'method'"),
        (&usual.replace("ann", "bob"), None, "the header x-who"),
        (usual, Some(("body.txt", "second")), "body.txt"),
        (usual, Some(("urls.txt", "/a?id=second\n/b\n")), "urls.txt"),
    ] {
        edit.inspect(|(name, text)| dir.write(name, text));
        load("b", flags);
        dir.run("compare a b").exits(2).says("different workloads").says(cause);
        dir.run("cost cost.toml").exits(2).says(cause);
    }
}

#[test]
fn replays_compare_if_they_sent_the_same_requests_whatever_else_the_log_holds() {
    let (dir, server) = (TestDir::shared(), KnownServer::start(delay(ms(1))).unwrap());
    for (run, path, lines) in [("a", "/a", 160), ("b", "/a", 170), ("c", "/c", 160)] {
        let line = |n| format!("192.0.2.1 - - [01/Mar/2026:10:00:0{} +0000] \"GET {path} HTTP/1.1\" 200 2\n", n / 50);
        dir.write("access.log", (0..lines).map(line).collect::<String>());
        dir.run(&format!("replay access.log --to {} --until 2s --speed 10x --out {run}", server.url()));
    }
    dir.run("compare a b").exits(0);
    dir.run("compare a c").exits(2).says("in the recorded requests");
}

#[test]
fn each_run_keeps_its_own_doubts() {
    let dir = TestDir::shared();
    Finished::from(dir.shell(&format!("for run in a b c; do cp -r '{V1_CAPACITY}' $run; done"))).exits(0);
    let ran = dir.json("compare a b c").exits(0);
    let wide = ran.get("doubts").as_array().unwrap().iter().filter(|doubt| doubt["code"] == "speed_wandered");
    assert_eq!(Vec::from_iter(wide.map(|doubt| &doubt["subject"])), ["a", "b", "c"]);
}

#[test]
fn the_gate_of_run_folders_takes_its_metric_from_a_flag_or_a_key() {
    let dir = TestDir::shared();
    dir.write("gate.toml", "metric = 'p95'\nallow_size_change = true");
    for (flags, metric) in [("", "capacity"), ("--study gate.toml", "p95"), ("--metric cpu --allow-size-change", "cpu")]
    {
        dir.json(&format!("compare '{V1_CAPACITY}' '{V1_CAPACITY}' --max-regression 5% {flags}"))
            .has("gate.metric", metric);
    }
}

#[test]
fn a_dry_run_leaves_the_markdown_file_alone() {
    let dir = TestDir::shared();
    dir.write("notes.md", "mine");
    dir.run("compare --vary model=event,thread --markdown notes.md --dry-run").exits(0);
    assert_eq!(dir.read("notes.md"), "mine");
    dir.write("plan.toml", "dry_run = true");
    dir.run("compare --vary model=event,thread --markdown new.md --study plan.toml").exits(0);
    assert!(!dir.path("new.md").exists());
    dir.run("compare stack:builtin").exits(2).says("give two or more things");
}

#[test]
#[ignore = "needs the whole machine"]
fn runs_at_one_load_go_by_latency() {
    let dir = TestDir::exclusive();
    for (run, millis) in [("a", 60), ("b", 5)] {
        let server = KnownServer::start(delay(ms(millis))).unwrap();
        dir.run(&format!("load {} -R 300 -d 600ms --warmup 100ms --out {run}", server.url())).exits(0);
    }
    let ran = dir.json("compare a b --slo 'p50<50ms'").exits(0);
    ran.has("candidates.0.outcome", "better").has("candidates.0.latency.within.baseline", 0.0);
    assert!(ran.within("candidates.0.latency.within.candidate", 0.5..).get("candidates.0.ratio").is_null());

    // As the replays of a sample, whose last windows are alike.
    let [slow, quick] = ["a", "b"].map(|run| dir.read(&format!("{run}/trials.jsonl")));
    for (run, windows) in [("a", [&slow, &slow, &slow, &quick]), ("b", [&quick; 4])] {
        let window = |(stretch, trials): (usize, &&String)| {
            let mut trial: serde_json::Value = serde_json::from_str(trials.lines().last().unwrap()).unwrap();
            trial["spec"]["stretch"] = stretch.into();
            format!("{trial}\n")
        };
        dir.write(&format!("{run}/trials.jsonl"), windows.iter().enumerate().map(window).collect::<String>());
    }
    dir.json("compare a b").exits(0).within("candidates.0.latency.ratios.p50.estimate", 0.0..0.6);
    dir.write("cost.toml", "years = 1\n[[option]]\nname = 'a'\nrun = 'a'\ntiers = [{price = 1}]");
    dir.run("cost cost.toml").exits(2).says("a sample of windows");
}

#[test]
fn what_cannot_be_compared_is_refused_before_anything_starts() {
    let dir = TestDir::shared();
    for (arguments, cause) in [
        ("", "two or more things"),
        ("--vary model=event", "two or more things"),
        ("--vary modle=event,thread", "did you mean 'model'?"),
        ("--vary model=event,thread --vary model=staged", "varied twice"),
        ("--vary workers=1..9 --vary threads=1..9", "over 64 combinations"),
        ("--workload static --vary workload.think=1,2", "changes the traffic"),
        (". --max-regression 5%", "two or more run folders"),
        ("before after", "'before' is no run folder"),
        ("stack:builtin stack:ngnix", "did you mean 'nginx'?"),
        ("stack:builtin 'command:sleep {{port}}'", "give them one workload"),
        ("set:model=event set:thread", "write it as NAME=VALUE"),
        ("http://127.0.0.1:9/ --vary workers=1,2", "cannot do to a URL"),
        ("--vary model=event,thread --max-regression 5", "as in 5%"),
        ("--vary model=event,thread --metric througput", "did you mean 'throughput'?"),
        ("--vary model=event,thread --slo 'p99<1s' --slo 'mean<1s'", "one SLO"),
        ("--vary model=event,thread --markdown no/such.md", "cannot write"),
    ] {
        dir.run(&format!("compare {arguments}")).exits(2).says(cause);
    }
    assert!(!dir.path("corewise-runs").exists());
}

#[test]
fn candidates_and_varied_values_multiply() {
    let ran =
        TestDir::shared().json("compare set: 'set:model=thread threads=8' --vary cache=on,off --dry-run").exits(0);
    ran.has("deployments.1.settings.model", "event").has("deployments.1.settings.cache", "false");
    ran.has("deployments.2.settings.threads", "8").has("deployments.2.settings.cache", "true");
}

#[test]
fn candidates_go_by_their_names_and_the_run_by_its_title() {
    let dir = TestDir::shared();
    let servers = [(); 2].map(|()| KnownServer::start(delay(ms(1))).unwrap());
    let [old, new] = servers.each_ref().map(|server| server.url());
    let flags = "--max-rate 50 --budget 5s --slo 'p50<5s' --title 'Cache <i>on</i>' --out run";
    let ran = dir.json(&format!("compare before={old} '<b>after={new}?a=1' {flags}")).exits(0);
    ran.has("baseline.name", "before").has("candidates.0.name", "<b>after").says("   <b>after\n");
    assert!(dir.read("run/summary.md").starts_with("## Cache \\<i\\>on\\</i\\>\n"));
    let page = dir.read("run/report.html");
    assert!(page.contains("<h1>Cache &lt;i&gt;on") && page.contains("&lt;b&gt;after") && !page.contains("<b>after"));
    dir.run("report run --csv -").exits(0).says(",before,").says(",<b>after,");

    dir.run("report run --title Renamed").exits(0);
    assert!(dir.read("run/summary.md").starts_with("## Renamed\n"));
    dir.run("compare --resume run").exits(0);
    assert!(dir.read("run/summary.md").starts_with("## Renamed\n"));
    assert!(dir.read("run/report.html").contains("<h1>Renamed</h1>"));
}

#[test]
fn an_equals_sign_in_a_setting_or_a_folder_is_not_a_name() {
    let (dir, server) = (TestDir::shared(), KnownServer::start(delay(ms(1))).unwrap());
    let planned = dir.json("compare set:workers=1 two=set:workers=2 --dry-run").exits(0);
    planned.has("deployments.0.deployment.settings.workers", "1").has("deployments.1.deployment.name", "two");
    dir.run("compare a=set:workers=1 a=set:workers=2").exits(2).says("two candidates are named 'a'");

    dir.write("study.toml", "title = 'From the file'");
    dir.run(&format!("load {} -c 2 -d 1s --study study.toml --out n=1", server.url())).exits(0);
    assert!(dir.read("n=1/report.html").contains("<h1>From the file</h1>"));
    let ran = dir.json("compare n=1 again=n=1 --title Folders --markdown pull.md").exits(0);
    ran.has("baseline.name", "n=1").has("candidates.0.name", "again");
    assert!(dir.read("pull.md").starts_with("## Folders\n"));
}
