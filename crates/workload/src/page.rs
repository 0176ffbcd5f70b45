//! One page of a visit, and the think time after it.

use rand::RngExt;
use rand_distr::Exp1;
use rand_pcg::Pcg64Mcg;
use serde::{Deserialize, Serialize};

pub type Script = Vec<Page>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Page {
    /// The page itself, and then its embedded files.
    pub(crate) steps: Vec<usize>,
    /// The pause in seconds between the page's response and its embedded files.
    pub(crate) before_embedded: f64,
    /// The think time after the page's last response.
    pub(crate) think: ThinkTime,
    /// On a script's first page, the index of the set-up that its user needs.
    pub(crate) setup: Option<usize>,
    /// Whether a script that repeats begins again here, with new values.
    pub(crate) begins_repeat: bool,
}

impl Page {
    pub(crate) fn of(steps: Vec<usize>) -> Self {
        Self { steps, ..Self::default() }
    }
}

/// A think time, in seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum ThinkTime {
    #[default]
    None,
    Fixed(f64),
    Exponential(f64),
}

impl ThinkTime {
    pub fn mean(self) -> f64 {
        match self {
            Self::None => 0.0,
            Self::Fixed(mean) | Self::Exponential(mean) => mean,
        }
    }

    pub fn draw(self, random: &mut Pcg64Mcg) -> f64 {
        if let Self::Exponential(mean) = self { mean * random.sample::<f64, _>(Exp1) } else { self.mean() }
    }

    /// Draws the remaining think time of a visitor who is already thinking when the trial starts.
    pub fn draw_remaining(self, random: &mut Pcg64Mcg) -> f64 {
        if let Self::Fixed(time) = self { time * random.random::<f64>() } else { self.draw(random) }
    }
}
