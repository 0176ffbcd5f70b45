//! The values that are interpolated into requests: drawn from a range, list or table, or captured from an earlier
//! response.

use std::sync::Arc;

use rand_pcg::Pcg64Mcg;
use serde::{Deserialize, Serialize};

use crate::interpolation::{Encoding, ValueRef};
use crate::pick::Picker;
use crate::rows::Rows;
use crate::sequences::Sequences;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Variable {
    pub(crate) name: String,
    #[serde(rename = "stock")]
    pub(crate) set: ValueSet,
    pub(crate) in_turn: bool,
    /// Whether a visit draws it again for each request.
    pub(crate) per_request: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum ValueSet {
    Numbers { first: i64, count: usize },
    List(Vec<Value>),
    Rows(Rows),
}

/// A value's text, with the other forms that its source gave it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Value {
    pub text: Vec<u8>,
    /// The value as JSON, if it has a type.
    pub json: Option<String>,
    /// The path and query that it leads to, if it is a link that was found on a page.
    pub target: Option<String>,
}

impl Value {
    pub fn untyped(text: &[u8]) -> Self {
        Self { text: text.to_vec(), ..Self::default() }
    }

    fn write(&self, encoding: Encoding, out: &mut Vec<u8>) {
        match (encoding, &self.json, &self.target) {
            (Encoding::JsonValue, Some(ready), _) | (Encoding::Target, _, Some(ready)) => out.extend(ready.as_bytes()),
            _ => encoding.write(&self.text, out),
        }
    }
}

impl Variable {
    fn picker(&self, sequences: &Sequences) -> Picker {
        let count = match &self.set {
            ValueSet::Numbers { count, .. } => *count,
            ValueSet::List(values) => values.len(),
            ValueSet::Rows(rows) => rows.len(),
        };
        if self.in_turn { Picker::InTurn(sequences.cursor(&self.name, count)) } else { Picker::Evenly { count } }
    }
}

/// Draws the values of a workload's variables for one event loop.
#[derive(Clone)]
pub(crate) struct ValueGenerator {
    variables: Arc<[Variable]>,
    pickers: Vec<Picker>,
}

/// The values that are bound for one visit or independent request.
#[derive(Default)]
pub(crate) struct Bindings {
    drawn: Vec<Option<usize>>,
    captured: Vec<Option<Value>>,
}

impl Bindings {
    pub fn clear(&mut self) {
        self.drawn.clear();
        self.captured.clear();
    }

    pub fn captured_mut(&mut self, index: usize) -> &mut Option<Value> {
        self.captured.resize(self.captured.len().max(index + 1), None);
        &mut self.captured[index]
    }
}

impl ValueGenerator {
    pub fn new(variables: &[Variable], sequences: &Sequences) -> Self {
        let pickers = variables.iter().map(|variable| variable.picker(sequences)).collect();
        Self { variables: variables.into(), pickers }
    }

    /// Draws each of a request's `variables` that is not yet bound, or that lasts for one request only.
    pub fn draw(&mut self, bindings: &mut Bindings, variables: &[usize], random: &mut Pcg64Mcg) {
        bindings.drawn.resize(self.variables.len(), None);
        for &variable in variables {
            if bindings.drawn[variable].is_none() || self.variables[variable].per_request {
                bindings.drawn[variable] = Some(self.pickers[variable].next(random));
            }
        }
    }

    pub fn write(&self, bindings: &Bindings, value_ref: ValueRef, encoding: Encoding, out: &mut Vec<u8>) {
        match value_ref {
            ValueRef::Captured(index) => {
                bindings.captured.get(index).into_iter().flatten().for_each(|it| it.write(encoding, out))
            }
            ValueRef::Drawn { variable, column } => {
                match (&self.variables[variable].set, bindings.drawn[variable].unwrap_or(0)) {
                    (ValueSet::Numbers { first, .. }, drawn) => {
                        let number = first.wrapping_add_unsigned(drawn as u64);
                        encoding.write(itoa::Buffer::new().format(number).as_bytes(), out);
                    }
                    (ValueSet::List(values), drawn) => values[drawn].write(encoding, out),
                    (ValueSet::Rows(rows), drawn) => encoding.write(rows.cell(drawn, column), out),
                }
            }
        }
    }
}
