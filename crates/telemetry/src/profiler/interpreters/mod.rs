//! Reads the call stacks of Python and PHP from the interpreter's memory, which needs nothing of the server.

mod detect;
mod function;
mod memory;
mod php;
mod python;
mod reader;
mod source;
mod unreadable;

pub use self::detect::{Detector, is_interpreter_library};
pub use self::function::InterpretedStack;
pub use self::reader::{Interpreter, StackReader};
pub use self::source::SourceNames;
pub use self::unreadable::Unreadable;
