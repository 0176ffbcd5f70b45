//! `--dry-run`: what would run where, and what would be set.

use corewise_lab::{Server, Setup};
use corewise_model::answer::{Answer, Conclusion, Problem};
use corewise_model::deployment::Deployment;
use corewise_model::host::{DryRun, Planned};
use corewise_model::run::Facts;
use corewise_model::settings::Settings;

use crate::study::check::Checked;
use crate::study::secrets::Masker;

pub fn answer(checked: &Checked, setups: &[(Deployment, Setup)]) -> Answer {
    let masker = match Masker::new() {
        Ok(masker) => masker,
        Err(cause) => return Problem::from(cause).into(),
    };
    let masked = |settings: &Settings| -> Settings {
        settings.iter().map(|(key, value)| (key.clone(), masker.mask_named(key, value))).collect()
    };
    let planned = |deployment: &Deployment, setup: &Setup| Planned {
        deployment: Deployment { settings: masked(&deployment.settings), ..deployment.clone() },
        plan: setup.plan.clone(),
        settings: match &setup.server {
            Server::Stack(description) => masked(description.settings()),
            Server::Url { .. } => Settings::new(),
        },
        host_settings: setup.host.iter().flat_map(|wanted| wanted.describe()).collect(),
    };
    let mut deployments: Vec<_> = setups.iter().map(|(deployment, setup)| planned(deployment, setup)).collect();
    if deployments.is_empty() {
        deployments.push(planned(&Deployment::default(), &checked.setup));
    }
    let Facts { question: command, target, workload, .. } = checked.facts.clone();
    let found = DryRun { command, target, workload, host: checked.topology.shown(), deployments };
    Answer::new(Some(Conclusion::DryRun(Box::new(found))), Vec::new(), None)
}
