//! The count in each bucket, stored so that memory grows with the buckets in use, not with the range of values.

use std::sync::Arc;

const PAGE: usize = 64;

#[derive(Clone, Debug)]
pub enum Counts {
    /// Quick to add to. A page is made when one of its buckets is first used.
    Paged(Vec<Option<Box<[u64; PAGE]>>>),
    /// A byte or two for each bucket in use: the payload of HdrHistogram's V2 encoding, which is a ZigZag LEB128 number
    /// for each bucket, or a negative one for a run of empty buckets.
    Packed(Arc<[u8]>),
}

impl Counts {
    #[inline]
    pub fn add(&mut self, bucket: usize, count: u64) {
        if let Self::Paged(pages) = self
            && let Some(Some(page)) = pages.get_mut(bucket / PAGE)
        {
            page[bucket % PAGE] += count;
        } else {
            self.make_page(bucket / PAGE);
            self.add(bucket, count);
        }
    }

    #[cold]
    fn make_page(&mut self, page: usize) {
        match self {
            Self::Paged(pages) => {
                pages.resize(pages.len().max(page + 1), None);
                pages[page] = Some(Box::new([0; PAGE]));
            }
            Self::Packed(_) => {
                let packed = std::mem::replace(self, Self::Paged(Vec::new()));
                packed.starting_at(0).for_each(|(bucket, count)| self.add(bucket, count));
            }
        }
    }

    /// Each bucket in use from `first` on, with its count, in order.
    pub fn starting_at(&self, first: usize) -> impl Iterator<Item = (usize, u64)> {
        let (pages, packed): (&[_], &[u8]) = match self {
            Self::Paged(pages) => (pages, &[]),
            Self::Packed(bytes) => (&[], bytes),
        };
        let pages = pages.iter().enumerate().skip(first / PAGE);
        let paged = pages.filter_map(|(number, page)| Some((number * PAGE..).zip(page.as_ref()?.iter().copied())));
        paged.flatten().chain(unpack(packed)).filter(move |&(bucket, count)| count > 0 && bucket >= first)
    }

    pub fn packed(&self) -> Arc<[u8]> {
        if let Self::Packed(bytes) = self {
            return bytes.clone();
        }
        let (mut bytes, mut next) = (Vec::new(), 0);
        for (bucket, count) in self.starting_at(0) {
            match (bucket - next) as u64 {
                0 => {}
                1 => put(0, &mut bytes),
                empty => put(2 * empty - 1, &mut bytes),
            }
            put(2 * count, &mut bytes);
            next = bucket + 1;
        }
        bytes.into()
    }
}

fn put(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// Decodes each bucket and its count. It stops at a number that is cut short or over eight bytes long.
fn unpack(mut bytes: &[u8]) -> impl Iterator<Item = (usize, u64)> {
    let mut next = 0_usize;
    std::iter::from_fn(move || {
        let length = bytes.iter().take(8).position(|&byte| byte < 0x80)? + 1;
        let number = bytes.split_off(..length)?.iter().rfold(0, |number, &byte| number << 7 | u64::from(byte & 0x7f));
        let (buckets, count) = if number % 2 == 1 { (number.div_ceil(2) as usize, 0) } else { (1, number / 2) };
        let bucket = next;
        next = next.saturating_add(buckets);
        Some((bucket, count))
    })
}
