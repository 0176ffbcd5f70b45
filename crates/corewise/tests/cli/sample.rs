//! `corewise trace sample`, on planted traffic and on public series.

use serde_json::Value;

use crate::support::{Finished, TestDir};

/// Twelve hours with 10, 40 and 90 requests a minute for 6, 4 and 2 of them. The busiest hours are all searches.
fn planted_log() -> String {
    let mut log = String::new();
    for minute in 0..720 {
        let (usual, path) = match minute / 60 {
            0..3 | 9.. => (10, "/home"),
            5..7 => (90, "/search?q=1"),
            _ => (40, "/home"),
        };
        for request in 0..usual + [0, 1, 1, 2, 2, 2, 3, 3, 4][minute * 4 % 9] - 2 {
            let (host, client) =
                (if request % 5 == 0 { "a.example" } else { "b.example" }, (minute * 7 + request) % 200);
            let time = format!("01/Mar/2026:{:02}:{:02}:{:02} +0000", minute / 60, minute % 60, request * 60 / 95);
            log += &format!("{host}:80 10.0.0.{client} - - [{time}] \"GET {path} HTTP/1.1\" 200 10 \"-\" \"-\"\n");
        }
    }
    log
}

fn weights(ran: &Finished) -> Vec<String> {
    ran.get("windows")
        .as_array()
        .unwrap()
        .iter()
        .map(|window| format!("{:.2}", window["weight"].as_f64().unwrap()))
        .collect()
}

/// From the windows alone.
fn weighted_rate(ran: &Finished) -> f64 {
    let weighted = |window: &Value| window["weight"].as_f64().unwrap() * window["rate"].as_f64().unwrap();
    ran.get("windows").as_array().unwrap().iter().map(weighted).sum()
}

#[test]
fn planted_intensities_get_their_weights_and_their_traces() {
    let dir = TestDir::shared();
    dir.write("access.log", planted_log());
    let ran = dir.json("trace sample access.log -o sample").exits(0);
    assert_eq!(weights(&ran), ["0.50", "0.33", "0.17", "0.00"]);
    assert!((weighted_rate(&ran) * 60.0 - 200.0 / 6.0).abs() < 0.5);
    ran.has("type_clusters", 2).within("mix_difference", 0.0..0.01).has("windows.3.file", "peak.trace");
    let window = dir.json("trace info sample/window-3.trace").exits(0);
    window.has("requests", ran.get("windows.2.requests").clone()).within("requests", 5350.0..5450.0);
    assert_eq!(dir.read("sample/sample.json"), ran.out);
    assert!(dir.read("sample/report.html").contains("Chosen windows"));
    dir.run("trace sample access.log -o sample").exits(2).says("not empty");
    assert_eq!(weights(&dir.json("trace sample access.log --clusters 2").exits(0)).len(), 3);
    dir.json("trace sample access.log --type 'all=^/'").exits(0).has("type_clusters", 1);
    dir.json("trace sample access.log --clusters 1 --window 1m").exits(0).doubt("sample_mix_differs");
    dir.json("trace sample access.log --clusters 1 --window 1m").exits(0).doubt("sample_rate_differs");
}

#[test]
fn a_slice_keeps_a_host_a_path_or_whole_clients() {
    let dir = TestDir::shared();
    dir.write("access.log", planted_log());
    let sample = |flags: &str| dir.json(&format!("trace sample access.log --window all {flags}")).exits(0);
    assert_eq!(weights(sample("--host A.example").within("slice.share", 0.19..0.23)), ["1.00"]);
    sample("--prefix /search").within("slice.share", 0.44..0.46).doubt("slice_mix_differs");
    sample("--clients 30% -o some").within("slice.share", 0.2..0.4).within("slice.mix_difference", 0.0..0.05);
    // Were any client cut in parts, a second draw would lose requests.
    assert!(dir.json("trace sample some/window-1.trace --clients 30%").exits(0).get("slice").is_null());
    dir.run("trace sample access.log --host c.example").exits(2).says("no request is kept");
    dir.write("proxied.log", planted_log().replace("\"-\" \"-\"", "\"-\" \"-\" \"10.1.1.1\""));
    dir.run("trace sample proxied.log --clients 90%").exits(2).says("the same client");
}

#[test]
fn a_series_is_read_however_it_is_saved() {
    let dir = TestDir::shared();
    let rows = |row: fn(String, usize) -> String| {
        (0..240)
            .map(|minute| row(format!("2026-03-01 {:02}:{:02}", minute / 60, minute % 60), 100 + minute / 60 % 2 * 900))
            .collect::<String>()
    };
    let plain = rows(|time, count| format!("{time},{count}\n"));
    let saved =
        format!("\u{feff}Zeit;Anzahl\r\n{};\r\n\r\n", rows(|time, count| format!("\"{time}:00Z\"; {count}.0\r\n")));
    let sample = |text: &str| {
        dir.write("series.csv", text);
        dir.json("trace sample series.csv")
    };
    let ran = sample(&plain).exits(0);
    assert_eq!(weights(&ran), ["0.50", "0.50", "0.00"]);
    assert_eq!(sample(&saved).exits(0).out, ran.out);
    for (line, words) in [
        ("2026-03-01 00:07,5", "line 241: its time occurs twice"),
        ("2026-03-01 04:00,1.234", "line 241: '1.234' is not a count"),
        ("03/2026 04:00,5", "is not a time"),
        ("2026-03-01 04:00:07,5", "equal steps"),
        ("2096-03-01 04:00,5", "the limit"),
    ] {
        sample(&format!("{plain}{line}\n")).exits(2).says(words);
    }
    assert_eq!(sample(&rows(|time, count| format!("{time};{count};fine\n"))).exits(0).out, ran.out);
}

#[test]
#[ignore = "needs COREWISE_CORPUS"]
fn corpus_series_keep_their_mean_rate_and_their_peak() {
    let (dir, corpus) = (TestDir::shared(), std::env::var("COREWISE_CORPUS").unwrap());
    for (name, requests, minutes, peak) in
        [("nasa-1995-07", 1_864_593, 38_880, 405.0), ("worldcup98-apr30-jun27", 866_789_642, 83_670, 213_235.0)]
    {
        let ran = dir.json(&format!("trace sample '{corpus}/logs/{name}.per-minute.csv.gz'")).exits(0);
        ran.has("requests", requests).has("peak_rate", peak / 60.0);
        let error = weighted_rate(&ran) / (f64::from(requests) / f64::from(minutes) / 60.0) - 1.0;
        assert!(error.abs() < 0.05 && (4..=7).contains(&weights(&ran).len()), "{}", ran.out);
    }
}
