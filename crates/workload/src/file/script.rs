//! Validates a TOML workload and turns it into steps. Each error names its line.

use std::collections::BTreeMap;
use std::mem;

use corewise_model::text::{BadInput, parse_toml};
use corewise_model::units::Span;
use corewise_model::{FORMAT_VERSION, refuse};
use toml::Spanned;

use super::builder::Builder;
use super::input::{ParseContext, check_request_count};
use super::names::Names;
use super::schema::{Document, Located, Request, TextOr, Unit, Visit};
use super::steps::Role;
use crate::browsing::Browsing;
use crate::interpolation::{Encoding, Interpolated, ValueRef};
use crate::page::{Page, Script, ThinkTime};
use crate::pick::Pick;
use crate::setup::{SharedSetup, UserSetup};
use crate::step::Step;
use crate::{Requests, Traffic, Visits, Workload};

const MIN_SETUP_PERIOD: Span = Span::from_millis(100);

pub fn parse(
    text: &str,
    context: &ParseContext,
    attachments: &mut Vec<(String, Vec<u8>)>,
) -> Result<Workload, BadInput> {
    let version = text.parse::<toml::Table>().ok().and_then(|table| table.get("format_version")?.as_integer());
    if let Some(version) = version.filter(|&version| version > FORMAT_VERSION.into()) {
        return refuse!("format version {version} needs a newer corewise");
    }
    let document: &Document = &parse_toml(text)?;
    let names = Names { context, known: Vec::new() };
    let mut builder = Builder { text, document, names, steps: Vec::new(), attachments };
    let (variables, mut setup) = (builder.variables()?, builder.shared_setup()?);
    let traffic = match (&document.request[..], &document.visit[..], &document.unit) {
        ([], [], _) => refuse!("it needs a [[request]] or a [[visit]]"),
        (_, [], Some(unit)) => builder.at(unit, refuse!("unit goes with [[visit]]; requests count in requests/s")),
        (requests, [], _) => builder.requests(requests).map(Traffic::Requests),
        ([], visits, unit) => builder.visits(visits, unit.as_ref().map(|unit| *unit.get_ref())).map(Traffic::Visits),
        (_, [visit, ..], _) => builder.at(visit, refuse!("use [[request]] or [[visit]], not both")),
    };
    let workload = Workload::new(traffic?, Span::default());
    note_uses(&mut setup.steps, &workload.steps());
    if !document.setup_again.is_empty() && setup.is_empty() && !workload.has_user_setups() {
        return refuse!("setup_again needs a [[setup]] or a [[visit.setup]] to run");
    }
    Ok(Workload { variables, setup, setup_again: document.setup_again.clone(), ..workload })
}

impl Builder<'_> {
    fn shared_setup(&mut self) -> Result<SharedSetup, BadInput> {
        let requests = &self.document.setup;
        for request in requests {
            if request.get_ref().every.is_some_and(|period| period < MIN_SETUP_PERIOD) {
                return self.at(request, refuse!("every must be at least {MIN_SETUP_PERIOD}"));
            }
            self.step(request.get_ref(), Role::SharedSetup, request)?;
        }
        for (_, value_ref) in &mut self.names.known {
            if let ValueRef::Captured(index) = *value_ref {
                *value_ref = ValueRef::Shared(index);
            }
        }
        let periods = || requests.iter().map(|request| request.get_ref().every);
        let again_from = periods().position(|period| period.is_some()).unwrap_or(0);
        Ok(SharedSetup { steps: mem::take(&mut self.steps), again_from, every: periods().flatten().min() })
    }

    fn requests(mut self, requests: &[Located<Request>]) -> Result<Requests, BadInput> {
        for request in requests {
            self.step(request.get_ref(), Role::Independent, request)?;
        }
        let pick = self.pick(requests.iter().map(|request| &request.get_ref().weight))?;
        Ok(Requests { steps: self.steps, pick })
    }

    fn visits(mut self, visits: &[Located<Visit>], unit: Option<Unit>) -> Result<Visits, BadInput> {
        let (known, pick) = (self.names.known.len(), self.pick(visits.iter().map(|visit| &visit.get_ref().weight))?);
        let (mut scripts, mut setups, mut pages) = (Vec::new(), Vec::new(), 0);
        for (visit, share) in visits.iter().zip(pick.shares(visits.len())) {
            self.names.known.truncate(known);
            let (setup, mut script) = self.visit(visit)?;
            pages += script.len();
            self.at(visit, check_request_count(pages))?;
            let share = share * script.len() as f64;
            script[0].setup =
                (!setup.is_empty()).then(|| self.add_setup(&mut setups, UserSetup { steps: setup, share }, &script));
            scripts.push(script);
        }
        let browsing = Browsing::Scripts { steps: self.steps, scripts, pick };
        setups.iter_mut().for_each(|setup| setup.share /= browsing.means().pages);
        Ok(Visits { setups, ..Visits::new(browsing, unit != Some(Unit::Visits)) })
    }

    /// The steps of its set-up, and its pages.
    fn visit(&mut self, place: &Located<Visit>) -> Result<(Vec<usize>, Script), BadInput> {
        let (Visit { setup, page: pages, repeat, .. }, first) = (place.get_ref(), self.steps.len());
        if pages.is_empty() {
            return self.at(place, refuse!("a visit needs a [[visit.page]]"));
        }
        let setup = setup.iter().map(|it| self.step(it.get_ref(), Role::UserSetup, it)).collect::<Result<_, _>>()?;
        let mut script = Script::new();
        for page in pages {
            let parsed = self.page(page)?;
            script.extend(std::iter::repeat_n(parsed, self.times(&page.get_ref().repeat, 1)?));
            self.at(page, check_request_count(script.len()))?;
        }
        note_uses(&mut self.steps[first..], &[]);
        let mut again = script.clone();
        again[0].begins_repeat = true;
        (1..self.times(repeat, script.len())?).for_each(|_| script.extend_from_slice(&again));
        Ok((setup, script))
    }

    /// How often so many `pages` run.
    fn times(&self, repeat: &Option<Located<u32>>, pages: usize) -> Result<usize, BadInput> {
        let Some(repeat) = repeat else { return Ok(1) };
        match *repeat.get_ref() as usize {
            0 => self.at(repeat, refuse!("repeat is the number of times, so it is 1 at least")),
            times => self.at(repeat, check_request_count(times * pages)).map(|()| times),
        }
    }

    /// Returns its index, which is that of an earlier one with the same requests if there is one.
    fn add_setup(&mut self, all: &mut Vec<UserSetup>, new: UserSetup, script: &Script) -> usize {
        let class = self.steps[script[0].steps[0]].class.clone();
        new.steps.iter().for_each(|&step| self.steps[step].class.clone_from(&class));
        let requests = |setup: &UserSetup| {
            Vec::from_iter(setup.steps.iter().map(|&step| Step { class: String::new(), ..self.steps[step].clone() }))
        };
        let index = all.iter().position(|other| requests(other) == requests(&new)).unwrap_or(all.len());
        match all.get_mut(index) {
            Some(same) => same.share += new.share,
            None => all.push(new),
        }
        index
    }

    fn pick<'w>(&self, weights: impl Iterator<Item = &'w Option<Located<f64>>>) -> Result<Pick, BadInput> {
        let checked = |weight: &Option<Located<f64>>| match weight {
            None => Ok(1.0),
            Some(weight) if (1e-9..=1e15).contains(weight.get_ref()) => Ok(*weight.get_ref()),
            Some(weight) => self.at(weight, refuse!("a weight is a number above 0, and at most 1e15")),
        };
        weights.map(checked).collect::<Result<_, _>>().map(Pick::ByWeight)
    }

    fn page(&mut self, place: &Located<Request>) -> Result<Page, BadInput> {
        let page = place.get_ref();
        let think = match (page.think, page.mean_think) {
            (Some(_), Some(_)) => return self.at(place, refuse!("give think or mean_think, not both")),
            (_, Some(mean)) => ThinkTime::Exponential(mean.as_secs_f64()),
            (time, _) => ThinkTime::Fixed(time.unwrap_or(self.names.context.default_think).as_secs_f64()),
        };
        if let Some(weight) = &page.weight {
            return self.at(weight, refuse!("a page has no weight; give it to the [[visit]]"));
        } else if page.download && !page.embedded.is_empty() {
            return self.at(place, refuse!("a download has no embedded files"));
        }
        let first = self.step(page, Role::Page, place)?;
        for file in &page.embedded {
            let bare;
            let request = match file.get_ref() {
                TextOr::Table(request) => request,
                TextOr::Text(path) => {
                    bare =
                        Request { path: Some(Located(Spanned::new(file.span(), path.clone()))), ..Request::default() };
                    &bare
                }
            };
            self.step(request, Role::Embedded, file)?;
        }
        Ok(Page { think, ..Page::of((first..self.steps.len()).collect()) })
    }
}

/// Records in each capture of `steps` how its value is used: by those steps, and as a shared value by `others`.
fn note_uses(steps: &mut [Step], others: &[Step]) {
    let mut uses = BTreeMap::<_, Vec<_>>::new();
    for (step, is_own) in steps.iter().map(|step| (step, true)).chain(others.iter().map(|step| (step, false))) {
        for (value_ref, encoding) in step.texts().flat_map(Interpolated::value_refs) {
            if let (ValueRef::Captured(index), true) | (ValueRef::Shared(index), false) = (value_ref, is_own) {
                uses.entry(index).or_default().push(encoding);
            }
        }
    }
    for capture in steps.iter_mut().flat_map(|step| &mut step.captures) {
        let Some(uses) = uses.get(&capture.index) else { continue };
        capture.is_link = uses.contains(&Encoding::Target);
        capture.may_be_null = uses.iter().all(|&encoding| encoding == Encoding::JsonValue);
    }
}
