//! The steps of a connection's state machine, and what it waits for between them.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConnectionStep {
    Receive,
    Handle,
    Send,
    Close,
}

/// The event that a connection must wait for before its next step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    Readable,
    Writable,
    /// The back end has something to read or, while `sending`, room to write.
    Backend {
        sending: bool,
    },
    /// There is no descriptor to wait on, so retry at the next tick.
    Tick,
}
