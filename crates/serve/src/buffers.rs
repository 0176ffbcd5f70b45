//! A pool of buffers that connections borrow while they are active. An idle connection holds none, and a busy thread
//! does not allocate.

use corewise_http::request::MAX_HEAD_BYTES;

#[derive(Default)]
pub struct BufferPool(Vec<Vec<u8>>);

impl BufferPool {
    const MAX_POOLED: usize = 256;
    const MAX_POOLED_BYTES: usize = 256 * 1024;

    /// Gives `buffer` capacity for at least a request head, unless it is already allocated.
    pub fn lend(&mut self, buffer: &mut Vec<u8>) {
        if buffer.capacity() == 0 {
            *buffer = self.0.pop().unwrap_or_else(|| Vec::with_capacity(MAX_HEAD_BYTES));
        }
    }

    pub fn take_back(&mut self, buffer: &mut Vec<u8>) {
        let mut buffer = std::mem::take(buffer);
        if (MAX_HEAD_BYTES..=Self::MAX_POOLED_BYTES).contains(&buffer.capacity()) && self.0.len() < Self::MAX_POOLED {
            buffer.clear();
            self.0.push(buffer);
        }
    }
}
