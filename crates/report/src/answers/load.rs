//! The answer of `load` in words.

use corewise_model::answer::{LoadConclusion, Requests};
use corewise_model::measurement::TlsUse;
use corewise_model::trial::Load;
use corewise_model::units::{Share, readable_number, readable_time};
use corewise_model::verdict::Verdict;

use crate::summary::{Summary, addresses, by_tier, clauses, count, counted_table, cpu_use, failures, labelled, list};

pub fn of_load(found: &LoadConclusion) -> Summary {
    let broken = list(found.objectives.iter().flat_map(|objective| &objective.broken));
    let Requests { scheduled, ok, .. } = found.all.requests;
    let misses = match Share::of((scheduled - ok.min(scheduled)) as f64, scheduled as f64) {
        Share(0.0) => String::new(),
        share => format!(" {share} of the requests got no ok answer, and each of those misses every percentile."),
    };
    let (headline, explanation) = match found.verdict {
        Verdict::Pass => ("Pass: the SLO was met", None),
        Verdict::Fail => ("Fail: the SLO was missed", Some(format!("The trial broke {broken}.{misses}"))),
        Verdict::Invalid if found.all.requests.scheduled == 0 => {
            ("Invalid: no request fell due", Some("Raise the rate (-R) or run for longer (-d).".to_owned()))
        }
        Verdict::Invalid if broken.is_empty() && found.classes.values().any(|class| class.requests.scheduled == 0) => {
            ("Invalid: the trial did not cover the SLO", None)
        }
        Verdict::Invalid => {
            let cause = if broken.is_empty() { "sent too little load".to_owned() } else { format!("broke {broken}") };
            let explanation = format!("The generator itself {cause}, so the verdict says nothing about the server.");
            ("Invalid: the load generator did not keep up", Some(explanation))
        }
    };
    let (tone, headline) = match found.partial {
        true => (Verdict::Invalid, format!("Interrupted, with partial figures. {headline} so far")),
        false => (found.verdict, headline.to_owned()),
    };
    Summary {
        aside: Some(format!("{} for {}", found.load, readable_time(*found.duration))),
        explanation,
        facts: labelled(load_facts(found)),
        table: latency_table(found),
        ..Summary::new(tone, headline)
    }
}

fn load_facts(found: &LoadConclusion) -> Vec<(&'static str, String)> {
    let several = found.objectives.len() > 1;
    let objectives = found.objectives.iter().map(|objective| {
        let verdict = if several { format!(": {}", objective.verdict) } else { String::new() };
        ("SLO", clauses(&objective.slo) + &verdict)
    });
    // A closed loop offers whatever the server takes.
    let offered = match found.load {
        Load::Rate(_) | Load::Speed(_) => format!(" of {} offered", readable_number(found.rate.offered)),
        _ => String::new(),
    };
    let [achieved, megabits] = [found.rate.achieved, found.megabits_per_second].map(readable_number);
    // A stored result may have the causes without the classes.
    let faults = found.faults.iter().filter(|_| found.failures.is_empty());
    let figures = [
        ("Rate", format!("{achieved} requests/s achieved{offered}, {megabits} Mb/s")),
        ("Requests", account(found.all.requests)),
        (
            "Never due",
            list(
                found
                    .classes
                    .iter()
                    .filter(|(_, class)| class.requests.scheduled == 0 && found.all.requests.scheduled > 0)
                    .map(|(name, _)| name),
            ),
        ),
        ("Statuses", list(found.statuses.iter().map(|(status, &times)| format!("{status} ({})", count(times))))),
        ("Faults", list(faults.map(|(fault, &times)| format!("{fault} ({})", count(times))))),
        addresses(&found.addresses),
        ("Connections", counted([(found.connections_opened, "opened")])),
        ("TLS", found.tls.as_ref().and_then(tls).unwrap_or_default()),
        ("Retries", counted([(found.retries, "after the server closed a connection")])),
    ];
    let facts = failures(&found.failures)
        .into_iter()
        .chain(objectives)
        .chain(figures)
        .chain(cpu_use(found.server_cpu, found.generator_cpu))
        .chain(by_tier(&found.tier_cpu).map(|tiers| ("CPU by tier", tiers)));
    facts.filter(|(_, value)| !value.is_empty()).collect()
}

fn tls(used: &TlsUse) -> Option<String> {
    let handshakes = counted([(used.full_handshakes, "full"), (used.resumed_handshakes, "resumed")]);
    let negotiated = used.cipher.as_ref().map(|cipher| format!("{cipher}; handshakes: {handshakes}"));
    negotiated.into_iter().chain(used.error.clone()).reduce(|both, error| format!("{both}; {error}"))
}

fn account(Requests { scheduled, ok, failed, timed_out, unsent }: Requests) -> String {
    let fates = match counted([(failed, "failed"), (timed_out, "timed out"), (unsent, "unsent")]) {
        _ if scheduled == 0 => return String::new(),
        errors if errors.is_empty() => "all ok".to_owned(),
        errors => format!("{} ok, {errors}", count(ok)),
    };
    format!("{} scheduled: {fates}", count(scheduled))
}

fn latency_table(found: &LoadConclusion) -> Vec<Vec<String>> {
    let classes = found.classes.iter().filter(|_| found.classes.len() > 1);
    let classes = classes.map(|(name, figures)| (name.as_str(), figures.latency_ms.clone(), Some(figures.requests)));
    let all = ("Latency", found.all.latency_ms.clone(), Some(found.all.requests).filter(|_| found.classes.len() > 1));
    counted_table("", [all].into_iter().chain(classes).chain([("Generator lag", found.lag_ms.clone(), None)]))
}

/// The counts that are not zero, each before its word.
fn counted<const N: usize>(counts: [(u64, &str); N]) -> String {
    list(counts.iter().filter(|(times, _)| *times > 0).map(|(times, word)| format!("{} {word}", count(*times))))
}
