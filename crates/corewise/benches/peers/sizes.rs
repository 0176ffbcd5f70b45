//! Memory and time as runs and input files grow: at a large but realistic size, and at ten times that.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::process::{Command, Stdio};

use crate::harness::{BenchResult, COREWISE, Harness, met_or_missed};

/// Makes the input of this size, and gives the command's arguments.
type Prepare = fn(&Harness, usize) -> BenchResult<String>;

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

pub fn sizes(harness: &Harness) -> BenchResult<()> {
    for (name, realistic, prepare, target) in CASES {
        for size in [realistic, 10 * realistic] {
            let (mib, seconds, status) = largest_process(harness, &prepare(harness, size)?)?;
            let verdict = match target {
                _ if size > realistic => String::new(),
                Target::Mebibytes(most) => format!("; target {most} MiB: {}", met_or_missed(status == 0 && mib < most)),
                Target::Seconds(most) => format!("; target {most} s: {}", met_or_missed(status == 0 && seconds < most)),
            };
            println!("{name}: {size}: {mib:.0} MiB, {seconds:.1} s, exit {status}{verdict}");
        }
    }
    Ok(())
}

/// The peak resident memory of a command's largest process, with the command's time and exit code, by GNU time.
fn largest_process(harness: &Harness, arguments: &str) -> BenchResult<(f64, f64, i32)> {
    let mut time = Command::new("time");
    time.args(["--quiet", "--output=time", "--format=%M %e", COREWISE]).args(shell_words::split(arguments)?);
    let status = time.current_dir(harness.folder.path()).stdout(Stdio::null()).stderr(Stdio::null()).status()?;
    let figures = fs::read_to_string(harness.folder.path().join("time"))?;
    let (kib, seconds) = figures.trim().split_once(' ').ok_or("GNU time gave no figures")?;
    Ok((kib.parse::<f64>()? / 1024.0, seconds.parse()?, status.code().unwrap_or(-1)))
}

fn write(
    harness: &Harness,
    name: &str,
    first: &str,
    mut rest: impl Iterator<Item = impl AsRef<str>>,
) -> BenchResult<()> {
    let mut file = BufWriter::new(File::create(harness.folder.path().join(name))?);
    writeln!(file, "{first}")?;
    rest.try_for_each(|line| writeln!(file, "{}", line.as_ref()))?;
    Ok(file.flush()?)
}

/// The trials of a real search, again and again.
fn long_run(harness: &Harness, trials: usize) -> BenchResult<String> {
    let run = format!("run-{trials}");
    largest_process(harness, &format!("capacity --stack nginx --budget 10s --out {run}"))?;
    let name = format!("{run}/trials.jsonl");
    let real = fs::read_to_string(harness.folder.path().join(&name))?;
    let mut lines = real.lines().cycle().take(trials);
    write(harness, &name, lines.next().ok_or("the search had no trial")?, lines)?;
    Ok(format!("report {run}"))
}

fn many_classes(harness: &Harness, classes: usize) -> BenchResult<String> {
    let request = |class| format!("[[request]]\nclass = 'c{class}'\npath = '/index.html?{class}'");
    write(harness, "classes.toml", "format_version = 1", (0..classes).map(request))?;
    Ok("capacity --stack nginx --workload classes.toml --budget 25s".to_owned())
}

fn long_table(harness: &Harness, rows: usize) -> BenchResult<String> {
    write(harness, "ids.csv", "id", (0..rows).map(|id| id.to_string()))?;
    let workload = ["[values]", "row = { csv = 'ids.csv' }", "[[request]]", "path = '/index.html?{{row.id}}'"];
    write(harness, "table.toml", "format_version = 1", workload.iter())?;
    Ok("load --stack nginx --workload table.toml -R 1000 -d 1s".to_owned())
}

fn many_options(harness: &Harness, options: usize) -> BenchResult<String> {
    let option = |number: usize| {
        let (performance, price) = (1 + number * 7919 % 1000, 1000 + number * 104_729 % 5000);
        format!(
            "[[option]]\nname = 'o{number}'\nperformance = {performance}\ntiers = [{{ name = 'web', count = 2, price = {price} }}]"
        )
    };
    let site = "format_version = 1\nyears = 3\nelectricity = 0.1\n[machine]\nwatts = 200";
    write(harness, "cost.toml", site, (0..options).map(option))?;
    Ok("cost cost.toml".to_owned())
}
