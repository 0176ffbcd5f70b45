//! The interface that the reader of each kind of recording implements.

use corewise_model::text::BadInput;
use jiff::Timestamp;

use crate::{ReadNotes, Record};

/// The requests of one file, roughly in time order.
pub(crate) trait RecordSource: Send {
    fn next(&mut self, notes: &mut ReadNotes) -> Result<Option<Record>, BadInput>;

    /// Whether the requests come in exact time order.
    fn is_ordered(&self) -> bool {
        false
    }

    /// A hint that nothing before `time` is needed, so the reader may skip it.
    fn seek(&mut self, _time: Timestamp) {}
}
