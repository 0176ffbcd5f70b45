//! Symbols by the addresses that they cover.

use std::ops::Range;

/// kallsyms has no sizes, and a module's last function may be followed by unlisted code.
const MAX_KERNEL_FUNCTION_BYTES: u64 = 64 << 10;

pub struct Symbol {
    pub addresses: Range<u64>,
    pub name: Box<str>,
    pub is_global: bool,
}

/// Symbols sorted by start address, one for each address.
pub struct Table(Vec<Symbol>);

impl Table {
    pub fn new(mut symbols: Vec<Symbol>) -> Self {
        symbols.retain(|symbol| !symbol.addresses.is_empty());
        // Among aliases, prefer a global name, then the fewest leading underscores, then the shortest.
        symbols.sort_by_key(|Symbol { addresses, name, is_global }| {
            (addresses.start, !is_global, name.len() - name.trim_start_matches('_').len(), name.len())
        });
        symbols.dedup_by_key(|symbol| symbol.addresses.start);
        Self(symbols)
    }

    /// The kernel's symbols. Empty if the kernel hides its addresses.
    pub fn of_kernel() -> Self {
        Self::from_kallsyms(&std::fs::read_to_string("/proc/kallsyms").unwrap_or_default())
    }

    pub fn from_kallsyms(text: &str) -> Self {
        let mut entries: Vec<_> = text.lines().filter_map(entry).collect();
        entries.sort_by_key(|&(start, ..)| start);
        let symbol = |&(start, kind, name, module): &(u64, &str, &str, Option<&str>)| {
            let next = entries.get(entries.partition_point(|&(other, ..)| other <= start))?;
            let is_function = matches!(kind, "t" | "T" | "w" | "W") && !matches!(name, "_etext" | "_einittext");
            let addresses = start..next.0.min(start.saturating_add(MAX_KERNEL_FUNCTION_BYTES));
            (is_function && next.3 == module).then(|| Symbol { addresses, name: name.into(), is_global: kind == "T" })
        };
        Self::new(entries.iter().filter_map(symbol).collect())
    }

    /// None for an address between symbols, such as one in a function that was stripped.
    pub fn find(&self, address: u64) -> Option<&str> {
        let before = self.0.partition_point(|symbol| symbol.addresses.start <= address).checked_sub(1)?;
        Some(&self.0[before]).filter(|symbol| symbol.addresses.contains(&address)).map(|symbol| &*symbol.name)
    }
}

/// The address, kind, name and module in a line of the kernel's list.
fn entry(line: &str) -> Option<(u64, &str, &str, Option<&str>)> {
    let mut fields = line.split_ascii_whitespace();
    Some((u64::from_str_radix(fields.next()?, 16).ok()?, fields.next()?, fields.next()?, fields.next()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_symbol_covers_no_address_beyond_its_own_code() {
        let table = Table::from_kallsyms(
            "1000 t __send\n1000 T send\n1100 t receive\n1200 T _etext\n1400 D jiffies\n9000 t poll\t[nic]\n\
             9100 t last\t[nic]\na000 t read\t[disk]\n900000 d state\t[disk]\n",
        );
        let found = [0xfff, 0x1000, 0x11ff, 0x1200, 0x1400, 0x90ff, 0x9800, 0xa010, 0x80000].map(|at| table.find(at));
        assert_eq!(found, [None, Some("send"), Some("receive"), None, None, Some("poll"), None, Some("read"), None]);
        assert_eq!(Table::from_kallsyms("0000 T send\n0000 T receive\n").find(0x10), None);
    }
}
