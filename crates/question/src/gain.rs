//! Which functions cost more per request on many cores than on few, and who calls them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use corewise_model::measurement::Measurement;
use corewise_model::profile::StackFrame;
use corewise_model::profile_costs::{Caller, FunctionCost, ProfileCosts, SampledCost};
use corewise_model::units::Share;

const MAX_FUNCTIONS: usize = 20;
const MAX_CALLERS: usize = 3;

/// The samples in which a function was the innermost frame.
#[derive(Default)]
struct SelfSamples<'a> {
    samples: u64,
    callers: BTreeMap<&'a str, u64>,
}

/// The functions with a potential gain, largest first, then the costliest of the rest. Any two deployments can stand
/// for `few` and `many`. Without `few` there are no gains. Empty if `many` has no profile.
pub fn functions(few: Option<&Measurement>, many: &Measurement) -> Vec<FunctionCost> {
    let Some(many) = ProfileCosts::of(many) else { return Vec::new() };
    let few = few.and_then(ProfileCosts::of).filter(|few| few.is_comparable_to(&many));
    let (before, after) = (few.map(self_samples).unwrap_or_default(), self_samples(many));
    let whole = many.per_request(many.profile.samples());
    let function = |(frame, own): (&&StackFrame, &SelfSamples)| {
        let earlier = before.get(frame).map_or(0, |own| own.samples);
        let rise = few.and_then(|few| many.change(own.samples, &few, earlier, after.len())).filter(|&rise| rise > 0.0);
        FunctionCost {
            name: frame.name(),
            module: frame.module.clone(),
            layer: frame.layer,
            // The function's rise in cost, as a share of the whole cost of a request.
            potential_gain: rise.zip(whole).map(|(rise, whole)| Share::of(rise, whole)),
            unit: many.profile.unit,
            few: few.map(|few| cost(few, earlier)),
            many: cost(many, own.samples),
            callers: callers(own),
        }
    };
    let mut functions: Vec<_> = after.iter().map(function).collect();
    let gain = |function: &FunctionCost| function.potential_gain.unwrap_or_default().0;
    functions.sort_by(|one, other| gain(other).total_cmp(&gain(one)).then(other.many.samples.cmp(&one.many.samples)));
    functions.truncate(MAX_FUNCTIONS);
    functions
}

fn self_samples(costs: ProfileCosts<'_>) -> BTreeMap<&StackFrame, SelfSamples<'_>> {
    let mut functions = BTreeMap::<_, SelfSamples>::new();
    for (_, frames, samples) in costs.profile.stacks() {
        let Some((&innermost, outer)) = frames.split_last() else { continue };
        let own = functions.entry(innermost).or_default();
        own.samples += samples;
        let caller = outer.iter().rfind(|frame| frame.is_application_function() && **frame != innermost);
        if let Some(caller) = caller.and_then(|frame| frame.function.as_deref()) {
            *own.callers.entry(caller).or_default() += samples;
        }
    }
    functions
}

fn cost(costs: ProfileCosts, samples: u64) -> SampledCost {
    SampledCost { samples, share: costs.share(samples), per_request: costs.per_request(samples) }
}

fn callers(own: &SelfSamples) -> Vec<Caller> {
    let mut callers = Vec::from_iter(&own.callers);
    callers.sort_by_key(|&(_, &samples)| Reverse(samples));
    let caller = |(name, &samples): (&&str, &u64)| Caller {
        name: (*name).to_owned(),
        share: Share::of(samples as f64, own.samples as f64),
    };
    callers.into_iter().take(MAX_CALLERS).map(caller).collect()
}
