//! Finds the knee of the scaling curve, where more cores stop paying off, and the hardware boundary crossed there.

use std::collections::BTreeSet;

use corewise_model::placement::{Core, PlacementPlan};
use corewise_model::results::scale::{Boundary, Knee, ScalePoint};

/// A step is the knee if its cores certainly bring less than this share of what the earlier cores brought.
const MIN_MARGINAL_EFFICIENCY: f64 = 0.75;

/// `plans` holds the placement of each point.
pub fn find(points: &[ScalePoint], plans: &[Option<&PlacementPlan>]) -> Option<Knee> {
    points.windows(2).zip(plans.windows(2)).find_map(|step| {
        let ([from, to], [before, after]) = step else { return None };
        let growth = to.speedup?.ratio_to(from.speedup?)?;
        let marginal = growth.map(|growth| (growth - 1.0) / (to.size / from.size - 1.0));
        let boundary = before.zip(*after).and_then(|(before, after)| crossed(before, after));
        let knee = || Knee { from: from.name.clone(), to: to.name.clone(), marginal, boundary };
        (marginal.high? < MIN_MARGINAL_EFFICIENCY).then(knee)
    })
}

fn crossed(before: &PlacementPlan, after: &PlacementPlan) -> Option<Boundary> {
    let spans_more = |domain: fn(&Core) -> Option<i64>| {
        let spanned = |plan: &PlacementPlan| plan.server_cores().map(domain).collect::<BTreeSet<_>>().len();
        spanned(after) > spanned(before)
    };
    let boundaries = [
        (Boundary::Generator, before.shared.is_empty() && !after.shared.is_empty()),
        (Boundary::Socket, spans_more(|core| Some(core.package.into()))),
        (Boundary::Node, spans_more(|core| core.node?.try_into().ok())),
        (Boundary::Cache, spans_more(|core| core.cache?.try_into().ok())),
    ];
    boundaries.into_iter().find_map(|(boundary, crossed)| crossed.then_some(boundary))
}
