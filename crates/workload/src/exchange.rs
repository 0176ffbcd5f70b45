//! Requests that are built at send time, or whose responses are inspected.

use corewise_model::failure::FailureCause;
use memchr::memmem;

use crate::cookies::CookieJar;
use crate::interpolation::{Encoding, Interpolated};
use crate::prepared_step::PreparedStep;
use crate::request::EncodedRequest;
use crate::values::{Bindings, ValueGenerator};

/// Checks and captures see this many bytes of a response body.
const MAX_BODY_BYTES: usize = 4 << 20;
/// An idle buffer is shrunk to this size, or a few large responses would in time enlarge them all.
const MAX_IDLE_BYTES: usize = 128 << 10;

#[derive(Default)]
pub struct Exchange {
    /// The index of its step.
    pub step: usize,
    pub encoded: EncodedRequest,
    /// The start of the response body.
    body: Vec<u8>,
    /// The text that the response must contain in one of two spellings: with its values as plain text, or as JSON.
    expected: [Vec<u8>; 2],
}

/// The exchanges in flight, by id. Their buffers are reused.
#[derive(Default)]
pub struct Exchanges {
    all: Vec<Exchange>,
    free: Vec<usize>,
    scratch: Vec<u8>,
}

impl Exchanges {
    pub fn begin(
        &mut self,
        steps: &[PreparedStep],
        step: usize,
        values: &ValueGenerator,
        bindings: &Bindings,
        jar: &CookieJar,
    ) -> usize {
        let id = self.free.pop().unwrap_or_else(|| {
            self.all.push(Exchange::default());
            self.all.len() - 1
        });
        let exchange = &mut self.all[id];
        let mut bytes = std::mem::take(&mut exchange.encoded.bytes);
        let value = |value_ref, encoding, out: &mut Vec<u8>| values.write(bindings, value_ref, encoding, out);
        steps[step].write(&mut bytes, &mut self.scratch, jar, value);
        for (expected, encoding) in exchange.expected.iter_mut().zip([Encoding::Plain, Encoding::JsonValue]) {
            expected.clear();
            let value = |value_ref, _, out: &mut Vec<u8>| value(value_ref, encoding, out);
            steps[step].contains.iter().for_each(|text| text.write(expected, &value));
        }
        (exchange.step, exchange.encoded) = (step, EncodedRequest { bytes, ..steps[step].encoded });
        id
    }

    pub fn get(&self, id: usize) -> &Exchange {
        &self.all[id]
    }

    pub fn append_body(&mut self, id: usize, bytes: &[u8]) {
        let Exchange { encoded, body, .. } = &mut self.all[id];
        if encoded.reads_content {
            body.extend_from_slice(&bytes[..bytes.len().min(MAX_BODY_BYTES - body.len())]);
        }
    }

    pub fn end(&mut self, id: usize) {
        self.all[id].body.clear();
        self.all[id].body.shrink_to(MAX_IDLE_BYTES);
        self.free.push(id);
    }
}

impl Exchange {
    pub fn check(&self, step: &PreparedStep, status: u16) -> Result<(), FailureCause> {
        step.check_status(status)?;
        let matches = self.expected.iter().any(|text| text.is_empty() || memmem::find(&self.body, text).is_some())
            && step.content.is_none_or(|content| content.matches(&self.body));
        matches.then_some(()).ok_or(FailureCause::Content)
    }

    /// Binds the captured values. Those from headers are in `bindings` already, as raw text.
    pub fn capture(
        &self,
        step: &PreparedStep,
        values: &ValueGenerator,
        bindings: &mut Bindings,
    ) -> Result<(), FailureCause> {
        for capture in &step.captures {
            let page = self.encoded.bytes.split(|&byte| byte == b' ').nth(1).unwrap_or_default();
            let header = bindings.captured_mut(capture.index).take();
            let fill = |key: &Interpolated| {
                let mut filled = Vec::new();
                key.write(&mut filled, &|value_ref, encoding, out| values.write(bindings, value_ref, encoding, out));
                filled
            };
            let value = capture.find(page, header, &self.body, fill).ok_or(FailureCause::Content)?;
            *bindings.captured_mut(capture.index) = Some(value);
        }
        Ok(())
    }
}
