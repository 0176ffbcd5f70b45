//! An interpreter's functions, and a cache that spares reading their names again.

use std::collections::HashMap;
use std::sync::Arc;

use corewise_model::profile::Runtime;

/// Frames beyond these are missing from the outer end of a stack. It also ends a cycle in memory that was changing.
pub const MAX_FRAMES: usize = 512;
/// A cache that reaches this size starts again.
pub const MAX_CACHED: usize = 20_000;

/// A function as the interpreter knows it.
#[derive(PartialEq, Eq, Hash)]
pub struct Function {
    pub runtime: Runtime,
    /// None for the top level of a file.
    pub name: Option<String>,
    /// None for a function that is built into PHP.
    pub path: Option<String>,
    pub line: u32,
}

/// A thread's functions, innermost first. It is empty while the thread runs none.
pub type InterpretedStack = Vec<Arc<Function>>;

/// Functions by the addresses of their names and by their lines. A function's own address would not do, since
/// interpreters reuse it.
#[derive(Default)]
pub struct FunctionCache(HashMap<[u64; 4], Arc<Function>>);

impl FunctionCache {
    pub fn get(&mut self, key: [u64; 4], read: impl FnOnce() -> Option<Function>) -> Option<Arc<Function>> {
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
