//! `--resume` pools trials only if all that the run read is as it was.

use crate::support::{COREWISE, Finished, ROOT, TestDir};

const PROFILE: &str = "format_version = 1\ndescription = 'x'\nconfigs = ['serve.sh']\n[[processes]]\ntier = 'web'\n\
                       program = 'sh'\narguments = ['{{scratch}}/serve.sh', '{{port}}', 'app.code', 'app.log']";

#[test]
fn an_edited_file_is_refused_by_its_name_and_nothing_stored_is_replaced() {
    let dir = TestDir::shared();
    std::fs::create_dir(dir.path("own")).unwrap();
    let script = format!("echo started >>$3; exec '{COREWISE}' serve own --listen 127.0.0.1:$1 # hush\n");
    let files = [("own/stack.toml", PROFILE), ("own/serve.sh", &script), ("body.txt", "one"), ("app.code", "one")];
    files.iter().chain(&[("own/index.html", "text"), ("app.log", "")]).for_each(|(name, text)| dir.write(name, text));
    dir.run("capacity --stack own --path / -X GET --body @body.txt --max-rate 50 --budget 1s --slo 'p50<5s' --out run");
    let stored =
        || ["configs/serve.sh", "trials.jsonl", "study.toml", "result.json"].map(|it| dir.read(&format!("run/{it}")));
    let before = stored();
    assert!(before[0] == script && dir.trials("run").len() > 1);
    dir.assert_lacks("run/report.html", "hush");
    for (name, text) in files {
        dir.write(name, format!("{text}\n# edited"));
        dir.run("capacity --resume run --budget 2s").exits(2).says(&format!("has changed ({name})"));
        dir.write(name, text);
    }
    assert_eq!(stored(), before);
    // The server has written to its log, which is no edit.
    dir.run("capacity --resume run").says("Measuring");
}

#[test]
#[ignore = "needs xz"]
fn a_run_of_the_first_release_is_refused_after_an_edit_of_its_table() {
    let dir = TestDir::shared();
    Finished::from(dir.shell(&format!("tar -xf '{ROOT}/crates/corewise/tests/fixtures/v1.tar.xz'"))).exits(0);
    let mut facts: serde_json::Value = serde_json::from_str(&dir.read("capacity-users/facts.json")).unwrap();
    // The next check is that of the CPUs.
    (facts["directory"], facts["hosts"][0]["cpu_model"]) = (dir.path("").to_str().into(), "another".into());
    dir.write("capacity-users/facts.json", facts.to_string());
    dir.run("capacity --resume capacity-users").exits(2).says("other CPUs");
    let table = dir.read("items.csv");
    dir.write("items.csv", format!("{table}{}\n", table.lines().last().unwrap()));
    dir.run("capacity --resume capacity-users").exits(2).says("(a file that it names)");
}

#[test]
fn edited_source_and_changed_variables_are_refused_but_a_renewed_token_is_not() {
    let dir = TestDir::shared();
    ["app/lib", "app/node_modules"].iter().for_each(|name| std::fs::create_dir_all(dir.path(name)).unwrap());
    dir.write("serve.sh", format!("date +%N >app/cache.js; exec '{COREWISE}' serve app --listen 127.0.0.1:$1"));
    let others = ["app/index.html", "app/cache.js", "app/node_modules/a.js", "app/study.toml", "app/access.log"];
    others.iter().chain(&["app/lib/routes.js"]).for_each(|name| dir.write(name, "one"));
    let run = |variables: &str, flags: &str| {
        Finished::from(dir.shell(&format!("export W=1 T=token-one {variables}; corewise capacity {flags}")))
    };
    let target = "--command 'sh serve.sh {{port}} app {{env.W}}' -H 'X-Key: {{env.T}}'";
    run("", &format!("{target} --max-rate 50 --budget 1s --slo 'p50<5s' --out run"));
    run("W=8", "--resume run").exits(2).says("({{env.W}})");
    run(&format!("T={}", "x".repeat(500)), "--resume run").exits(2).says("({{env.T}})");
    others.iter().for_each(|name| dir.write(name, "two"));
    run("T=token-renewed", "--resume run").says("Measuring");
    dir.write("app/lib/routes.js", "two");
    run("", "--resume run").exits(2).says("(app/lib/routes.js)");
}
