//! `--dry-run`: what would run where, and what would be set.

use std::time::Duration;

use corewise_lab::DeploymentSetup;
use corewise_model::deployment::Deployment;
use corewise_model::results::host::{DryRunResult, PlannedDeployment};
use corewise_model::results::{CommandResult, ResultDetails};
use corewise_model::run::RunMetadata;
use corewise_model::slo::Slo;

use crate::experiment::placement::server_topology;
use crate::experiment::{Experiment, shown_settings};
use crate::secrets::redact::Redactor;

pub fn result(
    experiment: &Experiment,
    setups: &[(Deployment, DeploymentSetup)],
    slos: Vec<Slo>,
    expected: Duration,
) -> CommandResult {
    let planned = |deployment: &Deployment, setup: &DeploymentSetup| PlannedDeployment {
        deployment: deployment.clone(),
        plan: setup.plan.clone(),
        settings: shown_settings(&experiment.study, setup, &mut Redactor::default()),
        host_settings: setup.host_settings.iter().flat_map(|settings| settings.describe()).collect(),
    };
    let mut deployments: Vec<_> = setups.iter().map(|(deployment, setup)| planned(deployment, setup)).collect();
    if deployments.is_empty() {
        deployments.push(planned(&Deployment::default(), &experiment.setup));
    }
    let RunMetadata { question: command, target, workload, .. } = experiment.metadata.clone();
    let (host, seconds) =
        (server_topology(&experiment.hosts).report(), Some(expected.as_secs_f64()).filter(|&it| it > 0.0));
    let plan = DryRunResult { command, target, workload, slos, seconds, host, deployments };
    CommandResult::new(Some(ResultDetails::DryRun(Box::new(plan))), Vec::new(), None)
}
