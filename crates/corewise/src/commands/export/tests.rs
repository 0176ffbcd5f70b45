//! Exports, and the real servers that run from them.

use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::{Duration, Instant};

use corewise_host::process;
use corewise_lab::ServerUnderTest;
use corewise_model::cpus::CpuList;
use corewise_sys::affinity;
use corewise_sys::supervisor::SupervisedProcess;
use tempfile::TempDir;

use super::*;
use crate::experiment::ExperimentBuilder;
use crate::run_command::RunCommand;

/// The keys of a study file, with `; ` between its lines.
fn setup(study: &str) -> (Study, DeploymentSetup) {
    let study = Study::parse(&study.replace("; ", "\n")).unwrap();
    let setup = ExperimentBuilder::new(study.clone()).build(RunCommand::Tune).unwrap().setup;
    (study, setup)
}

fn write(deployment: &(Study, DeploymentSetup), folder: &Path) -> Result<Vec<String>, CommandError> {
    write_with(deployment, folder, false)
}

fn write_with(
    (study, setup): &(Study, DeploymentSetup),
    folder: &Path,
    force: bool,
) -> Result<Vec<String>, CommandError> {
    super::write(study, setup, folder, force, &PrivateFolder(folder.parent().map(|above| above.join("private"))))
}

fn check((study, setup): &(Study, DeploymentSetup), folder: &Path) -> Result<(), CommandError> {
    super::check(study, setup, folder, false)
}

fn two_cpus() -> CpuList {
    affinity::allowed().unwrap()[..2].iter().copied().collect()
}

/// A folder that all users may enter, and the path of a new one in it.
fn new_folder(name: &str) -> (TempDir, PathBuf) {
    let above = tempfile::tempdir().unwrap();
    fs::set_permissions(above.path(), Permissions::from_mode(0o755)).unwrap();
    let folder = above.path().join(name);
    (above, folder)
}

fn read(folder: &Path, name: &str) -> String {
    fs::read_to_string(folder.join(name)).unwrap()
}

/// Puts a free port in place of a stable one, which something else on this host may have.
fn free_port(config: &Path, stable: &str) -> u16 {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let text = fs::read_to_string(config).unwrap();
    assert!(text.contains(stable), "{text}");
    fs::write(config, text.replace(stable, &port.to_string())).unwrap();
    port
}

fn start(folder: &Path, name: &str) -> SupervisedProcess {
    let mut command = Command::new("sh");
    command.arg(folder.join(service::script_name(name)));
    SupervisedProcess::spawn(command, &affinity::allowed().unwrap()).unwrap()
}

fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(30), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

fn await_php_page(port: u16) {
    let get = || -> io::Result<String> {
        let (mut stream, mut response) = (TcpStream::connect(("127.0.0.1", port))?, String::new());
        stream.write_all(b"GET /page.php HTTP/1.0\r\n\r\n")?;
        stream.read_to_string(&mut response).map(|_| response)
    };
    eventually("PHP responds", || get().is_ok_and(|response| response.contains("<p>PHP 8.")));
}

#[test]
#[ignore = "needs nginx, PHP-FPM and two CPUs"]
fn nginx_and_php_run_on_their_own_and_nginx_pins_its_workers() {
    let ((_above, folder), cpus) = (new_folder("the best's"), two_cpus());
    let study = format!("stack = 'nginx-php'; server_cpus = '{cpus}'; set.'placement.pin' = 'core'");
    let names = write(&setup(&study), &folder).unwrap();
    assert!(!names.iter().any(|name| name.contains("backend")), "{names:?}");
    let readme = read(&folder, README);
    assert!(readme.contains("own configuration in `web`") && readme.contains("not pinned in `php`"), "{readme}");

    let port = free_port(&folder.join("nginx.conf"), "8080");
    let (_php, web) = (start(&folder, "php"), start(&folder, "web"));
    await_php_page(port);
    let workers =
        || process::tree(&[web.supervisor_pid()]).into_iter().skip(2).map(|pid| process::cpus(&[pid]).to_vec());
    eventually("each worker has its CPU", || workers().eq(cpus.iter().map(|&cpu| vec![cpu])));
}

#[test]
#[ignore = "needs nginx, lighttpd, Apache, PHP-FPM and two CPUs"]
fn each_servers_second_replica_runs_on_its_own() {
    for server in ["nginx", "lighttpd", "apache"] {
        let (_above, folder) = new_folder("best");
        let study =
            format!("stack = '{server}-php'; server_cpus = '{}'; set.'placement.replicas' = 'core'", two_cpus());
        write(&setup(&study), &folder).unwrap();
        let port = free_port(&folder.join(format!("replica-1/{server}.conf")), "8081");
        let _running = ["php-replica-1", "web-replica-1"].map(|name| start(&folder, name));
        await_php_page(port);
    }
}

#[test]
#[ignore = "needs systemd-analyze and two CPUs"]
fn systemd_takes_the_units_and_their_placement() {
    let ((_above, folder), cpus) = (new_folder("100% it's"), two_cpus());
    let (study, mut setup) = setup(&format!("server_cpus = '{cpus}'; set.'placement.replicas' = 'core'"));
    setup.plan.replicas[1].nodes = vec![0];
    let placed = Stack::find("builtin").unwrap().resolve(&Default::default(), Default::default(), &setup.plan);
    setup.server = ServerUnderTest::Stack(Box::new(placed.unwrap()));
    write(&(study, setup), &folder).unwrap();
    let verify = |level| {
        let mut command = Command::new("systemd-analyze");
        command.arg("verify").arg("./corewise-server-replica-1.service").current_dir(folder.join("systemd"));
        let output = command.env("SYSTEMD_LOG_LEVEL", level).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    assert!(!verify("warning").contains("corewise-"), "{}", verify("warning"));
    let understood = verify("debug");
    for line in
        [&format!("CPUAffinity: {}\n", cpus[1]), "NUMAPolicy: bind\n", "NUMAMask: 0\n", "100% it's/start-server"]
    {
        assert!(understood.contains(line), "no {line:?} in {understood}");
    }
}

#[test]
fn a_commands_text_stays_text_and_what_may_be_secret_stays_out() {
    let (above, folder) = new_folder("best");
    let line = r#"sh -c 'printf "<%s>" "$@" "$A" "$B" "$PWD"' sh {{port}} {{text}} --pw hush2 --key=hush3"#;
    let values = r#"set.text = "a'b $(id);*"; env.A = 'sql://ann:hush1@db'; env.B = 'is {{env.HOME}}'"#;
    let names = write(&setup(&format!("command = '''{line}'''; {values}")), &folder).unwrap();
    assert!(names.iter().all(|name| !read(&folder, name).contains("hush")));
    let printed = || {
        let mut script = Command::new("sh");
        script.arg(folder.join("start-server.sh")).current_dir("/").env("HOME", "later");
        String::from_utf8(script.output().unwrap().stdout).unwrap()
    };
    let words = "<8080><a'b $(id);*><--pw><hush2><--key=hush3><sql://ann:hush1@db><is later>";
    assert_eq!(printed(), format!("{words}<{}>", std::env::current_dir().unwrap().display()));
    let private = fs::read_dir(above.path().join("private")).unwrap().next().unwrap().unwrap();
    assert_eq!(private.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(read(&folder, README).contains("replace `FILL_IN` in `start-server.sh`") && !folder.join("site").exists());
}

#[test]
fn host_settings_come_with_their_undo_and_only_if_they_were_measured() {
    let (_above, folder) = new_folder("best");
    let has_scripts = |study| {
        let names = write(&setup(study), &folder).unwrap();
        [APPLY_SCRIPT, UNDO_SCRIPT].map(|name| names.contains(&name.to_owned()) && read(&folder, README).contains(name))
    };
    assert_eq!([has_scripts("tune_host = true"), has_scripts("")], [[true; 2], [false; 2]]);
    assert!(!folder.join(APPLY_SCRIPT).exists());
}

#[test]
fn only_an_export_that_is_as_it_was_left_is_replaced() {
    let ((above, folder), builtin) = (new_folder("new/best"), setup(""));
    check(&builtin, &folder).unwrap();
    assert_eq!(fs::read_dir(above.path()).unwrap().count(), 0);
    for changed in ["site/index.html", "site/mine.html"] {
        write(&builtin, &folder).and_then(|_| write(&builtin, &folder)).unwrap();
        fs::write(folder.join(changed), "mine").unwrap();
        assert!(write(&builtin, &folder).unwrap_err().message.contains(&format!("it holds \"{changed}\"")));
        assert_eq!(read(&folder, changed), "mine");
        write_with(&builtin, &folder, true).unwrap();
        assert_eq!(read(&folder, changed) == "mine", changed == "site/mine.html");
        fs::remove_dir_all(&folder).unwrap();
    }
    fs::write(above.path().join("file"), "").unwrap();
    for (name, cause) in [("", "it holds"), ("file", "cannot write"), ("file/best", "cannot write"), ("$a", "configs")]
    {
        assert!(check(&builtin, &above.path().join(name)).unwrap_err().message.contains(cause), "{name}");
    }
}

#[test]
#[ignore = "needs nginx and PHP-FPM"]
fn a_path_too_long_for_phps_socket_is_refused_beforehand() {
    let (_above, folder) = new_folder(&"long".repeat(25));
    assert!(check(&setup("stack = 'nginx-php'"), &folder).unwrap_err().message.contains("too long"));
    check(&setup("stack = 'nginx'"), &folder).unwrap();
}
