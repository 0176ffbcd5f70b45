//! `--dry-run`: what would run where, and what would be set.

use corewise_lab::Setup;
use corewise_model::deployment::Deployment;
use corewise_model::results::host::{DryRun, Planned};
use corewise_model::results::{Answer, Conclusion};
use corewise_model::run::Facts;

use crate::experiment::placement::server_topology;
use crate::experiment::{Experiment, shown_settings};
use crate::secrets::redact::Redactor;

pub fn result(experiment: &Experiment, setups: &[(Deployment, Setup)]) -> Answer {
    let planned = |deployment: &Deployment, setup: &Setup| Planned {
        deployment: deployment.clone(),
        plan: setup.plan.clone(),
        settings: shown_settings(&experiment.study, setup, &mut Redactor::default()),
        host_settings: setup.host.iter().flat_map(|wanted| wanted.describe()).collect(),
    };
    let mut deployments: Vec<_> = setups.iter().map(|(deployment, setup)| planned(deployment, setup)).collect();
    if deployments.is_empty() {
        deployments.push(planned(&Deployment::default(), &experiment.setup));
    }
    let Facts { question: command, target, workload, .. } = experiment.facts.clone();
    let plan = DryRun { command, target, workload, host: server_topology(&experiment.hosts).shown(), deployments };
    Answer::new(Some(Conclusion::DryRun(Box::new(plan))), Vec::new(), None)
}
