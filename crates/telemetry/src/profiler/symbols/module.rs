//! The files that code is mapped from: how to find them, their unwind tables and their symbols.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flate2::read::ZlibDecoder;
use framehop::{ExplicitModuleSectionInfo, Unwinder as _};
use object::read::elf::ElfFile64;
use object::{
    CompressionFormat, Endianness, Object, ObjectSection, ObjectSegment, ObjectSymbol, ReadCache, SymbolKind,
};
use procfs::process::{MMPermissions, MMapPath, MemoryMap, Process};
use rustix::fs::{MemfdFlags, memfd_create};

use super::table::{Symbol, Table};
use crate::profiler::arch::Unwinder;

const VDSO: &str = "[vdso]";

pub type Elf<'a> = ElfFile64<'a, Endianness, &'a ReadCache<&'a File>>;

/// A code address in a form that is the same in every process that shares the code. In a file, it is the ELF
/// virtual address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CodeAddress {
    Kernel(u64),
    File {
        module: u32,
        address: u64,
    },
    /// A runtime reuses addresses. `map_bytes` is how long its perf map was at the time of the sample.
    Jit {
        map_bytes: u64,
        pid: i32,
        address: u64,
    },
    /// A frame of a JVM's interpreter, by the address of the method that it runs.
    InterpretedJava {
        pid: i32,
        method: u64,
    },
    Unknown,
}

/// Executable memory of a process.
pub struct Region {
    pub addresses: Range<u64>,
    pub offset: u64,
    pub device: (u32, u32),
    pub inode: u64,
    pub path: PathBuf,
}

impl Region {
    /// A process's executable mappings, those of its main program first.
    pub fn all_of(pid: i32) -> Vec<Self> {
        let maps = Process::new(pid).and_then(|process| process.maps()).into_iter().flatten();
        let mut regions: Vec<_> =
            maps.filter(|map| map.perms.contains(MMPermissions::EXECUTE)).map(Self::from).collect();
        let program = fs::read_link(format!("/proc/{pid}/exe")).ok();
        regions.sort_by_key(|region| Some(&region.path) != program.as_ref());
        regions
    }

    /// JIT runtimes also keep their code in shared memory, which has an inode.
    fn is_jit_code(&self) -> bool {
        let path = self.path.to_string_lossy();
        let shared = ["/memfd:", "/dev/zero", "/SYSV", "/anon_hugepage"].iter().any(|name| path.starts_with(name));
        shared || (self.inode == 0 && path != VDSO)
    }

    /// Opens the mapped file itself, even if its path belongs to another mount namespace or now leads to a newer file.
    pub fn open(&self, pid: i32) -> Option<File> {
        if self.path == Path::new(VDSO) {
            return own_vdso();
        }
        let mapped = format!("/proc/{pid}/map_files/{:x}-{:x}", self.addresses.start, self.addresses.end);
        let within = Path::new(&format!("/proc/{pid}/root")).join(self.path.strip_prefix("/").ok()?);
        let is_it = |path: &&PathBuf| fs::metadata(path).is_ok_and(|file| file.is_file() && file.ino() == self.inode);
        let by_path = [&within, &self.path].into_iter().filter(is_it).find_map(|path| File::open(path).ok());
        // This takes privilege, and reaches a file that was deleted.
        by_path.or_else(|| fs::metadata(&mapped).is_ok_and(|file| file.is_file()).then(|| File::open(&mapped).ok())?)
    }
}

impl From<MemoryMap> for Region {
    fn from(map: MemoryMap) -> Self {
        let path = match map.pathname {
            MMapPath::Path(path) => path,
            MMapPath::Vdso => VDSO.into(),
            _ => PathBuf::new(),
        };
        let device = (map.dev.0.cast_unsigned(), map.dev.1.cast_unsigned());
        Self { addresses: map.address.0..map.address.1, offset: map.offset, device, inode: map.inode, path }
    }
}

/// A copy of this process's vDSO, which is the same in every process.
fn own_vdso() -> Option<File> {
    let regions = Region::all_of(std::process::id().cast_signed());
    let Range { start, end } = regions.into_iter().find(|region| region.path == Path::new(VDSO))?.addresses;
    let mut image = vec![0; usize::try_from(end - start).ok()?];
    File::open("/proc/self/mem").ok()?.read_exact_at(&mut image, start).ok()?;
    let mut file = File::from(memfd_create("vdso", MemfdFlags::CLOEXEC).ok()?);
    file.write_all(&image).ok().map(|()| file)
}

#[derive(Default)]
pub struct Modules {
    all: Vec<Arc<Module>>,
    /// The index into `all`, by device and inode.
    numbers: HashMap<((u32, u32), u64), usize>,
}

impl Modules {
    /// None for code that comes from no file.
    pub fn of(&mut self, pid: i32, region: &Region, is_program: bool) -> Option<Arc<Module>> {
        if region.is_jit_code() {
            return None;
        }
        let number = *self.numbers.entry((region.device, region.inode)).or_insert_with(|| {
            self.all.push(Arc::new(Module::new(self.all.len() as u32, pid, region, is_program)));
            self.all.len() - 1
        });
        Some(self.all[number].clone())
    }

    pub fn get(&self, number: u32) -> &Module {
        &self.all[number as usize]
    }
}

pub struct Module {
    pub name: String,
    pub is_program: bool,
    pub unwinder: Unwinder<Vec<u8>>,
    number: u32,
    /// Held open, since the process may end before its symbols are needed. None if it cannot be read.
    file: Option<File>,
    /// A process that maps it, whose file system may have its debug symbols.
    pid: i32,
    /// The offsets in the file of each segment, and its address.
    segments: Vec<(Range<u64>, u64)>,
}

impl Module {
    fn new(number: u32, pid: i32, region: &Region, is_program: bool) -> Self {
        let name = region.path.file_name().unwrap_or_default().to_string_lossy();
        let name = name.trim_end_matches(" (deleted)").trim_matches(['[', ']']).to_owned();
        let file = region.open(pid);
        let layout = file.as_ref().and_then(|file| parsed(file, |elf| (segments(elf), unwinder(elf))));
        let (segments, unwinder) = layout.unwrap_or_default();
        Self { name, is_program, unwinder, number, file, pid, segments }
    }

    pub fn place(&self, offset: u64) -> CodeAddress {
        let segment = self.segments.iter().find(|(offsets, _)| offsets.contains(&offset));
        // No symbol or unwind table covers the greatest address.
        let address = segment.map_or(u64::MAX - 1, |(offsets, address)| address.wrapping_add(offset - offsets.start));
        CodeAddress::File { module: self.number, address }
    }

    /// What `take` finds in its file.
    pub fn parse<T>(&self, take: impl FnOnce(&Elf) -> T) -> Option<T> {
        parsed(self.file.as_ref()?, take)
    }

    /// The file's own symbols, and those of a separate debug file with its build id.
    pub fn symbols(&self) -> Table {
        let own = self.parse(|elf| (functions(elf), debug_path(elf)));
        let (mut symbols, debug_path) = own.unwrap_or_default();
        let roots = [format!("/proc/{}/root", self.pid), String::new()];
        let paths =
            debug_path.iter().flat_map(|path| roots.iter().map(move |root| PathBuf::from(format!("{root}{path}"))));
        let debug = paths.filter(|path| path.is_file()).find_map(|path| parsed(&File::open(path).ok()?, functions));
        symbols.extend(debug.unwrap_or_default());
        Table::new(symbols)
    }
}

/// Where a process has those symbols of a mapped library whose names begin with `prefix`.
pub fn exported_addresses(pid: i32, region: &Region, prefix: &str) -> Option<HashMap<String, u64>> {
    parsed(&region.open(pid)?, |elf| {
        let code = elf.section_by_name(".text")?;
        let file_start = region.addresses.start.wrapping_sub(region.offset);
        let bias = file_start.wrapping_add(code.file_range()?.0).wrapping_sub(code.address());
        let named = elf.dynamic_symbols().filter_map(|symbol| Some((symbol.name().ok()?, symbol.address())));
        let wanted = named.filter(|(name, _)| name.starts_with(prefix));
        Some(wanted.map(|(name, address)| (name.to_owned(), address.wrapping_add(bias))).collect())
    })?
}

/// Reads no more of the file than `take` asks for. None unless it is a 64-bit ELF file.
fn parsed<T>(file: &File, take: impl FnOnce(&Elf) -> T) -> Option<T> {
    Elf::parse(&ReadCache::new(file)).ok().map(|elf| take(&elf))
}

fn segments(elf: &Elf) -> Vec<(Range<u64>, u64)> {
    let offsets = |(start, size): (u64, u64)| start..start.saturating_add(size);
    elf.segments().map(|segment| (offsets(segment.file_range()), segment.address())).collect()
}

fn unwinder(elf: &Elf) -> Unwinder<Vec<u8>> {
    let range = |name| elf.section_by_name(name).map(|part| part.address()..part.address().saturating_add(part.size()));
    let data = |name| Some(elf.section_by_name(name)?.data().ok()?.to_vec());
    let sections = ExplicitModuleSectionInfo {
        text_svma: range(".text"),
        got_svma: range(".got"),
        eh_frame_svma: range(".eh_frame"),
        eh_frame: data(".eh_frame"),
        eh_frame_hdr_svma: range(".eh_frame_hdr"),
        eh_frame_hdr: data(".eh_frame_hdr"),
        debug_frame: range(".eh_frame").is_none().then(|| debug_frame(elf)).flatten(),
        ..Default::default()
    };
    let mut unwinder = Unwinder::new();
    unwinder.add_module(framehop::Module::new(String::new(), 0..u64::from(u32::MAX), 0, sections));
    unwinder
}

/// The `.debug_frame` table, which is the only one that Go has. Frame pointers would skip a leaf function's caller.
fn debug_frame(elf: &Elf) -> Option<Vec<u8>> {
    let (stored, mut table) = (elf.section_by_name(".debug_frame")?.compressed_data().ok()?, Vec::new());
    match stored.format {
        CompressionFormat::None => table.extend(stored.data),
        _ => drop(ZlibDecoder::new(stored.data).take(stored.uncompressed_size).read_to_end(&mut table).ok()?),
    }
    Some(table)
}

fn functions(elf: &Elf) -> Vec<Symbol> {
    let all = elf.symbols().chain(elf.dynamic_symbols());
    let defined = all.filter(|symbol| symbol.kind() == SymbolKind::Text && !symbol.is_undefined());
    let functions = defined.filter_map(|symbol| {
        let addresses = symbol.address()..symbol.address().checked_add(symbol.size())?;
        Some(Symbol { addresses, name: symbol.name().ok()?.into(), is_global: symbol.is_global() })
    });
    functions.collect()
}

fn debug_path(elf: &Elf) -> Option<String> {
    let (first, rest) = elf.build_id().ok()??.split_first()?;
    let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
    Some(format!("/usr/lib/debug/.build-id/{first:02x}/{rest}.debug"))
}
