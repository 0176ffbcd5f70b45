//! The result of `load`.

use corewise_model::load::Load;
use corewise_model::measurement::TlsStats;
use corewise_model::results::{LoadResult, RequestCounts};
use corewise_model::slo::Slo;
use corewise_model::timeline::Breach;
use corewise_model::trial::Trial;
use corewise_model::units::{Share, readable_number, readable_time};
use corewise_model::verdict::Verdict;

use crate::charts::chart::Section;
use crate::charts::deployment;
use crate::format::{approximate, clauses, count, cpu_share, list, milliseconds, plural, seconds};
use crate::interval::with_unit;
use crate::latency_table::latency_table;
use crate::overview::{EXPLAIN, Overview, Sentence, diagnosis_advice};
use crate::summary::{Summary, addresses, busiest_tier, by_tier, cpu_use, failures, labelled, streams};
use crate::trial::Metric;
use crate::view::ResultView;

impl ResultView for LoadResult {
    fn summaries(&self) -> Vec<Summary> {
        vec![summary(self)]
    }

    fn overview(&self) -> Option<Overview> {
        Some(overview(self, "corewise capacity --study study.toml", EXPLAIN))
    }

    fn sections(&self, trials: &[Trial], slos: &[Slo]) -> Vec<Section> {
        deployment::sections(trials, None, slos)
    }
}

pub fn slos(result: &LoadResult) -> Vec<Slo> {
    result.objectives.iter().map(|objective| objective.slo.clone()).collect()
}

/// `capacity` and `explain` are the commands that would find this server's capacity and its bottleneck.
pub fn overview(result: &LoadResult, capacity: &str, explain: &str) -> Overview {
    let slos = slos(result);
    let statistic = Metric::overall(&slos).statistic;
    let latency = result.all.latency_ms.get(statistic);
    let latency = latency.map(|time| format!(" with a {statistic} latency of {}", milliseconds(time)));
    let served = format!("{} requests/s{}", readable_number(result.rate.achieved), latency.unwrap_or_default());
    let Summary { headline, explanation, .. } = summary(result);
    let cause = explanation.into_iter().next().unwrap_or(headline + ".");
    let (ending, bottleneck, advice) = match result.verdict {
        Verdict::Pass => {
            let busy = result.server_cpu.map(|share| format!(" The server's CPUs were {} busy.", cpu_share(share)));
            let bottleneck = format!("None showed at this load.{}", busy.unwrap_or_default());
            ("and met the SLO", bottleneck, Sentence::with_command("To find how much more it carries, run", capacity))
        }
        Verdict::Fail => ("and missed the SLO", cause, diagnosis_advice(explain)),
        Verdict::Invalid => ("in an invalid trial", cause, "Fix that, and run it again.".into()),
    };
    let bottleneck = bottleneck + &busiest_tier(&result.tier_cpu);
    let headline = format!("The server handled {served}, {ending}");
    let aside = (slos.len() == 1).then(|| clauses(&slos[0]));
    Overview { tone: result.verdict, headline, aside, bottleneck: bottleneck.into(), advice }
}

pub fn summary(result: &LoadResult) -> Summary {
    let broken = list(result.objectives.iter().flat_map(|objective| &objective.broken));
    let RequestCounts { scheduled, ok, .. } = result.all.requests;
    let misses = match Share::of((scheduled - ok.min(scheduled)) as f64, scheduled as f64) {
        Share(0.0) => String::new(),
        share => format!(" {share} of the requests failed, and a failed request counts against every percentile."),
    };
    let (headline, explanation) = match result.verdict {
        Verdict::Pass => ("Pass: the SLO was met", None),
        Verdict::Fail => ("Fail: the SLO was missed", Some(format!("The trial broke {broken}.{misses}"))),
        Verdict::Invalid if result.unfinished > 0 => {
            ("No verdict", Some("The requests that were still open may have been the slowest.".to_owned()))
        }
        Verdict::Invalid if result.all.requests.scheduled == 0 => {
            ("Invalid: no request was scheduled", Some("Raise the rate (-R) or run for longer (-d).".to_owned()))
        }
        Verdict::Invalid if broken.is_empty() && result.classes.values().any(|class| class.requests.scheduled == 0) => {
            ("Invalid: the trial did not cover the SLO", None)
        }
        Verdict::Invalid => {
            let cause = if broken.is_empty() { "sent too little load".to_owned() } else { format!("broke {broken}") };
            let explanation = format!("The generator itself {cause}, so the verdict says nothing about the server.");
            ("Invalid: the load generator did not keep up", Some(explanation))
        }
    };
    let (tone, headline) = match result.partial {
        true => (Verdict::Invalid, format!("Interrupted, with partial figures. {headline} so far")),
        false => (result.verdict, headline.to_owned()),
    };
    Summary {
        aside: Some(match &result.profile {
            Some(profile) => {
                let stages = plural(profile.stages.len(), "stage");
                format!("{stages} of up to {}, for {}", result.load, readable_time(*result.duration))
            }
            None => format!("{} for {}", result.load, readable_time(*result.duration)),
        }),
        explanation: Vec::from_iter(explanation),
        facts: labelled(load_facts(result)),
        table: table(result),
        ..Summary::new(tone, headline)
    }
}

fn load_facts(result: &LoadResult) -> Vec<(&'static str, String)> {
    let has_several_slos = result.objectives.len() > 1;
    let objectives = result.objectives.iter().map(|objective| {
        let verdict = if has_several_slos { format!(": {}", objective.verdict) } else { String::new() };
        ("SLO", clauses(&objective.slo) + &verdict)
    });
    // A closed loop has no offered rate of its own.
    let offered = match result.load {
        Load::Rate(_) | Load::Speed(_) => format!(" of {} offered", readable_number(result.rate.offered)),
        _ => String::new(),
    };
    let [achieved, megabits] = [result.rate.achieved, result.megabits_per_second].map(readable_number);
    // Older results have only the totals by cause, and no list of failures.
    let causes = result.faults.iter().filter(|_| result.failures.is_empty());
    let unscheduled =
        result.classes.iter().filter(|(_, class)| class.requests.scheduled == 0 && result.all.requests.scheduled > 0);
    let figures = [
        ("Rate", format!("{achieved} requests/s achieved{offered}, {megabits} Mb/s")),
        streams(result.streams),
        ("Requests", request_counts(result.all.requests)),
        ("Still open", nonzero_counts([(result.unfinished, "when it ended, left out of the figures")])),
        ("Not scheduled", list(unscheduled.map(|(name, _)| name))),
        ("Statuses", list(result.statuses.iter().map(|(status, &number)| format!("{status} ({})", count(number))))),
        ("Failures", list(causes.map(|(cause, &number)| format!("{cause} ({})", count(number))))),
        addresses(&result.addresses),
        ("Connections", nonzero_counts([(result.connections_opened, "opened")])),
        ("TLS", result.tls.as_ref().and_then(tls).unwrap_or_default()),
        ("Retries", nonzero_counts([(result.retries, "after the server closed a connection")])),
        ("Redirects", nonzero_counts([(result.redirects, "followed")])),
        ("Set-up", nonzero_counts([(result.setup_requests, "ok, left out of the figures")])),
    ];
    let mut facts = failures(&result.failures);
    facts.extend(
        objectives.chain(breaches(result)).chain(figures).chain(cpu_use(result.server_cpu, result.generator_cpu)),
    );
    facts.extend(by_tier(&result.tier_cpu).map(|tiers| ("CPU by tier", tiers)));
    facts.into_iter().filter(|(_, value)| !value.is_empty()).collect()
}

/// When each clause first broke, and for how long. Under a steady load, a clause that never held needs no time.
fn breaches(result: &LoadResult) -> Vec<(&'static str, String)> {
    let clauses = result.breaches.iter().enumerate();
    let firsts = clauses.filter(|(index, it)| result.breaches[..*index].iter().all(|other| other.clause != it.clause));
    let describe = |first: &Breach| {
        let level = first.level.zip(result.load.level());
        let level = level.map(|(level, (_, unit))| format!(", at about {}", with_unit(&approximate(level), unit)));
        let when = if first.start > 0.0 { format!("{} in", seconds(first.start)) } else { "at the start".to_owned() };
        let mut text = format!("{} first broke {when}{}", first.clause, level.unwrap_or_default());
        text += &match (first.end, first.recovery) {
            (None, _) => ", and had not clearly recovered by the end".to_owned(),
            (Some(end), None) => format!(", for {}", seconds(end - first.start)),
            (Some(end), Some(recovery)) => {
                format!(", for {}. It recovered {} after the peak", seconds(end - first.start), seconds(recovery))
            }
        };
        let later = Vec::from_iter(result.breaches.iter().filter(|it| it.clause == first.clause).skip(1));
        text.extend(later.last().map(|last| {
            let end = last.end.map_or("the end".to_owned(), seconds);
            match (later.len(), seconds(last.start)) {
                (1, start) => format!(". It broke again from {start} to {end}"),
                (times, start) => format!(". It broke {times} more times, the last from {start} to {end}"),
            }
        }));
        text
    };
    let is_telling = |it: &&Breach| result.profile.is_some() || it.start > 0.0 || it.end.is_some();
    let lines = firsts.map(|(_, first)| first).filter(is_telling).map(describe);
    ["Over time"].into_iter().chain(std::iter::repeat("")).zip(lines).collect()
}

fn tls(used: &TlsStats) -> Option<String> {
    let handshakes = nonzero_counts([(used.full_handshakes, "full"), (used.resumed_handshakes, "resumed")]);
    let negotiated = used.cipher.as_ref().map(|cipher| format!("{cipher}; handshakes: {handshakes}"));
    negotiated.into_iter().chain(used.error.clone()).reduce(|both, error| format!("{both}; {error}"))
}

fn request_counts(RequestCounts { scheduled, ok, failed, timed_out, unsent }: RequestCounts) -> String {
    let outcomes = match nonzero_counts([(failed, "failed"), (timed_out, "timed out"), (unsent, "unsent")]) {
        _ if scheduled == 0 => return String::new(),
        errors if errors.is_empty() => "all ok".to_owned(),
        errors => format!("{} ok, {errors}", count(ok)),
    };
    format!("{} scheduled: {outcomes}", count(scheduled))
}

fn table(result: &LoadResult) -> Vec<Vec<String>> {
    let has_classes = result.classes.len() > 1;
    let classes = result.classes.iter().filter(|_| has_classes);
    let classes = classes.map(|(name, class)| (name.as_str(), &class.latency_ms, Some(class.requests)));
    let all = ("Latency", &result.all.latency_ms, has_classes.then_some(result.all.requests));
    latency_table("", [all].into_iter().chain(classes).chain([("Generator lag", &result.lag_ms, None)]), &slos(result))
}

/// `3 failed, 1 unsent`, without the counts that are zero.
fn nonzero_counts<const N: usize>(counts: [(u64, &str); N]) -> String {
    list(counts.iter().filter(|(number, _)| *number > 0).map(|(number, label)| format!("{} {label}", count(*number))))
}
