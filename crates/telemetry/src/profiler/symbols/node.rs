//! Turns the names in Node.js's perf map into frames.

use std::fs;

use corewise_model::doubts::Doubt;
use corewise_model::profile::{CodeLayer, Runtime, SourcePlace, StackFrame};
use corewise_model::text::file_name;

use super::source_path::short_path;

/// What V8 writes before the name of a JavaScript function, in its various versions.
const FUNCTION_KINDS: [&str; 6] = ["JS", "LazyCompile", "Function", "InterpretedFunction", "Eval", "Script"];
/// Where package managers and Debian keep dependencies.
const PACKAGE_FOLDERS: [&str; 4] = ["node_modules/", "/usr/share/nodejs/", "/usr/lib/nodejs/", "-linux-gnu/nodejs/"];
/// The marks of V8's compilers, which follow the kind.
const TIER_MARKS: [char; 5] = ['~', '^', '+', '*', '\''];

pub fn is_program(name: &str) -> bool {
    let name = name.trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '-');
    matches!(name, "node" | "nodejs")
}

pub fn runs_in(pid: i32) -> bool {
    let program = fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
    program.file_name().is_some_and(|name| is_program(&name.to_string_lossy()))
}

pub fn without_perf_map() -> Doubt {
    Doubt::jit_code_unnamed(
        "Node.js",
        "It has no perf map that corewise can read.",
        "Start it with `node --perf-basic-prof --interpreted-frames-native-stack --max-inlined-bytecode-size=27`, \
         and run corewise as the same user or as root. Or let corewise start it, with --command.",
    )
}

/// The frame for an entry such as `JS:*total /shop/cart.js:3:9`, which is the same whichever compiler made the code.
pub fn frame(entry: &str) -> StackFrame {
    let function = entry.split_once(':').filter(|(kind, _)| FUNCTION_KINDS.contains(kind));
    let Some((_, function)) = function else {
        let (function, module) = (Some(entry.to_owned()), "node".to_owned());
        return StackFrame { function, module, layer: CodeLayer::Library, source: None };
    };
    let (name, place) = split_name(function.trim_start_matches(TIER_MARKS));
    let (path, line) = split_line(place);
    let (file, layer) = match PACKAGE_FOLDERS.iter().find_map(|folder| path.rsplit_once(folder)) {
        Some((_, within)) => (within.to_owned(), CodeLayer::Library),
        None if path.is_empty() || path.starts_with("node:") => (path.to_owned(), CodeLayer::Library),
        None => (short_path(path), CodeLayer::Application),
    };
    let function = match (name, line) {
        ("", Some(line)) => format!("(anonymous at {}:{line})", file_name(&file)),
        ("", None) => "(anonymous)".to_owned(),
        _ => name.to_owned(),
    };
    let source = SourcePlace { runtime: Runtime::Node, file: Some(file).filter(|file| !file.is_empty()), line };
    StackFrame { function: Some(function), module: "node".to_owned(), layer, source: Some(source) }
}

/// A name, as in `get total`, and a path may both hold spaces.
fn split_name(function: &str) -> (&str, &str) {
    let before_path = [" /", " file://", " node:"].iter().filter_map(|start| function.find(start)).min();
    before_path.or_else(|| function.rfind(' ')).map_or((function, ""), |at| (&function[..at], &function[at + 1..]))
}

/// Splits `path:line:column`, of which either number may be missing.
fn split_line(place: &str) -> (&str, Option<u32>) {
    (0..2).fold((place, None), |(path, line), _| {
        let number = path.rsplit_once(':').and_then(|(rest, number)| Some((rest, Some(number.parse().ok()?))));
        number.unwrap_or((path, line))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_is_one_frame_in_every_tier() {
        for tier in ["JS:~", "JS:^", "JS:+'", "JS:*'", "LazyCompile:*", "InterpretedFunction:"] {
            assert_eq!(frame(&format!("{tier}total /shop/cart.js:3:9")), frame("JS:*total /shop/cart.js:3:9"));
        }
    }

    #[test]
    fn only_the_users_files_are_the_application() {
        for (entry, name, file, line, is_own) in [
            ("JS:*get total /srv/my shop/cart.js:3:9", "get total", "my shop/cart.js", 3, true),
            ("JS:~ file:///srv/shop/app.mjs:12:1", "(anonymous at app.mjs:12)", "shop/app.mjs", 12, true),
            ("JS:^next /srv/node_modules/express/lib/route.js:7:2", "next", "express/lib/route.js", 7, false),
            ("LazyCompile:*emit node:events:467", "emit", "node:events", 467, false),
        ] {
            let found = frame(entry);
            let source = SourcePlace { runtime: Runtime::Node, file: Some(file.to_owned()), line: Some(line) };
            assert_eq!((found.name().as_str(), found.is_application_function()), (name, is_own));
            assert_eq!(found.source, Some(source));
        }
        assert!(!frame("RegExp:a+b").is_application_function());
    }
}
