//! The registers and the unwinder of this machine's architecture.

pub use self::native::{Cache, REGISTERS, Unwinder, frame_pointer, registers};

#[cfg(not(target_arch = "aarch64"))]
mod native {
    pub use framehop::x86_64::{CacheX86_64 as Cache, UnwindRegsX86_64 as Registers, UnwinderX86_64 as Unwinder};

    /// bp, sp and ip, by their numbers in perf_regs.h.
    pub const REGISTERS: u64 = 0b111 << 6;

    /// The instruction pointer, and the rest.
    pub fn registers(sampled: &[u64]) -> Option<(u64, Registers)> {
        let &[frame, stack, instruction] = sampled else { return None };
        Some((instruction, Registers::new(instruction, stack, frame)))
    }

    pub fn frame_pointer(registers: &Registers) -> u64 {
        registers.bp()
    }
}

#[cfg(target_arch = "aarch64")]
mod native {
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

    pub fn frame_pointer(registers: &Registers) -> u64 {
        registers.fp()
    }
}
