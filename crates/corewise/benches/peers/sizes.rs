//! Memory and time as runs and input files grow: at the usual size, and at ten times that.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::process::{Command, Stdio};

use crate::rig::{COREWISE, Outcome, Rig, mark};

/// Makes the input of this size, and gives the command's arguments.
type Prepare = fn(&Rig, usize) -> Outcome<String>;

enum Target {
    Mebibytes(f64),
    Seconds(f64),
}

const CASES: [(&str, usize, Prepare, Target); 4] = [
    ("report, trials", 3000, long_run, Target::Mebibytes(200.0)),
    ("capacity, classes", 100, many_classes, Target::Mebibytes(200.0)),
    ("load, CSV rows", 2_000_000, long_table, Target::Mebibytes(100.0)),
    ("cost, options", 10_000, many_options, Target::Seconds(1.0)),
];

pub fn sizes(rig: &Rig) -> Outcome<()> {
    for (name, usual, prepare, target) in CASES {
        for size in [usual, 10 * usual] {
            let (mib, seconds, status) = largest_process(rig, &prepare(rig, size)?)?;
            let verdict = match target {
                _ if size > usual => String::new(),
                Target::Mebibytes(most) => format!("; target {most} MiB: {}", mark(status == 0 && mib < most)),
                Target::Seconds(most) => format!("; target {most} s: {}", mark(status == 0 && seconds < most)),
            };
            println!("{name}: {size}: {mib:.0} MiB, {seconds:.1} s, exit {status}{verdict}");
        }
    }
    Ok(())
}

/// Its peak resident memory, with the command's time and exit code, by GNU time.
fn largest_process(rig: &Rig, arguments: &str) -> Outcome<(f64, f64, i32)> {
    let mut time = Command::new("time");
    time.args(["--quiet", "--output=time", "--format=%M %e", COREWISE]).args(shell_words::split(arguments)?);
    let status = time.current_dir(rig.folder.path()).stdout(Stdio::null()).stderr(Stdio::null()).status()?;
    let figures = fs::read_to_string(rig.folder.path().join("time"))?;
    let (kib, seconds) = figures.trim().split_once(' ').ok_or("GNU time gave no figures")?;
    Ok((kib.parse::<f64>()? / 1024.0, seconds.parse()?, status.code().unwrap_or(-1)))
}

fn write(rig: &Rig, name: &str, first: &str, mut rest: impl Iterator<Item = impl AsRef<str>>) -> Outcome<()> {
    let mut file = BufWriter::new(File::create(rig.folder.path().join(name))?);
    writeln!(file, "{first}")?;
    rest.try_for_each(|line| writeln!(file, "{}", line.as_ref()))?;
    Ok(file.flush()?)
}

/// The trials of a real search, again and again.
fn long_run(rig: &Rig, trials: usize) -> Outcome<String> {
    let run = format!("run-{trials}");
    largest_process(rig, &format!("capacity --stack nginx --budget 10s --out {run}"))?;
    let name = format!("{run}/trials.jsonl");
    let real = fs::read_to_string(rig.folder.path().join(&name))?;
    let mut lines = real.lines().cycle().take(trials);
    write(rig, &name, lines.next().ok_or("the search had no trial")?, lines)?;
    Ok(format!("report {run}"))
}

fn many_classes(rig: &Rig, classes: usize) -> Outcome<String> {
    let request = |class| format!("[[request]]\nclass = 'c{class}'\npath = '/index.html?{class}'");
    write(rig, "classes.toml", "format_version = 1", (0..classes).map(request))?;
    Ok("capacity --stack nginx --workload classes.toml --budget 25s".to_owned())
}

fn long_table(rig: &Rig, rows: usize) -> Outcome<String> {
    write(rig, "ids.csv", "id", (0..rows).map(|id| id.to_string()))?;
    let workload = ["[values]", "row = { csv = 'ids.csv' }", "[[request]]", "path = '/index.html?{{row.id}}'"];
    write(rig, "table.toml", "format_version = 1", workload.iter())?;
    Ok("load --stack nginx --workload table.toml -R 1000 -d 1s".to_owned())
}

fn many_options(rig: &Rig, options: usize) -> Outcome<String> {
    let option = |number: usize| {
        let (performance, price) = (1 + number * 7919 % 1000, 1000 + number * 104_729 % 5000);
        format!(
            "[[option]]\nname = 'o{number}'\nperformance = {performance}\ntiers = [{{ name = 'web', count = 2, price = {price} }}]"
        )
    };
    let site = "format_version = 1\nyears = 3\nelectricity = 0.1\n[machine]\nwatts = 200";
    write(rig, "cost.toml", site, (0..options).map(option))?;
    Ok("cost cost.toml".to_owned())
}
