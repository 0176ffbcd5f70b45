//! `tune` on a server whose best setting is known, and the studies that come with corewise.

use crate::support::{Finished, ROOT, TestDir, example_command};

fn planned(ran: &Finished) -> Vec<String> {
    ran.get("deployments").as_array().unwrap().iter().map(|planned| planned["deployment"].to_string()).collect()
}

fn study(name: &str) -> String {
    format!("--study '{ROOT}/studies/{name}.toml' --dry-run")
}

#[test]
#[ignore = "needs the whole machine"]
fn a_planted_gain_is_found_and_confirmed_and_a_failure_is_skipped() {
    let dir = TestDir::exclusive();
    let command = example_command("known_server", "{{rate}}");
    let ran = dir.json(&format!("tune {command} --vary rate=500,0,2000,250 --slo 'p50<40ms' --budget 10s --out run"));
    let ran = ran.exits(0);
    ran.has("best.settings.rate", "2000").has("baseline.settings.rate", "500").has("effects.0.key", "rate");
    // (2000 - ln 2/0.04) / (500 - ln 2/0.04) is 4.1.
    ran.within("ratio.estimate", 2.8..5.8).within("ratio.low", 1.0..).has("skipped.0.deployment.settings.rate", "0");
    assert!(ran.doubt("candidates_skipped")["output"].as_str().unwrap().contains("Zero"));
    ran.says("--vary rate=2000,4000,8000").doubt("best_at_range_end");
    assert!(dir.read("run/report.html").contains("Confirmation"));
    dir.run("report run").exits(0).says("The best deployment has");
    dir.assert_nothing_left();
}

#[test]
fn a_space_that_cannot_be_is_refused_before_anything_starts() {
    let dir = TestDir::shared();
    for (arguments, cause) in [
        ("http://127.0.0.1:9/", "cannot do to a URL"),
        ("--vary wrokers=1..8", "did you mean 'workers'?"),
        ("--vary model=event,thraed", "did you mean 'thread'?"),
        ("--vary workers=8..1", "from low to high"),
        ("--vary model=event", "no deployment but the baseline"),
        ("--command 'sleep {{port}}' --cores 1 --set placement.smt=false", "no deployment but the baseline"),
        ("--vary model=event,thread --across model=staged", "varied twice"),
        ("--command 'sleep {{port}}' --vary threads=1,2", "threads"),
        ("--workload static --vary workload.think=1,2", "give it with --across"),
        ("--across workload.replaced=0,1", "goes with --workload support"),
        ("--across model=event,thread --export best", "--export writes one deployment"),
        ("--max-rate 100", "no --max-rate"),
    ] {
        dir.run(&format!("tune {arguments}")).exits(2).says(cause);
    }
    assert!(!dir.path("corewise-runs").exists());
}

#[test]
fn the_usual_space_leaves_alone_what_the_user_has_set() {
    let planned = planned(&TestDir::shared().json("tune --set sendfile=off --dry-run").exits(0)).concat();
    assert!(planned.contains(r#""model":"staged""#) && !planned.contains("sendfile"), "{planned}");
}

#[test]
#[ignore = "needs the whole machine"]
fn a_short_budget_is_kept_though_the_users_think_for_longer() {
    let dir = TestDir::exclusive();
    for command in ["tune", "compare"] {
        dir.run(&format!("{command} --workload support --vary cache=on,off --budget 6s --out {command}")).exits(0);
        let trials = corewise_lab::folder::read(&dir.path(command)).unwrap().trials;
        assert!(corewise_model::trial::total_time(&trials).as_secs_f64() < 12.0, "{command}");
    }
}

#[test]
#[ignore = "needs nginx"]
fn nginx_is_tuned_to_accept_all_waiting_connections() {
    let dir = TestDir::shared();
    dir.json("capacity --stack nginx --dry-run").exits(0).has("deployments.0.settings.multi_accept", "true");
    let ran = dir.json("tune --stack nginx --dry-run").exits(0);
    ran.has("deployments.0.settings.multi_accept", "false");
    assert!(planned(&ran).concat().contains(r#""multi_accept":"true""#));
}

#[test]
fn the_study_of_models_is_planned() {
    let planned = planned(&TestDir::shared().json(&format!("tune {}", study("models"))).exits(0));
    for model in ["event", "thread", "staged"] {
        assert!(planned.iter().any(|one| one.contains(model) && one.contains(r#""cores":1"#)), "{planned:?}");
    }
}

#[test]
#[ignore = "needs nginx and PHP-FPM"]
fn the_studies_of_levers_and_replicas_are_planned() {
    let dir = TestDir::shared();
    assert_eq!(planned(&dir.json(&format!("compare {}", study("levers"))).exits(0)).len(), 4);
    let planned = planned(&dir.json(&format!("tune {}", study("replicas"))).exits(0));
    assert_eq!(planned.iter().filter(|one| one.contains(r#""placement.replicas":"socket""#)).count(), 5);
}
