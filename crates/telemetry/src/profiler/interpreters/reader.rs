//! Reads a thread's stack from either kind of interpreter.

use super::function::{FunctionCache, InterpretedStack};
use super::memory::Memory;
use super::{php, python};

/// An interpreter whose stacks can be read.
#[derive(Clone, Copy)]
pub struct Interpreter {
    /// An address in its machine code.
    pub code: u64,
    pub state: InterpreterState,
}

#[derive(Clone, Copy)]
pub enum InterpreterState {
    Python(python::Python),
    Php(php::Php),
}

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
