//! HTTP/1.1 framing over byte slices. No I/O.

pub mod body;
pub mod field;
pub mod request;
pub mod response;
pub mod target;
