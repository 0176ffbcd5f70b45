//! Gives addresses their names: from the kernel's list, a file's symbols, or a JIT runtime's perf map.

mod module;
mod perf_map;
mod table;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use corewise_model::profile::{Frame, Layer};

pub use self::module::{Module, Modules, Region};
use self::table::Table;

/// Rust's, Go's and C++'s standard libraries are linked into the program, yet are no part of the application.
/// Of Go's packages, these are the ones that a server spends its time in.
const STANDARD_LIBRARIES: &str = "std:: core:: alloc:: __rust __gnu_cxx:: runtime. runtime/ internal/ syscall. sync. sync/ \
    net. net/ os. io. bufio. bytes. strings. strconv. fmt. reflect. context. crypto/ compress/ encoding/ database/sql \
    html/template text/template vendor/golang.org/";

/// An address in code, told so that it is the same in every process that shares the code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Place {
    Kernel(u64),
    /// The address is as the file's symbols have it.
    File {
        module: u32,
        address: u64,
    },
    Jit {
        pid: i32,
        address: u64,
    },
    Unknown,
}

/// Symbol tables, each read when it is first needed.
#[derive(Default)]
pub struct Names {
    kernel: Option<Table>,
    files: HashMap<u32, Table>,
}

impl Names {
    pub fn of(&mut self, places: BTreeSet<Place>, modules: &Modules) -> Vec<(Place, Frame)> {
        let mut compiled = BTreeMap::<i32, BTreeSet<u64>>::new();
        for place in &places {
            if let Place::Jit { pid, address } = *place {
                compiled.entry(pid).or_default().insert(address);
            }
        }
        let compiled: HashMap<_, _> =
            compiled.iter().map(|(&pid, wanted)| (pid, perf_map::names(pid, wanted))).collect();
        let frame = |function, module: &str, layer| Frame { function, module: module.to_owned(), layer };
        let mut name = |place| match place {
            Place::Kernel(address) => {
                let table = self.kernel.get_or_insert_with(Table::of_kernel);
                frame(table.find(address).map(str::to_owned), "kernel", Layer::Kernel)
            }
            Place::File { module: number, address } => {
                let module = modules.get(number);
                let function = self.files.entry(number).or_insert_with(|| module.symbols()).find(address).map(demangle);
                let own = module.is_program && !function.as_deref().is_some_and(is_standard);
                frame(function, &module.name, if own { Layer::Application } else { Layer::Library })
            }
            Place::Jit { pid, address } => frame(compiled[&pid].get(&address).cloned(), "jit", Layer::Application),
            Place::Unknown => frame(None, "unknown", Layer::Library),
        };
        places.into_iter().map(|place| (place, name(place))).collect()
    }
}

fn is_standard(function: &str) -> bool {
    let owner = function.trim_start_matches(['<', '&']).trim_start_matches("mut ");
    STANDARD_LIBRARIES.split(' ').any(|library| owner.starts_with(library))
}

/// Without a symbol's version, Rust's hash or C++'s parameters, which differ between builds or only add length.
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
