//! A run's trials as CSV and as an HdrHistogram log.

use std::collections::BTreeMap;

use corewise_testkit::behaviour::{OK, SeenRequest, send_after};
use corewise_testkit::server::KnownServer;

use crate::support::{Finished, TestDir, V1_CAPACITY, ms};

const COLUMNS: &str = "trial,purpose,deployment,load,load_unit,outcome,slo,verdict,scope,class,scheduled,ok,failed,\
    timed_out,unsent,mean_ms,p50_ms,p90_ms,p99_ms,p999_ms,max_ms,duration_s,offered_per_s,achieved_per_s,server_cpu,\
    generator_cpu,lag_p99_ms,p95_ms,cpu_ms_per_request,round";

fn rows(text: &str) -> Vec<BTreeMap<String, String>> {
    assert!(text.starts_with(COLUMNS), "{text}");
    csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect()
}

/// A run of 200 requests in two classes, of which one in 50 times out and as many fail.
fn troubled_run(dir: &TestDir) -> Finished {
    let mut count = 0;
    let respond = move |_: &SeenRequest| {
        count += 1;
        match count % 50 {
            7 => send_after(ms(5000), OK),
            9 => send_after(ms(0), b"HTTP/1.1 500 No\r\nContent-Length: 0\r\n\r\n"),
            turn => send_after(ms(turn), OK),
        }
    };
    let server = KnownServer::start(respond).unwrap();
    dir.write(
        "mix.toml",
        "format_version = 1\n[[request]]\npath = '/a'\nclass = 'one'\n[[request]]\npath = '/b'\nclass = 'two'\n",
    );
    let flags = "--workload mix.toml -R 400 -d 500ms --timeout 500ms --arrivals uniform --out run";
    dir.json(&format!("load {} {flags}", server.url())).exits(1)
}

/// No workload may name a class so, but a stored run may hold anything.
fn rename_classes(dir: &TestDir, [one, two]: [&str; 2]) {
    let named = |name: &str| format!("\"name\":{}", serde_json::Value::from(name));
    let trials = dir.read("run/trials.jsonl").replace(&named("one"), &named(one)).replace(&named("two"), &named(two));
    dir.write("run/trials.jsonl", trials);
}

#[test]
#[ignore = "needs the whole machine"]
fn the_rows_hold_the_figures_of_the_respond_and_formulas_stay_text() {
    let dir = TestDir::exclusive();
    let ran = troubled_run(&dir);
    rename_classes(&dir, ["=HYPERLINK(\"x\",\n1)", "-5"]);
    let rows = rows(&dir.run("report run --csv -").exits(0).out);
    let named: Vec<_> = rows.iter().map(|row| [&row["scope"], &row["class"], &row["verdict"], &row["load"]]).collect();
    let expected = [["trial", ""], ["class", "'=HYPERLINK(\"x\",\n1)"], ["class", "-5"]];
    assert_eq!(named, expected.map(|[scope, class]| [scope, class, "fail", "400"]));
    for (row, path) in rows.iter().zip(["", "classes.one.", "classes.two."]) {
        let counts = ["scheduled", "ok", "failed", "timed_out", "unsent"].map(|it| (it.to_owned(), "requests", it));
        let times =
            ["mean", "p50", "p90", "p95", "p99", "p999", "max"].map(|it| (format!("{it}_ms"), "latency_ms", it));
        for (column, group, key) in counts.into_iter().chain(times) {
            assert_eq!(row[&column].parse(), Ok(ran.number(&format!("{path}{group}.{key}"))), "{path}{column}");
        }
    }
    ran.within("requests.timed_out", 3.0..).within("requests.failed", 3.0..);
    assert_eq!(rows[0]["server_cpu"], "", "unknown is not zero");
}

#[test]
fn a_search_exports_every_trial_and_leaves_its_folder_alone() {
    let dir = TestDir::shared();
    assert_eq!(dir.run(&format!("report '{V1_CAPACITY}' --csv trials.csv --hdr latency.hlog")).exits(0).out, "");
    assert!(!std::path::Path::new(V1_CAPACITY).join("report.html").exists());
    let (rows, log) = (rows(&dir.read("trials.csv")), dir.read("latency.hlog"));
    let whole: Vec<_> = rows.iter().filter(|row| row["scope"] == "trial").collect();
    assert_eq!(whole.len(), 15);
    assert_eq!([&whole[0]["purpose"], &whole[0]["load"], &whole[0]["verdict"]], ["probe", "", ""]);
    assert!(["pass", "fail"].iter().all(|verdict| whole.iter().any(|row| row["verdict"] == *verdict)));
    assert!(whole.iter().all(|row| log.contains(&format!("\nTag=trial-{}.static,", row["trial"]))), "{log}");
    dir.json(&format!("report '{V1_CAPACITY}' --csv again.csv")).exits(0).has("question", "capacity");
}

#[test]
fn an_export_that_cannot_be_written_says_why() {
    let dir = TestDir::shared();
    for (flags, code, cause) in [
        ("--csv - --hdr -", 2, "cannot both write to '-'"),
        ("--hdr - --json", 2, "--json takes standard output"),
        ("--csv missing/trials.csv", 2, "cannot write missing/trials.csv"),
        ("--hdr /dev/full", 4, "No space left"),
    ] {
        dir.run(&format!("report '{V1_CAPACITY}' {flags}")).exits(code).says(cause);
    }
}

#[test]
#[ignore = "needs java and libhdrhistogram-java"]
fn the_log_processor_of_hdrhistogram_finds_the_same_percentiles() {
    let dir = TestDir::exclusive();
    let ran = troubled_run(&dir);
    rename_classes(&dir, ["one", "a b,c\n"]);
    dir.run("report run --hdr run.hlog").exits(0);
    // Time slices have coarser buckets.
    for (tag, path, tolerance) in
        [("-tag trial-1", "", 0.001), ("-tag trial-1.a%20b%2Cc%0A", "classes.two.", 0.001), ("", "", 0.016)]
    {
        let processor = "java -cp /usr/share/java/hdrhistogram.jar org.HdrHistogram.HistogramLogProcessor";
        Finished::from(dir.shell(&format!("{processor} -i run.hlog -o read -csv -outputValueUnitRatio 1 {tag}")))
            .exits(0);
        // The time, four figures of the last interval, and then those of all intervals together.
        let read = dir.read("read");
        let totals: Vec<f64> = read.lines().last().unwrap().split(',').skip(5).map(|it| it.parse().unwrap()).collect();
        let [count, p50, p90, p99, p999, _, max] = totals[..] else { panic!("{read}") };
        assert_eq!(
            count,
            ["ok", "timed_out"].map(|key| ran.number(&format!("{path}requests.{key}"))).iter().sum::<f64>()
        );
        for (key, nanos) in [("p50", p50), ("p90", p90), ("p99", p99), ("p999", p999), ("max", max)] {
            let ours = ran.number(&format!("{path}latency_ms.{key}"));
            // We keep the largest exactly, and here it is a timeout, whose buckets are coarse too.
            let tolerance = if key == "max" { 0.016 } else { tolerance };
            assert!((nanos / 1e6 / ours - 1.0).abs() <= tolerance, "{tag} {key}: {nanos} ns against {ours} ms");
        }
    }
}
