//! How many servers a target load takes, and the tiers that they would share.

use corewise_model::load::LoadUnit;
use corewise_model::results::Capacity;
use corewise_model::results::sizing::{SharedTier, Sizing};
use corewise_model::units::{Share, readable_number};
use corewise_model::verdict::Verdict;

use crate::format::{approximate, plural};
use crate::interval::with_unit;
use crate::summary::{Summary, labelled};

pub fn summary(sizing: Sizing, capacity: &Capacity, shared: &[SharedTier]) -> Summary {
    let Sizing { target_load, headroom, machines, cpus } = sizing;
    let at_most = if capacity.interval.high.is_none() && machines > 1 { "at most " } else { "" };
    let size = cpus.map(|cpus| format!(", of {} each", plural(cpus, "CPU"))).unwrap_or_default();
    let load = with_unit(&readable_number(target_load), capacity.unit);
    let headline = format!("For {load}, plan on {at_most}{}{size}", plural(machines, "such server"));
    let low = with_unit(&approximate(capacity.interval.low), capacity.unit);
    let mut explanation =
        vec![format!("That goes by the low end of the capacity, {low}, {}.", with_headroom(headroom))];
    explanation.extend((machines > 1 && shared.is_empty()).then(|| {
        "It assumes that they share nothing. No backend tier was measured, so a shared database may fill first."
            .to_owned()
    }));
    let tiers =
        shared.iter().map(|tier| ("Shared tier", shared_tier(tier, sizing.target_load, headroom, capacity.unit)));
    let holds = shared.iter().all(|tier| cpus_needed(tier, target_load, headroom) <= tier.cpus as f64);
    let tone = if holds { Verdict::Pass } else { Verdict::Invalid };
    Summary { explanation, facts: labelled(tiers), ..Summary::new(tone, headline) }
}

pub fn with_headroom(headroom: Share) -> String {
    match headroom {
        Share(0.0) => "with no headroom".to_owned(),
        _ => format!("with {headroom} of it kept as headroom"),
    }
}

fn cpus_needed(tier: &SharedTier, target_load: f64, headroom: Share) -> f64 {
    (target_load / (1.0 - headroom.0) / tier.fills_at * tier.cpus as f64).ceil()
}

/// When a tier fills, and what that means for the target load.
pub fn shared_tier(tier: &SharedTier, target_load: f64, headroom: Share, unit: LoadUnit) -> String {
    let (load, needed) = (with_unit(&approximate(tier.fills_at), unit), cpus_needed(tier, target_load, headroom));
    let verdict = match needed > tier.cpus as f64 {
        true => format!("For the target it needs {} or more", plural(needed as u64, "CPU")),
        false => "That is enough for the target".to_owned(),
    };
    let cpus = plural(tier.cpus, "CPU");
    format!("{} fills {cpus} at about {load}. {verdict}; its locks or its disk may stop it sooner", tier.name)
}
