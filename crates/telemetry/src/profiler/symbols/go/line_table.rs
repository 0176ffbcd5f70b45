//! Reads the `.gopclntab` section of Go 1.20 and later, which even a stripped program has.

/// The first bytes of the section.
const MAGIC: u32 = 0xffff_fff1;
const MAX_INLINING_DEPTH: usize = 64;

/// The offsets of fields in the runtime's `pcHeader`, each of which holds the offset of a table.
mod header {
    pub const INSTRUCTION_BYTES: usize = 6;
    pub const FUNCTION_COUNT: usize = 8;
    pub const NAMES: usize = 32;
    pub const UNITS: usize = 40;
    pub const FILES: usize = 48;
    pub const VALUES: usize = 56;
    pub const FUNCTIONS: usize = 64;
}

/// The offsets of fields in the runtime's `_func`.
mod function {
    pub const NAME: usize = 4;
    pub const FILE_TABLE: usize = 20;
    pub const TABLE_COUNT: usize = 28;
    pub const UNIT: usize = 32;
    pub const FIRST_LINE: usize = 36;
    pub const DATA_COUNT: usize = 43;
    /// The offsets of its tables follow, and then those of its data.
    pub const BYTES: usize = 44;
    pub const INLINING_TABLE: usize = 2;
    pub const INLINING_DATA: usize = 3;
}

/// The offsets of fields in the runtime's `inlinedCall`.
mod inlined_call {
    pub const NAME: usize = 4;
    pub const CALL_SITE: usize = 8;
    pub const FIRST_LINE: usize = 12;
    pub const BYTES: usize = 16;
}

pub struct LineTable {
    section: Vec<u8>,
    /// The address that the functions' offsets count from.
    text: u64,
    /// The contents of `go:func.*`, which lists inlined calls. It may be empty.
    function_data: Vec<u8>,
}

pub struct Function<'a> {
    pub name: &'a str,
    pub path: Option<&'a str>,
    pub first_line: usize,
}

impl LineTable {
    pub fn new(section: Vec<u8>, text: u64, function_data: Vec<u8>) -> Option<Self> {
        section.starts_with(&MAGIC.to_le_bytes()).then_some(Self { section, text, function_data })
    }

    /// The function at an address and those that are inlined there, outermost first.
    pub fn functions_at(&self, address: u64) -> Option<Vec<Function<'_>>> {
        let (record, mut offset) = self.record_at(address)?;
        let mut found = Vec::new();
        while let Some(call) = self.inlined_call(record, offset).filter(|_| found.len() < MAX_INLINING_DEPTH) {
            let (name, first_line) = (int(call, inlined_call::NAME)?, int(call, inlined_call::FIRST_LINE)?);
            found.push(Function {
                name: self.text_in(header::NAMES, name)?,
                path: self.path(record, offset),
                first_line,
            });
            offset = int(call, inlined_call::CALL_SITE)?;
        }
        let name = self.text_in(header::NAMES, int(record, function::NAME)?)?;
        found.push(Function { name, path: self.path(record, 0), first_line: int(record, function::FIRST_LINE)? });
        found.reverse();
        Some(found)
    }

    fn table(&self, field: usize) -> Option<&[u8]> {
        self.section.get(int(&self.section, field)?..)
    }

    fn text_in(&self, table: usize, offset: usize) -> Option<&str> {
        str::from_utf8(self.table(table)?.get(offset..)?.split(|&byte| byte == 0).next()?).ok()
    }

    /// The record of the function at an address, and the address's offset within the function.
    fn record_at(&self, address: u64) -> Option<(&[u8], usize)> {
        let (table, count) = (self.table(header::FUNCTIONS)?, int(&self.section, header::FUNCTION_COUNT)?);
        let offset = usize::try_from(address.checked_sub(self.text)?).ok()?;
        // Each entry is a function's start and its record's offset. One more holds the end of the last function.
        let entries = table.as_chunks::<8>().0.get(..=count)?;
        let index = entries.partition_point(|entry| int(entry, 0) <= Some(offset)).checked_sub(1)?;
        let entry = entries[..count].get(index)?;
        Some((table.get(int(entry, 4)?..)?, offset.checked_sub(int(entry, 0)?)?))
    }

    fn inlined_call(&self, record: &[u8], offset: usize) -> Option<&[u8]> {
        let (tables, data) = (int(record, function::TABLE_COUNT)?, usize::from(*record.get(function::DATA_COUNT)?));
        (tables > function::INLINING_TABLE && data > function::INLINING_DATA).then_some(())?;
        let index = self.value(int(record, function::BYTES + 4 * function::INLINING_TABLE)?, offset)?;
        let calls = int(record, function::BYTES + 4 * (tables + function::INLINING_DATA))?;
        self.function_data.get(calls + index * inlined_call::BYTES..)
    }

    fn path(&self, record: &[u8], offset: usize) -> Option<&str> {
        let file = int(record, function::UNIT)? + self.value(int(record, function::FILE_TABLE)?, offset)?;
        self.text_in(header::FILES, int(self.table(header::UNITS)?, 4 * file)?)
    }

    /// The value that a table has at an offset in its function, unless that is negative. A table is a list of changes of
    /// the value, each with the number of instructions that it holds for.
    fn value(&self, table: usize, offset: usize) -> Option<usize> {
        let mut bytes = self.table(header::VALUES)?.get(table..).filter(|_| table != 0)?.iter();
        let instruction_bytes = usize::from(*self.section.get(header::INSTRUCTION_BYTES)?);
        let (mut value, mut end) = (-1_i32, 0);
        while end <= offset {
            let change = varint(&mut bytes).filter(|&change| change != 0 || end == 0)?;
            value = value.wrapping_add((change >> 1).cast_signed() ^ -(change & 1).cast_signed());
            end += varint(&mut bytes)? as usize * instruction_bytes;
        }
        usize::try_from(value).ok()
    }
}

fn int(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
}

fn varint<'a>(bytes: &mut impl Iterator<Item = &'a u8>) -> Option<u32> {
    let mut number = 0;
    for (place, byte) in bytes.take(5).enumerate() {
        number |= u32::from(byte & 0x7f) << (7 * place);
        if byte & 0x80 == 0 {
            return Some(number);
        }
    }
    None
}
