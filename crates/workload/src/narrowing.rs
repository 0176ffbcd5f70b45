//! Narrows a workload to one request class, so that the class's cost can be measured.

use std::collections::BTreeMap;

use corewise_model::units::Share;

use crate::browsing::Browsing;
use crate::page::{Page, Script};
use crate::pick::Pick;
use crate::recording::Methods;
use crate::step::Step;
use crate::{Requests, Traffic, Visits, Workload};

/// A read that needs other requests before it is sent this often in a row, so that their cost does not hide its own.
const REPEATS: usize = 4;

impl Workload {
    /// Each class's share of its requests. Empty if it cannot be narrowed to one class.
    pub fn class_shares(&self) -> BTreeMap<String, Share> {
        let (steps, weighted): (_, Vec<(usize, f64)>) = match &self.traffic {
            Traffic::Requests(Requests { steps, pick }) => {
                (steps, pick.shares(steps.len()).into_iter().enumerate().collect())
            }
            Traffic::Visits(Visits { browsing: Browsing::Scripts { steps, scripts, pick }, .. }) => {
                let each = scripts.iter().zip(pick.shares(scripts.len()));
                let sent = each.flat_map(|(script, share)| {
                    script.iter().flat_map(|page| &page.steps).map(move |&step| (step, share))
                });
                (steps, sent.collect())
            }
            _ => return BTreeMap::new(),
        };
        let (whole, mut shares) = (weighted.iter().map(|(_, weight)| weight).sum::<f64>(), BTreeMap::<_, Share>::new());
        for (step, weight) in weighted {
            shares.entry(steps[step].class.clone()).or_default().0 += weight / whole;
        }
        shares
    }

    /// Its traffic with only the requests of `class`, and those that they may need. None if it has no such request.
    pub(crate) fn narrowed_to(&self, class: &str) -> Option<Traffic> {
        match &self.traffic {
            Traffic::Requests(Requests { steps, pick }) => {
                let shares = steps.iter().zip(pick.shares(steps.len()));
                let weights = Vec::from_iter(shares.map(|(step, share)| if step.class == class { share } else { 0.0 }));
                let has_any = weights.iter().any(|&weight| weight > 0.0);
                has_any.then(|| Traffic::Requests(Requests { steps: steps.clone(), pick: Pick::ByWeight(weights) }))
            }
            Traffic::Visits(visits @ Visits { browsing: Browsing::Scripts { steps, scripts, pick }, .. }) => {
                let weighted = scripts.iter().zip(pick.shares(scripts.len()));
                let (scripts, weights): (Vec<_>, _) =
                    weighted.filter_map(|(script, share)| Some((narrowed(script, steps, class)?, share))).unzip();
                let has_any = !scripts.is_empty();
                let browsing = Browsing::Scripts { steps: steps.clone(), scripts, pick: Pick::ByWeight(weights) };
                has_any.then(|| Traffic::Visits(Visits { browsing, ..visits.clone() }))
            }
            _ => None,
        }
    }
}

/// A visit that ends with its last request of the class, and skips the reads of other classes that capture nothing. No write
/// is sent more often in a visit than the script says.
fn narrowed(script: &Script, steps: &[Step], class: &str) -> Option<Script> {
    let is_wanted = |step: &usize| steps[*step].class == class;
    let is_read = |step: &usize| Methods::Safe.allow(&steps[*step].method.to_string());
    let once = Vec::from_iter(script.iter().take_while(|page| !page.begins_repeat));
    let last = once.iter().rposition(|page| page.steps.iter().any(is_wanted))?;
    let needed = |page: &&Page| {
        let is_needed = |step: &usize| is_wanted(step) || !is_read(step) || !steps[*step].captures.is_empty();
        let steps = Vec::from_iter(page.steps.iter().copied().filter(is_needed));
        (!steps.is_empty()).then(|| Page::of(steps))
    };
    let mut pages = Vec::from_iter(once[..=last].iter().filter_map(needed));
    let all_steps = || pages.iter().flat_map(|page| &page.steps);
    if all_steps().all(|step| is_wanted(step) && is_read(step)) {
        // As many requests share a connection as in the script, each time with new values.
        let times = script.iter().map(|page| page.steps.len()).sum::<usize>() / all_steps().count();
        let mut again = pages.clone();
        again[0].begins_repeat = true;
        (1..times).for_each(|_| pages.extend(again.clone()));
    } else if let Some(last) = pages.last().filter(|page| page.steps.iter().all(is_read)).cloned() {
        pages.extend(std::iter::repeat_n(last, REPEATS - 1));
    }
    pages[0].setup = script[0].setup;
    Some(pages)
}

#[cfg(test)]
mod tests {
    use corewise_model::units::Span;

    use super::*;
    use crate::file::{ParseContext, parse};

    #[test]
    fn a_visit_keeps_only_the_writes_and_captures_that_come_before_the_class() {
        let text = "[[visit]]\npage = [{ class = 'list', path = '/', embedded = ['/a.css'] }, \
                    { class = 'form', path = '/f', capture.t = { header = 'T' } }, \
                    { class = 'buy', path = '/b', body = 'x' }, { class = 'receipt', path = '/r/{{t}}' }]";
        let context = ParseContext {
            folder: "".as_ref(),
            environment: &|_| None,
            default_think: Span::default(),
            sends_messages: false,
        };
        let workload = parse("w.toml", text.as_bytes(), &context).unwrap().workload;
        let sent = |class| {
            let Some(Traffic::Visits(Visits { browsing: Browsing::Scripts { steps, scripts, .. }, .. })) =
                workload.narrowed_to(class)
            else {
                return String::new();
            };
            Vec::from_iter(scripts[0].iter().flat_map(|page| &page.steps).map(|&step| &*steps[step].class)).join(" ")
        };
        assert_eq!([sent("list"), sent("buy"), sent("none")], ["list list list list list", "form buy", ""]);
        assert_eq!(sent("embedded"), ["embedded"; 5].join(" "));
        assert_eq!(sent("receipt"), "form buy receipt receipt receipt receipt");
    }
}
