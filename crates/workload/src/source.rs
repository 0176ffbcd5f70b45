//! The seam between a workload and the generator. A source may be a fixed mix, visitors who think between pages, or a
//! recording read as it goes: the generator only asks what is due next, and says what became of it.

use std::io;
use std::time::Duration;

use corewise_model::measurement::Fault;
use corewise_model::replay::Fidelity;

use crate::request::Request;

/// One request that has fallen due.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Order {
    pub due: Duration,
    /// Its place in [`crate::Workload::classes`].
    pub class: usize,
    /// For a download, the derived class that takes its time per megabyte.
    pub pace_class: Option<usize>,
    /// Whose connections it may use: a small number, which can be given out again once that client has left.
    pub client: usize,
    /// What the source knows it by.
    pub ticket: usize,
}

/// In rising order of what it does to a page.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ending {
    Ok,
    /// It never left the generator.
    Unsent,
    /// It failed or timed out.
    Failed,
}

/// What else the end of a request has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Aftermath {
    pub page: Option<Page>,
    /// A client that has nothing in flight and is gone, so that its connections close.
    pub left: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Page {
    pub due: Duration,
    /// The derived class that takes its time.
    pub class: usize,
    /// The worst among its requests.
    pub ending: Ending,
}

pub trait Source {
    /// When the next request is due, or `None` if that waits for one to end. Nothing new begins at or after `end`, but
    /// a page that has begun is carried through.
    fn due(&self, end: Duration) -> Option<Duration>;

    /// Takes the request that [`Self::due`] announced. A source that had only to read on may have none yet.
    fn take(&mut self, now: Duration, end: Duration) -> Option<Order>;

    /// The request behind an order that has not ended.
    fn request(&self, order: &Order) -> &Request;

    /// Its method and path, for a report that is shared: without the query, or any value that was filled in.
    fn describe(&self, order: &Order) -> String;

    /// Whether [`Self::header`] does anything. If not, HTTP/2 need not decompress them.
    fn reads_headers(&self) -> bool;

    fn header(&mut self, order: &Order, name: &str, value: &[u8]);

    /// The next part of the answer's content. All of it comes only if the request [`Request::reads_content`].
    fn content(&mut self, order: &Order, bytes: &[u8]);

    /// So many more bytes of it came, and were not read.
    fn discarded(&mut self, _order: &Order, _count: usize) {}

    /// Whether the answer, now whole, is ok.
    fn check(&mut self, order: &Order, status: u16) -> Result<(), Fault>;

    fn ended(&mut self, order: &Order, now: Duration, ending: Ending) -> Aftermath;

    /// For a recording: how like it all the answers were, or why it could not be read to the end.
    fn finish(&mut self) -> io::Result<Option<Fidelity>> {
        Ok(None)
    }
}
