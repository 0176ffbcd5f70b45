//! gRPC services and their messages. A [`Schema`] comes from `.proto` files or from a server's reflection, and each of its
//! [`Method`]s turns JSON into a request's body, and a response's body into JSON. It opens no connection.

mod fields;
mod framing;
mod method;
pub mod reflection;
mod schema;
mod sources;

pub use crate::method::Method;
pub use crate::schema::Schema;
pub use crate::sources::ProtoFile;
