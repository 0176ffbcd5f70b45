//! The simulated database behind the generated sites' PHP page. It responds to each query with generated rows.
//!
//! A query is the line `ID COUNT`. The response is a line with a length, then that many bytes: COUNT rows, each with a
//! title, a number, kilobytes and downloads, separated by tabs. Any other input closes the connection.

use std::fmt::Write as _;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg32;

/// Enough for the largest page.
const MAX_ROWS: usize = 8192;
const MAX_QUERY_BYTES: u64 = 64;
/// The syllables of titles. Two of them give the page something to escape.
const SYLLABLES: [&str; 16] =
    ["ba", "con", "dri", "fir", "in", "lo", "mem", "net", "or", "pri", "rou", "sta", "ter", "up", "&", "'s"];

/// Serves each connection on a thread of its own, since each PHP process keeps just one. Returns only on an error.
pub fn serve(listener: &TcpListener) -> io::Result<()> {
    let table = Arc::new(RowTable::generate());
    for stream in listener.incoming() {
        let (stream, table) = (stream?, Arc::clone(&table));
        thread::Builder::new().spawn(move || serve_connection(&stream, &table))?;
    }
    Ok(())
}

fn serve_connection(mut stream: &TcpStream, table: &RowTable) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let (mut queries, mut query, mut response) = (BufReader::new(stream), String::new(), Vec::new());
    loop {
        query.clear();
        (&mut queries).take(MAX_QUERY_BYTES).read_line(&mut query)?;
        let Some(rows) = table.find(&query) else { return Ok(()) };
        response.clear();
        write!(response, "{}\n{rows}", rows.len())?;
        stream.write_all(&response)?;
    }
}

/// All rows are generated at startup and a response is a slice of them, so the back end takes little CPU from the
/// server.
pub struct RowTable {
    text: String,
    starts: Vec<usize>,
}

impl RowTable {
    pub fn generate() -> Self {
        let (mut random, mut text, mut starts) = (Pcg32::seed_from_u64(0), String::new(), Vec::new());
        for _ in 0..2 * MAX_ROWS {
            starts.push(text.len());
            for _ in 0..random.random_range(5..10) {
                text.extend((0..random.random_range(2..4)).map(|_| SYLLABLES[random.random_range(0..SYLLABLES.len())]));
                text.push(' ');
            }
            text.pop();
            let [number, kilobytes, downloads] = [(); 3].map(|()| random.random_range(1..1_000_000));
            // Writing to a string cannot fail.
            let _ = writeln!(text, "\t{number}\t{kilobytes}\t{downloads}");
        }
        Self { text, starts }
    }

    pub fn find(&self, query: &str) -> Option<&str> {
        let (id, count) = query.strip_suffix('\n')?.split_once(' ')?;
        let count = count.parse::<usize>().ok().filter(|&count| count <= MAX_ROWS)?;
        let first = Pcg32::seed_from_u64(id.parse().ok()?).random_range(0..MAX_ROWS);
        Some(&self.text[self.starts[first]..self.starts[first + count]])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_gets_its_count_of_rows_and_always_the_same() {
        let table = RowTable::generate();
        for (id, count) in [(0, 1), (7, 100), (u64::MAX, MAX_ROWS)] {
            let rows = table.find(&format!("{id} {count}\n")).unwrap();
            assert_eq!(rows.lines().filter(|row| row.split('\t').count() == 4).count(), count);
        }
        assert_eq!(table.find("7 3\n"), RowTable::generate().find("7 3\n"));
        assert_ne!(table.find("7 3\n"), table.find("8 3\n"));
        for query in ["", "7\n", "7 3", "7 8193\n", "-1 3\n", "GET / HTTP/1.1\r\n"] {
            assert_eq!(table.find(query), None, "{query}");
        }
    }
}
