//! The messages in a call's body. Each follows a byte that says whether it is compressed, and its length.

use prost_reflect::prost::Message;

/// Appends a message to a body.
pub fn write(message: &impl Message, out: &mut Vec<u8>) {
    out.push(0);
    out.extend((message.encoded_len() as u32).to_be_bytes());
    // A vector always has room.
    _ = message.encode(out);
}

/// The messages of a body, up to the first that is incomplete or compressed.
pub fn messages(mut body: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (&[0, a, b, c, d], rest) = body.split_first_chunk()? else { return None };
        let message;
        (message, body) = rest.split_at_checked(u32::from_be_bytes([a, b, c, d]) as usize)?;
        Some(message)
    })
}
