//! Symbolises addresses from kallsyms, ELF symbol tables, or what a language runtime says of its code.

mod go;
mod jit;
pub mod jvm;
mod module;
mod node;
mod perf_map;
mod source_path;
mod table;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use corewise_model::doubts::Doubt;
use corewise_model::profile::{CodeLayer, StackFrame};

use self::go::GoProgram;
use self::jit::JitNames;
pub use self::jit::{JitWatch, needs_profiling_options};
pub use self::module::{CodeAddress, Module, Modules, Region};
use self::table::Table;

/// Rust's, Go's and C++'s standard libraries are linked into the program, yet are no part of the application.
/// Of Go's packages, these are the ones that a server spends its time in. They matter if its line table is unreadable.
const STANDARD_LIBRARIES: &str = "std:: core:: alloc:: __rust __gnu_cxx:: runtime. runtime/ internal/ syscall. sync. sync/ \
    net. net/ os. io. bufio. bytes. strings. strconv. fmt. reflect. context. crypto/ compress/ encoding/ database/sql \
    html/template text/template vendor/golang.org/";

/// Symbol tables, each read when it is first needed.
#[derive(Default)]
pub struct Symbolizer {
    kernel: Option<Table>,
    files: HashMap<u32, Table>,
    go_programs: HashMap<u32, Option<GoProgram>>,
    /// Why the code of a runtime has no names.
    pub doubts: Vec<Doubt>,
}

impl Symbolizer {
    /// The frames at each address, outermost first. There are several where functions are known to be inlined.
    pub fn of(&mut self, locations: BTreeSet<CodeAddress>, modules: &Modules) -> Vec<(CodeAddress, Vec<StackFrame>)> {
        let mut compiled = BTreeMap::<i32, BTreeSet<u64>>::new();
        for place in &locations {
            if let CodeAddress::Jit { pid, address, .. } = *place {
                compiled.entry(pid).or_default().insert(address);
            }
        }
        let mut runtimes = BTreeMap::new();
        let read = |pid| JitNames::read(pid, compiled.get(&pid).unwrap_or(&BTreeSet::new()));
        let mut name = |place| match place {
            CodeAddress::Kernel(address) => {
                let table = self.kernel.get_or_insert_with(Table::of_kernel);
                vec![native(table.find(address).map(str::to_owned), "kernel", CodeLayer::Kernel)]
            }
            CodeAddress::File { module, address } => self.in_file(module, modules.get(module), address),
            CodeAddress::Jit { pid, address, map_bytes } => {
                runtimes.entry(pid).or_insert_with(|| read(pid)).frames(address, map_bytes)
            }
            CodeAddress::InterpretedJava { pid, method } => {
                vec![runtimes.entry(pid).or_insert_with(|| read(pid)).interpreted_java(method)]
            }
            CodeAddress::Unknown => vec![native(None, "unknown", CodeLayer::Library)],
        };
        let frames = locations.into_iter().map(|place| (place, name(place))).collect();
        for doubt in runtimes.into_values().filter_map(|names| names.doubt) {
            if !self.doubts.contains(&doubt) {
                self.doubts.push(doubt);
            }
        }
        frames
    }

    fn in_file(&mut self, number: u32, module: &Module, address: u64) -> Vec<StackFrame> {
        let go_program = self.go_programs.entry(number).or_insert_with(|| module.parse(GoProgram::of).flatten());
        go_program.as_ref().and_then(|program| program.frames(address, &module.name)).unwrap_or_else(|| {
            let function = self.files.entry(number).or_insert_with(|| module.symbols()).find(address).map(demangle);
            let is_runtime = node::is_program(&module.name);
            let own = module.is_program && !is_runtime && !function.as_deref().is_some_and(is_standard);
            vec![native(function, &module.name, if own { CodeLayer::Application } else { CodeLayer::Library })]
        })
    }
}

fn native(function: Option<String>, module: &str, layer: CodeLayer) -> StackFrame {
    StackFrame { function, module: module.to_owned(), layer, source: None }
}

fn is_standard(function: &str) -> bool {
    let owner = function.trim_start_matches(['<', '&']).trim_start_matches("mut ");
    STANDARD_LIBRARIES.split(' ').any(|library| owner.starts_with(library))
}

/// Demangles a symbol, and drops its version, Rust's hash and C++'s parameters, which vary or only add length.
fn demangle(symbol: &str) -> String {
    let symbol = symbol.split('@').next().unwrap_or(symbol);
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    let cpp = || cpp_demangle::Symbol::new(symbol).ok()?.demangle_with_options(&options).ok();
    match rustc_demangle::try_demangle(symbol) {
        Ok(rust) => format!("{rust:#}"),
        // Any short word, such as `f`, is the mangled name of some type.
        Err(_) => symbol.starts_with("_Z").then(cpp).flatten().unwrap_or_else(|| symbol.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_demangled_and_plain_ones_left_alone() {
        for (symbol, name) in [
            ("_ZN4shop4cart5total17h0123456789abcdefE", "shop::cart::total"),
            ("_RNvNtCs1234_4shop4cart5total", "shop::cart::total"),
            ("_ZN4Shop4Cart5totalEPKci", "Shop::Cart::total"),
            ("memcpy@@GLIBC_2.14", "memcpy"),
            ("f", "f"),
        ] {
            assert_eq!(demangle(symbol), name);
        }
        assert!(is_standard("<&mut std::net::TcpStream>::write") && !is_standard("core_handler"));
        assert!(
            is_standard("net/http.HandlerFunc.ServeHTTP") && !is_standard("network.Send") && !is_standard("main.f")
        );
    }
}
