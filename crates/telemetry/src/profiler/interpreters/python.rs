//! CPython's call stacks. The offsets are those of its headers on 64-bit Linux.

use std::collections::HashMap;

use corewise_model::profile::Runtime;
use procfs::process::Process;

use super::function::{Function, FunctionCache, InterpretedStack, MAX_CACHED, MAX_FRAMES};
use super::memory::Memory;
use super::unreadable::Unreadable;

pub const SUPPORTED: &str = "Use CPython 3.11 to 3.14, built with the global interpreter lock.";

/// `PyObject`.
const OBJECT_TYPE: usize = 8;
/// `PyCodeObject`.
const CODE_PATH: usize = 112;
const CODE_QUALIFIED_NAME: usize = 128;
/// `PyASCIIObject`.
const STRING_LENGTH: usize = 16;
const STRING_STATE: usize = 32;
/// `PyThreadState`.
const THREAD_NEXT: u64 = 8;
/// From this owner on, a frame is the interpreter's own, and has no function.
const FIRST_INTERNAL_OWNER: u8 = 3;
/// `_Py_DebugOffsets`, with which `_PyRuntime` begins from 3.13 on.
const DEBUG_FREE_THREADED: u64 = 16;
const DEBUG_FIRST_INTERPRETER: u64 = 40;
const DEBUG_NEXT_INTERPRETER: u64 = 64;
const DEBUG_FIRST_THREAD: u64 = 72;
/// These end a cycle in a list that was changing.
const MAX_INTERPRETERS: usize = 64;
const MAX_THREADS: usize = 4096;

#[derive(Clone, Copy)]
pub struct Python {
    /// The addresses of `_PyRuntime` and `PyCode_Type`.
    runtime: u64,
    code_type: u64,
    layout: Layout,
}

/// The offsets that differ between versions.
#[derive(Clone, Copy)]
struct Layout {
    first_interpreter: u64,
    next_interpreter: u64,
    first_thread: u64,
    thread_id: u64,
    thread_frame: u64,
    /// Before 3.13, a thread points to a `_PyCFrame`, which has the current frame at this offset.
    c_frame: Option<u64>,
    frame_code: usize,
    frame_previous: usize,
    frame_owner: usize,
    code_line: usize,
    /// Where the characters of an ASCII string begin, and those of any other.
    characters: [u64; 2],
}

const PYTHON_3_11: Layout = Layout {
    first_interpreter: 40,
    next_interpreter: 0,
    first_thread: 16,
    thread_id: 160,
    thread_frame: 56,
    c_frame: Some(8),
    frame_code: 32,
    frame_previous: 48,
    frame_owner: 69,
    code_line: 72,
    characters: [48, 72],
};

const PYTHON_3_12: Layout = Layout {
    first_thread: 72,
    thread_id: 144,
    c_frame: Some(0),
    frame_code: 0,
    frame_previous: 8,
    frame_owner: 70,
    code_line: 68,
    characters: [40, 56],
    ..PYTHON_3_11
};

/// For each thread, its id in its own PID namespace and the address of its `PyThreadState`.
#[derive(Default)]
pub struct ThreadCache(HashMap<i32, (u64, u64)>);

impl Python {
    /// Takes the addresses of `_PyRuntime`, `Py_Version` and `PyCode_Type`. None if the process has ended.
    pub fn new(memory: &Memory, runtime: u64, version: u64, code_type: u64) -> Option<Result<Self, Unreadable>> {
        let [_, _, minor, major] = memory.fields::<4>(version)?.int(0)?.to_le_bytes();
        let published = |offset| memory.word(runtime, offset);
        // These offsets change even between patch releases, so Python publishes them.
        let published_layout = |thread_frame, thread_id, frame_owner| {
            Some(Layout {
                first_interpreter: published(DEBUG_FIRST_INTERPRETER)?,
                next_interpreter: published(DEBUG_NEXT_INTERPRETER)?,
                first_thread: published(DEBUG_FIRST_THREAD)?,
                thread_frame: published(thread_frame)?,
                thread_id: published(thread_id)?,
                c_frame: None,
                frame_owner,
                ..PYTHON_3_12
            })
        };
        let refused = |reason| Some(Err(Unreadable { reason, remedy: SUPPORTED }));
        let layout = match (major, minor) {
            (3, 11) => PYTHON_3_11,
            (3, 12) => PYTHON_3_12,
            (3, 13 | 14) if published(DEBUG_FREE_THREADED)? != 0 => {
                return refused("its Python is free-threaded".into());
            }
            (3, 13) => published_layout(184, 200, 70)?,
            (3, 14) => published_layout(208, 224, 74)?,
            _ => return refused(format!("corewise does not know Python {major}.{minor}")),
        };
        Some(Ok(Self { runtime, code_type, layout }))
    }

    pub fn stack(
        &self,
        pid: i32,
        thread: i32,
        threads: &mut ThreadCache,
        functions: &mut FunctionCache,
    ) -> Option<InterpretedStack> {
        let (mut memory, layout, mut stack) = (Memory::of(pid), &self.layout, Vec::new());
        let Some(state) = self.thread_state(&memory, pid, thread, threads)? else { return Some(stack) };
        let pointer = memory.word(state, layout.thread_frame)?;
        let mut next = layout.c_frame.map_or(Some(pointer), |offset| memory.word(pointer, offset))?;
        for _ in 0..MAX_FRAMES {
            if next == 0 {
                break;
            }
            let frame = memory.frame::<80>(next)?;
            next = frame.word(layout.frame_previous)?;
            if frame.byte(layout.frame_owner)? >= FIRST_INTERNAL_OWNER {
                continue;
            }
            // From 3.14 on, the lowest bits are flags.
            let code = memory.fields::<136>(frame.word(layout.frame_code)? & !7)?;
            (code.word(OBJECT_TYPE)? == self.code_type).then_some(())?;
            let (name, path, line) =
                (code.word(CODE_QUALIFIED_NAME)?, code.word(CODE_PATH)?, code.int(layout.code_line)?);
            // From 3.13 on, a frame that is named after its "file" follows each constructor.
            if name == path {
                continue;
            }
            stack.push(functions.get([name, 0, path, line.into()], || {
                let name = Some(self.string(&memory, name)?).filter(|name| name != "<module>");
                Some(Function { runtime: Runtime::Python, name, path: Some(self.string(&memory, path)?), line })
            })?);
        }
        Some(stack)
    }

    /// The address of a thread's `PyThreadState`. The inner None is for a thread that runs no Python.
    fn thread_state(&self, memory: &Memory, pid: i32, thread: i32, cache: &mut ThreadCache) -> Option<Option<u64>> {
        let has_id = |state: u64, id: u64| memory.word(state, self.layout.thread_id) == Some(id);
        let id = match cache.0.get(&thread) {
            Some(&(id, state)) if has_id(state, id) => return Some(Some(state)),
            Some(&(id, _)) => id,
            None => id_in_own_namespace(pid, thread)?,
        };
        let states = self.thread_states(memory)?;
        // Early releases of 3.11 keep the parent's id after a fork. The thread that forked is the oldest, and last.
        let forked = states.last().filter(|_| thread == pid);
        let state = states.iter().find(|&&state| has_id(state, id)).or(forked).copied();
        if cache.0.len() >= MAX_CACHED {
            cache.0.clear();
        }
        cache.0.insert(thread, (id, state.unwrap_or_default()));
        Some(state)
    }

    fn thread_states(&self, memory: &Memory) -> Option<Vec<u64>> {
        let list = |first: Option<u64>, next: u64| {
            let follow = move |&item: &u64| memory.word(item, next).filter(|&item| item != 0);
            std::iter::successors(first.filter(|&item| item != 0), follow)
        };
        let first = memory.word(self.runtime, self.layout.first_interpreter)?;
        let interpreters = list(Some(first), self.layout.next_interpreter).take(MAX_INTERPRETERS);
        let threads = interpreters.flat_map(|it| list(memory.word(it, self.layout.first_thread), THREAD_NEXT));
        Some(threads.take(MAX_THREADS).collect())
    }

    fn string(&self, memory: &Memory, address: u64) -> Option<String> {
        let header = memory.fields::<40>(address)?;
        let state = header.byte(STRING_STATE)?;
        let (width, is_compact, is_ascii) = (state >> 2 & 7, state & 1 << 5 != 0, state & 1 << 6 != 0);
        (is_compact && matches!(width, 1 | 2 | 4)).then_some(())?;
        let length = header.word(STRING_LENGTH)?.checked_mul(width.into())?;
        let bytes = memory.text(address, self.layout.characters[usize::from(!is_ascii)], length)?;
        let number = |unit: &[u8]| unit.iter().rfold(0, |number, &byte| number << 8 | u32::from(byte));
        let character = |unit| char::from_u32(number(unit)).unwrap_or(char::REPLACEMENT_CHARACTER);
        Some(bytes.chunks(width.into()).map(character).collect())
    }
}

fn id_in_own_namespace(pid: i32, thread: i32) -> Option<u64> {
    let status = Process::new(pid).ok()?.task_from_tid(thread).ok()?.status().ok()?;
    status.nspid.and_then(|ids| ids.last().copied()).unwrap_or(thread).try_into().ok()
}
