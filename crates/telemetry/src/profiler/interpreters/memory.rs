//! Reads values from another process, where any pointer may be stale.

use corewise_sys::process_memory;

/// No architecture has smaller pages, so such a block is mapped either as a whole or not at all.
const BLOCK_BYTES: usize = 4096;
/// No name or path is longer.
const MAX_TEXT_BYTES: u64 = 4096;

/// A process's memory, for the length of one walk of a stack.
pub struct Memory {
    pid: i32,
    /// The address and the bytes of the block that `frame` read last.
    block: Option<(u64, [u8; BLOCK_BYTES])>,
}

/// A copy of the start of a C structure.
pub struct Fields<const N: usize>([u8; N]);

impl Memory {
    pub fn of(pid: i32) -> Self {
        Self { pid, block: None }
    }

    pub fn fields<const N: usize>(&self, address: u64) -> Option<Fields<N>> {
        let mut bytes = [0; N];
        process_memory::read(self.pid, address, &mut bytes).ok().map(|()| Fields(bytes))
    }

    /// Like `fields`, for a stack's frames. They lie side by side, so one system call fetches many.
    pub fn frame<const N: usize>(&mut self, address: u64) -> Option<Fields<N>> {
        let offset = address as usize % BLOCK_BYTES;
        if offset + N > BLOCK_BYTES {
            return self.fields(address);
        }
        let start = address - offset as u64;
        if self.block.as_ref().is_none_or(|(known, _)| *known != start) {
            self.block = Some((start, self.fields(start)?.0));
        }
        self.block.as_ref()?.1.get(offset..)?.first_chunk().copied().map(Fields)
    }

    /// The pointer or other 64-bit value that lies `offset` bytes after `address`.
    pub fn word(&self, address: u64, offset: u64) -> Option<u64> {
        self.fields::<8>(address.checked_add(offset)?)?.word(0)
    }

    pub fn text(&self, address: u64, offset: u64, length: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; (length <= MAX_TEXT_BYTES).then_some(length as usize)?];
        process_memory::read(self.pid, address.checked_add(offset)?, &mut bytes).ok().map(|()| bytes)
    }
}

impl<const N: usize> Fields<N> {
    pub fn word(&self, offset: usize) -> Option<u64> {
        self.0.get(offset..)?.first_chunk().copied().map(u64::from_ne_bytes)
    }

    pub fn int(&self, offset: usize) -> Option<u32> {
        self.0.get(offset..)?.first_chunk().copied().map(u32::from_ne_bytes)
    }

    pub fn byte(&self, offset: usize) -> Option<u8> {
        self.0.get(offset).copied()
    }
}
