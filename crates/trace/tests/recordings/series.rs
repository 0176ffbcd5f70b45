//! Series of counts, as people and their tools save them.

use corewise_trace::sample::{SampleOptions, choose_windows, read_series};
use proptest::prelude::*;

use crate::support::{seeded, utf16};

/// The start, the requests and the highest rate of a series, or why it is refused.
fn summary(bytes: impl AsRef<[u8]>) -> String {
    let file = tempfile::Builder::new().suffix(".csv").tempfile().unwrap();
    std::fs::write(&file, bytes).unwrap();
    match read_series(file.path()) {
        Ok(timeline) => {
            let wishes = SampleOptions { clusters: Some(1), length: Some(std::time::Duration::from_secs(1 << 30)) };
            let sample = choose_windows(&timeline.unwrap(), None, wishes);
            format!("{} {} {}", sample.windows[0].start, sample.requests, sample.peak_rate)
        }
        Err(refusal) => refusal.0,
    }
}

#[test]
fn a_series_gives_the_same_however_it_is_saved() {
    let expected = "2026-03-13T09:59:00Z 10200 160";
    assert_eq!(summary(utf16("time\tcount\r\n2026-03-13 09:59\t9600\r\n2026-03-13 10:00\t600\r\n")), expected);
    for text in [
        "2026-03-13 09:59,\"9,600\"\n2026-03-13 10:00,600",
        "time, count\n\"2026-03-13 09:59\", \"9,600\"\n\"2026-03-13 10:00\", \"600\"",
        "sep=;\nZeit;Anzahl\n13.03.2026 9:59;9.600,00\n13.03.2026 10:00;600,00\nSumme;10.200,00",
        "Requests by minute\nExported,today\n\nminute,count\r3/13/26 9:59 AM,9600\r3/13/26 10:00 AM,600\r",
        "count,time\n9600,1773395940000\n600,1773396000000",
        "time,errors,requests,bytes,note\n202603130959,1,9600,7,\n202603131000,2,600,8,\"a, b\"",
        ",date,time,n\n0,13/03/2026,09:59,9 600\n1,13/03/2026,10:00,600",
        "   9600 13/Mar/2026:09:59\n    600 13/Mar/2026:10:00",
        "time,requests/s\n2026-03-13 10:59:00 +0100,160.0\n2026-03-13 11:00:00 +0100,10",
        "\"Mar 13, 2026 @ 10:00:00.000\",6e2\n\"Mar 13, 2026 @ 09:59:00.000\",9600",
    ] {
        assert_eq!(summary(text), expected, "{text}");
    }
    assert_eq!(summary("hour,requests\n2099030110,3600\n2099030111,3600"), "2099-03-01T10:00:00Z 7200 1");
    assert_eq!(summary("23:59,60\n0:00,120"), "1970-01-01T23:59:00Z 180 2");
    assert_eq!(summary("03/01/2026 23:59,60\n03/02/2026 0:00,120"), "2026-03-01T23:59:00Z 180 2");
}

#[test]
fn what_could_be_read_in_two_ways_or_in_none_is_refused_with_its_line() {
    for (text, cause) in [
        ("03/01/2026 10:00,5\n03/01/2026 10:01,5", "line 1: the date in '03/01/2026 10:00' is ambiguous"),
        ("2026-03-01 10:00;9,500\n2026-03-01 10:01;700", "its separator is ambiguous"),
        ("2026-03-01 10:00,9,500\n2026-03-01 10:01,700\n2026-03-01 10:02,700", "line 1: it has more cells"),
        ("time,count\n2026-03-01 10:00,9,500\n2026-03-01 10:01,9,700", "line 2: it has more cells"),
        ("2026-03-01 10:00,\"5\n2026-03-01 10:01,7", "line 1: a quote is not closed"),
        ("2026-03-01 10:00,many\n2026-03-01 10:01,7\n2026-03-01 10:02,7", "line 1: 'many' is not a count"),
        ("2026-13-01 10:00,5\n2026-03-01 10:01,7\n2026-03-01 10:02,7", "line 1: '2026-13-01 10:00' is not a time"),
        ("2026-03-01 10:00,5\n,6\n2026-03-01 10:02,7", "line 2: it has no time"),
        ("2026-03-01 10:00,2.5\n2026-03-01 10:01,7", "requests/s"),
        ("time,a,b\n2026-03-01 10:00,5,6\n2026-03-01 10:01,7,8", "'a' or 'b' could be it"),
        ("time,status\n2026-03-01 10:00,200\n2026-03-01 10:01,404", "no column holds counts"),
    ] {
        assert!(summary(text).contains(cause), "{text}: {}", summary(text));
    }
}

/// Thirty rows a minute apart under `heading`, with the value of each minute.
fn minutes(heading: &str, value: impl Fn(u32) -> u32) -> String {
    let rows = (0..30).map(|minute| format!("2026-03-13 10:{minute:02},{}\n", value(minute)));
    summary(format!("{heading}\n{}", rows.collect::<String>()))
}

#[test]
fn a_cumulative_counter_is_not_read_as_counts() {
    for heading in ["time,http_requests_total", "time,requests"] {
        assert!(minutes(heading, |minute| 100_000 + 100 * minute).contains("cumulative counter"), "{heading}");
        assert!(minutes(heading, |minute| 100 * (minute % 17)).contains("cumulative counter"), "{heading}");
        assert_eq!(minutes(heading, |minute| 60 + 60 * (minute % 2)), "2026-03-13T10:00:00Z 2700 2");
    }
    assert_eq!(minutes("time,requests per step", |minute| 60 * minute), "2026-03-13T10:00:00Z 26100 29");
}

#[test]
fn a_promql_heading_gives_the_unit() {
    assert_eq!(minutes("Time,sum(rate(http_requests_total[5m]))", |_| 100), "2026-03-13T10:00:00Z 180000 100");
    assert_eq!(minutes("Time,sum(increase(http_requests_total[5m]))", |_| 600), "2026-03-13T10:00:00Z 3600 2");
    for heading in ["Time,rate(requests[1m]) * 60", "Time,increase(requests[$__interval])", "Time,request rate"] {
        assert!(minutes(heading, |_| 100).contains("the unit of"), "{heading}");
    }
}

#[test]
fn times_under_a_heading_with_a_zone_are_not_read_as_utc() {
    for zone in ["CET", "UTC+1", "GMT-05:00", "Europe/Berlin"] {
        assert!(minutes(&format!("time ({zone}),requests"), |_| 60).contains("names a time zone"), "{zone}");
    }
    for zone in ["UTC", "UTC+00:00", "ISO-8601"] {
        assert_eq!(minutes(&format!("time ({zone}),requests"), |_| 60), "2026-03-13T10:00:00Z 1800 1");
    }
    let with_offsets = "time (CET),requests\n2026-03-13 11:00 +01:00,60\n2026-03-13 11:01 +01:00,60";
    assert_eq!(summary(with_offsets), "2026-03-13T10:00:00Z 120 1");
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn a_mangled_series_is_read_or_refused_with_its_name(
        at: prop::sample::Index, cut in 0..12_usize, junk in r#"[",;#:./+ é\t\n=0-3TZMpe-]{0,5}"#,
    ) {
        let mut text = b"date;time;n\nMar 13, 2026;9:58:00.5 AM +01:00;\"1.600,0\"\n13/03/26;8:59;7\n20260313;09:00;1e3".to_vec();
        let at = at.index(text.len());
        text.splice(at..text.len().min(at + cut), junk.bytes());
        let found = summary(text);
        prop_assert!(found.contains(".csv: ") || found.contains("Z "), "{}", found);
    }
}

#[test]
fn a_series_is_told_from_a_log_by_its_content() {
    let is_series = |text: &str| {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        read_series(file.path()).unwrap().is_some()
    };
    assert!(is_series("sep=;\nRequests\ntime;n\n9:59;5\n10:00;7\nTotal;12\n"));
    assert!(!is_series("2026-03-01T10:00:00Z,GET,/a,200\n2026-03-01T10:00:01Z,GET,/b,200\n"));
    assert!(!is_series("#Fields: time cs-uri sc-status\n1772366400 /a 200\n1772366401 /b 200\n"));
}
