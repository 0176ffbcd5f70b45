//! What `--command` accepts and rejects.

use corewise_stack::ServerCommand;

use super::*;

pub fn command(line: &str) -> ServerCommand {
    ServerCommand { line: line.to_owned(), name: line.to_owned(), ..ServerCommand::default() }
}

pub fn describe_command(command: &ServerCommand, given: &Settings) -> Result<ResolvedStack, BadInput> {
    Stack::of_command(command, given)?.resolve_on_cpus(given, Preset::Tuned, &one_cpu())
}

#[test]
fn words_are_split_first_and_filled_in_second() {
    let line = r#"sh -c 'printf "<%s>" "$@" "$A" "$PWD"; exit 3' sh {{text}} {{ workers }}x{{cores}} '{#a} {%b%} |'"#;
    let env = [("A".to_owned(), "{{cpu_list}}".to_owned()), ("PORT".to_owned(), "{{port}}".to_owned())].into();
    let given = [("text".to_owned(), "a b; '{{port}}' $(id)".to_owned())].into();
    let resolved = describe_command(&ServerCommand { env, ..command(line) }, &given).unwrap();
    assert_eq!(resolved.settings().keys().collect::<Vec<_>>(), ["text", "workers"]);
    let failure = Fixture::new().start(&resolved).err().unwrap();
    assert_eq!(failure.message, "sh exited with status 3 before it was ready");
    let (cpus, folder) = (one_cpu(), std::env::current_dir().unwrap());
    assert_eq!(failure.output, format!("<{}><1x1><{{#a}} {{%b%}} |><{cpus}><{}>", given["text"], folder.display()));
}

#[test]
fn mistakes_are_rejected_with_advice() {
    for (line, given, advice) in [
        ("", "", "--command is empty"),
        ("sh 8080", "", "has no {{port}}"),
        ("sh {{prot}}", "", "did you mean {{port}}?"),
        ("sh {{port}} {{threads}}", "", "--set threads=VALUE"),
        ("sh {{port}} {{threads}}", "thread=2", "did you mean {{thread}}?"),
        ("sh {{port}} {{workers}}", "wrokers=2", "did you mean 'workers'?"),
        ("sh {{port}}", "workers=2", "write {{workers}} where"),
        ("sh {{port}} {{workers}}", "workers=many", "whole number"),
        ("sh {{port}}", "port=80", "corewise fills it in"),
        ("sh {{port}} {{a-b}}", "a-b=1", "underscores"),
        ("sh {{port", "", "lacks its '}}'"),
        ("sh '{{port}}", "", "closing quote"),
        ("PORT={{port}} sh", "", "use --env PORT={{port}}"),
        ("cd app&&sh {{port}}", "", "without a shell, so '&'"),
        ("sh {{port}} | tee", "", "without a shell, so '|'"),
        ("sh {{port}} 2>log", "", "without a shell, so '>'"),
        ("sh ~/app {{port}}", "", "without a shell, so '~'"),
        ("no-such-server {{port}}", "", "no program 'no-such-server'"),
        ("./Cargo.toml {{port}}", "", "not executable"),
    ] {
        assert_contains(&describe_command(&command(line), &settings(given)).unwrap_err().0, advice);
    }
    let unready = ServerCommand { ready: Some("/a\r\nX: y".to_owned()), ..command("sh {{port}}") };
    assert_contains(&describe_command(&unready, &settings("")).unwrap_err().0, "readiness path");
}
