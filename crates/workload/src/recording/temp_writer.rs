//! Writes the temporary files of a playlist.

use std::fs::File;
use std::io::{self, BufWriter, Write};

/// An unnamed temporary file that is being written.
pub struct TempWriter {
    file: BufWriter<File>,
    pub length: u64,
}

impl TempWriter {
    pub fn new() -> io::Result<Self> {
        Ok(Self { file: BufWriter::with_capacity(1 << 18, tempfile::tempfile()?), length: 0 })
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.length += bytes.len() as u64;
        self.file.write_all(bytes)
    }

    pub fn finish(self) -> io::Result<File> {
        let file = self.file.into_inner()?;
        // Flush now, or the kernel would write it out in the middle of a trial.
        file.sync_data().map(|()| file)
    }
}
