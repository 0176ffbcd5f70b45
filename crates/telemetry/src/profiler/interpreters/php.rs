//! PHP's call stack. The offsets are those of its headers on 64-bit Linux.

use corewise_model::profile::Runtime;

use super::function::{Function, FunctionCache, InterpretedStack, MAX_FRAMES};
use super::memory::{Fields, Memory};
use super::unreadable::Unreadable;

pub const SUPPORTED: &str = "Use PHP 8.1 to 8.5, built without thread safety (NTS).";

/// `zend_execute_data`.
const FRAME_FUNCTION: usize = 24;
const FRAME_PREVIOUS: usize = 48;
/// `zend_function`, whose first byte is its kind.
const FUNCTION_NAME: usize = 8;
const FUNCTION_CLASS: usize = 16;
const BUILT_IN: u8 = 1;
const USER_CODE: [u8; 2] = [2, 4];
/// `zend_class_entry`.
const CLASS_NAME: u64 = 8;
/// `zend_string`.
const STRING_LENGTH: u64 = 16;
const STRING_BYTES: u64 = 24;
/// `HashTable.arData` and `zend_module_entry.zend_api`.
const TABLE_ENTRIES: u64 = 16;
const MODULE_API: usize = 4;

#[derive(Clone, Copy)]
pub struct Php {
    /// The address of `executor_globals.current_execute_data`.
    current_frame: u64,
    /// The offset of `zend_op_array.filename`, which the first and the last line follow.
    path: usize,
}

impl Php {
    /// Takes the addresses of `executor_globals` and `module_registry`. None until PHP has loaded its modules.
    pub fn new(memory: &Memory, globals: u64, modules: u64) -> Option<Result<Self, Unreadable>> {
        let first_module = memory.word(memory.word(modules, TABLE_ENTRIES)?, 0)?;
        // PHP changes this number with each minor version, and keeps its layouts in between.
        let (current_frame, path) = match memory.fields::<8>(first_module)?.int(MODULE_API)? {
            20210902 | 20230831 => (488, 144),
            20220829 => (488, 152),
            20240924 => (488, 168),
            20250925 => (512, 168),
            api => {
                let reason = format!("corewise does not know this version of PHP (API {api})");
                return Some(Err(Unreadable { reason, remedy: SUPPORTED }));
            }
        };
        Some(Ok(Self { current_frame: globals.checked_add(current_frame)?, path }))
    }

    pub fn stack(&self, memory: &mut Memory, functions: &mut FunctionCache) -> Option<InterpretedStack> {
        let (mut stack, mut next) = (Vec::new(), memory.word(self.current_frame, 0)?);
        for _ in 0..MAX_FRAMES {
            if next == 0 {
                break;
            }
            let frame = memory.frame::<56>(next)?;
            next = frame.word(FRAME_PREVIOUS)?;
            let address = frame.word(FRAME_FUNCTION)?;
            if address == 0 {
                continue;
            }
            // A built-in function is shorter, and may lie at the end of a mapping.
            let whole = memory.fields::<184>(address);
            let start = || memory.fields::<24>(address).as_ref().and_then(header);
            let (kind, name, class) = whole.as_ref().map_or_else(start, header)?;
            let (path, lines) = match kind {
                // The engine's own placeholders have no name.
                BUILT_IN if name == 0 => continue,
                BUILT_IN => (0, 0),
                _ if USER_CODE.contains(&kind) => {
                    whole.and_then(|it| it.word(self.path).zip(it.word(self.path + 8)))?
                }
                _ => return None,
            };
            stack.push(functions.get([name, class, path, lines], || {
                let name = match (name, class) {
                    (0, _) => None,
                    (_, 0) => Some(string(memory, name)?),
                    _ => {
                        Some(format!("{}::{}", string(memory, memory.word(class, CLASS_NAME)?)?, string(memory, name)?))
                    }
                };
                let path = if kind == BUILT_IN { None } else { Some(string(memory, path)?) };
                Some(Function { runtime: Runtime::Php, name, path, line: lines as u32 })
            })?);
        }
        Some(stack)
    }
}

/// A function's kind, and the addresses of its name and its class.
fn header<const N: usize>(function: &Fields<N>) -> Option<(u8, u64, u64)> {
    Some((function.byte(0)?, function.word(FUNCTION_NAME)?, function.word(FUNCTION_CLASS)?))
}

fn string(memory: &Memory, address: u64) -> Option<String> {
    let bytes = memory.text(address, STRING_BYTES, memory.word(address, STRING_LENGTH)?)?;
    // The name of an anonymous class goes on after a zero, with its file's path.
    let text = String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next()?);
    // From PHP 8.4 on, a closure's name holds its place, which may be a whole path.
    Some(if text.starts_with("{closure:") { "{closure}".to_owned() } else { text.into_owned() })
}
