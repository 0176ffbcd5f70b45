//! Overwrites a value with a keyed hash of the same length and kind.

use memchr::memchr;
use percent_encoding::percent_decode;
use ring::hmac;

use crate::record::is_address;
use crate::text::hex;

const DIGITS: &[u8] = b"0123456789";
const HEX_DIGITS: &[u8] = b"0123456789abcdef";
const ALPHABET: &[u8] = b"abcdefghijklmnopqrstuvwxyz234567";
const MIN_HEX_BYTES: usize = 16;
/// Hashes of up to this length would often collide, so such text is permuted.
pub const MAX_SHORT_BYTES: usize = 8;
const FEISTEL_ROUNDS: u8 = 8;
const MAX_NAME_BYTES: usize = 96;

pub struct Hasher(hmac::Key);

impl Hasher {
    pub fn new(key: &[u8]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, key))
    }

    /// Hashes the percent-decoded value, and encodes again the positions that were encoded.
    pub fn value(&self, value: &mut [u8]) {
        let mut plain: Vec<u8> = percent_decode(value).collect();
        self.scramble(&mut plain);
        let mut at = 0;
        for byte in plain {
            if value[at] == b'%' && hex(&value[at + 1..], 2).is_some() {
                value[at..at + 3].copy_from_slice(percent_encoding::percent_encode_byte(byte).as_bytes());
                at += 3;
            } else {
                value[at] = byte;
                at += 1;
            }
        }
    }

    /// Keeps a field's name unless it looks like data, since maps can be keyed by addresses and identifiers.
    pub fn name(&self, name: &mut [u8]) {
        let plain: Vec<u8> = percent_decode(name).collect();
        let digits = plain.iter().filter(|byte| byte.is_ascii_digit()).count();
        let is_wordlike = plain.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_-.[]$".contains(byte));
        if !is_wordlike || digits > 3 || plain.len() > MAX_NAME_BYTES {
            self.value(name);
        }
    }

    /// Hashes the values of `name=value` pairs. Any other item, such as padded base64, is hashed as one value.
    pub fn pairs(&self, text: &mut [u8], separators: &[u8]) {
        for pair in text.split_mut(|byte| separators.contains(byte)) {
            let spaces = pair.iter().take_while(|&&byte| byte == b' ').count();
            let pair = &mut pair[spaces..];
            let is_padding = |at: usize| pair.len() % 4 == 0 && at >= 6 && matches!(pair[at..], [b'='] | [b'=', b'=']);
            match memchr(b'=', pair).filter(|&at| !is_padding(at) || pair[..at].iter().all(is_word_byte)) {
                Some(at) => {
                    self.name(&mut pair[..at]);
                    self.value(unquoted(&mut pair[at + 1..]));
                }
                None => self.value(pair),
            }
        }
    }

    /// Replaces all of `text` by lower-case letters.
    pub fn letters(&self, text: &mut [u8]) {
        let keystream = self.keystream(text);
        text.iter_mut().zip(keystream).for_each(|(byte, draw)| *byte = b'a' + draw % 26);
    }

    /// Replaces short text so that no two results are equal. Digits stay digits, letters keep their case, all else stays,
    /// and `is_special` says the same of the result as of the text.
    pub fn permute(&self, text: &mut [u8], is_special: impl Fn(&[u8]) -> bool) {
        let range = |byte: u8| match byte {
            b'0'..=b'9' => (b'0', 10),
            b'a'..=b'z' => (b'a', 26),
            b'A'..=b'Z' => (b'A', 26),
            _ => (byte, 1),
        };
        let (was_special, middle) = (is_special(text), text.len() / 2);
        // A Feistel network: each round shifts one half by a hash of the other. Repeating a permutation leads back to
        // the start at the latest, so the loop ends.
        loop {
            for round in 0..FEISTEL_ROUNDS {
                let half = if round % 2 == 0 { 0..middle } else { middle..text.len() };
                let mut hash = hmac::Context::with_key(&self.0);
                hash.update(&[0, round]);
                for (at, &byte) in text.iter().enumerate() {
                    hash.update(&[if half.contains(&at) { range(byte).0 } else { byte }]);
                }
                for (byte, &shift) in text[half].iter_mut().zip(hash.sign().as_ref().as_chunks().0) {
                    let (first, count) = range(*byte);
                    *byte = first + (*byte - first + (u16::from_le_bytes(shift) % u16::from(count)) as u8) % count;
                }
            }
            if is_special(text) == was_special {
                return;
            }
        }
    }

    /// A number, a hexadecimal identifier and an address each stay one. Of anything else only the length is left.
    fn scramble(&self, plain: &mut [u8]) {
        if plain.is_empty() {
            return;
        } else if plain.len() <= MAX_SHORT_BYTES && plain.iter().all(u8::is_ascii_digit) {
            return self.permute(plain, |digits| matches!(digits, [b'0', _, ..]));
        }
        let mut keystream = self.keystream(plain);
        let mut draw = |choices: usize| usize::from(keystream.next().unwrap_or(0)) % choices;
        let is_hex = plain.len() >= MIN_HEX_BYTES && plain.iter().all(|byte| byte.is_ascii_hexdigit() || *byte == b'-');
        if plain.iter().all(u8::is_ascii_digit) {
            plain.iter_mut().for_each(|byte| *byte = DIGITS[draw(10)]);
            plain[0] = DIGITS[1 + draw(9)];
        } else if is_address(plain) {
            plain.split_mut(|&byte| byte == b':').for_each(|group| address_group(group, &mut draw));
        } else if is_hex {
            plain.iter_mut().filter(|byte| **byte != b'-').for_each(|byte| *byte = HEX_DIGITS[draw(16)]);
        } else {
            plain.iter_mut().for_each(|byte| *byte = ALPHABET[draw(ALPHABET.len())]);
        }
    }

    /// An endless pseudorandom stream, seeded by the key and the value.
    fn keystream(&self, value: &[u8]) -> impl Iterator<Item = u8> + use<> {
        let seed = hmac::Key::new(hmac::HMAC_SHA256, hmac::sign(&self.0, value).as_ref());
        (0_u64..).flat_map(move |block| hmac::sign(&seed, &block.to_le_bytes()).as_ref().to_vec())
    }
}

fn is_word_byte(byte: &u8) -> bool {
    byte.is_ascii_lowercase() || b"_-.".contains(byte)
}

pub fn unquoted(value: &mut [u8]) -> &mut [u8] {
    if let [b'"', inner @ .., b'"'] = value { inner } else { value }
}

/// Up to four hexadecimal digits, or four numbers with dots, each of which keeps its number of digits.
fn address_group(group: &mut [u8], draw: &mut impl FnMut(usize) -> usize) {
    if !group.contains(&b'.') {
        return group.iter_mut().for_each(|byte| *byte = HEX_DIGITS[draw(16)]);
    }
    for octet in group.split_mut(|&byte| byte == b'.') {
        let number = match octet.len() {
            1 => draw(10),
            2 => 10 + draw(90),
            _ => 100 + draw(156),
        };
        octet.copy_from_slice(number.to_string().as_bytes());
    }
}
