//! Walks a copied stack by the unwind tables of its modules, and by frame pointers where there are none.

use std::collections::HashMap;

use framehop::{FrameAddress, Unwinder as _};

use super::processes::SampledProcess;
use crate::profiler::arch;
use crate::profiler::interpreters::InterpretedStack;
use crate::profiler::symbols::{CodeAddress, JitWatch};

pub const SUPPORTED: bool = cfg!(any(target_arch = "x86_64", target_arch = "aarch64"));
const MAX_FRAMES: usize = 256;

pub struct StackSample {
    pub pid: i32,
    pub thread: i32,
    /// None unless the process runs Python or PHP, and its stack could be read.
    pub interpreted: Option<InterpretedSample>,
    /// The kernel's own call chain, innermost first.
    pub kernel: Vec<u64>,
    /// Those of [`arch::REGISTERS`], as they were when the thread last ran its own code.
    pub registers: Vec<u64>,
    /// From the stack pointer up.
    pub stack: Vec<u8>,
}

pub struct InterpretedSample {
    pub stack: InterpretedStack,
    /// Whether the thread may have run on before the stack was read.
    pub is_late: bool,
}

#[derive(Default)]
pub struct StackWalker {
    cache: arch::Cache,
    /// An unwinder without modules. It follows frame pointers, which JIT compilers preserve.
    frame_pointers: arch::Unwinder<Vec<u8>>,
    /// One for each process that was found running generated code.
    jit_watches: HashMap<i32, JitWatch>,
}

impl StackWalker {
    /// The sample's call chain, innermost first.
    pub fn walk(&mut self, sample: &StackSample, process: &SampledProcess) -> Vec<CodeAddress> {
        // A return address may lie just past the end of the calling function.
        let within =
            |(depth, &address): (usize, &u64)| CodeAddress::Kernel(address.saturating_sub(u64::from(depth > 0)));
        let mut chain: Vec<_> = sample.kernel.iter().enumerate().map(within).collect();
        self.walk_user(sample, process, &mut chain);
        if chain.is_empty() {
            chain.push(CodeAddress::Unknown);
        }
        chain
    }

    /// Unwinds the user stack, until the unwind tables, the copied stack or the mapped code run out.
    fn walk_user(
        &mut self,
        sample: &StackSample,
        process: &SampledProcess,
        chain: &mut Vec<CodeAddress>,
    ) -> Option<()> {
        let (mut address, mut registers) = arch::registers(&sample.registers)?;
        let top = registers.sp();
        let word = |at: u64| sample.stack.get(usize::try_from(at.checked_sub(top)?).ok()?..)?.first_chunk().copied();
        let mut read = |at| word(at).map(u64::from_ne_bytes).ok_or(());
        let mut map_bytes = None;
        for depth in 0..MAX_FRAMES {
            let (place, module) = process.locate(sample.pid, address.checked_sub(u64::from(depth > 0))?)?;
            chain.push(match place {
                CodeAddress::Jit { pid, address, .. } => {
                    let watch = self.jit_watches.entry(pid).or_insert_with(|| JitWatch::new(pid));
                    let map_bytes = *map_bytes.get_or_insert_with(|| watch.map_bytes());
                    let below = |bytes| read(arch::frame_pointer(&registers).wrapping_sub(bytes)).ok();
                    watch.interpreted(pid, address, below).unwrap_or(CodeAddress::Jit { pid, address, map_bytes })
                }
                _ => place,
            });
            // Each module has one unwinder, at the addresses of its file, whichever processes map it and wherever.
            let (unwinder, own) = match (module, place) {
                (Some(module), CodeAddress::File { address, .. }) => (&module.unwinder, address),
                _ => (&self.frame_pointers, address),
            };
            let frame = match depth {
                0 => FrameAddress::from_instruction_pointer(own),
                _ => FrameAddress::from_return_address(own.wrapping_add(1))?,
            };
            let before = registers;
            let caller = unwinder.unwind_frame(frame, &mut registers, &mut self.cache, &mut read).ok().flatten();
            address = match caller {
                // An innermost function without an unwind table was taken to have no frame, but V8's builtins have one.
                _ if depth == 0 && caller.and_then(|caller| process.locate(sample.pid, caller)).is_none() => {
                    registers = before;
                    let frame = FrameAddress::from_instruction_pointer(address);
                    self.frame_pointers.unwind_frame(frame, &mut registers, &mut self.cache, &mut read).ok()??
                }
                _ => caller?,
            };
        }
        Some(())
    }
}
