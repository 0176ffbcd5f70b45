//! Names the tier that a finding is about, where a stack has several.

use std::collections::BTreeMap;

use corewise_model::finding::{Finding, FindingCode};
use corewise_model::profile_costs::FunctionCost;
use corewise_model::units::{Share, significant};

use super::view::{TierView, TrialView, known, max_by_value};

/// Starting a process takes milliseconds, so a tier that starts so many for each second of its CPU time spends much on that.
const MANY_FORKS: f64 = 10.0;
/// Fewer may be a pool that is still growing.
const MIN_FORKS: u64 = 50;

/// The tier that starts processes most often, if it spends much on that, and its starts for each request.
fn forking_tier<'a, 'b>(view: &'b TrialView<'a>) -> Option<(&'b TierView<'a>, f64)> {
    let profile = known(view.measured.profile.as_ref()?)?;
    let forks = |tier: &TierView| profile.forks.get(tier.name).copied().filter(|&forks| forks >= MIN_FORKS);
    let per_second = |tier| Some((tier, forks(tier)? as f64 / profile.duration.as_secs_f64()));
    let often = view.tiers.iter().filter_map(per_second).filter(|(tier, rate)| *rate >= MANY_FORKS * tier.used);
    max_by_value(often, |&(_, rate)| rate).map(|(tier, rate)| (tier, rate / view.measured.achieved().0))
}

/// Adds a tier that keeps starting processes to a finding about CPU time. A pool that the heavier load on `many` cores
/// keeps full may shrink and grow only on `few`.
pub fn with_forks(few: Option<&TrialView>, many: &TrialView, mut finding: Finding) -> Finding {
    let is_about_cpu = matches!(finding.code, FindingCode::CpuBound | FindingCode::SaturatedTier);
    let on_many = forking_tier(many).map(|found| (found, ""));
    let found = on_many.or_else(|| Some((forking_tier(few?)?, " under the lighter load on fewer cores")));
    if let Some(((tier, each), place)) = found.filter(|_| is_about_cpu) {
        let (name, each) = (tier.name, significant(each, 2));
        finding.message += &format!(" The {name} tier keeps starting processes{place}: {each} for each request.");
        let remedy = match tier.is_backend {
            true => {
                format!("Keep the application's connections to the {name} tier open, in a pool that does not shrink.")
            }
            false => "If they are workers, keep them in a pool that does not shrink. If the application runs other programs, \
                      cache their results or use a library.".to_owned(),
        };
        finding.remedy = format!("{remedy} {}", finding.remedy);
    }
    finding
}

/// Adds the tier that used the most CPU time to a finding about the server that names no tier.
pub fn with_tier(view: &TrialView, mut finding: Finding) -> Finding {
    let names_one = view.tiers.iter().any(|tier| finding.message.contains(&format!("the {} tier", tier.name)));
    let is_named = names_one || matches!(finding.code, FindingCode::Generator | FindingCode::SaturatedTier);
    let used = view.tiers.iter().map(|tier| (tier.name, view.instances(tier).map(|copy| copy.used).sum()));
    if let Some((name, most)) = max_by_value(used, |&(_, used)| used).filter(|_| view.has_several_tiers() && !is_named)
    {
        let share = Share::of(most, view.tiers.iter().map(|tier| tier.used).sum());
        finding.message += &format!(" Of all tiers' CPU time, the {name} tier used the most, {share}.");
    }
    finding
}

/// The words ` in the app tier` for the tier that runs a function most, or nothing if there is only one tier.
pub fn in_tier(view: &TrialView, function: &FunctionCost) -> String {
    let profile = view.measured.profile.as_ref().and_then(known).filter(|_| view.has_several_tiers());
    let mut samples = BTreeMap::<&str, u64>::new();
    for (tier, frames, count) in profile.iter().flat_map(|profile| profile.stacks()) {
        if frames.last().is_some_and(|frame| frame.module == function.module && frame.name() == function.name) {
            *samples.entry(tier).or_default() += count;
        }
    }
    let most = samples.into_iter().max_by_key(|&(_, count)| count);
    most.map(|(tier, _)| format!(" in the {tier} tier")).unwrap_or_default()
}
