//! Walks a copied stack by the unwind tables of its modules, and by frame pointers where there are none.

use framehop::{FrameAddress, Unwinder as _};

pub use self::machine::REGISTERS;
use super::processes::Process;
use crate::profiler::symbols::Place;

pub const SUPPORTED: bool = cfg!(any(target_arch = "x86_64", target_arch = "aarch64"));
const MOST_FRAMES: usize = 128;

#[cfg(not(target_arch = "aarch64"))]
pub mod machine {
    pub use framehop::x86_64::{CacheX86_64 as Cache, UnwindRegsX86_64 as Registers, UnwinderX86_64 as Unwinder};

    /// bp, sp and ip, by their numbers in perf_regs.h.
    pub const REGISTERS: u64 = 0b111 << 6;

    /// The instruction pointer, and the rest.
    pub fn registers(sampled: &[u64]) -> Option<(u64, Registers)> {
        let &[frame, stack, instruction] = sampled else { return None };
        Some((instruction, Registers::new(instruction, stack, frame)))
    }
}

#[cfg(target_arch = "aarch64")]
pub mod machine {
    use framehop::aarch64::PtrAuthMask;
    pub use framehop::aarch64::{CacheAarch64 as Cache, UnwindRegsAarch64 as Registers, UnwinderAarch64 as Unwinder};

    /// x29, lr, sp and pc, by their numbers in perf_regs.h.
    pub const REGISTERS: u64 = 0b1111 << 29;

    /// The instruction pointer, and the rest.
    pub fn registers(sampled: &[u64]) -> Option<(u64, Registers)> {
        let &[frame, link, stack, instruction] = sampled else { return None };
        // Return addresses may be signed in the bits above the 48 of an address.
        let mask = PtrAuthMask::from_max_known_address((1 << 48) - 1);
        Some((instruction, Registers::new_with_ptr_auth_mask(mask, link, stack, frame)))
    }
}

pub struct Sample {
    pub pid: i32,
    /// The kernel's own call chain, innermost first.
    pub kernel: Vec<u64>,
    /// Those of [`REGISTERS`], as they were when the thread last ran its own code.
    pub registers: Vec<u64>,
    /// From the stack pointer up.
    pub stack: Vec<u8>,
}

#[derive(Default)]
pub struct Walker {
    cache: machine::Cache,
    /// It knows no module, so it follows frame pointers, as JIT compilers keep them.
    tableless: machine::Unwinder<Vec<u8>>,
}

impl Walker {
    /// The sample's call chain, innermost first.
    pub fn walk(&mut self, sample: &Sample, process: &Process) -> Vec<Place> {
        // A return address may lie just past the end of the calling function.
        let within = |(depth, &address): (usize, &u64)| Place::Kernel(address.saturating_sub(u64::from(depth > 0)));
        let mut places: Vec<_> = sample.kernel.iter().enumerate().map(within).collect();
        self.walk_user(sample, process, &mut places);
        if places.is_empty() {
            places.push(Place::Unknown);
        }
        places
    }

    /// It ends where the tables, the copy or the code does.
    fn walk_user(&mut self, sample: &Sample, process: &Process, places: &mut Vec<Place>) -> Option<()> {
        let (mut address, mut registers) = machine::registers(&sample.registers)?;
        let top = registers.sp();
        let word = |at: u64| sample.stack.get(usize::try_from(at.checked_sub(top)?).ok()?..)?.first_chunk().copied();
        let mut read = |at| word(at).map(u64::from_ne_bytes).ok_or(());
        for depth in 0..MOST_FRAMES {
            let (place, module) = process.locate(sample.pid, address.checked_sub(u64::from(depth > 0))?)?;
            places.push(place);
            // Each module has one unwinder, at the addresses of its file, whichever processes map it and wherever.
            let (unwinder, own) = match (module, place) {
                (Some(module), Place::File { address, .. }) => (&module.unwinder, address),
                _ => (&self.tableless, address),
            };
            let frame = match depth {
                0 => FrameAddress::from_instruction_pointer(own),
                _ => FrameAddress::from_return_address(own.wrapping_add(1))?,
            };
            address = unwinder.unwind_frame(frame, &mut registers, &mut self.cache, &mut read).ok()??;
        }
        Some(())
    }
}
