//! `--dry-run`: what would run where, and what would be set.

use corewise_lab::Setup;
use corewise_model::answer::{Answer, ProblemCode};
use corewise_model::deployment::Deployment;

use crate::study::check::Checked;

pub fn answer(_checked: &Checked, _setups: &[(Deployment, Setup)]) -> Answer {
    ProblemCode::Internal.because("--dry-run is not built yet").into()
}
