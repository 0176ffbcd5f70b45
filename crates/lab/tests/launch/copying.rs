//! Installing the binary on a host. The host is another working folder, in which the program's path does not exist.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use corewise_lab::launch::{AgentEndpoint, Launcher};
use corewise_model::results::{CommandError, ErrorCode};
use tempfile::TempDir;

const PROGRAM: &str = "tests/launch/program";

struct Host(TempDir);

impl Host {
    fn new() -> Self {
        let host = Self(TempDir::with_prefix("it's a host").unwrap());
        ["bin", "cache", "tmp"].iter().for_each(|folder| fs::create_dir(host.path(folder)).unwrap());
        host
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// `login` is a shell line that runs there first, under the programs in `wrapper`.
    fn open_under(&self, wrapper: &str, login: &str, cancelled: &AtomicBool) -> Result<AgentEndpoint, CommandError> {
        let variables = r#"export XDG_CACHE_HOME="$PWD/cache" TMPDIR="$PWD/tmp" PATH="$PWD/bin:$PATH""#;
        let script = format!("cd \"$0\"; {variables}\n{login}\nexec \"$@\"");
        let spec =
            format!("exec:{wrapper} {}", shell_words::join(["sh", "-c", &script, self.0.path().to_str().unwrap()]));
        spec.parse::<Launcher>().unwrap().open(Path::new(PROGRAM), cancelled).map(|mut endpoints| endpoints.remove(0))
    }

    fn open(&self, login: &str) -> Result<AgentEndpoint, CommandError> {
        self.open_under("", login, &false.into())
    }
}

/// The path of the program that the endpoint runs.
fn program(endpoint: Result<AgentEndpoint, CommandError>) -> PathBuf {
    let output = String::from_utf8(endpoint.unwrap().agent().output().unwrap().stdout).unwrap();
    output.strip_suffix(" agent\n").unwrap().into()
}

#[track_caller]
fn fails(endpoint: Result<AgentEndpoint, CommandError>, causes: &[&str]) {
    let error = endpoint.unwrap_err();
    assert_eq!(error.code, ErrorCode::HostFailed);
    assert!(causes.iter().all(|cause| error.message.contains(cause)), "{error}");
}

fn open(spec: &str) -> Result<AgentEndpoint, CommandError> {
    spec.parse::<Launcher>().unwrap().open(Path::new(PROGRAM), &false.into()).map(|mut endpoints| endpoints.remove(0))
}

#[test]
fn the_same_build_is_used_where_it_is_and_another_is_not() {
    assert_eq!(program(open("exec:env")), Path::new(PROGRAM));
    let host = Host::new();
    let installed = host.path("bin/corewise");
    symlink(fs::canonicalize(PROGRAM).unwrap(), &installed).unwrap();
    assert_eq!(program(host.open("")), installed);
    assert!(!host.path("cache/corewise").exists());
    let another_build =
        format!("rm -f bin/*; sed s/34/35/ {:?} >bin/corewise; chmod +x bin/*", fs::canonicalize(PROGRAM).unwrap());
    assert!(program(host.open(&another_build)).starts_with(host.path("cache")));
}

#[test]
fn concurrent_launchers_make_one_copy_and_repair_a_damaged_one() {
    let host = Host::new();
    thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(|| host.open("").unwrap()))));
    let copy = program(host.open(""));
    assert!(copy.starts_with(host.path("cache/corewise/agents")));
    assert_eq!(fs::read_dir(copy.parent().unwrap()).unwrap().count(), 1);
    let first = fs::metadata(&copy).unwrap().ino();
    assert_eq!(fs::metadata(program(host.open(""))).unwrap().ino(), first);
    fs::write(&copy, "#!/bin/sh\n").unwrap();
    assert_eq!(fs::read(program(host.open(""))).unwrap(), fs::read(PROGRAM).unwrap());
}

#[test]
fn copies_that_are_long_unused_are_removed() {
    let host = Host::new();
    let folders =
        "mkdir -p cache/corewise/agents; (cd cache/corewise/agents; mkdir 1-1 2-2; touch -t 200001010000 1-1)";
    host.open(folders).unwrap();
    assert!(!host.path("cache/corewise/agents/1-1").exists() && host.path("cache/corewise/agents/2-2").exists());
}

#[test]
fn without_a_cache_the_copy_goes_to_a_private_folder() {
    let host = Host::new();
    let copy = program(host.open("XDG_CACHE_HOME=/dev/null"));
    let private = copy.ancestors().nth(2).unwrap();
    assert_eq!((private.parent().unwrap(), fs::metadata(private).unwrap().mode() & 0o777), (&*host.path("tmp"), 0o700));
    fs::rename(private, host.path("elsewhere")).unwrap();
    symlink(host.path("elsewhere"), private).unwrap();
    fails(host.open("XDG_CACHE_HOME=/dev/null"), &["Not a directory", "is a link or another user's"]);
}

#[test]
fn a_host_that_cannot_run_it_is_named_with_the_cause() {
    let host = Host::new();
    fails(host.open("export OLD_LIBC=1"), &["does not run there", "GLIBC_2.34"]);
    fails(host.open("echo Welcome"), &["login script", "\"Welcome\""]);
    fails(host.open("printf 'no line end'"), &["login script", "\"no line end\""]);
    fails(host.open("ln -s /bin/sh /bin/cat /bin/chmod /usr/bin/tr bin; PATH=$PWD/bin"), &["it has no cksum"]);
    fails(host.open("exec </dev/null"), &["pass standard input on"]);
    fails(host.open("echo 'no such container' >&2; exit 1"), &["no such container"]);
    fails(host.open("echo 'echo Linux sparc64' >bin/uname; chmod +x bin/uname"), &["it is Linux sparc64"]);
    fails(open("exec:/no/such/program -i load1 2"), &["load1: cannot run /no/such/program"]);
}

#[test]
#[ignore = "needs unshare and the right to make a mount namespace"]
fn a_full_or_noexec_folder_is_passed_over_and_named() {
    let host = Host::new();
    let open = |mounts: &str| host.open_under("unshare --map-root-user --mount", mounts, &false.into());
    let full = "mount -t tmpfs -o size=4k none cache; echo >cache/filling";
    assert!(program(open(full)).starts_with(host.path("tmp")));
    fails(open(&format!("{full}; mount -t tmpfs -o noexec none tmp")), &["No space left on device", "noexec"]);
}

#[test]
fn a_launcher_that_hangs_can_be_interrupted_and_is_ended() {
    let (host, cancelled) = (Host::new(), AtomicBool::new(false));
    let error = thread::scope(|scope| {
        let opening = scope.spawn(|| host.open_under("", "echo $$ >new; mv new pid; exec sleep 100", &cancelled));
        while !host.path("pid").exists() && !opening.is_finished() {
            thread::sleep(Duration::from_millis(5));
        }
        cancelled.store(true, Ordering::Relaxed);
        opening.join().unwrap().unwrap_err()
    });
    assert_eq!(error.code, ErrorCode::Interrupted);
    assert!(!Path::new("/proc").join(fs::read_to_string(host.path("pid")).unwrap().trim()).exists());
}
