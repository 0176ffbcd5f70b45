//! Which bucket holds which values. It is HdrHistogram's layout, so that the counts can be exchanged with its readers.

use serde::{Deserialize, Serialize};

/// Values are clipped at 146 years of nanoseconds, the most that HdrHistogram's readers can hold.
pub const MAX_NANOS: u64 = 1 << 62;

/// The width of the buckets. It is stored as a number of significant decimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "u8", try_from = "u8")]
pub enum Precision {
    Coarse = 2,
    Fine = 3,
}

impl From<Precision> for u8 {
    fn from(precision: Precision) -> Self {
        precision as Self
    }
}

impl TryFrom<u8> for Precision {
    type Error = &'static str;

    fn try_from(digits: u8) -> Result<Self, Self::Error> {
        [Self::Coarse, Self::Fine].into_iter().find(|&it| it as u8 == digits).ok_or("a histogram has 2 or 3 digits")
    }
}

impl Precision {
    /// Each doubling of the value is divided into 2^bits buckets.
    #[inline]
    fn bits(self) -> u32 {
        match self {
            Self::Coarse => 7,
            Self::Fine => 10,
        }
    }

    /// How many low bits of this value its bucket leaves out.
    #[inline]
    fn shift(self, value: u64) -> u32 {
        (value | 1).ilog2().saturating_sub(self.bits())
    }

    #[inline]
    pub fn bucket(self, value: u64) -> usize {
        let shift = self.shift(value);
        ((shift as usize) << self.bits()) + (value >> shift) as usize
    }

    pub fn lowest_in(self, bucket: usize) -> u64 {
        let shift = (bucket >> self.bits()).saturating_sub(1);
        ((bucket - (shift << self.bits())) as u64) << shift
    }

    pub fn highest_in(self, bucket: usize) -> u64 {
        self.lowest_in(bucket + 1) - 1
    }

    /// The highest value of an HdrHistogram that has grown just enough to hold this one.
    pub fn range_for(self, value: u64) -> u64 {
        match self.shift(value) {
            0 => 2,
            shift => (2 << (self.bits() + shift)) - 1,
        }
    }
}
