//! Finds why a candidate must not pass a gate, however fast it is. Each rule compares it with the baseline, and has a wide
//! margin, so that noise alone does not fail a healthy candidate.

use corewise_model::measurement::Measurement;
use corewise_model::results::compare::GateResult;
use corewise_model::slo::{Clause, Slo, SloCondition, Statistic};
use corewise_model::tally::Tally;
use corewise_model::trial::{Trial, TrialOutcome, TrialPurpose};
use corewise_model::units::{Share, counted, readable_time};

use crate::driver::replicate::is_breakdown;

/// The candidate must be this many times as bad as the baseline.
const MARGIN: f64 = 3.0;
/// Two counts of a fault differ if they are this many standard deviations apart.
const DEVIATIONS: f64 = 2.6;

pub struct Broken {
    /// A phrase to follow the candidate's name.
    pub reason: String,
    /// The best that its gate can be. It is undecided where the fault was seen only once, or on both sides.
    pub result: GateResult,
}

/// All trials of the baseline, and then of the candidate.
pub type Sides<'a> = [Vec<&'a Trial>; 2];

pub fn find(sides: &Sides, slo: &Slo) -> Option<Broken> {
    let of_clause = |clause| [failures(sides, clause), pauses(sides, clause), misses(sides, clause)];
    let all = [crashes(sides), hangs(sides)].into_iter().chain(slo.clauses.iter().flat_map(of_clause));
    all.flatten().rev().max_by_key(|broken| broken.result)
}

/// A regression if the candidate had a fault so much more often than the baseline that chance does not explain it.
fn by_counts(base: f64, own: f64) -> GateResult {
    if own - base > DEVIATIONS * (own + base).sqrt() { GateResult::Regression } else { GateResult::Undecided }
}

fn hangs(sides: &Sides) -> Option<Broken> {
    let has_hung = |trial: &&&Trial| {
        let all = trial.measurement().map(|measured| measured.observed(None));
        is_breakdown(trial) && all.is_some_and(|all| all.timed_out.count() > 0)
    };
    let [base, own] = sides.each_ref().map(|side| side.iter().filter(has_hung).count() as f64);
    let reason = format!("did not respond at all in {}", counted(own, "trial"));
    (own > MARGIN * base).then(|| Broken { reason, result: by_counts(base, own) })
}

fn crashes(sides: &Sides) -> Option<Broken> {
    let [base, own] = sides
        .each_ref()
        .map(|side| Vec::from_iter(side.iter().filter(|it| matches!(it.outcome, TrialOutcome::Crashed(_)))));
    let times = if own.len() > 1 { format!(" {},", counted(own.len() as f64, "time")) } else { String::new() };
    let reason = format!("crashed{times} under {}", own.first()?.spec.load);
    Some(Broken { reason, result: if base.is_empty() { GateResult::Regression } else { GateResult::Undecided } })
}

/// The measurements of each side at loads that both had.
fn common<'a>(sides: &Sides<'a>, is_chosen: fn(&Trial) -> bool) -> [Vec<&'a Measurement>; 2] {
    [0, 1].map(|side| {
        let is_common = |trial: &Trial| sides[1 - side].iter().any(|other| other.spec.load == trial.spec.load);
        sides[side]
            .iter()
            .filter(|trial| is_chosen(trial) && is_common(trial))
            .filter_map(|trial| trial.measurement())
            .collect()
    })
}

fn pooled(measured: &[&Measurement], clause: &Clause) -> Tally {
    Tally::sum(measured.iter().map(|it| it.lag_corrected(clause.class.as_deref())))
}

fn failures(sides: &Sides, clause: &Clause) -> Option<Broken> {
    let SloCondition::Errors(allowed) = clause.condition else { return None };
    // A closed loop overloads a slower server, so only its failures count, and not its timeouts.
    let [base, own] =
        common(sides, |trial| trial.spec.purpose != TrialPurpose::Probe).map(|side| (pooled(&side, clause), side));
    let [base_share, share] = [&base.0, &own.0].map(|tally| Share::of(tally.failed as f64, tally.scheduled() as f64));
    let worst = own.1.iter().max_by_key(|measured| measured.observed(None).failed)?;
    let reason = format!("failed {share} of its requests, and the baseline {base_share}: {}", worst.describe_errors());
    let result = by_counts(base_share.0 * own.0.scheduled() as f64, own.0.failed as f64);
    (share.0 > allowed.0.max(MARGIN * base_share.0)).then_some(Broken { reason, result })
}

/// Whether the candidate's pauses alone break a clause. A pause shows as a latency far over the limit, and over any that
/// the other side had in the same round, or in all such trials if the two did not take turns.
fn pauses(sides: &Sides, clause: &Clause) -> Option<Broken> {
    let SloCondition::Latency(statistic, limit) = clause.condition else { return None };
    let is_warm = |trial: &&&Trial| !matches!(trial.spec.purpose, TrialPurpose::Probe | TrialPurpose::WarmUp);
    let latency = |trial: &Trial| Some(trial.measurement()?.lag_corrected(clause.class.as_deref()).latency());
    let [(base_used, base_lengths), (used, lengths)] = [0, 1].map(|side| {
        let pause = |trial: &&Trial| {
            let is_beside = |other: &&&Trial| match trial.spec.turn {
                Some(_) => other.spec.round == trial.spec.round,
                None => other.spec.purpose == trial.spec.purpose,
            };
            let other = sides[1 - side].iter().filter(is_beside).filter_map(|other| latency(other)?.max()).max()?;
            let own = latency(trial)?;
            // A queue that builds up delays most requests, and a closed loop holds one all the time.
            let usual = if trial.spec.load.is_paced() { *limit } else { own.quantile(0.5)?.max(*limit) };
            own.max().filter(|&longest| longest > usual.max(other).mul_f64(MARGIN))
        };
        let lengths: Vec<_> = sides[side].iter().filter(is_warm).filter_map(pause).collect();
        let seconds: f64 = sides[side].iter().filter(is_warm).map(|trial| trial.spec.duration.as_secs_f64()).sum();
        let cost = |pause: &std::time::Duration| match statistic {
            Statistic::Mean => pause.as_secs_f64().powi(2) / 2.0 / limit.as_secs_f64(),
            Statistic::Percentile(share) => pause.saturating_sub(*limit).as_secs_f64() / (1.0 - share.0),
        };
        (lengths.iter().map(cost).sum::<f64>() / seconds, lengths)
    });
    let (count, longest) = (counted(lengths.len() as f64, "time"), readable_time(*lengths.iter().max()?));
    let reason = format!("paused {count}, for up to {longest}, which alone breaks {clause}");
    let result = by_counts(base_lengths.len() as f64, lengths.len() as f64);
    (used > 1.0 + MARGIN * base_used).then_some(Broken { reason, result })
}

/// Whether the candidate misses a clause in most trials at a load at which the baseline meets it.
fn misses(sides: &Sides, clause: &Clause) -> Option<Broken> {
    let is_steady = |trial: &Trial| matches!(trial.spec.purpose, TrialPurpose::Steady | TrialPurpose::Given);
    let [base, own] = common(sides, is_steady);
    let [base_used, used] = [&base, &own].map(|side| clause.condition.budget_used(&pooled(side, clause)));
    let missed = own.iter().filter(|measured| !clause.condition.holds(&pooled(&[measured], clause))).count();
    let load = sides[1].iter().find(|trial| is_steady(trial))?.spec.load;
    let reason = format!("misses {clause} at {load}, where the baseline meets it");
    // A pause of the machine can spoil a trial or two of one side.
    let result = if missed as f64 >= MARGIN { GateResult::Regression } else { GateResult::Undecided };
    (base_used <= 1.0 && used > 1.0 && 3 * missed > 2 * own.len()).then_some(Broken { reason, result })
}
