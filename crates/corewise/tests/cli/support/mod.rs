//! Runs the binary in a folder of its own, when its turn on the machine has come.

mod finished;
pub mod messages;
pub mod peer;

use std::fs::File;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};

use corewise_testkit::behaviour::SeenRequest;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

pub use self::finished::Finished;

pub const COREWISE: &str = env!("CARGO_BIN_EXE_corewise");
/// The repository.
pub const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
/// A run folder of `capacity` that a released version wrote.
pub const V1_CAPACITY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/v1-capacity");

/// `cargo test` builds the examples, unless it is narrowed with `--test`.
pub fn example(name: &str) -> String {
    let path = Path::new(COREWISE).with_file_name("examples").join(name);
    assert!(path.exists(), "first run: cargo build --examples");
    path.display().to_string()
}

/// The flag that has corewise start an example, with a port and then these arguments.
pub fn example_command(name: &str, arguments: &str) -> String {
    format!("--command '{} {{{{port}}}} {arguments}'", example(name))
}

/// Those that a command has started, the server's first.
pub fn agents(command: &Child) -> Vec<i32> {
    corewise_host::process::children(command.id().cast_signed())
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// The target of a request.
pub fn path(seen: &SeenRequest) -> String {
    seen.text().split(' ').nth(1).unwrap().to_owned()
}

/// Whether a line of the study that `init` writes is a setting in a comment.
pub fn is_suggestion(line: &str) -> bool {
    line.starts_with("# ") && line.split(' ').nth(2) == Some("=")
}

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// So many tests share the machine at most.
const MAX_RUNNING: usize = 4;
static RUNNING: (Mutex<usize>, Condvar) = (Mutex::new(0), Condvar::new());

/// A turn on the machine. It is a lock on a file, so that `scripts/test` can share it too. Linux grants a shared lock
/// even while others wait for the whole, so all the tests that are ready to share run together.
struct Turn {
    _lock: File,
}

impl Turn {
    fn take(lock: fn(&File) -> std::io::Result<()>) -> Self {
        let file = File::create(concat!(env!("CARGO_TARGET_TMPDIR"), "/turn")).unwrap();
        lock(&file).unwrap();
        *RUNNING.1.wait_while(RUNNING.0.lock().unwrap(), |running| *running == MAX_RUNNING).unwrap() += 1;
        Self { _lock: file }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        *RUNNING.0.lock().unwrap() -= 1;
        RUNNING.1.notify_one();
    }
}

/// A test's folder, and its turn.
pub struct TestDir {
    folder: TempDir,
    _turn: Turn,
}

impl TestDir {
    /// Has the machine to itself, because any other test's load would disturb its figures.
    pub fn exclusive() -> Self {
        Self::during(Turn::take(File::lock))
    }

    /// For a test that asserts nothing that a busy machine could change. Note that an open load is invalid if
    /// its generator stalls for a fifth of its length, and `scripts/test` then repeats the test. A closed loop never is.
    pub fn shared() -> Self {
        Self::during(Turn::take(File::lock_shared))
    }

    fn during(turn: Turn) -> Self {
        let dir = Self { folder: TempDir::new().unwrap(), _turn: turn };
        std::fs::create_dir(dir.path("tmp")).unwrap();
        dir
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), bytes).unwrap();
    }

    /// Starts a shell line in which `corewise` is the binary under test and `$COREWISE` its path.
    pub fn shell(&self, line: &str) -> Child {
        let mut command = Command::new("sh");
        command.args(["-c", &line.replacen("corewise ", "exec \"$COREWISE\" ", 1)]).current_dir(self.path(""));
        command.env("COREWISE", COREWISE).env("TMPDIR", self.path("tmp")).env("TEST_DIR", self.path(""));
        command.env("XDG_CACHE_HOME", self.path("cache")).env("XDG_STATE_HOME", self.path("state"));
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    pub fn start(&self, arguments: &str) -> Child {
        self.shell(&format!("corewise {arguments}"))
    }

    pub fn run(&self, arguments: &str) -> Finished {
        Finished::from(self.start(arguments))
    }

    pub fn json(&self, arguments: &str) -> Finished {
        self.run(&format!("{arguments} --json"))
    }

    /// The live processes that were started from this folder, by the variable that they all inherit.
    pub fn processes(&self) -> Vec<(i32, String)> {
        let ours = |process: &procfs::process::Process| {
            let environ = process.environ().unwrap_or_default();
            let marked =
                environ.get(std::ffi::OsStr::new("TEST_DIR")).is_some_and(|dir| Path::new(dir) == self.path(""));
            // nginx overwrites its environment with its title.
            marked || process.cwd().is_ok_and(|cwd| cwd.starts_with(self.path("")))
        };
        let all = procfs::process::all_processes().unwrap().flatten().filter(ours);
        all.map(|process| (process.pid, process.cmdline().unwrap_or_default().join(" "))).collect()
    }

    /// The most recently started of them with these words in its command line.
    pub fn process(&self, words: &str) -> i32 {
        let find = || self.processes().iter().rfind(|(_, line)| line.contains(words)).map(|(pid, _)| *pid);
        wait_until(words, || find().is_some());
        find().unwrap()
    }

    pub fn trials(&self, run: &str) -> Vec<Value> {
        self.read(&format!("{run}/trials.jsonl")).lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// A file that is missing would lack anything, so it fails too.
    #[track_caller]
    pub fn assert_lacks(&self, name: &str, words: &str) {
        let text = self.read(name);
        assert!(!text.is_empty() && !text.contains(words), "{name} is empty or has {words:?}: {text}");
    }

    pub fn assert_nothing_left(&self) {
        wait_until("no process is left", || self.processes().is_empty());
        assert_eq!(std::fs::read_dir(self.path("tmp")).unwrap().count(), 0, "a scratch folder is left");
    }
}

pub fn signal(pid: impl TryInto<i32>, signal: Signal) {
    kill_process(Pid::from_raw(pid.try_into().ok().unwrap()).unwrap(), signal).unwrap();
}

pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(60), "gave up waiting until {what}");
        std::thread::sleep(ms(5));
    }
}
