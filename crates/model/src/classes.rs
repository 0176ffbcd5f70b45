//! The names of the classes of requests that corewise itself makes.

/// The class of requests that are given none.
pub const ALL: &str = "all";
/// The derived class of whole pages.
pub const PAGE: &str = "page";
/// The derived class of the time from when a request was scheduled until its response's head came.
pub const FIRST_BYTE: &str = "first_byte";
/// The derived class of the time from when a request was scheduled until its stream's first event came.
pub const FIRST_EVENT: &str = "first_event";
/// The derived class of the time between two events of a stream.
pub const EVENT_GAP: &str = "event_gap";
