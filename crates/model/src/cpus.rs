//! A set of logical CPUs in the kernel's list form: `0-3,8`.

use std::fmt::{self, Display};
use std::ops::Deref;
use std::str::FromStr;

use crate::text::BadInput;
use crate::{refuse, stored_as_text};

/// A set of logical CPUs, written as a list such as `0-3,8`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(with = "String"))]
pub struct CpuList(Vec<usize>);

/// The most CPUs that a Linux kernel can be built for.
const MAX_CPUS: usize = 8192;

impl CpuList {
    /// Parses the kernel's mask format: hexadecimal groups of 32 bits, the highest first.
    pub fn from_mask(mask: &str) -> Option<Self> {
        let groups = mask.rsplit(',').map(|group| u32::from_str_radix(group, 16).ok()).collect::<Option<Vec<_>>>()?;
        let cpus = (0..groups.len() * 32).filter(|cpu| groups[cpu / 32] >> (cpu % 32) & 1 == 1);
        (groups.len() * 32 <= MAX_CPUS).then(|| cpus.collect())
    }

    pub fn common(&self, other: &Self) -> Self {
        self.iter().copied().filter(|cpu| other.contains(cpu)).collect()
    }

    pub fn without(&self, other: &Self) -> Self {
        self.iter().copied().filter(|cpu| !other.contains(cpu)).collect()
    }
}

impl Deref for CpuList {
    type Target = [usize];

    fn deref(&self) -> &[usize] {
        &self.0
    }
}

impl FromIterator<usize> for CpuList {
    fn from_iter<I: IntoIterator<Item = usize>>(cpus: I) -> Self {
        Self(std::collections::BTreeSet::from_iter(cpus).into_iter().collect())
    }
}

impl FromStr for CpuList {
    type Err = BadInput;

    fn from_str(text: &str) -> Result<Self, BadInput> {
        let range = |part: &str| {
            let (first, last) = part.split_once('-').or(part.split_once("..")).unwrap_or((part, part));
            match (first.trim().parse::<usize>(), last.trim().parse::<usize>()) {
                (Ok(first), Ok(last)) if first <= last && last < MAX_CPUS => Ok(first..=last),
                _ => refuse!("'{part}' is not a CPU or a range of CPUs; write a list such as 0-3,8"),
            }
        };
        let parts = text.split(',').map(str::trim).filter(|part| !part.is_empty());
        // Marked in a table, so that a range which is repeated takes no more memory.
        let mut is_listed = [false; MAX_CPUS];
        for part in parts {
            is_listed[range(part)?].fill(true);
        }
        Ok(Self((0..MAX_CPUS).filter(|&cpu| is_listed[cpu]).collect()))
    }
}

impl Display for CpuList {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let runs = self.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            single => single.iter().map(usize::to_string).collect(),
        });
        out.write_str(&runs.collect::<Vec<_>>().join(","))
    }
}

stored_as_text!(CpuList);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_sorted_and_joined_into_ranges() {
        assert_eq!("8, 2,0-1,2..3\n".parse::<CpuList>().unwrap().to_string(), "0-3,8");
        assert!("3-1".parse::<CpuList>().is_err() && "0-99999999999".parse::<CpuList>().is_err());
        assert_eq!("0-8191,".repeat(20_000).parse::<CpuList>().unwrap().len(), 8192);
    }
}
