//! Tests of profiles, commands and the processes that they start, and their shared helpers.
#![cfg(test)]

mod commands;
mod controls;
mod layers;
mod lifetime;
mod placement;
mod profiles;
mod protocols;
mod servers;

use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use corewise_model::cpus::CpuList;
use corewise_model::failure::ServerFailure;
use corewise_model::settings::Settings;
use corewise_model::text::BadInput;
use corewise_stack::{Preset, ResolvedStack, RunningStack, Stack};

fn one_cpu() -> CpuList {
    corewise_sys::affinity::allowed().unwrap().into_iter().take(1).collect()
}

/// From `a=1 b=2`.
fn settings(text: &str) -> Settings {
    text.split_whitespace().map(|pair| pair.split_once('=').unwrap()).map(|(k, v)| (k.into(), v.into())).collect()
}

fn resolve(stack: &str, given: &str) -> Result<ResolvedStack, BadInput> {
    Stack::find(stack)?.resolve_on_cpus(&settings(given), Preset::Tuned, &one_cpu())
}

/// A folder for one test, with a site in it.
struct Fixture(tempfile::TempDir);

impl Fixture {
    const SITE: &str = "a site; {é} #1";

    fn new() -> Self {
        let fixture = Self(tempfile::tempdir().unwrap());
        fs::create_dir(fixture.path(Self::SITE)).unwrap();
        let index = fixture.write(&format!("{}/index.html", Self::SITE), "hello");
        index.ancestors().take(3).for_each(|path| fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap());
        fixture
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) -> PathBuf {
        fs::write(self.path(name), text).unwrap();
        self.path(name)
    }

    /// Describes the folder as a stack with this profile.
    fn resolve(&self, profile: &str, given: &str) -> Result<ResolvedStack, BadInput> {
        self.write("stack.toml", &format!("format_version = 1\ndescription = 'test'\n{profile}"));
        resolve(self.0.path().to_str().unwrap(), given)
    }

    /// Starts the stack after a round trip through JSON, as an agent would.
    fn start(&self, resolved: &ResolvedStack) -> Result<RunningStack, ServerFailure> {
        self.start_unless(resolved, &AtomicBool::new(false))
    }

    fn start_unless(&self, resolved: &ResolvedStack, cancelled: &AtomicBool) -> Result<RunningStack, ServerFailure> {
        let received = serde_json::from_str(&serde_json::to_string(resolved).unwrap()).unwrap();
        corewise_stack::start(&received, &self.path("scratch"), &self.path(Self::SITE), cancelled)
    }
}

/// Sends `count` requests on one connection, and returns all the responses.
fn get(running: &RunningStack, count: usize) -> String {
    let (mut stream, mut responses) = (TcpStream::connect(running.address).unwrap(), String::new());
    let requests = "GET / HTTP/1.1\r\nHost: a\r\n\r\n".repeat(count - 1);
    stream.write_all((requests + "GET / HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n").as_bytes()).unwrap();
    stream.read_to_string(&mut responses).unwrap();
    responses
}

fn eventually<T>(mut poll: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = poll() {
            return found;
        }
        assert!(began.elapsed() < Duration::from_secs(60), "it never happened");
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn exists(pid: &i32) -> bool {
    Path::new(&format!("/proc/{pid}")).exists()
}

fn kill(pid: i32) {
    rustix::process::kill_process(rustix::process::Pid::from_raw(pid).unwrap(), rustix::process::Signal::KILL).unwrap();
}

#[track_caller]
fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}
