//! Requests that are put together as they leave, and whose answers are looked at.

use corewise_model::measurement::Fault;
use memchr::memmem;

use crate::cookies::Jar;
use crate::request::Request;
use crate::text::Text;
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
    /// The text that the response must contain, with its values filled in.
    expected: Vec<u8>,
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
            self.all.push(Exchange { wire, request: Request::default(), kept: Vec::new(), expected: Vec::new() });
            self.all.len() - 1
        });
        let exchange = &mut self.all[ticket];
        let mut bytes = std::mem::take(&mut exchange.request.bytes);
        let value = |slot, how, out: &mut Vec<u8>| dealer.write(hand, slot, how, out);
        wires[wire].write(&mut bytes, &mut self.scratch, jar, value);
        exchange.expected.clear();
        wires[wire].contains.iter().for_each(|text| text.write(&mut exchange.expected, &value));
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
        let holds = (self.expected.is_empty() || memmem::find(&self.kept, &self.expected).is_some())
            && wire.content.is_none_or(|content| content.matches(&self.kept));
        holds.then_some(()).ok_or(Fault::Content)
    }

    /// Puts the captured values in the hand. The text of those from headers is there already, if they came.
    pub fn capture(&self, wire: &Wire, dealer: &Dealer, hand: &mut Hand) -> Result<(), Fault> {
        for capture in &wire.captures {
            let page = self.request.bytes.split(|&byte| byte == b' ').nth(1).unwrap_or_default();
            let header = hand.captured_mut(capture.index).take();
            let fill = |key: &Text| {
                let mut filled = Vec::new();
                key.write(&mut filled, &|slot, how, out| dealer.write(hand, slot, how, out));
                filled
            };
            let value = capture.find(page, header, &self.kept, fill).ok_or(Fault::Content)?;
            *hand.captured_mut(capture.index) = Some(value);
        }
        Ok(())
    }
}
