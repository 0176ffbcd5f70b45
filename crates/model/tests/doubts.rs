//! The registry of doubts agrees with the manual, with the tests of the other crates, and with stored runs.
#![cfg(test)]

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::time::Duration;

use corewise_model::doubts::{Doubt, DoubtCode, REGISTRY, Severity};
use corewise_model::skip::{PacketKind, SkipReason};
use corewise_model::units::Share;
use serde_json::json;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

const INTRODUCTION: &str = "\
# Doubts

<!-- Generated from crates/model/src/doubts/registry.rs, which says how to change it. -->

A doubt is a reason to trust a result less. It is printed with its symptom, cause and remedy, and `--json` lists it under
`doubts`, with one of the codes below. A **warning** means that the figures may be wrong or misleading. A **note** means
that they hold, but that something is missing from them or worth knowing.
";

fn manual_page() -> String {
    let mut page = INTRODUCTION.to_owned();
    for entries in REGISTRY.chunk_by(|one, next| one.topic == next.topic) {
        page += &format!("\n## {}\n\n| code | severity | meaning and remedy |\n|---|---|---|\n", entries[0].topic);
        for entry in entries {
            let severity = format!("{:?}", entry.severity).to_lowercase();
            page += &format!("| `{}` | {severity} | {} |\n", entry.code, entry.summary);
        }
    }
    page
}

#[test]
fn the_manual_page_is_current() {
    let path = Path::new(ROOT).join("docs/reference/doubts.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(&path, manual_page()).unwrap();
    }
    let is_current = fs::read_to_string(path).unwrap() == manual_page();
    assert!(is_current, "run UPDATE_DOCS=1 scripts/test --quick");
}

/// The line up to its comment. A `//` after an odd number of quotes is within a string.
fn without_comment(line: &str) -> &str {
    let starts = ["//", "/*"].iter().flat_map(|mark| line.match_indices(mark)).map(|(at, _)| at);
    let is_code = |&at: &usize| line[..at].replace("\\\"", "").matches('"').count().is_multiple_of(2);
    &line[..starts.filter(is_code).min().unwrap_or(line.len())]
}

/// The code of the integration and unit tests at or under `path`, without comments and without those of this crate.
fn test_source(path: &Path) -> String {
    if path.is_dir() && !path.ends_with("crates/model") {
        return fs::read_dir(path).unwrap().map(|entry| test_source(&entry.unwrap().path())).collect();
    } else if path.extension().is_none_or(|extension| extension != "rs") {
        return String::new();
    }
    let source = fs::read_to_string(path).unwrap();
    let is_test = |part: &OsStr| part == "tests" || part.to_string_lossy().ends_with("tests.rs");
    let tests = match path.strip_prefix(ROOT).unwrap().iter().any(is_test) {
        true => &source,
        false => source.split_once("#[cfg(test)]\nmod tests {").map_or("", |(_, tests)| tests),
    };
    tests.lines().flat_map(|line| [without_comment(line), "\n"]).collect()
}

#[test]
fn every_code_is_named_by_a_test_of_another_crate() {
    let tests = test_source(&Path::new(ROOT).join("crates"));
    let paths = tests.split(|c: char| !c.is_alphanumeric() && c != '_' && c != ':');
    let constants = BTreeSet::from_iter(paths.filter_map(|path| Some(path.split_once("DoubtCode::")?.1)));
    let is_named = |code: &&str| tests.contains(&format!("\"{code}\"")) || constants.contains(&*code.to_uppercase());
    let untested: Vec<_> = REGISTRY.iter().map(|entry| entry.code.as_str()).filter(|code| !is_named(code)).collect();
    assert!(untested.is_empty(), "write a test that makes each of these fire: {untested:?}");
}

#[test]
fn no_code_is_registered_twice() {
    assert_eq!(BTreeSet::from_iter(REGISTRY.iter().map(|entry| &entry.code)).len(), REGISTRY.len());
}

#[test]
fn skipped_traffic_is_doubted_under_the_code_that_it_is_counted_by() {
    let packets =
        [PacketKind::Fragment, PacketKind::Quic, PacketKind::Ipsec, PacketKind::WireGuard, PacketKind::Tunnel];
    let requests = [
        SkipReason::OutOfOrder,
        SkipReason::AmbiguousDate,
        SkipReason::BodyTooLarge,
        SkipReason::CutPackets,
        SkipReason::Encrypted,
    ];
    for reason in packets.map(SkipReason::Packets).into_iter().chain(requests) {
        assert_eq!(Doubt::left_out(reason, 1).unwrap().code.as_str(), reason.code());
    }
}

#[test]
fn a_doubt_is_stored_with_its_code_severity_subject_and_message() {
    let doubt = Doubt::steal_time(Share(0.05)).on("web1");
    let stored = serde_json::to_value(&doubt).unwrap();
    assert_eq!([&stored["code"], &stored["severity"], &stored["subject"]], ["steal_time", "warning", "On web1"]);
    assert!(doubt.message.starts_with("On web1: The hypervisor took 5% of the CPU time. Other"), "{doubt:?}");
    let read: Doubt = serde_json::from_value(stored).unwrap();
    assert_eq!((&read.code, read.severity, &read), (&DoubtCode::STEAL_TIME, Some(Severity::Warning), &doubt));
}

#[test]
fn a_stored_doubt_with_an_unknown_code_and_no_severity_is_kept_as_it_is() {
    let stored =
        json!({"code": "from_another_version", "message": "A B C", "symptom": "A", "cause": "B", "remedy": "C"});
    let read: Doubt = serde_json::from_value(stored.clone()).unwrap();
    assert_eq!(serde_json::to_value(read).unwrap(), stored);
}

#[test]
fn a_converted_budget_appears_in_the_remedy_and_the_message() {
    let doubt =
        Doubt::wide_interval(None, Duration::from_secs(60), None).prefixed("In tuning").with_budget(|own| own * 4);
    assert!(doubt.remedy.starts_with("Try --budget 4m;") && doubt.message.ends_with(&doubt.remedy), "{doubt:?}");
}

#[test]
fn a_count_of_one_is_singular() {
    assert!(Doubt::connection_cap(1).symptom.starts_with("1 request had to wait"));
}
