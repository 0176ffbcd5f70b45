//! The rows of a table of values, packed so that millions take little more memory than their file.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// The rows of a table of values. Each deployment and trial has a clone, and the clones share their memory.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rows {
    /// Each cell is its length, a colon and its text, and each row ends with a semicolon: `1:73:Ann;`. Agents get this.
    packed: Arc<String>,
    /// Where each row starts. The limit on a file's size keeps these in range.
    starts: Arc<Vec<u32>>,
}

impl Rows {
    pub fn len(&self) -> usize {
        self.starts.len()
    }

    pub fn push<'a>(&mut self, cells: impl Iterator<Item = &'a str>) {
        let packed = Arc::make_mut(&mut self.packed);
        Arc::make_mut(&mut self.starts).push(packed.len() as u32);
        cells.for_each(|cell| packed.extend([itoa::Buffer::new().format(cell.len()), ":", cell]));
        packed.push(';');
    }

    pub fn cell(&self, row: usize, column: usize) -> &[u8] {
        let mut rest = &self.packed.as_bytes()[self.starts[row] as usize..];
        std::iter::from_fn(|| take_cell(&mut rest)).nth(column).unwrap_or_default()
    }

    fn unpack(packed: String) -> Option<Self> {
        let (mut rest, mut starts) = (packed.as_bytes(), Vec::new());
        while !rest.is_empty() {
            starts.push((packed.len() - rest.len()) as u32);
            while take_cell(&mut rest).is_some() {}
            rest = rest.strip_prefix(b";")?;
        }
        Some(Self { packed: packed.into(), starts: starts.into() })
    }
}

/// Takes the first cell off `rest`, unless its row ends there.
fn take_cell<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (digits, tail) = rest.split_at(rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
    let cell;
    (cell, *rest) = tail.strip_prefix(b":")?.split_at_checked(str::from_utf8(digits).ok()?.parse().ok()?)?;
    Some(cell)
}

impl Serialize for Rows {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(&self.packed)
    }
}

impl<'de> Deserialize<'de> for Rows {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Self::unpack(String::deserialize(input)?).ok_or_else(|| de::Error::custom("a table of values is damaged"))
    }
}
