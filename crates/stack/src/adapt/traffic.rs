//! Counts a server's requests from its log, and frees the disk space of the lines that were counted.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use rustix::fs::{FallocateFlags, fallocate};

use crate::adapt::log_line::fields;
use crate::adapt::rule::RequestTotals;

pub struct RequestLog {
    reader: BufReader<File>,
    /// The start of a line whose end has not been written yet.
    line: Vec<u8>,
    read: u64,
}

impl RequestLog {
    pub fn create(path: &Path) -> io::Result<Self> {
        let file = File::options().read(true).write(true).create_new(true).open(path)?;
        Ok(Self { reader: BufReader::new(file), line: Vec::new(), read: 0 })
    }

    /// The requests since the last call.
    pub fn count(&mut self) -> io::Result<RequestTotals> {
        let (mut counts, before) = (RequestTotals::default(), self.read);
        while self.reader.read_until(b'\n', &mut self.line)? > 0 && self.line.ends_with(b"\n") {
            counts = counts + count(&self.line);
            self.read += self.line.len() as u64;
            self.line.clear();
        }
        if self.read > before {
            // Truncating would lose what is appended meanwhile. Where holes cannot be made, the file merely grows.
            _ = fallocate(self.reader.get_ref(), FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, 0, self.read);
        }
        Ok(counts)
    }
}

fn count(line: &[u8]) -> RequestTotals {
    let Some((target, status)) = fields(line) else { return RequestTotals::default() };
    let path = target.split(|&byte| byte == b'?').next().unwrap_or(target);
    let dynamic = path.split(|&byte| byte == b'/').any(|segment| segment.ends_with(b".php"));
    let failed = status.is_some_and(|status| status.starts_with(b"5"));
    RequestTotals { requests: 1, dynamic: dynamic.into(), failed: failed.into() }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn a_number_in_a_path_is_not_taken_for_the_status() {
        assert_eq!(count(b"/the top 500 list.php 200\n"), RequestTotals { requests: 1, dynamic: 1, failed: 0 });
        assert_eq!(count(b"/a 200 b 503\n"), RequestTotals { requests: 1, dynamic: 0, failed: 1 });
    }

    #[test]
    fn only_complete_lines_count_and_their_space_is_freed() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("log");
        let mut log = RequestLog::create(&path).unwrap();
        let mut server = File::options().append(true).open(&path).unwrap();
        let combined = r#"::1 - - [01/Jan/2026:00:00:00 +0000] "GET /a.png?b.php HTTP/1.1" 200 503 "/c.php" "-""#;
        write!(server, "{combined}\n/index.php/x 502\n- 400\n/page.p").unwrap();
        assert_eq!(log.count().unwrap(), RequestTotals { requests: 2, dynamic: 1, failed: 1 });
        write!(server, "hp 200\n{}", "/a 200\n".repeat(100_000)).unwrap();
        assert_eq!(log.count().unwrap(), RequestTotals { requests: 100_001, dynamic: 1, failed: 0 });
        assert!(server.metadata().unwrap().blocks() * 512 < 100_000);
    }
}
