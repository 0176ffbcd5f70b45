//! `corewise scale` from end to end. How often it is right is for the simulated lab to say.

use corewise_model::trial::Trial;

use crate::support::{TestDir, example_command};

#[test]
#[ignore = "needs the whole machine"]
fn each_core_count_gets_a_capacity_a_speedup_and_its_pictures() {
    let dir = TestDir::exclusive();
    let server = example_command("known_server", "{{cores}}000");
    let ran =
        dir.json(&format!("scale {server} --cores 2,1 --generator-cpus 1 --budget 10s --slo 'p90<100ms' --out run"));
    let ran = ran.exits(0);
    ran.has("points.0.cores", 1).has("points.0.speedup.estimate", 1.0).has("points.1.cores", 2);
    // Each carries its rate less ln(10) / 0.1.
    ran.within("points.0.capacity.estimate", 750.0..1150.0).within("points.1.speedup.estimate", 1.65..2.45);
    ran.has("steady.1.cores", 2);
    assert!(ran.get("objectives.0.fit").is_null());
    let trials = dir.trials("run");
    // A probe is as long as it took, and so too short to tell what other programs did.
    let probe: Trial = serde_json::from_value(trials[0].clone()).unwrap();
    assert!(probe.measurement().unwrap().duration <= probe.took, "{probe:?}");
    let plans: Vec<_> = trials.iter().filter_map(|trial| trial["plan"]["server"].as_str()).collect();
    assert!(plans[0] != plans[1] && plans.chunks(2).all(|start| *start == plans[..2]), "{plans:?}");
    let page = dir.read("run/report.html");
    for title in ["Speedup", "Latency against utilisation", "Latency at equal utilisation"] {
        assert!(page.contains(&format!("<h2>{title}</h2>")), "{title}");
    }
    dir.run("report run").exits(0).says("2 cores").says("USL fit");
    dir.json("scale --resume run").exits(0).has("points", ran.get("points").clone());
    dir.assert_nothing_left();
}

#[test]
fn sizes_that_cannot_be_compared_are_refused() {
    let dir = TestDir::shared();
    for (arguments, words) in [
        ("scale --cores 1,5000", "this machine has"),
        ("scale --cores 1", "several sizes"),
        ("scale http://127.0.0.1:1/", "cannot do to a URL"),
        ("scale --cpu-quota 0.5,1", "--tune-host"),
        ("scale --cpu-quota 0.5,1 --cores 1,2", "not both"),
        ("scale --cpu-quota 1,5000 --dry-run", "--cpu-quota is 5000, but this machine has"),
        ("scale --cores 1,2 --budget 1s", "at least 2s"),
        ("scale --cpu-quota 0,1", "from 0.01"),
        ("capacity --cores 1,2", "corewise scale takes a list"),
    ] {
        dir.json(arguments).exits(2).says(words);
    }
    assert!(!dir.path("corewise-runs").exists());
}
