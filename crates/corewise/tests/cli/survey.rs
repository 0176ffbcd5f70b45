//! `corewise survey` from end to end. Its logic is tested in the simulated lab.

use corewise_testkit::behaviour::instant;
use corewise_testkit::server::KnownServer;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Finished, TestDir, agents, ms, signal, wait_until};

#[test]
#[ignore = "needs the whole machine"]
fn a_survey_answers_all_though_it_is_killed_on_the_way() {
    let dir = TestDir::exclusive();
    let mut random = StdRng::seed_from_u64(1);
    let mut child = dir
        .start("survey --cores 1,2 --vary model=event,thread --slo 'p90<100ms' --budget 20s --export best --out run");
    // The command alone, and then with its agents.
    for (stage, with_agents) in [("scale", false), ("tune", true)] {
        let has_begun = || dir.read("run/trials.jsonl").contains(&format!(r#""stage":"{stage}""#));
        wait_until(stage, || has_begun() || dir.path("run/result.json").exists());
        assert!(has_begun(), "{}", dir.read("run/result.json"));
        std::thread::sleep(ms(random.random_range(0..400)));
        let agents = agents(&child).into_iter().filter(|_| with_agents);
        let victims: Vec<_> = [child.id().cast_signed()].into_iter().chain(agents).collect();
        // Or one would see the other's end, and clean up.
        [Signal::STOP, Signal::KILL].into_iter().for_each(|it| victims.iter().for_each(|&pid| signal(pid, it)));
        Finished::from(child).says("The survey takes about 20s").says("Sweep the cores");
        wait_until("no process is left", || dir.processes().is_empty());
        child = dir.start("survey --resume run --json");
    }
    let ran = Finished::from(child).exits(0);
    dir.assert_nothing_left();
    for stage in 0..4 {
        ran.has(&format!("stages.{stage}.status"), "done");
    }
    ran.within("capacity.low", 1.0..)
        .within("points.0.capacity.low", 1.0..)
        .has("points.0.cores", 1)
        .has("points.1.cores", 2);
    ran.has("baseline.deployment.cores", 1).has("trials", dir.trials("run").len() as u64).within("ratio.low", 1.0..);
    assert!(ran.get("findings.0.code").is_string() && ran.get("host.checks.0.code").is_string());
    assert!(dir.path("best/README.md").exists());

    let text = dir.run("report run").exits(0).out;
    assert!(text.starts_with("The server carries ") && text.contains("the tuned preset on 1 core"), "{text}");
    assert!(dir.read("run/report.html").contains("Speedup"));
    dir.json("explain run").exits(0).has("findings", ran.get("findings").clone());
    dir.json("compare run run").exits(0).has("candidates.0.outcome", "undecided");
    dir.write(
        "cost.toml",
        "years = 1\nelectricity = 1\n[[option]]\nname = 'one'\nrun = 'run'\ntiers = [{name = 'web', count = 1, price = 9, watts = 9}]",
    );
    dir.json("cost cost.toml").exits(0).within("options.0.performance", ran.number("capacity.low")..);

    // The advice gives the sweep's own speedup, whatever the capacities of the two stages were.
    let mut result: Value = serde_json::from_str(&dir.read("run/result.json")).unwrap();
    result["points"][1]["speedup"] = json!({"estimate": 7.0, "low": 6.0, "high": 8.0});
    (result["findings"], result["objectives"][0]["finding"], result["tune"]) = (json!([]), Value::Null, Value::Null);
    result["capacity"]["limited_by"] = "server".into();
    dir.write("run/result.json", result.to_string());
    dir.run("report run").says("7.00x");
}

#[test]
#[ignore = "needs the whole machine"]
fn a_url_gets_what_can_be_done_and_the_reasons_for_the_rest() {
    let (dir, server) = (TestDir::exclusive(), KnownServer::start(instant()).unwrap());
    let ran = dir.run(&format!("survey {} --max-rate 200 --slo 'p50<1s' --budget 2s", server.url())).exits(0);
    assert!(ran.out.starts_with("The server carries at least "), "{}", ran.out);
    assert!(ran.out.rsplit("\n\n").nth(1).unwrap().starts_with("The server carries"), "{}", ran.out);
    ran.says("The search stopped at --max-rate").says("Raise --max-rate to find out");
    ran.says("the sweep: corewise cannot change the cores of a URL").says("the profile: it needs a --budget of 4s");
}

#[test]
fn the_plan_says_what_there_is_to_tune() {
    let dir = TestDir::shared();
    let plan = |arguments: &str| dir.json(&format!("survey {arguments} --dry-run")).exits(0);
    plan("--command 'sh {{port}} {{workers}}'").says("The survey takes about 30m").says("m  workers\n");
    plan("--command 'sh {{port}}' --cores 1").says("put {{workers}} in the command").says("--cores gives one size");
    for (arguments, words) in [
        ("http://127.0.0.1:1/ --vary workers=1,2", "cannot change the settings of a URL"),
        ("--export best --budget 5s", "--export is for the tuning, which cannot run: it needs a --budget of"),
        ("--vary wrokers=1,2", "workers"),
        ("--cores 1,5000", "this machine has"),
        ("--cpu-quota 0.5,1", "one --cpu-quota"),
    ] {
        dir.json(&format!("survey {arguments} --dry-run")).exits(2).says(words);
    }
    assert!(!dir.path("corewise-runs").exists());
}
