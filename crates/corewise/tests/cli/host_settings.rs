//! `--tune-host` without the privilege. With it, it runs only in the guest.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use crate::support::{COREWISE, Finished, TestDir};

const NOBODY: u32 = 65534;

/// Root runs it as another user, from a copy that this user can reach.
fn unprivileged(dir: &TestDir, arguments: &str) -> Finished {
    let mut command = Command::new(COREWISE);
    if rustix::process::geteuid().is_root() {
        let copy = dir.path("corewise");
        // A child does the writing, so that no other test's fork can hold the file open as it is run.
        assert!(copy.exists() || Command::new("cp").arg(COREWISE).arg(&copy).status().unwrap().success());
        for open in ["", "tmp", "corewise"] {
            fs::set_permissions(dir.path(open), fs::Permissions::from_mode(0o777)).unwrap();
        }
        command = Command::new(copy);
        command.uid(NOBODY).gid(NOBODY);
    }
    command.args(arguments.split(' ')).arg("--json").current_dir(dir.path(""));
    command.env("TMPDIR", dir.path("tmp")).env("XDG_CACHE_HOME", dir.path("cache"));
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap().into()
}

#[test]
fn without_the_privilege_it_says_what_it_would_have_set_and_goes_on() {
    let dir = TestDir::shared();
    let ran = unprivileged(&dir, "load -R 50 -d 300ms --tune-host --out run").exits(0);
    let message = ran.doubt("host_not_tuned")["message"].as_str().unwrap();
    assert!(message.contains("net.ipv4.tcp_fin_timeout to 1") && message.contains("needs root"), "{message}");
    let setting = &dir.trials("run")[0]["host_settings"][0];
    assert_eq!(setting["setting"], "net.core.somaxconn");
    assert_eq!(setting["found"], fs::read_to_string("/proc/sys/net/core/somaxconn").unwrap().trim());

    for limit in ["--cpu-quota 0.5", "--set host.frequency=1GHz"] {
        let ran = unprivileged(&dir, &format!("load -R 50 -d 300ms --tune-host {limit}"));
        ran.exits(2).has("error.code", "bad_input");
    }
    unprivileged(&dir, "load --tune-host --set host.ofline=true").exits(2).says("did you mean 'offline'?");
    unprivileged(&dir, "load --set host.offline=true").exits(2).says("allow that with --tune-host");
    unprivileged(&dir, "host restore").exits(0).has("settings", serde_json::json!([])).has("rebooted", false);
    dir.assert_nothing_left();
}
