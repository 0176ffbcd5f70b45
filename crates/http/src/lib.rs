//! The framing of HTTP/1.1, HTTP/2, streamed events, WebSocket and FastCGI over byte slices. No I/O.

pub mod body;
pub mod cgi;
pub mod events;
pub mod fastcgi;
pub mod field;
pub mod grpc;
pub mod h2;
pub mod range;
pub mod request;
pub mod response;
pub mod target;
pub mod websocket;
