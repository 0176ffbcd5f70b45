//! Names the code of a HotSpot JVM from its own debug information, which a perf map lacks: that has neither inlined
//! nor interpreted methods.

mod code_cache;
mod method;
mod structs;

use std::collections::HashMap;
use std::ops::Range;

use corewise_model::doubts::Doubt;
use corewise_model::profile::{CodeLayer, CpuProfile, StackFrame};
use corewise_model::units::Share;

use self::code_cache::Code;
use self::structs::VmStructs;
use super::module::Region;

/// Without the first, call chains end at the innermost method. Without the second, the time of an inlined method goes
/// to whichever method has the next safepoint.
const NEEDED_OPTIONS: [&str; 2] = ["PreserveFramePointer", "DebugNonSafepoints"];
/// An interpreted frame holds its method this far below its frame pointer, on x86-64 and on aarch64.
pub const METHOD_SLOT_BYTES: u64 = 24;
/// The function that every compiler thread runs.
const COMPILER_THREAD: &str = "CompileBroker::compiler_thread_loop";
const MAX_COMPILING: Share = Share(0.1);

pub struct Jvm {
    structs: VmStructs,
    methods: HashMap<u64, Option<StackFrame>>,
}

pub fn runs_in(pid: i32) -> bool {
    library(pid).is_some()
}

/// A doubt if the JIT compilers took much of a profile.
pub fn still_compiling(profile: &CpuProfile) -> Option<Doubt> {
    let is_compiler = |frame: &&StackFrame| frame.function.as_deref() == Some(COMPILER_THREAD);
    let compiling = profile.stacks().filter(|(_, frames, _)| frames.iter().any(is_compiler));
    let share = Share::of(compiling.map(|(.., samples)| samples as f64).sum(), profile.samples() as f64);
    (share > MAX_COMPILING).then(|| Doubt::still_compiling(share))
}

fn library(pid: i32) -> Option<Region> {
    Region::all_of(pid).into_iter().find(|region| region.path.to_string_lossy().contains("/libjvm.so"))
}

impl Jvm {
    /// None if the process has no JVM. The error says why its code cannot be named.
    pub fn of(pid: i32) -> Option<Result<Self, Box<Doubt>>> {
        let unnamed = |cause, remedy| Err(Box::new(Doubt::jit_code_unnamed("the JVM", cause, remedy)));
        Some(match VmStructs::read(pid, &library(pid)?).filter(|structs| structs.size_of("JVMFlag").is_some()) {
            None => unnamed(
                "Its memory cannot be read, or it is not HotSpot 11 or later.",
                "Run corewise as root or with CAP_SYS_PTRACE, and the server on OpenJDK 11 or later.",
            ),
            Some(structs) if !NEEDED_OPTIONS.iter().all(|option| structs.has_option(option)) => unnamed(
                "It was started without the options that a profiler needs.",
                "Start it with `java -XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints`. \
                 Or let corewise start it, with --command.",
            ),
            Some(structs) => Ok(Self { structs, methods: HashMap::new() }),
        })
    }

    /// The addresses of the interpreter's code.
    pub fn interpreter(&self) -> Option<Range<u64>> {
        code_cache::interpreter(&self.structs)
    }

    /// The frame for the address of a `Method` object.
    pub fn method(&mut self, method: u64) -> Option<StackFrame> {
        self.methods.entry(method).or_insert_with(|| method::frame(&self.structs, method)).clone()
    }

    /// The frames at an address of generated code, outermost first.
    pub fn frames(&mut self, address: u64) -> Option<Vec<StackFrame>> {
        match code_cache::find(&self.structs, address)? {
            Code::Methods(methods) => methods.into_iter().map(|method| self.method(method)).collect(),
            Code::Stub(name) => {
                let (function, module) = (Some(name), "java".to_owned());
                Some(vec![StackFrame { function, module, layer: CodeLayer::Library, source: None }])
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use corewise_model::profile::{CallChain, CodeLayer, CostUnit};

    use super::*;

    #[test]
    fn a_profile_that_is_much_the_compilers_is_doubted() {
        let frame = |name: &str| StackFrame {
            function: Some(name.to_owned()),
            module: "libjvm.so".to_owned(),
            layer: CodeLayer::Library,
            source: None,
        };
        let doubt = |compiling| {
            let chains = [("app".to_owned(), vec![CallChain(compiling, vec![0, 1]), CallChain(80, vec![1])])].into();
            let (frames, duration) = (vec![frame(COMPILER_THREAD), frame("malloc")], Default::default());
            still_compiling(&CpuProfile {
                unit: CostUnit::Cycles,
                period: 1.0,
                duration,
                with_kernel: true,
                forks: [].into(),
                frames,
                chains,
            })
        };
        assert_eq!(doubt(5), None);
        assert_eq!(doubt(20).unwrap().code.as_str(), "still_compiling");
    }
}
