//! The values that are interpolated into requests: drawn from a range, list or table, made up on the spot, or captured
//! from an earlier response.

use std::io::Write;
use std::sync::Arc;

use corewise_model::choice;
use corewise_model::failure::Halt;
use jiff::Timestamp;
use rand::RngExt;
use rand_pcg::Pcg64Mcg;
use serde::{Deserialize, Serialize};

use crate::interpolation::{Encoding, ValueRef};
use crate::pick::Picker;
use crate::rows::Rows;
use crate::sequences::Sequences;

choice! {
    #[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename_all = "snake_case"))]
    pub enum ValueOrder("order") {
        Random = "random",
        /// None repeats until all are used.
        InTurn = "in_turn",
        /// In turn, and the run ends with an error when all are used.
        Once = "once",
    }
}

choice! {
    #[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename_all = "snake_case"))]
    pub enum TimeFormat("format of a time") {
        /// Seconds since 1970.
        Unix = "unix",
        /// Milliseconds since 1970.
        UnixMs = "unix_ms",
        /// 2026-03-01T14:00:00.000Z
        Rfc3339 = "rfc3339",
        /// 2026-03-01
        Date = "date",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Variable {
    pub(crate) name: String,
    pub(crate) set: ValueSet,
    pub(crate) order: ValueOrder,
    /// Whether a visit draws it again for each request.
    pub(crate) per_request: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum ValueSet {
    Numbers {
        first: i64,
        count: usize,
    },
    List(Vec<Value>),
    Rows(Rows),
    Uuid,
    /// So many random letters.
    Text(usize),
    Time(TimeFormat),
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

impl ValueSet {
    /// How many values it has. None for one whose values are made up.
    pub fn count(&self) -> Option<usize> {
        match self {
            Self::Numbers { count, .. } => Some(*count),
            Self::List(values) => Some(values.len()),
            Self::Rows(rows) => Some(rows.len()),
            Self::Uuid | Self::Text(_) | Self::Time(_) => None,
        }
    }

    /// `drawn` is an index, random bits, or a time in milliseconds.
    fn write(&self, drawn: u128, column: usize, encoding: Encoding, out: &mut Vec<u8>) {
        let mut number = |number: i64| encoding.write(itoa::Buffer::new().format(number).as_bytes(), out);
        match self {
            Self::Numbers { first, .. } => number(first.wrapping_add_unsigned(drawn as u64)),
            Self::Time(TimeFormat::Unix) => number(drawn as i64 / 1000),
            Self::Time(TimeFormat::UnixMs) => number(drawn as i64),
            Self::Time(format) => {
                let pattern = if *format == TimeFormat::Date { "%F" } else { "%FT%T%.3fZ" };
                let time = Timestamp::from_millisecond(drawn as i64).unwrap_or_default();
                encoding.write(time.strftime(pattern).to_string().as_bytes(), out);
            }
            Self::List(values) => values[drawn as usize].write(encoding, out),
            Self::Rows(rows) => encoding.write(rows.cell(drawn as usize, column), out),
            Self::Uuid => encoding.write(&uuid(drawn), out),
            Self::Text(length) => {
                let mut random = Pcg64Mcg::new(drawn);
                encoding.write(&Vec::from_iter((0..*length).map(|_| random.random_range(b'a'..=b'z'))), out);
            }
        }
    }
}

/// A UUID of version 4 (RFC 9562).
fn uuid(random: u128) -> [u8; 36] {
    let bits = random & !(0xf << 76 | 0b11 << 62) | 4 << 76 | 0b10 << 62;
    let [a, b, c, d] = [96, 80, 64, 48].map(|shift| (bits >> shift) as u32);
    let (b, c, d, e, mut text) = (b as u16, c as u16, d as u16, bits as u64 & 0xffff_ffff_ffff, [0; 36]);
    _ = write!(&mut text[..], "{a:08x}-{b:04x}-{c:04x}-{d:04x}-{e:012x}");
    text
}

/// Draws the values of a workload's variables for one event loop.
pub(crate) struct ValueGenerator {
    variables: Arc<[Variable]>,
    pickers: Vec<Picker>,
    /// For UUIDs and text. It does not follow the run's seed, since a database outlives a run.
    unique: Pcg64Mcg,
}

/// The values that are bound for one visit or independent request.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Bindings {
    drawn: Vec<Option<u128>>,
    captured: Vec<Option<Value>>,
}

impl Bindings {
    pub fn clear(&mut self) {
        self.drawn.clear();
        self.captured.clear();
    }

    pub fn captured(&self, index: usize) -> Option<&Value> {
        self.captured.get(index)?.as_ref()
    }

    pub fn set_captured(&mut self, index: usize, value: Option<Value>) {
        self.captured.resize(self.captured.len().max(index + 1), None);
        self.captured[index] = value;
    }
}

impl ValueGenerator {
    pub fn new(variables: &[Variable], sequences: &Sequences) -> Self {
        let picker = |Variable { name, set, order, .. }: &Variable| match (order, set.count().unwrap_or(1)) {
            (ValueOrder::Random, count) => Picker::Evenly { count },
            (ValueOrder::InTurn, count) => Picker::InTurn(sequences.cursor(name, count)),
            (ValueOrder::Once, _) => Picker::InTurn(sequences.cursor(name, usize::MAX)),
        };
        let pickers = variables.iter().map(picker).collect();
        Self { variables: variables.into(), pickers, unique: Pcg64Mcg::new(rand::random()) }
    }

    /// One for another event loop, which makes up other values.
    pub fn for_another_loop(&self) -> Self {
        Self { variables: self.variables.clone(), pickers: self.pickers.clone(), unique: Pcg64Mcg::new(rand::random()) }
    }

    /// Draws each of a request's `variables` that is not yet bound, or that lasts for one request only.
    pub fn draw(&mut self, bindings: &mut Bindings, variables: &[usize], random: &mut Pcg64Mcg) -> Result<(), Halt> {
        bindings.drawn.resize(self.variables.len(), None);
        for &index in variables {
            let Variable { name, set, per_request, .. } = &self.variables[index];
            if bindings.drawn[index].is_none() || *per_request {
                bindings.drawn[index] = Some(match (set, set.count()) {
                    (ValueSet::Time(_), _) => Timestamp::now().as_millisecond() as u128,
                    (_, None) => self.unique.random(),
                    (_, Some(count)) => match self.pickers[index].next(random) {
                        drawn if drawn < count => drawn as u128,
                        _ => return Err(Halt::ValuesUsedUp { name: name.clone(), count }),
                    },
                });
            }
        }
        Ok(())
    }

    /// `shared` has what the set-up for all users has captured.
    pub fn write(&self, own: &Bindings, shared: &Bindings, value_ref: ValueRef, encoding: Encoding, out: &mut Vec<u8>) {
        match value_ref {
            ValueRef::Captured(index) => own.captured(index).into_iter().for_each(|it| it.write(encoding, out)),
            ValueRef::Shared(index) => shared.captured(index).into_iter().for_each(|it| it.write(encoding, out)),
            ValueRef::Drawn { variable, column } => {
                self.variables[variable].set.write(own.drawn[variable].unwrap_or(0), column, encoding, out);
            }
        }
    }
}
