//! The fuzz targets: a property for each parser that must hold on any input. `scripts/fuzz` searches for input that
//! breaks it, starting from `seeds/PARSER/`. The tests run those seeds, so an input that once broke a parser is kept
//! there.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod grpc;
mod host;
mod http;
mod recordings;
mod replies;
mod server;
mod telemetry;
mod typed;
mod workloads;

use std::path::Path;

use tempfile::TempDir;

/// A fuzz target. It panics if its property fails, and returns `None` if the parser rejects the input.
pub type Check = fn(&[u8]) -> Option<()>;

pub const PARSERS: &[(&str, Check)] = &[
    ("request", http::request),
    ("response", http::response),
    ("chunks", http::chunks),
    ("range", http::range),
    ("target", http::target),
    ("http2", http::http2),
    ("hpack", http::hpack),
    ("events", http::events),
    ("websocket", http::websocket),
    ("reflection", grpc::reflection),
    ("fastcgi", http::fastcgi),
    ("cgi", http::cgi),
    ("server", server::connection),
    ("query", server::query),
    // A recording's kind is detected from its content, so these targets differ only in their seeds.
    ("log", recordings::any),
    ("har", recordings::any),
    ("capture", recordings::any),
    ("trace", recordings::any),
    ("log_format", recordings::log_format),
    ("reassembly", recordings::reassembly),
    ("trace_block", recordings::trace_block),
    ("series", recordings::series),
    ("file_name", recordings::file_name),
    ("request_log", recordings::request_log),
    ("workload", workloads::toml),
    ("import", workloads::import),
    ("httperf", workloads::httperf),
    ("url_list", workloads::list),
    ("values", workloads::values),
    ("cookies", workloads::cookies),
    ("slo", typed::slo),
    ("units", typed::units),
    ("cpu_list", typed::cpu_list),
    ("header", typed::header),
    ("launcher", typed::launcher),
    ("on", typed::on),
    ("url", typed::url),
    ("connect_to", typed::connect_to),
    ("vary", typed::vary),
    ("command", typed::command),
    ("stack", typed::stack),
    ("cost", typed::cost),
    ("secrets", typed::secrets),
    ("interrupts", host::interrupts),
    ("topology", host::topology),
    ("host_check", host::host_check),
    ("host_setting", host::host_setting),
    ("perf_map", host::perf_map),
    ("kallsyms", host::kallsyms),
    ("event", host::event),
    ("cpuset", host::cpuset),
    ("nic", host::nic),
    ("knob", host::knob),
    ("sockets", host::sockets),
    ("account", host::account),
    ("counters", telemetry::counters),
    ("thread", telemetry::thread),
    ("throttling", telemetry::throttling),
    ("install", replies::install),
    ("task", replies::task),
    ("pod", replies::pod),
];

/// The first line of the input, and the rest.
fn first_line(input: &[u8]) -> Option<(&[u8], &[u8])> {
    let end = input.iter().position(|&byte| byte == b'\n')?;
    Some((&input[..end], &input[end + 1..]))
}

/// Splits `input` at NULs into the contents of the files with these `names`. Empty files are left out.
fn files<'a>(names: &'a [&'a str], input: &'a [u8]) -> impl Iterator<Item = (&'a str, &'a [u8])> {
    names.iter().copied().zip(input.split(|&byte| byte == 0)).filter(|(_, bytes)| !bytes.is_empty())
}

/// A temporary folder with these files, for a parser that reads from disk.
fn folder<'a>(files: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, bytes) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap_or(Path::new("."))).unwrap();
        std::fs::write(path, bytes).unwrap();
    }
    folder
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_seed_breaks_its_parser_and_each_parser_accepts_one() {
        let seeds = Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds");
        assert_eq!(seeds.read_dir().unwrap().count(), PARSERS.len());
        for (name, check) in PARSERS {
            let files = seeds.join(name).read_dir().unwrap().map(|entry| entry.unwrap().path());
            let accepted =
                files.inspect(|file| println!("{file:?}")).filter_map(|file| check(&std::fs::read(file).unwrap()));
            assert!(accepted.count() > 0, "{name} refuses all its seeds");
        }
    }
}
