//! The values that fill a request's text: drawn from a range or a table, or captured from an earlier answer.

use std::sync::Arc;

use rand_pcg::Pcg64Mcg;
use serde::{Deserialize, Serialize};

use crate::pick::Picker;
use crate::rows::Rows;
use crate::text::Encoding;
use crate::turns::Turns;

/// Where a value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Slot {
    Drawn { variable: usize, column: usize },
    Captured(usize),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Variable {
    pub(crate) name: String,
    pub(crate) stock: Stock,
    pub(crate) in_turn: bool,
    /// Whether a visit draws it again for each request.
    pub(crate) per_request: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Stock {
    Numbers { first: i64, count: usize },
    List(Vec<Value>),
    Rows(Rows),
}

/// A value whose origin may say more about it than its text does.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Value {
    pub text: Vec<u8>,
    /// Its spelling as a whole JSON value, if it has a type.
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
    fn picker(&self, turns: &Turns) -> Picker {
        let count = match &self.stock {
            Stock::Numbers { count, .. } => *count,
            Stock::List(values) => values.len(),
            Stock::Rows(rows) => rows.len(),
        };
        if self.in_turn { Picker::InTurn(turns.cursor(&self.name, count)) } else { Picker::Evenly { count } }
    }
}

/// One loop's draws.
#[derive(Clone)]
pub(crate) struct Dealer {
    variables: Arc<[Variable]>,
    pickers: Vec<Picker>,
}

/// The values of one visit or lone request.
#[derive(Default)]
pub(crate) struct Hand {
    drawn: Vec<Option<usize>>,
    captured: Vec<Option<Value>>,
}

impl Hand {
    pub fn clear(&mut self) {
        self.drawn.clear();
        self.captured.clear();
    }

    /// The place of a captured value.
    pub fn captured_mut(&mut self, index: usize) -> &mut Option<Value> {
        self.captured.resize(self.captured.len().max(index + 1), None);
        &mut self.captured[index]
    }
}

impl Dealer {
    pub fn new(variables: &[Variable], turns: &Turns) -> Self {
        Self { pickers: variables.iter().map(|variable| variable.picker(turns)).collect(), variables: variables.into() }
    }

    /// Draws those of a request's variables that the hand lacks, or that last for one request only.
    pub fn deal(&mut self, hand: &mut Hand, variables: &[usize], random: &mut Pcg64Mcg) {
        hand.drawn.resize(self.variables.len(), None);
        for &variable in variables {
            if hand.drawn[variable].is_none() || self.variables[variable].per_request {
                hand.drawn[variable] = Some(self.pickers[variable].next(random));
            }
        }
    }

    pub fn write(&self, hand: &Hand, slot: Slot, encoding: Encoding, out: &mut Vec<u8>) {
        match slot {
            Slot::Captured(index) => {
                hand.captured.get(index).into_iter().flatten().for_each(|it| it.write(encoding, out))
            }
            Slot::Drawn { variable, column } => {
                match (&self.variables[variable].stock, hand.drawn[variable].unwrap_or(0)) {
                    (Stock::Numbers { first, .. }, drawn) => {
                        let number = first.wrapping_add_unsigned(drawn as u64);
                        encoding.write(itoa::Buffer::new().format(number).as_bytes(), out);
                    }
                    (Stock::List(values), drawn) => values[drawn].write(encoding, out),
                    (Stock::Rows(rows), drawn) => encoding.write(rows.cell(drawn, column), out),
                }
            }
        }
    }
}
