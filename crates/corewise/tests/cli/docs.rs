//! Runs the commands in the manual, on files of this test's own and in a network where every host is its own server.
//! A unit test puts all of them through the argument parser. The links between pages are checked here too.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Child;

use regex::Regex;

use crate::manual;
use crate::support::{Finished, ROOT, TestDir, V1_CAPACITY, wait_until};

/// A command with one of these words needs privilege, containers, another host or a particular process, or it never
/// ends.
const ONLY_PARSED: [&str; 15] = [
    "compose.yaml",
    "--image",
    "image:shop:old",
    "sudo",
    "--tune-host",
    "restore",
    "record",
    "--on",
    "--agent",
    "--source",
    "--pid",
    "--cgroup",
    "--resume",
    "adapt",
    "serve",
];
const SEARCHES: [&str; 6] = ["capacity", "scale", "explain", "tune", "compare", "survey"];

/// What the commands may name. Nothing but the test's folder can be written, and no name is looked up elsewhere.
const WORLD: &str = r#"
set -e
mount --bind "$TEST_DIR" "$TEST_DIR" && cd "$TEST_DIR"
mkdir -p site srv/ssd logs/nginx corewise-runs base head target/release/examples
echo hello > site/index.html
echo 127.0.0.1 localhost shop.example staging > hosts && echo hosts: files > nsswitch.conf
mount --bind hosts /etc/hosts && mount --bind nsswitch.conf /etc/nsswitch.conf
mount --bind srv /srv && mount --bind srv /mnt && mount --bind logs /var/log && mount -o remount,bind,ro /
ip link set lo up && ip address add 10.0.0.5 dev lo && ip address add 10.0.0.6 dev lo

gzip --keep access.log && cp access.log logs/nginx
"$COREWISE" trace import access.log -o live.trace
cp -r "$ROOT/examples" "$ROOT"/fuzz/seeds/series/minutes . && mv minutes per-minute.csv
cp "$ROOT/fuzz/seeds/capture/ethernet.pcap" capture.pcap
echo '{"openapi": "3.1.0", "paths": {"/index.html": {"get": {}}}}' > openapi.json
echo '{"stream": true}' > chat.json && cp "$ROOT/crates/corewise/tests/cli/grpc/shop.proto" .
printf '/ think=0.1\n' > sessions.wsesslog
for run in before after; do cp -r "$RUN" "corewise-runs/$run"; done
for program in caddy base/server head/server target/release/examples/planted_server; do ln -s /bin/true $program; done
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out ca.pem -subj /CN=ca 2> /dev/null
exec "$COREWISE" serve site --app render --fallback /page.php --listen 0.0.0.0:8080 2> serving
"#;

/// Each line of `app.log` is in one of the manual's own formats.
const APP_LOG: &str = "1772323200.5 10.0.0.1 \"GET / HTTP/1.1\" 200 6 \"a=b\"\n\
                       shop.example 10.0.0.1 [01/Mar/2026:00:00:00 +0000] 7 \"GET / HTTP/1.1\" 200 6 \"a=b\"\n";

struct World(Child);

impl World {
    fn new(dir: &TestDir) -> Self {
        let line = |n| format!("10.0.0.{n} - - [01/Mar/2026:00:00:0{n} +0000] \"GET / HTTP/1.1\" 200 6\n");
        dir.write("access.log", (0..4).map(line).collect::<String>());
        dir.write("app.log", APP_LOG);
        dir.write("world", WORLD);
        write_machine(dir);
        let places = format!("ROOT='{ROOT}' RUN='{V1_CAPACITY}'");
        let mut world = Self(dir.shell(&format!("{places} exec unshare --net --mount sh world > /dev/null 2> failed")));
        wait_until("the server listens", || {
            assert!(world.0.try_wait().unwrap().is_none(), "{}", dir.read("failed"));
            dir.read("serving").contains("Serving")
        });
        world
    }

    fn run(&self, dir: &TestDir, words: &[String]) -> Finished {
        let enter = format!("exec nsenter --target {} --net --mount --wd", self.0.id());
        Finished::from(dir.shell(&format!("{enter} \"$COREWISE\" {} >&2", shell_words::join(&words[1..]))))
    }
}

impl Drop for World {
    fn drop(&mut self) {
        drop(self.0.kill().and_then(|()| self.0.wait()));
    }
}

/// In the folder `epyc`: 48 cores, of which six share a cache.
fn write_machine(dir: &TestDir) {
    for cpu in 0..48 {
        let cache = format!("epyc/sys/devices/system/cpu/cpu{cpu}/cache/index3");
        std::fs::create_dir_all(dir.path(&cache)).unwrap();
        dir.write(&format!("{cache}/level"), "3");
        dir.write(&format!("{cache}/shared_cpu_list"), format!("{}-{}", cpu / 6 * 6, cpu / 6 * 6 + 5));
    }
}

/// The one rule: a search is planned, for a large machine, and so is a load that needs TLS or has an objective. Any
/// other load lasts 200 ms. The rest runs as it is written.
fn shorten(words: &mut Vec<String>) -> &'static str {
    let has = |words: &[String], start: &str| words.iter().any(|word| word.starts_with(start));
    let reads_runs = has(&words[2..3.min(words.len())], "corewise-runs/");
    let is_demanding = ["load", "replay"].contains(&&*words[1]) && (has(words, "https:") || has(words, "--slo"));
    // With no shell, a pattern stands for one file and a home for the test's folder.
    words.iter_mut().for_each(|word| *word = word.replace(".log*", ".log").replace("~/", ""));
    if words.iter().any(|word| ONLY_PARSED.contains(&word.split('=').next().unwrap())) {
        "only parsed"
    } else if (SEARCHES.contains(&&*words[1]) && !reads_runs) || is_demanding {
        for flag in ["--dry-run", "--sysroot=epyc"] {
            if !has(words, flag.trim_end_matches("=epyc")) {
                words.push(flag.to_owned());
            }
        }
        "planned"
    } else if words[1] == "load" {
        if let Some(at) = words.iter().position(|word| word.starts_with("-d")) {
            words.drain(at..=at + usize::from(words[at] == "-d"));
        }
        words.push("-d200ms".to_owned());
        "run"
    } else {
        "run"
    }
}

/// So short a load may be too much for a busy machine's generator, which is no fault of the command.
fn has_failed(ran: &Finished) -> bool {
    ran.code != Some(0) && !ran.err.contains("the generator could not keep up")
}

#[test]
#[ignore = "needs root, ip, openssl, gunicorn and the programs of every stack"]
fn each_command_in_the_manual_works() {
    let dir = TestDir::shared();
    let (world, mut counts, mut failures) = (World::new(&dir), BTreeMap::<_, u32>::new(), String::new());
    for (page, mut words) in manual::commands() {
        let how = shorten(&mut words);
        *counts.entry(how).or_default() += 1;
        if let Some(ran) = (how != "only parsed").then(|| world.run(&dir, &words)).filter(has_failed) {
            failures += &format!("{page}: {}\n{}\n", shell_words::join(words), ran.err);
        }
    }
    // Past the harness, which would keep it back.
    std::io::Write::write_all(&mut std::io::stdout(), format!("The manual's commands: {counts:?}\n").as_bytes())
        .unwrap();
    assert!(failures.is_empty(), "{failures}Mend the page, or add to WORLD what the command names.");
    assert!(counts["run"] > 10 && counts["planned"] > 10);
}

/// A Markdown file without its code blocks.
fn prose(page: &Path) -> String {
    std::fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// Whether a heading of the page has this anchor, as GitHub derives it.
fn has_anchor(page: &Path, anchor: &str) -> bool {
    prose(page).lines().filter(|line| line.starts_with('#')).any(|line| {
        let heading = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        heading.chars().filter(|&letter| letter.is_alphanumeric() || "-_".contains(letter)).eq(anchor.chars())
    })
}

#[test]
fn each_relative_link_in_the_manual_resolves() {
    // A link with a colon has a scheme, and is not matched.
    let link = Regex::new(r"\]\(([^):]+)\)").unwrap();
    let patterns = ["*.md", "docs/**/*.md"];
    let (mut checked, mut broken) = (0, Vec::new());
    for page in patterns.iter().flat_map(|pattern| glob::glob(&format!("{ROOT}/{pattern}")).unwrap().flatten()) {
        for found in link.captures_iter(&prose(&page)) {
            let (path, anchor) = found[1].split_once('#').unwrap_or((&found[1], ""));
            let target = if path.is_empty() { page.clone() } else { page.parent().unwrap().join(path) };
            checked += 1;
            if !(target.exists() && (anchor.is_empty() || has_anchor(&target, anchor))) {
                broken.push(format!("{}: {}", page.display(), &found[1]));
            }
        }
    }
    assert!(checked > 100 && broken.is_empty(), "of {checked} links, these are broken: {broken:#?}");
}
