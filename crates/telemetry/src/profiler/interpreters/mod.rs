//! Reads the call stacks of Python and PHP from the interpreter's memory, which needs nothing of the server.

mod detect;
mod memory;
mod php;
mod python;
mod source;

use std::collections::HashMap;
use std::sync::Arc;

use corewise_model::profile::Runtime;

pub use self::detect::{Detector, is_interpreter_library};
use self::memory::Memory;
pub use self::source::SourceNames;

/// Frames beyond these are missing from the outer end of a stack. It also ends a cycle in memory that was changing.
const MAX_FRAMES: usize = 512;
/// A cache that reaches this size starts again.
const MAX_CACHED: usize = 20_000;

/// An interpreter whose stacks can be read.
#[derive(Clone, Copy)]
pub struct Interpreter {
    /// An address in its machine code.
    pub code: u64,
    state: InterpreterState,
}

#[derive(Clone, Copy)]
enum InterpreterState {
    Python(python::Python),
    Php(php::Php),
}

/// Why an interpreter's stacks cannot be read, and what the user can do.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Unreadable {
    pub reason: String,
    pub remedy: &'static str,
}

/// A function as the interpreter knows it.
#[derive(PartialEq, Eq, Hash)]
pub struct Function {
    runtime: Runtime,
    /// None for the top level of a file.
    name: Option<String>,
    /// None for a function that is built into PHP.
    path: Option<String>,
    line: u32,
}

/// A thread's functions, innermost first. It is empty while the thread runs none.
pub type InterpretedStack = Vec<Arc<Function>>;

#[derive(Default)]
pub struct StackReader {
    functions: FunctionCache,
    threads: python::ThreadCache,
}

impl StackReader {
    /// None if the process has ended, or changed its stack during the read.
    pub fn read(&mut self, interpreter: &Interpreter, pid: i32, thread: i32) -> Option<InterpretedStack> {
        match &interpreter.state {
            InterpreterState::Python(python) => python.stack(pid, thread, &mut self.threads, &mut self.functions),
            InterpreterState::Php(php) => php.stack(&mut Memory::of(pid), &mut self.functions),
        }
    }
}

/// Functions by the addresses of their names and by their lines. A function's own address would not do, since
/// interpreters reuse it.
#[derive(Default)]
struct FunctionCache(HashMap<[u64; 4], Arc<Function>>);

impl FunctionCache {
    fn get(&mut self, key: [u64; 4], read: impl FnOnce() -> Option<Function>) -> Option<Arc<Function>> {
        if let Some(known) = self.0.get(&key) {
            return Some(known.clone());
        }
        if self.0.len() >= MAX_CACHED {
            self.0.clear();
        }
        let function = Arc::new(read()?);
        // Top levels differ only in their paths, and the next file's path may take the same address.
        if function.name.is_some() {
            self.0.insert(key, function.clone());
        }
        Some(function)
    }
}
