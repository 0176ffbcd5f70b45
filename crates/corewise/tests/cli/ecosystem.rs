//! Shells, editors, terminals, pipes and packages.

use std::process::{Command, Stdio};

use serde_json::Value;

use crate::support::{COREWISE, Finished, ROOT, TestDir, is_suggestion};

const LOAD: &str = "load -c 1 -d 200ms";

#[test]
fn the_published_schema_is_the_binarys() {
    let path = format!("{ROOT}/docs/study.schema.json");
    let generated = Command::new(COREWISE).args(["generate", "schema"]).output().unwrap().stdout;
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&path, &generated).unwrap();
    }
    assert!(generated == std::fs::read(path).unwrap(), "run UPDATE_DOCS=1 scripts/test --quick");
}

#[test]
fn the_schema_takes_real_studies_and_refuses_mistakes() {
    let (dir, mut schemas) = (TestDir::shared(), boon::Schemas::new());
    let index = boon::Compiler::new().compile(&format!("{ROOT}/docs/study.schema.json"), &mut schemas).unwrap();
    let fault = |text: &str| {
        let study: Value = toml::from_str(text).unwrap();
        schemas.validate(&study, index).err().map(|error| format!("{error:#}"))
    };
    dir.run("init nginx-php").exits(0);
    let written = dir.read("study.toml");
    let suggested: Vec<_> = written.lines().map(|line| if is_suggestion(line) { &line[2..] } else { line }).collect();
    let patterns = ["studies/*.toml", "crates/corewise/tests/fixtures/*/study.toml"];
    let files = patterns.iter().flat_map(|pattern| glob::glob(&format!("{ROOT}/{pattern}")).unwrap().flatten());
    let mut studies: Vec<_> = files.map(|file| std::fs::read_to_string(file).unwrap()).collect();
    assert!(studies.len() >= 5);
    studies.extend([suggested.join("\n"), written.clone()]);
    studies.iter().for_each(|text| assert_eq!(fault(text), None, "{text}"));
    for (mistake, place) in [
        ("bugdet = '1s'", "bugdet"),
        ("max-rate = 5", "max-rate"),
        ("arrivals = 'poison'", "/arrivals"),
        ("http2 = 'yes'", "/http2"),
        ("set.workers = [1, 2]", "/set/workers"),
    ] {
        assert!(fault(mistake).unwrap().contains(place), "{mistake}");
    }
}

#[test]
#[ignore = "needs bash"]
fn bash_completes_commands_flags_and_names() {
    let dir = TestDir::shared();
    dir.run("generate completions bash > completions").exits(0);
    let complete = r#"source completions; COMP_WORDS=(corewise "$@"); COMP_CWORD=$#
        read -ra spec < <(complete -p corewise); "${spec[-2]}" corewise "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        echo "${COMPREPLY[@]}""#;
    dir.write("complete", complete);
    for (typed, offered) in [
        ("cap", "capacity"),
        ("a", "adapt"),
        ("capacity --bud", "--budget"),
        ("trace an", "anonymize"),
        ("tune --stack light", "lighttpd lighttpd-php"),
        ("load --arrivals p", "poisson"),
        ("serve --dispatch h", "hash"),
    ] {
        assert_eq!(Finished::from(dir.shell(&format!("bash complete {typed}"))).exits(0).out.trim(), offered);
    }
}

#[test]
#[ignore = "needs man"]
fn man_shows_each_page_without_a_warning() {
    let dir = TestDir::shared();
    dir.run("generate man -o man/man1").exits(0);
    let show = |page| Finished::from(dir.shell(&format!("MANWIDTH=200 man --warnings -M man {page}"))).exits(0);
    show("corewise").says("corewise-capacity(1)");
    show("corewise-capacity").says("--budget").says("  corewise capacity --stack nginx --slo 'p99<20ms'\n");
    show("corewise-trace-sample").says("--clusters");
    assert_eq!(show("--local-file man/man1/*").err, "");
    assert!(!dir.path("man/man1/corewise-agent.1").exists());
}

/// All that a terminal gets.
fn on_terminal(dir: &TestDir, variables: &str, arguments: &str) -> String {
    let line = format!("'stty cols 100 rows 40; \"$COREWISE\" {arguments}'");
    let clean = "env -u NO_COLOR -u CLICOLOR -u CLICOLOR_FORCE TERM=xterm";
    Finished::from(dir.shell(&format!("{clean} {variables} script -qc {line} /dev/null < /dev/null"))).out
}

fn is_coloured(text: &str) -> bool {
    let mut sequences = text.split("\x1b[").skip(1);
    sequences.any(|rest| rest.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';').starts_with('m'))
}

#[test]
#[ignore = "needs script"]
fn a_terminal_gets_colour_unless_no_color_is_set() {
    let dir = TestDir::shared();
    for (arguments, words) in [(LOAD, "p99"), ("--help", "Usage"), ("capacty", "error"), ("report absent", "error")] {
        for (variables, wanted) in [("", true), ("NO_COLOR=1", false)] {
            let text = on_terminal(&dir, variables, arguments);
            assert!(text.contains(words) && is_coloured(&text) == wanted, "{variables} {arguments}: {text:?}");
        }
    }
}

#[test]
#[ignore = "needs script"]
fn progress_is_a_bar_on_a_terminal_and_plain_lines_elsewhere() {
    let (dir, search) = (TestDir::shared(), "capacity --budget 1s --max-rate 100 --slo \"p50<1s\"");
    assert!(on_terminal(&dir, "", LOAD).contains('░'));
    on_terminal(&dir, "", &format!("{search} --out run 2> progress"));
    let progress = dir.read("progress");
    assert!(!progress.contains(['\x1b', '\r', '░']), "{progress:?}");
    assert!(["probe", "warm-up", "search"].iter().all(|purpose| progress.contains(purpose)), "{progress}");
}

#[test]
fn a_reader_that_has_gone_is_no_failure() {
    let dir = TestDir::shared();
    dir.write("log", "h - - [01/Mar/2026:00:00:00 +0000] \"GET / HTTP/1.1\" 200 6\n");
    let code = |arguments: &str, errors_too: bool| {
        let (_, closed) = std::io::pipe().unwrap();
        let mut command = Command::new(COREWISE);
        command.args(shell_words::split(arguments).unwrap()).current_dir(dir.path(""));
        command.env("XDG_CACHE_HOME", dir.path("cache")).stdout(closed.try_clone().unwrap());
        let ran = command.stderr(if errors_too { closed.into() } else { Stdio::piped() }).output().unwrap();
        let said = String::from_utf8(ran.stderr).unwrap();
        assert!(!said.contains("error") && !said.contains("panicked"), "{arguments}: {said}");
        ran.status.code()
    };
    // All results are printed in one place, and these are the ways to it and around it.
    for arguments in [
        "--help",
        "--version",
        "generate schema",
        "generate completions zsh",
        "host show",
        "trace info log --json",
        "scale --dry-run",
        &format!("cost '{ROOT}/examples/cost.toml'"),
        LOAD,
    ] {
        assert_eq!([code(arguments, false), code(arguments, true)], [Some(0); 2], "{arguments}");
    }
    for (arguments, wanted) in
        [("init", 0), (&format!("{LOAD} --out run"), 0), ("report run", 0), ("report absent", 2), ("capacty", 2)]
    {
        assert_eq!(code(arguments, true), Some(wanted), "{arguments}");
    }
}

#[test]
#[ignore = "needs root, dpkg-dev, jq and man"]
fn the_deb_and_the_tarball_run_for_an_ordinary_user() {
    let dir = TestDir::shared();
    let ran = Finished::from(dir.shell(&format!("'{ROOT}/scripts/check-install' \"$COREWISE\""))).exits(0);
    ran.says("deb: The capacity").says("tarball: The capacity").says("Depends: libc6 (>=");
}
