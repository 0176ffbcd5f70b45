//! `tune --export`, from the search to the script that starts its winner.

use crate::support::{TestDir, example_command};

#[test]
#[ignore = "needs the whole machine"]
fn it_is_the_winner_that_is_exported() {
    let dir = TestDir::exclusive();
    let command = example_command("known_server", "{{rate}}");
    let tune = format!("tune {command} --vary rate=1000,4000 --slo 'p50<200ms' --budget 4s --export best");
    // So few rounds may not confirm the gain, and then the baseline is the best.
    let ran = dir.json(&tune).exits(0);
    let script = dir.read("best/start-server.sh");
    assert!(script.ends_with(&format!(" 8080 {}\n", ran.get("best.settings.rate").as_str().unwrap())), "{script}");
    assert!(dir.read("best/README.md").contains("perhaps on every interface"));
    dir.write("best/start-server.sh", "mine");
    dir.run(&tune).exits(2).says("not as an export left it");
    dir.assert_nothing_left();
}
