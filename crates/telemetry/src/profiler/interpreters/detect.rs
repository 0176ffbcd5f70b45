//! Finds the interpreter in a process by the symbols that it exports.

use std::collections::HashMap;
use std::fs::File;
use std::io::ErrorKind;

use corewise_sys::process_memory;
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSegment, ObjectSymbol, ReadCache};

use super::memory::Memory;
use super::php::{self, Php};
use super::python::{self, Python};
use super::reader::{Interpreter, InterpreterState};
use super::unreadable::Unreadable;
use crate::profiler::symbols::Region;

/// The symbols that are looked up.
const PYTHON_CODE: &str = "PyEval_EvalCode";
const PYTHON_DATA: [&str; 3] = ["_PyRuntime", "Py_Version", "PyCode_Type"];
const PHP_CODE: &str = "zend_execute";
const PHP_DATA: [&str; 2] = ["executor_globals", "module_registry"];

const ALLOW_TRACING: &str = "Run as root, or grant corewise CAP_SYS_PTRACE (setcap cap_perfmon,cap_sys_ptrace,cap_syslog+ep, \
                             or docker run --cap-add SYS_PTRACE).";

#[derive(Default)]
pub struct Detector {
    /// By the file's device and inode.
    files: HashMap<((u32, u32), u64), Exports>,
}

#[derive(Default)]
struct Exports {
    addresses: HashMap<&'static str, u64>,
    /// The address of the file's machine code, less its offset in the file.
    code_shift: u64,
}

/// Whether it is the code of an interpreter that a program such as Apache or uWSGI has loaded.
pub fn is_interpreter_library(region: &Region) -> bool {
    let name = region.path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with("libpython") || name.starts_with("libphp")
}

impl Detector {
    /// None if the process has no interpreter. The outer None means that it is too early or too late to tell.
    pub fn detect(&mut self, pid: i32) -> Option<Option<Result<Interpreter, Unreadable>>> {
        let symbols = self.symbols(pid);
        let address = |name| symbols.get(name).copied();
        let Some(code) = address(PYTHON_CODE).or(address(PHP_CODE)) else { return Some(None) };
        let refused = |reason: &str, remedy| Err(Unreadable { reason: reason.to_owned(), remedy });
        let memory = Memory::of(pid);
        let state = match (process_memory::read(pid, code, &mut [0]), PYTHON_DATA.map(address), PHP_DATA.map(address)) {
            (Err(error), ..) if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::Unsupported) => {
                refused("corewise may not read its memory", ALLOW_TRACING)
            }
            (_, [Some(runtime), Some(version), Some(code_type)], _) => {
                Python::new(&memory, runtime, version, code_type)?.map(InterpreterState::Python)
            }
            (_, _, [Some(globals), Some(modules)]) => Php::new(&memory, globals, modules)?.map(InterpreterState::Php),
            _ if address(PYTHON_CODE).is_some() => refused("its Python is older than 3.11", python::SUPPORTED),
            _ => refused("its PHP is built with thread safety (ZTS)", php::SUPPORTED),
        };
        Some(Some(state.map(|state| Interpreter { code, state })))
    }

    /// The addresses of the symbols in a process. As for the dynamic linker, the program's own come first.
    fn symbols(&mut self, pid: i32) -> HashMap<&'static str, u64> {
        let mut symbols = HashMap::new();
        for (index, region) in Region::all_of(pid).iter().enumerate() {
            if index > 0 && !is_interpreter_library(region) {
                continue;
            }
            let read = || region.open(pid).and_then(|file| exports(&file, region.offset)).unwrap_or_default();
            let exports = self.files.entry((region.device, region.inode)).or_insert_with(read);
            let base = region.addresses.start.wrapping_sub(region.offset).wrapping_sub(exports.code_shift);
            for (&name, &address) in &exports.addresses {
                symbols.entry(name).or_insert(base.wrapping_add(address));
            }
        }
        symbols
    }
}

/// `code_offset` is where a mapping of the file's machine code begins, which may be a little before its segment.
fn exports(file: &File, code_offset: u64) -> Option<Exports> {
    let cache = ReadCache::new(file);
    let elf = ElfFile64::<Endianness, _>::parse(&cache).ok()?;
    let wanted = || [PYTHON_CODE, PHP_CODE].into_iter().chain(PYTHON_DATA).chain(PHP_DATA);
    let defined = elf.dynamic_symbols().filter(|symbol| !symbol.is_undefined());
    let found = defined.filter_map(|symbol| {
        let name = symbol.name_bytes().ok()?;
        Some((wanted().find(|wanted| wanted.as_bytes() == name)?, symbol.address()))
    });
    let code = elf.segments().find(|segment| {
        let (offset, size) = segment.file_range();
        segment.permissions().executable() && offset.saturating_add(size) > code_offset
    })?;
    Some(Exports { addresses: found.collect(), code_shift: code.address().wrapping_sub(code.file_range().0) })
}
