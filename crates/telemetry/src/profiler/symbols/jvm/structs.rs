//! Reads a HotSpot JVM's memory, by the tables of its own C++ types that it exports for debuggers.

use std::collections::HashMap;

use corewise_sys::process_memory;

use crate::profiler::symbols::module::{Region, exported_addresses};

/// No mapping ends within a block of this size.
const PAGE_BYTES: u64 = 4096;
/// Limits on what is read, since the process may change its memory meanwhile.
const MAX_TABLE_ROWS: u64 = 10_000;
const MAX_READ_BYTES: u64 = 4 << 20;
const MAX_NAME_BYTES: u64 = 128;

pub struct VmStructs {
    pid: i32,
    /// By `Type::field`: the offset of a field, or the address of a static one.
    fields: HashMap<String, u64>,
    sizes: HashMap<String, u64>,
}

impl VmStructs {
    /// None if the process's memory cannot be read, or if `library` is not HotSpot's.
    pub fn read(pid: i32, library: &Region) -> Option<Self> {
        let exported = exported_addresses(pid, library, "gHotSpotVM")?;
        let mut vm = Self { pid, fields: HashMap::new(), sizes: HashMap::new() };
        let value = |name: &str| vm.word(*exported.get(&format!("gHotSpotVM{name}"))?);
        let rows = |table: &str| {
            let (first, stride) = (value(&format!("{table}s"))?, value(&format!("{table}EntryArrayStride"))?);
            let (vm, name) = (&vm, value(&format!("{table}EntryTypeNameOffset"))?);
            let rows = (0..MAX_TABLE_ROWS).map(move |index| element(first, index, stride));
            Some(rows.map_while(move |row| Some((row, vm.c_string(vm.word(row.wrapping_add(name))?)?))))
        };
        let [name, is_static, offset, address] =
            ["FieldName", "IsStatic", "Offset", "Address"].map(|column| value(&format!("StructEntry{column}Offset")));
        let field = |(row, owner): (u64, String)| {
            let place = if vm.number(row.wrapping_add(is_static?), 4)? == 0 { offset } else { address };
            let name = vm.c_string(vm.word(row.wrapping_add(name?))?)?;
            Some((format!("{owner}::{name}"), vm.word(row.wrapping_add(place?))?))
        };
        let size = value("TypeEntrySizeOffset")?;
        let fields = rows("Struct")?.filter_map(field).collect();
        let sizes = rows("Type")?.filter_map(|(row, name)| Some((name, vm.word(row.wrapping_add(size))?))).collect();
        (vm.fields, vm.sizes) = (fields, sizes);
        Some(vm)
    }

    pub fn size_of(&self, name: &str) -> Option<u64> {
        self.sizes.get(name).copied()
    }

    /// The address of a field of `object`, which is 0 for a static field. None if this version has no such field.
    pub fn address(&self, object: u64, field: &str) -> Option<u64> {
        Some(object.wrapping_add(*self.fields.get(field)?))
    }

    pub fn pointer(&self, object: u64, field: &str) -> Option<u64> {
        self.word(self.address(object, field)?)
    }

    pub fn int(&self, object: u64, field: &str) -> Option<u64> {
        self.number(self.address(object, field)?, 4)
    }

    pub fn short(&self, object: u64, field: &str) -> Option<u64> {
        self.number(self.address(object, field)?, 2)
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        self.number(address, 8)
    }

    /// An unsigned little-endian number of up to eight bytes.
    pub fn number(&self, address: u64, length: usize) -> Option<u64> {
        let mut bytes = [0; 8];
        process_memory::read(self.pid, address, bytes.get_mut(..length)?).ok()?;
        Some(u64::from_le_bytes(bytes))
    }

    pub fn bytes(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; Some(length).filter(|&length| length <= MAX_READ_BYTES)? as usize];
        process_memory::read(self.pid, address, &mut bytes).ok().map(|()| bytes)
    }

    pub fn c_string(&self, address: u64) -> Option<String> {
        // A name near the end of a mapping has fewer bytes after it.
        let bytes =
            self.bytes(address, MAX_NAME_BYTES).or_else(|| self.bytes(address, PAGE_BYTES - address % PAGE_BYTES))?;
        Some(String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next()?).into_owned())
    }

    /// Whether a boolean `-XX` option is on.
    pub fn has_option(&self, name: &str) -> bool {
        let value = || {
            let (first, size) = (self.pointer(0, "JVMFlag::flags")?, self.size_of("JVMFlag")?);
            let count = self.pointer(0, "JVMFlag::numFlags")?.min(MAX_TABLE_ROWS);
            let name_of = |flag: u64| self.c_string(self.pointer(flag, "JVMFlag::_name")?);
            let mut flags = (0..count).map(|index| element(first, index, size));
            let flag = flags.find(|&flag| name_of(flag).is_some_and(|found| found == name))?;
            self.number(self.pointer(flag, "JVMFlag::_addr")?, 1)
        };
        value() == Some(1)
    }

    /// Decodes the UNSIGNED5 numbers at an address.
    pub fn compressed_numbers<const COUNT: usize>(&self, address: u64) -> Option<[u64; COUNT]> {
        // From JDK 20 on, the encoding has no zero byte.
        let excluded = u64::from(self.int(0, "Abstract_VM_Version::_vm_major_version")? >= 20);
        let (mut bytes, mut numbers) = (self.bytes(address, 5 * COUNT as u64)?.into_iter(), [0; COUNT]);
        for number in &mut numbers {
            for place in 0..5 {
                let byte = u64::from(bytes.next()?);
                *number += byte.checked_sub(excluded)? << (6 * place);
                if byte < 192 {
                    break;
                }
            }
        }
        Some(numbers)
    }
}

/// The address of an array's element.
pub fn element(array: u64, index: u64, size: u64) -> u64 {
    array.wrapping_add(index.wrapping_mul(size))
}
