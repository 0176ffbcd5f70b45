//! A histogram as it is stored. Its counts are in HdrHistogram's compressed V2 form, in base64, which that library's
//! readers in other languages open. They are converted directly, since the library's own type has a counter for every
//! bucket in its range, and a trial has thousands of histograms.

use std::io::{self, Read, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::read::ZlibDecoder;
use flate2::write::ZlibEncoder;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::counts::Counts;
use super::layout::{MAX_NANOS, Precision};
use super::{Histogram, Values};

const PLAIN_COOKIE: u32 = 0x1c84_9313;
const COMPRESSED_COOKIE: u32 = 0x1c84_9314;
const HEADER_BYTES: usize = 40;
/// More than a histogram takes with the largest count in every bucket.
const MAX_BYTES: u64 = 1 << 20;
/// More values than any run has, and few enough that sums over many histograms do not overflow.
const MAX_VALUES: u64 = 1 << 48;

#[derive(Serialize, Deserialize)]
struct Stored {
    digits: Precision,
    sum_ns: f64,
    max_ns: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    hdr: Option<String>,
}

impl Histogram {
    /// The buckets as they appear in a line of an HdrHistogram log. Empty if there are no values.
    pub fn encoded(&self) -> io::Result<String> {
        let Some(values) = &self.values else { return Ok(String::new()) };
        let (payload, precision) = (values.counts.packed(), self.precision);
        let top = values.counts.starting_at(0).last().map_or(0, |(bucket, _)| precision.lowest_in(bucket));
        let mut zlib = ZlibEncoder::new(Vec::new(), Compression::default());
        // The zero is the offset of the first bucket, and the ones are the lowest value and the unit.
        let header = [
            [PLAIN_COOKIE, payload.len() as u32, 0, precision as u32].map(u32::to_be_bytes).concat(),
            [1, precision.range_for(top), 1_f64.to_bits()].map(u64::to_be_bytes).concat(),
        ];
        zlib.write_all(&[&header.concat()[..], &payload].concat())?;
        let compressed = zlib.finish()?;
        let frame = [COMPRESSED_COOKIE, compressed.len() as u32].map(u32::to_be_bytes).concat();
        Ok(BASE64_STANDARD.encode([frame, compressed].concat()))
    }
}

/// Decodes the buckets and their total count. None if the text is damaged.
fn decode(text: &str, precision: Precision) -> Option<(Counts, u64)> {
    let (bytes, mut plain) = (BASE64_STANDARD.decode(text).ok()?, Vec::new());
    let compressed = bytes.strip_prefix(&COMPRESSED_COOKIE.to_be_bytes())?.get(4..)?;
    ZlibDecoder::new(compressed).take(MAX_BYTES).read_to_end(&mut plain).ok()?;
    let (header, payload) = plain.split_at_checked(HEADER_BYTES)?;
    let expected = [PLAIN_COOKIE, payload.len() as u32, 0, precision as u32].map(u32::to_be_bytes).concat();
    let counts = header.starts_with(&expected).then(|| Counts::Packed(payload.into()))?;
    let add = |sum: u64, (bucket, count): (usize, u64)| {
        Some(sum + count).filter(|&sum| sum <= MAX_VALUES && bucket <= precision.bucket(MAX_NANOS))
    };
    let sum = counts.starting_at(0).try_fold(0, add)?;
    Some((counts, sum))
}

impl Serialize for Histogram {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let (sum_ns, max_ns) = self.values.as_ref().map_or((0.0, 0), |values| (values.sum_ns, values.max_ns));
        let hdr = Some(self.encoded().map_err(ser::Error::custom)?).filter(|text| !text.is_empty());
        Stored { digits: self.precision, sum_ns, max_ns, hdr }.serialize(out)
    }
}

impl<'de> Deserialize<'de> for Histogram {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let Stored { digits: precision, sum_ns, max_ns, hdr } = Stored::deserialize(input)?;
        let damaged = || de::Error::custom("a histogram is damaged");
        let counts = hdr.map(|text| decode(&text, precision).ok_or_else(damaged)).transpose()?;
        let values = counts.filter(|&(_, count)| count > 0);
        Ok(Self { precision, values: values.map(|(counts, count)| Box::new(Values { count, sum_ns, max_ns, counts })) })
    }
}
