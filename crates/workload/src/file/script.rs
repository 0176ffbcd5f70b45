//! Validates a TOML workload and turns it into steps. Each error names its line.

use std::collections::BTreeMap;

use corewise_model::text::{BadInput, parse_toml};
use corewise_model::{FORMAT_VERSION, refuse};
use toml::Spanned;

use super::input::{ParseContext, check_request_count, line_at, read};
use super::names::{Names, columns_used};
use super::schema::{Document, Embedded, Headers, Per, Request, Unit, Value, ValueOrder, Visit};
use super::table;
use crate::browsing::Browsing;
use crate::capture::{Capture, Extractor};
use crate::interpolation::{Encoding, Interpolated, ValueRef, is_json_number};
use crate::page::{Page, Script, ThinkTime};
use crate::pick::Pick;
use crate::step::{ALL, Step};
use crate::values::{self, ValueSet, Variable};
use crate::{PAGE, Requests, Traffic, Visits};

struct Builder<'a> {
    text: &'a str,
    shared_headers: &'a Headers,
    names: Names<'a>,
    steps: Vec<Step>,
    attachments: &'a mut Vec<(String, Vec<u8>)>,
}

pub fn parse(
    text: &str,
    context: &ParseContext,
    variables: &mut Vec<Variable>,
    attachments: &mut Vec<(String, Vec<u8>)>,
) -> Result<Traffic, BadInput> {
    let version = text.parse::<toml::Table>().ok().and_then(|table| table.get("format_version")?.as_integer());
    if let Some(version) = version.filter(|&version| version > FORMAT_VERSION.into()) {
        return refuse!("format version {version} needs a newer corewise");
    }
    let document: Document = parse_toml(text)?;
    let names = Names { context, known: Vec::new() };
    let mut builder = Builder { text, shared_headers: &document.headers, names, steps: Vec::new(), attachments };
    let declared: Vec<_> = document.values.keys().map(String::as_str).collect();
    for (name, value) in &document.values {
        let variable = builder.variable(name, value.get_ref(), variables.len(), &declared);
        variables.push(builder.at(value, variable)?);
    }
    match (&document.request[..], &document.visit[..], &document.unit) {
        ([], [], _) => refuse!("it needs a [[request]] or a [[visit]]"),
        (_, [], Some(unit)) => builder.at(unit, refuse!("unit goes with [[visit]]; requests count in requests/s")),
        (requests, [], _) => builder.requests(requests).map(Traffic::Requests),
        ([], visits, unit) => builder.visits(visits, unit.as_ref().map(|unit| *unit.get_ref())).map(Traffic::Visits),
        (_, [visit, ..], _) => builder.at(visit, refuse!("use [[request]] or [[visit]], not both")),
    }
}

impl Builder<'_> {
    /// Adds the line of `place` to an error.
    fn at<T, U>(&self, place: &Spanned<U>, result: Result<T, BadInput>) -> Result<T, BadInput> {
        result.map_err(|cause| cause.within(format!("line {}", line_at(self.text.as_bytes(), place.span().start))))
    }

    /// Reads a file that the workload names, and gives its content to `parse`.
    fn attach<T>(&mut self, name: &str, parse: impl FnOnce(&[u8]) -> Result<T, BadInput>) -> Result<T, BadInput> {
        let bytes = read(&self.names.context.folder.join(name))?;
        let parsed = parse(&bytes).map_err(|cause| cause.within(name));
        self.attachments.push((name.to_owned(), bytes));
        parsed
    }

    /// An entry of `one_of`, which keeps its type and its digits.
    fn entry(&self, entry: &Spanned<toml::Value>, declared: &[&str]) -> Result<values::Value, BadInput> {
        let spelling = self.text.get(entry.span()).unwrap_or_default();
        let json = match entry.get_ref() {
            toml::Value::String(text) => {
                let text = self.names.entry(text, declared)?;
                let json = serde_json::Value::from(String::from_utf8_lossy(&text)).to_string();
                return Ok(values::Value { text, json: Some(json), target: None });
            }
            _ if is_json_number(spelling.as_bytes()) => spelling.to_owned(),
            toml::Value::Integer(number) => number.to_string(),
            toml::Value::Float(number) if number.is_finite() => number.to_string(),
            toml::Value::Boolean(on) => on.to_string(),
            _ => return refuse!("one_of takes text, numbers, true and false; put {spelling} in quotes"),
        };
        Ok(values::Value { text: json.clone().into_bytes(), json: Some(json), target: None })
    }

    fn variable(&mut self, name: &str, value: &Value, index: usize, declared: &[&str]) -> Result<Variable, BadInput> {
        let mut columns = vec![value_name(name)?.to_owned()];
        let set = match (value.range, &value.one_of, &value.csv) {
            (Some([first, last]), None, None) if first <= last => {
                ValueSet::Numbers { first, count: (last.abs_diff(first) as usize).saturating_add(1) }
            }
            (Some([first, last]), None, None) => return refuse!("write the lower end first: [{last}, {first}]"),
            (None, Some(list), None) if list.is_empty() => return refuse!("one_of needs a value at least"),
            (None, Some(list), None) => {
                ValueSet::List(list.iter().map(|entry| self.entry(entry, declared)).collect::<Result<_, _>>()?)
            }
            (None, None, Some(file)) => {
                let used = columns_used(self.text, name);
                let table = self.attach(file, |bytes| table::parse(bytes, &used))?;
                columns = table.columns.iter().map(|column| format!("{name}.{column}")).collect();
                ValueSet::Rows(table.rows)
            }
            _ => return refuse!("give '{name}' one of range, one_of and csv"),
        };
        let value_refs = (0..).map(|column| ValueRef::Drawn { variable: index, column });
        self.names.known.extend(columns.into_iter().zip(value_refs));
        let (in_turn, per_request) = (value.order == ValueOrder::InTurn, value.per == Per::Request);
        Ok(Variable { name: name.to_owned(), set, in_turn, per_request })
    }

    fn requests(mut self, requests: &[Spanned<Request>]) -> Result<Requests, BadInput> {
        for request in requests {
            self.at(request, only_on_pages(request.get_ref()))?;
            self.step(request.get_ref(), request)?;
        }
        let pick = self.pick(requests.iter().map(|request| &request.get_ref().weight))?;
        Ok(Requests { steps: self.steps, pick })
    }

    fn visits(mut self, visits: &[Spanned<Visit>], unit: Option<Unit>) -> Result<Visits, BadInput> {
        let drawn = self.names.known.len();
        let mut scripts = Vec::new();
        for visit in visits {
            self.names.known.truncate(drawn);
            let first = self.steps.len();
            match &visit.get_ref().page[..] {
                [] => return self.at(visit, refuse!("a visit needs a [[visit.page]]")),
                pages => scripts.push(pages.iter().map(|page| self.page(page)).collect::<Result<Script, _>>()?),
            }
            note_uses(&mut self.steps[first..]);
        }
        let pick = self.pick(visits.iter().map(|visit| &visit.get_ref().weight))?;
        Ok(Visits::new(Browsing::Scripts { steps: self.steps, scripts, pick }, unit != Some(Unit::Visits)))
    }

    fn pick<'w>(&self, weights: impl Iterator<Item = &'w Option<Spanned<f64>>>) -> Result<Pick, BadInput> {
        let checked = |weight: &Option<Spanned<f64>>| match weight {
            None => Ok(1.0),
            Some(weight) if (1e-9..=1e15).contains(weight.get_ref()) => Ok(*weight.get_ref()),
            Some(weight) => self.at(weight, refuse!("a weight is a number above 0, and at most 1e15")),
        };
        weights.map(checked).collect::<Result<_, _>>().map(Pick::ByWeight)
    }

    fn page(&mut self, place: &Spanned<Request>) -> Result<Page, BadInput> {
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
        let first = self.step(page, place)?;
        // Parse all captures before naming any, so that none can depend on another from the same response.
        let extractors = page.capture.values().map(|capture| self.at(capture, self.names.extractor(capture.get_ref())));
        for ((name, place), extractor) in page.capture.iter().zip(extractors.collect::<Result<Vec<_>, _>>()?) {
            let capture = self.capture(name, extractor);
            let capture = self.at(place, capture)?;
            self.steps[first].captures.push(capture);
        }
        for file in &page.embedded {
            let bare;
            let request = match file.get_ref() {
                Embedded::Request(request) => request,
                Embedded::Path(path) => {
                    bare = Request { path: Some(Spanned::new(file.span(), path.clone())), ..Request::default() };
                    &bare
                }
            };
            self.at(file, only_on_pages(request))?;
            if request.weight.is_some() || request.download {
                return self.at(file, refuse!("an embedded file has no weight and is no download"));
            }
            let step = self.step(request, file)?;
            if request.class.is_none() {
                self.steps[step].class = "embedded".to_owned();
            }
        }
        Ok(Page { think, ..Page::of((first..self.steps.len()).collect()) })
    }

    /// Binds `name` to a captured value for the rest of this visit.
    fn capture(&mut self, name: &str, from: Extractor<String>) -> Result<Capture<String>, BadInput> {
        let known = &mut self.names.known;
        let index = known.iter().filter(|(_, value_ref)| matches!(value_ref, ValueRef::Captured(_))).count();
        known.push((value_name(name)?.to_owned(), ValueRef::Captured(index)));
        let capture = Capture { index, from, is_link: false, may_be_null: false };
        capture.compiled().map(|_| capture)
    }

    /// Adds the step and returns its number.
    fn step<T>(&mut self, request: &Request, place: &Spanned<T>) -> Result<usize, BadInput> {
        let Some(path) = &request.path else { return self.at(place, refuse!("a request needs a path")) };
        let is_own = |name: &String| request.headers.keys().any(|own| own.eq_ignore_ascii_case(name));
        let given: Vec<_> =
            self.shared_headers.iter().filter(|(name, _)| !is_own(name)).chain(&request.headers).collect();
        let headers = given.iter().map(|(name, value)| self.at(value, self.names.header(name, &value.get_ref().0)));
        let headers = headers.collect::<Result<_, _>>()?;
        let content_type = given.iter().find(|(name, _)| name.eq_ignore_ascii_case("content-type"));
        let content_type = content_type.map(|(_, value)| value.get_ref().0.clone()).unwrap_or_default();
        let body = match (&request.body, &request.body_file) {
            (None, None) => None,
            (Some(body), None) => Some(self.at(body, self.names.body(body.get_ref(), &content_type))?),
            (None, Some(file)) => {
                let body = self.attach(file.get_ref(), |bytes| Ok(Interpolated::from(bytes)));
                Some(self.at(file, body)?)
            }
            (Some(_), Some(file)) => return self.at(file, refuse!("give body or body_file, not both")),
        };
        let usual_class = if request.download { "download" } else { ALL };
        let class = request.class.as_ref().map(|class| self.at(class, class_name(class.get_ref())));
        let contains = request.contains.as_ref().map(|text| self.at(text, self.names.plain(text.get_ref())));
        self.steps.push(Step {
            class: class.unwrap_or(Ok(usual_class))?.to_owned(),
            method: request.method.clone().map_or(if body.is_some() { "POST" } else { "GET" }.parse(), Ok)?,
            path: self.at(path, self.names.path(path.get_ref()))?,
            headers,
            body: body.unwrap_or_default(),
            is_download: request.download,
            statuses: request.status.clone(),
            contains: contains.transpose()?,
            ..Step::default()
        });
        check_request_count(self.steps.len()).map(|()| self.steps.len() - 1)
    }
}

/// Records in each capture of one visit how the later steps use its value.
fn note_uses(steps: &mut [Step]) {
    let mut uses = BTreeMap::<_, Vec<_>>::new();
    for (value_ref, encoding) in steps.iter().flat_map(Step::texts).flat_map(Interpolated::value_refs) {
        if let ValueRef::Captured(index) = value_ref {
            uses.entry(index).or_default().push(encoding);
        }
    }
    for capture in steps.iter_mut().flat_map(|step| &mut step.captures) {
        let Some(uses) = uses.get(&capture.index) else { continue };
        capture.is_link = uses.contains(&Encoding::Target);
        capture.may_be_null = uses.iter().all(|&encoding| encoding == Encoding::JsonValue);
    }
}

fn only_on_pages(request: &Request) -> Result<(), BadInput> {
    let given = [
        ("think", request.think.is_some()),
        ("mean_think", request.mean_think.is_some()),
        ("embedded", !request.embedded.is_empty()),
        ("capture", !request.capture.is_empty()),
    ];
    given.iter().find(|(_, is_given)| *is_given).map_or(Ok(()), |(key, _)| refuse!("{key} goes with a [[visit.page]]"))
}

fn is_word(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-'))
}

fn value_name(name: &str) -> Result<&str, BadInput> {
    match name {
        "env" => refuse!("'env' stands for the environment; name the value otherwise"),
        _ if is_word(name) => Ok(name),
        _ => refuse!("{name:?} cannot name a value; use letters, digits, _ and -"),
    }
}

fn class_name(name: &str) -> Result<&str, BadInput> {
    match name {
        PAGE => refuse!("'{PAGE}' is the class of whole pages; name this one otherwise"),
        _ if is_word(name) && name.starts_with(char::is_alphabetic) => Ok(name),
        _ => refuse!("{name:?} cannot name a class; start with a letter, and use letters, digits, _ and -"),
    }
}
