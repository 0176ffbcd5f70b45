//! Names the tier that a finding is about, where a stack has several.

use std::collections::BTreeMap;

use corewise_model::finding::{Finding, FindingCode};
use corewise_model::profile_costs::FunctionCost;
use corewise_model::units::Share;

use super::view::{TrialView, known, max_by_value};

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
