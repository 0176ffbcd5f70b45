//! `--dry-run`: what would run where, and what would be set.

use corewise_lab::{Server, Setup};
use corewise_model::answer::{Answer, Conclusion};
use corewise_model::deployment::Deployment;
use corewise_model::host::{DryRun, Planned};
use corewise_model::run::Facts;
use corewise_model::settings::Settings;

use crate::secrets::redact::Redactor;
use crate::study::Study;
use crate::study::check::Checked;

pub fn answer(study: &Study, checked: &Checked, setups: &[(Deployment, Setup)]) -> Answer {
    let planned = |deployment: &Deployment, setup: &Setup| Planned {
        deployment: deployment.clone(),
        plan: setup.plan.clone(),
        settings: match &setup.server {
            Server::Stack(it) => study.shown_settings(Some(it.stack()), it.settings(), &mut Redactor::default()),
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
