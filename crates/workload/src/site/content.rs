//! Generates and checks the content of a site's files.

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;
use serde::{Deserialize, Serialize};

const PAGE_START: &str = "<!doctype html>";

/// The content of a generated file, or the expected body of a response.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Content {
    Text {
        bytes: usize,
    },
    /// Like an image or an archive, it does not compress.
    Noise {
        seed: u64,
        bytes: usize,
    },
    /// The server renders it, so only its length and its two ends are known.
    Page {
        id: usize,
        bytes: usize,
    },
    Script,
}

impl Content {
    pub fn generate(self) -> Vec<u8> {
        match self {
            Self::Text { bytes } | Self::Page { bytes, .. } => {
                let line = "<p>A line of a page that corewise generated.\n";
                let mut text = format!("{PAGE_START}\n{}", line.repeat(bytes / line.len())).into_bytes();
                text.resize(bytes, b' ');
                text
            }
            Self::Noise { seed, bytes } => {
                let mut noise = vec![0; bytes];
                Pcg64Mcg::seed_from_u64(seed).fill_bytes(&mut noise);
                noise
            }
            Self::Script => include_bytes!("../../assets/page.php").to_vec(),
        }
    }

    /// Whether it must be checked under load too, because a script that fails halfway has already sent its status.
    pub fn is_checked_under_load(self) -> bool {
        matches!(self, Self::Page { .. })
    }

    pub fn matches(self, body: &[u8]) -> bool {
        let Self::Page { id, bytes } = self else { return body == self.generate() };
        let before_end = ["<!-- page ", itoa::Buffer::new().format(id), " -->"]
            .iter()
            .try_rfold(body, |rest, part| rest.strip_suffix(part.as_bytes()));
        body.len() == bytes && before_end.is_some_and(|rest| rest.starts_with(PAGE_START.as_bytes()))
    }
}
