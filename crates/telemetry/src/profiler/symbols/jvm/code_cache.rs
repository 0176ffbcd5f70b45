//! Finds the methods, inlined ones included, that an address in a JVM's code cache belongs to.

use std::ops::Range;

use super::structs::{VmStructs, element};

const MAX_HEAPS: u64 = 8;
const MAX_INLINING_DEPTH: usize = 64;
/// A segment map leads back to the start of a block in steps, of which a block of megabytes needs fewer than this.
const MAX_SEGMENT_STEPS: usize = 4096;
const FREE_SEGMENT: u64 = 0xff;

pub enum Code {
    /// The addresses of `Method` objects, outermost first.
    Methods(Vec<u64>),
    /// A routine of the JVM itself.
    Stub(String),
}

pub fn interpreter(vm: &VmStructs) -> Option<Range<u64>> {
    let queue = vm.pointer(0, "AbstractInterpreter::_code")?;
    let start = vm.pointer(queue, "StubQueue::_stub_buffer")?;
    Some(start..start.checked_add(vm.int(queue, "StubQueue::_buffer_limit")?)?)
}

/// None if the code has been freed since it was sampled.
pub fn find(vm: &VmStructs, address: u64) -> Option<Code> {
    let blob = blob_at(vm, address)?;
    let kind = vm.c_string(vm.pointer(blob, "CodeBlob::_name")?)?;
    if !kind.ends_with("nmethod") {
        return Some(Code::Stub(kind));
    }
    let outermost = vm.pointer(blob, "nmethod::_method").or_else(|| vm.pointer(blob, "CompiledMethod::_method"))?;
    // Wrappers of native methods have no debug information, nor has the end of a method's code.
    let inlined = DebugInfo::of(vm, blob).and_then(|info| info.methods_at(vm, address));
    Some(Code::Methods(inlined.filter(|all| all.first() == Some(&outermost)).unwrap_or_else(|| vec![outermost])))
}

fn blob_at(vm: &VmStructs, address: u64) -> Option<u64> {
    let heaps = vm.pointer(0, "CodeCache::_heaps")?;
    let count = vm.int(heaps, "GrowableArrayBase::_len").or_else(|| vm.int(heaps, "GenericGrowableArray::_len"))?;
    let list = vm.pointer(heaps, "GrowableArray<int>::_data")?;
    (0..count.min(MAX_HEAPS)).find_map(|index| blob_in_heap(vm, vm.word(element(list, index, 8))?, address))
}

fn blob_in_heap(vm: &VmStructs, heap: u64, address: u64) -> Option<u64> {
    let memory = vm.address(heap, "CodeHeap::_memory")?;
    let used = vm.pointer(memory, "VirtualSpace::_low")?..vm.pointer(memory, "VirtualSpace::_high")?;
    let offset = used.contains(&address).then(|| address - used.start)?;
    let map = vm.pointer(vm.address(heap, "CodeHeap::_segmap")?, "VirtualSpace::_low")?;
    let segment_bytes = 1_u64.checked_shl(vm.int(heap, "CodeHeap::_log2_segment_size")? as u32)?;
    let mut segment = offset / segment_bytes;
    for _ in 0..MAX_SEGMENT_STEPS {
        match vm.number(element(map, segment, 1), 1)? {
            0 => {
                let block = element(used.start, segment, segment_bytes);
                let is_used = vm.number(vm.address(block, "HeapBlock::Header::_used")?, 1)? != 0;
                return block.checked_add(vm.size_of("HeapBlock")?).filter(|_| is_used);
            }
            FREE_SEGMENT => return None,
            back => segment = segment.checked_sub(back)?,
        }
    }
    None
}

/// Where the parts of a compiled method's debug information are.
struct DebugInfo {
    code: u64,
    /// `PcDesc` records in the order of the code. Each gives the scope of the instructions before its offset.
    records: Range<u64>,
    scopes: u64,
    /// The methods that scopes refer to, numbered from 1.
    metadata: u64,
}

impl DebugInfo {
    fn of(vm: &VmStructs, blob: u64) -> Option<Self> {
        let after = |base: u64, field: &str| base.checked_add(vm.int(blob, field)?);
        // JDK 23 moved the scopes out of the code cache, and JDK 25 the metadata.
        let Some(data) = vm.pointer(blob, "nmethod::_immutable_data") else {
            return Some(Self {
                code: vm.pointer(blob, "CodeBlob::_code_begin")?,
                records: after(blob, "nmethod::_scopes_pcs_offset")?..after(blob, "nmethod::_dependencies_offset")?,
                scopes: vm.pointer(blob, "CompiledMethod::_scopes_data_begin")?,
                metadata: after(blob, "nmethod::_metadata_offset")?,
            });
        };
        let metadata = match vm.pointer(blob, "CodeBlob::_mutable_data") {
            Some(mutable) => after(mutable, "CodeBlob::_relocation_size")?,
            None => after(blob, "CodeBlob::_data_offset")?.checked_add(vm.short(blob, "nmethod::_metadata_offset")?)?,
        };
        let scopes = after(data, "nmethod::_scopes_data_offset")?;
        let records = after(data, "nmethod::_scopes_pcs_offset")?..scopes;
        Some(Self { code: after(blob, "CodeBlob::_code_offset")?, records, scopes, metadata })
    }

    fn methods_at(&self, vm: &VmStructs, address: u64) -> Option<Vec<u64>> {
        let offset = i32::try_from(address.checked_sub(self.code)?).ok()?;
        let records = vm.bytes(self.records.start, self.records.end.checked_sub(self.records.start)?)?;
        let (end, scope) = (vm.address(0, "PcDesc::_pc_offset")?, vm.address(0, "PcDesc::_scope_decode_offset")?);
        let int = |record: &[u8], at: u64| Some(i32::from_le_bytes(*record.get(at as usize..)?.first_chunk()?));
        let mut records = records.chunks_exact(vm.size_of("PcDesc")?.max(1) as usize);
        let record = records.find(|record| int(record, end) > Some(offset))?;
        let (mut scope, mut methods) = (u64::try_from(int(record, scope)?).ok()?, Vec::new());
        while scope != 0 && methods.len() < MAX_INLINING_DEPTH {
            let [caller, method] = vm.compressed_numbers(self.scopes.checked_add(scope)?)?;
            methods.push(vm.word(element(self.metadata, method.checked_sub(1)?, 8))?);
            scope = caller;
        }
        methods.reverse();
        Some(methods)
    }
}
