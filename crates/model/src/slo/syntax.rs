//! The SLO language: `mean<0.5ms,dynamic:p99.9<5x,errors<0.1%`.

use std::fmt::{self, Display};
use std::str::FromStr;

use super::{Clause, LatencyLimit, Slo, SloCondition, SloSpec, Statistic};
use crate::text::{BadInput, unknown};
use crate::units::{Share, Span, significant, split_number};
use crate::{refuse, stored_as_text};

/// What `--slo support` stands for: the published quality-of-service limits for a support site.
const SUPPORT: &str = "page:p95<3s,page:p99<5s,download:p95>99kB/s,download:p99>95kB/s,errors<0.5%";

/// The suffix of the derived class that holds a download class's time per megabyte. A lower limit on speed is an upper
/// limit on that time, so all clauses are judged alike.
pub const PER_MEGABYTE: &str = "/MB";

impl FromStr for SloSpec {
    type Err = BadInput;

    fn from_str(text: &str) -> Result<Self, BadInput> {
        let parts = text.split(',').map(|part| if part.trim() == "support" { SUPPORT } else { part });
        let text = &Vec::from_iter(parts).join(",");
        // A comma before a digit is part of a number.
        let mut cuts = text.match_indices([',', ';']).map(|(at, _)| at);
        let mut next_cut = || cuts.find(|at| !text[at + 1..].starts_with(|c: char| c.is_ascii_digit()));
        let (mut clauses, mut start) = (Vec::new(), 0);
        while start <= text.len() {
            let end = next_cut().unwrap_or(text.len());
            let part = text[start..end].trim();
            if !part.is_empty() {
                clauses.push(clause(part).map_err(|cause| cause.within(format!("in clause '{part}'")))?);
            }
            start = end + 1;
        }
        if clauses.is_empty() {
            return refuse!("an SLO needs at least one clause, such as p99<20ms");
        }
        Ok(Self::with_implied_errors(clauses))
    }
}

impl FromStr for Slo {
    type Err = BadInput;

    fn from_str(text: &str) -> Result<Self, BadInput> {
        text.parse::<SloSpec>()?
            .absolute()
            .ok_or_else(|| BadInput(format!("'{text}' has a limit that is not absolute")))
    }
}

fn clause(text: &str) -> Result<Clause<LatencyLimit>, BadInput> {
    let Some((subject, limit)) = text.split_once(['<', '≤']) else {
        return match text.split_once(['>', '≥', '=']) {
            Some((subject, limit)) if limit.ends_with("/s") => speed_clause(subject, limit.trim_start_matches('=')),
            Some((subject, limit)) => refuse!("a limit is an upper one: {subject}<{}", limit.trim_start_matches('=')),
            None => refuse!("write a statistic, '<' and a limit, in quotes for the shell: 'p99<20ms'"),
        };
    };
    let limit = limit.trim_start_matches('=').trim();
    let (class, name) = match subject.rsplit_once(':') {
        Some((class, name)) => (Some(class.trim().to_owned()), name),
        None => (None, subject),
    };
    let condition = match name.trim().to_lowercase().as_str() {
        "errors" | "error" => SloCondition::Errors(error_share(limit)?),
        name => SloCondition::Latency(statistic(name)?, latency_limit(limit)?),
    };
    Ok(Clause { class, condition })
}

fn speed_clause(subject: &str, limit: &str) -> Result<Clause<LatencyLimit>, BadInput> {
    let (class, name) = subject.rsplit_once(':').unwrap_or(("download", subject));
    let percentile @ Statistic::Percentile(_) = statistic(&name.trim().to_lowercase())? else {
        return refuse!("a limit on speed is for a percentile: download:p95>99kB/s");
    };
    let megabytes_a_second = match split_number(limit)? {
        (number, "kB/s" | "KB/s") => number / 1e3,
        (number, "MB/s") => number,
        (number, "kb/s") => number / 8e3,
        (number, "Mb/s") => number / 8.0,
        (_, unit) => return refuse!("unknown unit of speed '{unit}'; use one of: kB/s, MB/s, kb/s, Mb/s"),
    };
    if !(1e-6..=1e4).contains(&megabytes_a_second) {
        return refuse!("a speed lies between 0.001 kB/s and 10,000 MB/s");
    }
    let condition =
        SloCondition::Latency(percentile, LatencyLimit::Absolute(Span::from_secs(1.0 / megabytes_a_second)));
    Ok(Clause { class: Some(format!("{}{PER_MEGABYTE}", class.trim())), condition })
}

fn statistic(name: &str) -> Result<Statistic, BadInput> {
    let percent = match name {
        "mean" | "avg" | "average" => return Ok(Statistic::Mean),
        "max" => return refuse!("the largest latency grows with the length of a trial; use a percentile: p99.99"),
        "median" => Some(50.0),
        "p999" => Some(99.9),
        "p9999" => Some(99.99),
        _ => name.strip_prefix('p').and_then(|number| number.trim_matches(['(', ')']).parse::<f64>().ok()),
    };
    match percent {
        Some(percent) if (1.0..=99.9999).contains(&percent) => Ok(Statistic::Percentile(Share(percent / 100.0))),
        Some(_) => refuse!("a percentile lies between p1 and p99.9999"),
        None => Err(unknown("statistic", name, ["mean", "median", "p50", "p90", "p99", "p99.9", "errors"])),
    }
}

fn latency_limit(text: &str) -> Result<LatencyLimit, BadInput> {
    match split_number(text)? {
        (number, "") => refuse!("the limit needs a unit, such as {number}ms"),
        (times, "x" | "X" | "×") if times > 1.0 => Ok(LatencyLimit::Relative { times, floor: Span::default() }),
        (_, "x" | "X" | "×") => refuse!("no load is quicker than light load; use more than 1x"),
        _ => match text.parse::<Span>()? {
            limit if limit.is_zero() => refuse!("a latency limit must be above zero"),
            limit => Ok(LatencyLimit::Absolute(limit)),
        },
    }
}

fn error_share(text: &str) -> Result<Share, BadInput> {
    match split_number(text)? {
        // Any more would be stored as 100%.
        (percent, "%") if percent <= 99.999_999_9 => Ok(Share(percent / 100.0)),
        (0.0, "") => Ok(Share(0.0)),
        _ => refuse!("the limit on errors is a percentage under 100, such as 0.1%"),
    }
}

impl Display for Statistic {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Mean => out.write_str("mean"),
            Self::Percentile(share) => write!(out, "p{}", significant(share.0 * 100.0, 9)),
        }
    }
}

impl Display for LatencyLimit {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Absolute(limit) => limit.fmt(out),
            Self::Relative { times, .. } => write!(out, "{times}x"),
        }
    }
}

impl<L: Display> Display for Clause<L> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if let (Some(class), SloCondition::Latency(statistic, limit)) =
            (self.class.as_ref().and_then(|class| class.strip_suffix(PER_MEGABYTE)), &self.condition)
            && let Ok(per_megabyte) = limit.to_string().parse::<Span>()
        {
            return write!(out, "{class}:{statistic}>{}kB/s", significant(1e3 / per_megabyte.as_secs_f64(), 5));
        } else if let Some(class) = &self.class {
            write!(out, "{class}:")?;
        }
        match &self.condition {
            SloCondition::Latency(statistic, limit) => write!(out, "{statistic}<{limit}"),
            SloCondition::Errors(share) => write!(out, "errors<{}%", significant(share.0 * 100.0, 9)),
        }
    }
}

impl<L: Display> Display for Slo<L> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.clauses.iter().map(Clause::to_string).collect::<Vec<_>>().join(","))
    }
}

stored_as_text!(Slo, SloSpec);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_spellings_mean_the_same() {
        for text in ["p99<20ms", "p99 < 20 ms", "P99<=0.02s", "p(99)<20000us", "p99 ≤ 20ms,", "p99<20,000us"] {
            assert_eq!(text.parse::<Slo>().unwrap().to_string(), "p99<20ms,errors<0.1%", "{text}");
        }
    }

    #[test]
    fn clauses_keep_their_class_and_their_own_limit_on_errors() {
        let text = "mean<500us,dynamic:p99.9<5x,errors<1%";
        assert_eq!(text.parse::<SloSpec>().unwrap().to_string(), text);
    }

    #[test]
    fn the_support_slo_passes_and_fails_the_published_results() {
        let slo: Slo = "support".parse().unwrap();
        assert_eq!(slo.to_string(), SUPPORT);
        assert_eq!("p95 >= 0.792 Mb/s".parse::<Slo>().unwrap().clauses[0], slo.clauses[2]);
        // Of 1,000 responses, how many are within the p95 limit, and how many within the p99 limit.
        for (good, tolerable, passes) in [(975, 999, true), (978, 1000, true), (941, 998, false), (696, 990, false)] {
            for (clauses, millis) in
                [(&slo.clauses[..2], [2900, 4900, 5100]), (&slo.clauses[2..4], [10_000, 10_400, 10_600])]
            {
                let mut tally = crate::tally::Tally::FINE;
                let grade = |index| usize::from(index >= good) + usize::from(index >= tolerable);
                (0..1000).for_each(|index| tally.ok.record(Span::from_millis(millis[grade(index)]).0));
                assert_eq!(clauses.iter().all(|clause| clause.condition.holds(&tally)), passes, "{good}, {tolerable}");
            }
        }
    }

    #[test]
    fn mistakes_name_their_clause_and_the_fix() {
        for (text, fix) in [
            ("p99<20ms,maen<5ms", "in clause 'maen<5ms': unknown statistic 'maen'; did you mean 'mean'?"),
            ("p99<20", "needs a unit, such as 20ms"),
            ("p99<20mss", "did you mean 'ms'?"),
            ("p99>20ms", "p99<20ms"),
            ("p99", "in quotes"),
            ("p100<1s", "between p1 and"),
            ("mean<0,5ms", "with a point"),
            ("errors<1", "percentage"),
            ("errors<99.99999999%", "under 100"),
            (" ", "at least one clause"),
        ] {
            let message = text.parse::<SloSpec>().unwrap_err().0;
            assert!(message.contains(fix), "{text}: {message}");
        }
    }
}
