//! Requests that are put together as they leave, and whose answers are looked at.

use corewise_model::measurement::Fault;
use memchr::memmem;
use serde_json::Value;

use crate::cookies::Jar;
use crate::request::Request;
use crate::step::Capture;
use crate::values::{Dealer, Hand};
use crate::wire::Wire;

/// Checks and captures see this much of an answer.
const MOST_KEPT: usize = 4 << 20;
/// A larger buffer is given back, or a few large answers would in time swell them all.
const MOST_IDLE: usize = 128 << 10;

pub struct Exchange {
    pub wire: usize,
    pub request: Request,
    kept: Vec<u8>,
}

/// Those under way, by their tickets. Their buffers are used again.
#[derive(Default)]
pub struct Exchanges {
    all: Vec<Exchange>,
    free: Vec<usize>,
    scratch: Vec<u8>,
}

impl Exchanges {
    pub fn begin(&mut self, wires: &[Wire], wire: usize, dealer: &Dealer, hand: &Hand, jar: &Jar) -> usize {
        let ticket = self.free.pop().unwrap_or_else(|| {
            self.all.push(Exchange { wire, request: wires[wire].request.clone(), kept: Vec::new() });
            self.all.len() - 1
        });
        let exchange = &mut self.all[ticket];
        let mut bytes = std::mem::take(&mut exchange.request.bytes);
        wires[wire].write(&mut bytes, &mut self.scratch, jar, |slot, how, out| dealer.write(hand, slot, how, out));
        (exchange.wire, exchange.request) = (wire, Request { bytes, ..wires[wire].request });
        ticket
    }

    pub fn get(&self, ticket: usize) -> &Exchange {
        &self.all[ticket]
    }

    pub fn keep(&mut self, ticket: usize, bytes: &[u8]) {
        let Exchange { request, kept, .. } = &mut self.all[ticket];
        if request.reads_content {
            kept.extend_from_slice(&bytes[..bytes.len().min(MOST_KEPT - kept.len())]);
        }
    }

    pub fn end(&mut self, ticket: usize) {
        self.all[ticket].kept.clear();
        self.all[ticket].kept.shrink_to(MOST_IDLE);
        self.free.push(ticket);
    }
}

impl Exchange {
    pub fn check(&self, wire: &Wire, status: u16) -> Result<(), Fault> {
        wire.check_status(status)?;
        let holds = wire.contains.as_ref().is_none_or(|text| memmem::find(&self.kept, text.as_bytes()).is_some())
            && wire.content.is_none_or(|content| content.matches(&self.kept));
        holds.then_some(()).ok_or(Fault::Content)
    }

    /// Takes the values that come from the content. Those from headers are in the hand already, if they came.
    pub fn capture(&self, wire: &Wire, hand: &mut Hand) -> Result<(), Fault> {
        for (index, capture) in &wire.captures {
            match capture {
                Capture::Header(_) => _ = hand.captured(*index).ok_or(Fault::Content)?,
                Capture::Regex(regex) => {
                    let groups = regex.captures(&self.kept).ok_or(Fault::Content)?;
                    let found = groups.get(usize::from(groups.len() > 1)).ok_or(Fault::Content)?;
                    hand.capture(*index, found.as_bytes());
                }
                Capture::Json(pointer) => {
                    let document: Value = serde_json::from_slice(&self.kept).map_err(|_| Fault::Content)?;
                    match document.pointer(pointer) {
                        None | Some(Value::Null) => return Err(Fault::Content),
                        Some(Value::String(text)) => hand.capture(*index, text.as_bytes()),
                        Some(other) => hand.capture(*index, other.to_string().as_bytes()),
                    }
                }
            }
        }
        Ok(())
    }
}
