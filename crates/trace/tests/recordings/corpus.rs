//! Public logs, captures and HAR files, against what other tools count in them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use corewise_trace::{ReadOptions, Recording, TraceSummarizer, is_recording};
use jiff::Timestamp;

use crate::support::{Read, read, trace};

type Expected = BTreeMap<String, String>;

/// The files under `folder`, each with its rows of expected.tsv.
fn corpus(folder: &str) -> BTreeMap<PathBuf, Expected> {
    let root = PathBuf::from(std::env::var_os("COREWISE_CORPUS").expect("COREWISE_CORPUS names the folder"));
    let mut files = BTreeMap::<_, Expected>::new();
    for row in std::fs::read_to_string(root.join("expected.tsv")).unwrap().lines() {
        let cells: Vec<_> = row.split('\t').collect();
        if cells[0].starts_with(folder) && !cells[0].contains(".csv") {
            files.entry(root.join(cells[0])).or_default().insert(cells[1].to_owned(), cells[2].to_owned());
        }
    }
    assert!(!files.is_empty());
    files
}

/// `count` is the key of the number of requests.
fn check(folder: &str, count: &str) {
    for (file, expected) in corpus(folder) {
        let name = file.display();
        assert!(is_recording(&file), "{name}");
        let Read { records, notes } = Recording::open(&[&file], &ReadOptions::default()).and_then(Read::all).unwrap();
        let mut summarizer = TraceSummarizer::default();
        records.iter().for_each(|record| summarizer.add(record));
        let info = summarizer.finish(&notes).unwrap();
        assert_eq!(info.requests.to_string(), expected[count], "{name}: {:?}", info.skipped_examples);
        let methods: Vec<_> = info.methods.iter().map(|(method, count)| format!("{method}={count}")).collect();
        if let Some(begun) = expected.get("distinct_request_lines") {
            assert_eq!((info.requests + info.skipped.get("incomplete").unwrap_or(&0)).to_string(), *begun, "{name}");
        }
        // Where tshark waits for ever for a lost segment, its rows describe no request.
        if expected["methods"].is_empty() {
            continue;
        }
        assert_eq!(methods.join(","), expected["methods"].replace("unstated", "GET"), "{name}");
        for (key, time) in [("first_time", info.first_time), ("last_time", info.last_time)] {
            let stated = expected.get(key).map(|text| format!("{}Z", text.trim_end_matches('Z')));
            let earlier = stated.map_or(0, |text| text.parse::<Timestamp>().unwrap().duration_since(time).as_micros());
            // Other tools take a load balancer's first time, which is that of the response, 0.105 s after the request.
            assert_eq!(earlier, if info.format == "aws" { 104_531 } else { 0 }, "{name}: {key} is {time}");
        }
        if let Some(stated) = expected.get("connections_with_requests") {
            let connections: BTreeSet<_> = records.iter().map(|record| record.connection).collect();
            let ipv6 = records.iter().filter(|record| record.client().contains(&b':')).count();
            let found = [connections.len().to_string(), ipv6.to_string(), info.format];
            assert_eq!(found.each_ref(), [stated, &expected["ipv6_requests"], &expected["format"]], "{name}");
        }
        assert!(read(trace(&records)).records == records, "{name} differs as a trace");
    }
}

#[test]
#[ignore = "needs the files in COREWISE_CORPUS"]
fn corpus_logs() {
    check("logs/", "requests");
}

#[test]
#[ignore = "needs the files in COREWISE_CORPUS"]
fn corpus_captures() {
    check("pcap/", "http_requests_default_settings");
}

#[test]
#[ignore = "needs the files in COREWISE_CORPUS"]
fn corpus_har() {
    check("har/", "http_entries");
}

#[test]
#[ignore = "needs the files in COREWISE_CORPUS"]
fn corpus_httperf_files_are_no_recordings() {
    corpus("httperf/").keys().for_each(|file| assert!(!is_recording(file), "{}", file.display()));
}
