//! The settings that a finding's remedy may name.

use corewise_model::controls::ServerControls;
use corewise_stack::{Preset, ServerCommand, Stack};

use crate::{Fixture, one_cpu, resolve, settings};

/// `TIER:KEY=VALUE` for each setting of each pool.
fn pools(controls: &ServerControls) -> String {
    let all = controls.pools.iter().flat_map(|(tier, pool)| pool.iter().map(move |it| (tier, it)));
    Vec::from_iter(all.map(|(tier, it)| format!("{tier}:{}={}", it.key, it.value))).join(" ")
}

#[test]
fn a_commands_controls_are_the_placeholders_that_it_has() {
    let controls = |line: &str, given: &str| {
        let stack =
            Stack::of_command(&ServerCommand { line: line.to_owned(), ..ServerCommand::default() }, &settings(given));
        stack.unwrap().resolve_on_cpus(&settings(given), Preset::Tuned, &one_cpu()).unwrap().controls()
    };
    assert_eq!(controls("sh --workers=2 --address {{port}}", ""), ServerControls::default());
    let found =
        controls("sh {{address}} {{threads}} {{workers}} {{timeout}} {{backlog}}", "threads=8 timeout=8 backlog=64");
    assert_eq!(pools(&found), "server:workers=1 server:threads=8");
    assert!(found.takes_address && found.backlog.is_some_and(|backlog| backlog.value == 64));
}

#[test]
fn a_profile_declares_roles_and_pool_settings_or_else_they_are_inferred() {
    let profile = r#"
        processes = [
            { tier = "api", program = "sh", role = "frontend", sized_by = ["slots"] },
            { tier = "proxy", program = "sh", role = "backend" },
            { tier = "web", program = "sh", arguments = ["{{workers}}"] },
            { tier = "store", program = "sh" },
        ]
        settings.slots = { description = "", type = "integer", default = 5 }
        settings.workers = { description = "", type = "integer", default = 2 }
    "#;
    let resolved = Fixture::new().resolve(profile, "").unwrap();
    assert_eq!(Vec::from_iter(resolved.backend_tiers()), ["proxy", "store"]);
    assert_eq!(pools(&resolved.controls()), "api:slots=5 web:workers=2");
    let misspelt = Fixture::new().resolve(&profile.replace(r#"["slots"]"#, r#"["slot"]"#), "");
    assert!(misspelt.err().unwrap().0.contains("did you mean 'slots'?"));
}

#[test]
#[ignore = "needs the programs of the shipped stacks"]
fn each_shipped_stack_takes_the_settings_that_a_remedy_would_name() {
    for name in Stack::names() {
        let controls = resolve(name, "").unwrap().controls();
        assert!(!controls.pools.is_empty(), "{name}");
        for setting in controls.pools.values().flatten().chain(&controls.backlog) {
            let flag = setting.raised_to(4 * setting.value).unwrap();
            resolve(name, flag.strip_prefix("--set ").unwrap()).unwrap();
        }
    }
    let tiers = resolve("three-tier", "web_servers=2").unwrap().controls();
    assert_eq!(pools(&tiers), "php:php_children=8 web:workers=1");
}
