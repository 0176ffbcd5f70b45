//! A Podman of the test's own, which `podman.sh` sets up, with a small web server as the image `localhost/web`.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use crate::support::{Finished, TestDir, wait_until};

/// `/cgi-bin/run` runs the shell line in `$ON_REQUEST`.
const IMAGE: &str = r#"
mkdir -p "$1/image" && cd "$1/image" && mkdir -p bin www/cgi-bin
cp /bin/busybox bin && bin/busybox --install bin
echo hello >www/index.html
printf '#!/bin/sh\necho\neval "$ON_REQUEST"\n' >www/cgi-bin/run && chmod +x www/cgi-bin/run
tar --create . | podman import --quiet --change 'CMD ["httpd", "-f", "-h", "/www"]' --change 'EXPOSE 80' - web >/dev/null
cd /
"#;

pub struct Podman {
    holder: Child,
    pub dir: TestDir,
}

impl Podman {
    pub fn new() -> Self {
        let (dir, script) = (TestDir::shared(), format!("{}{IMAGE}echo ready; cat", include_str!("podman.sh")));
        let mut command = Command::new("unshare");
        command.args(["--net", "--mount-proc", "--pid", "--fork", "--kill-child", "sh", "-ec", &script, "sh"]);
        let mut holder = command.arg(dir.path("")).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let ready = BufReader::new(holder.stdout.take().unwrap()).lines().next();
        let podman = Self { holder, dir };
        assert_eq!(ready.and_then(Result::ok).as_deref(), Some("ready"), "Podman was not set up");
        podman
    }

    pub fn shell(&self, line: &str) -> Child {
        let init = corewise_host::process::children(self.holder.id().cast_signed())[0];
        self.dir.shell(&format!("exec nsenter --target {init} --net --mount --pid env --chdir \"$TEST_DIR\" {line}"))
    }

    /// What a program that must succeed prints.
    pub fn output(&self, line: &str) -> String {
        Finished::from(self.shell(&format!("{line} >said"))).exits(0);
        self.dir.read("said")
    }

    pub fn start(&self, arguments: &str) -> Child {
        self.shell(&format!("\"$COREWISE\" {arguments} --engine podman --json"))
    }

    pub fn json(&self, arguments: &str) -> Finished {
        Finished::from(self.start(arguments))
    }

    /// The names of all containers, networks, volumes and images.
    pub fn contents(&self) -> String {
        self.output(
            "sh -ec 'podman ps --all --format {{.Names}}; podman network ls --quiet; podman volume ls --quiet; \
             podman images --format {{.Repository}}'",
        )
    }

    pub fn await_contents(&self, expected: &str) {
        wait_until("only what was there before is left", || self.contents() == expected);
    }
}

impl Drop for Podman {
    fn drop(&mut self) {
        // The containers would end with the namespace, but their cgroups would stay.
        drop(Finished::from(self.shell("podman rm --all --force --time 0 >&2")));
        drop(self.holder.stdin.take());
        drop(self.holder.wait());
    }
}
