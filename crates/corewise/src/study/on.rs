//! The value of `--on`.

use std::fmt::{self, Display};
use std::str::FromStr;

use corewise_lab::ServerLauncher;
use corewise_model::stored_as_text;
use corewise_model::text::BadInput;

/// `SPEC` or `TIER=SPEC`.
#[derive(Clone, Debug, PartialEq)]
pub struct On(pub ServerLauncher);

impl FromStr for On {
    type Err = BadInput;

    fn from_str(text: &str) -> Result<Self, BadInput> {
        let (tier, spec) = text.split_once('=').filter(|(tier, _)| !tier.contains(':')).unzip();
        Ok(Self(ServerLauncher {
            tier: tier.map(|tier| tier.trim().to_owned()),
            launcher: spec.unwrap_or(text).parse()?,
        }))
    }
}

impl Display for On {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.tier.iter().try_for_each(|tier| write!(out, "{tier}="))?;
        Display::fmt(&self.0.launcher, out)
    }
}

stored_as_text!(On);
