//! `corewise adapt`.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use corewise_lab::{ServerUnderTest, folder};
use corewise_model::deployment::Deployment;
use corewise_model::refuse;
use corewise_model::results::tune::Policy;
use corewise_model::results::{CommandError, CommandResult, ErrorCode, ResultDetails};
use corewise_model::run::StoredRun;
use corewise_model::text::BadInput;
use corewise_model::units::Span;
use corewise_report::printable;
use corewise_stack::adapt::{AdaptOptions, serve};

use crate::experiment::ExperimentBuilder;
use crate::run_command::RunCommand;
use crate::secrets::private::PrivateFolder;
use crate::study::Study;
use crate::study::target::Target;
use crate::{output, signals};

/// The settings by which a stack lets its connections be retired and its requests be counted.
const REQUIRED_SETTINGS: [&str; 2] = ["keepalive_time", "request_log"];
/// A stack that has this setting is told the port of `--listen`, which is not the one that it listens on.
const PUBLIC_PORT: &str = "public_port";
/// The only key of a workload that changes its dynamic share, which is all that is seen of live traffic.
const MIX_KEY: &str = "workload.replaced";
const MAX_KEEPALIVE: Duration = Duration::from_secs(30);

/// Serve real clients, and keep the stack on the deployment that is best for their traffic
#[derive(Args)]
#[command(after_help = "\
It steers connections with nftables, so it needs the program nft and CAP_NET_ADMIN.

Examples:
  corewise tune --stack nginx-php --workload support --across workload.replaced=0,0.3,0.6,1 --out policy
  corewise adapt --policy policy --listen 0.0.0.0:8080 --root /srv/www")]
pub struct Arguments {
    /// The run folder of a tune --across
    #[arg(long, value_name = "RUN")]
    policy: PathBuf,
    /// Where clients connect, such as 127.0.0.1:8080
    #[arg(long, value_name = "ADDRESS")]
    listen: SocketAddr,
    /// The document root [default: the site that the policy was measured on]
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// The shortest time between switches, and the time over which the traffic is judged
    #[arg(long, value_name = "TIME", default_value = "60s")]
    dwell: Span,
    /// The longest wait for the connections of an old deployment to close
    #[arg(long, value_name = "TIME", default_value = "10m")]
    drain: Span,
    /// Serve on the first deployment, and only say when another would be better
    #[arg(long)]
    dry_run: bool,
    /// At the end, print the decisions as one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: Arguments) -> Result<CommandResult, CommandError> {
    let Arguments { policy: path, listen, dwell, drain, .. } = &arguments;
    let root =
        arguments.root.as_deref().map(|root| root.canonicalize().ok().filter(|it| it.is_dir()).ok_or(root)).transpose();
    let root = root.map_err(|root| BadInput(format!("--root: {} is not a folder", root.display())))?;
    if listen.port() == 0 || *dwell < Span::from_millis(200) {
        return Err(BadInput("--listen needs a port other than 0, and --dwell at least 200ms".to_owned()).into());
    }
    let run = folder::read(path)?;
    // The study's paths are relative to that folder.
    drop(run.metadata.directory.as_ref().map(std::env::set_current_dir));
    let (policy, first, study) = stored_policy(&run).map_err(|cause| cause.within(path.display()))?;
    let mut builder = ExperimentBuilder::new(study.changed_by(first)?);
    builder.study.refuse_masks()?;
    builder.listen = Some(listen.ip());
    let mut experiment = builder.build(RunCommand::Tune)?;
    // The policy's deployments are changes to the study, and not to the first of them.
    experiment.study = study;
    let keepalive = Span((dwell.0 / 2).min(MAX_KEEPALIVE));
    let wants_port = has_setting(&experiment.study.changed_by(first)?.resolve_target()?, PUBLIC_PORT);
    let resolve = |deployment: &Deployment, log: &Path| {
        let mut deployment = deployment.clone();
        deployment.settings.extend(wants_port.then(|| (PUBLIC_PORT.to_owned(), listen.port().to_string())));
        deployment.settings.extend(
            REQUIRED_SETTINGS.map(str::to_owned).into_iter().zip([keepalive.to_string(), log.display().to_string()]),
        );
        match experiment.setup_for(&deployment)?.server {
            ServerUnderTest::Stack(resolved) => Ok(*resolved),
            ServerUnderTest::Url { .. } => Err(ErrorCode::BadInput.with_message("a URL has no deployment to change")),
        }
    };
    policy.mixes.iter().try_for_each(|mix| resolve(&mix.winner, Path::new("/requests.log")).map(drop))?;

    let interrupted = signals::watch()?;
    let failed = |error| ErrorCode::Internal.with_message(format!("cannot prepare the site: {error}"));
    let scratch = tempfile::Builder::new().prefix("corewise-").tempdir().map_err(failed)?;
    let generated = root.is_none().then(|| experiment.setup.workload.site.prepare(scratch.path(), &interrupted));
    let generated = generated.transpose().map_err(failed)?;
    // An error may quote the output of a server that did not start.
    let scrubbed = |error: CommandError| error.code.with_message(experiment.secrets.in_config(&error.message));
    let result = serve(AdaptOptions {
        policy,
        first,
        resolve: &resolve,
        root: generated.as_ref().map(|site| &*site.folder).or(root.as_deref()).unwrap_or(scratch.path()),
        listen: *listen,
        dwell: dwell.0,
        drain: drain.0,
        only_advise: arguments.dry_run,
        interrupted: &interrupted,
        on_decision: &|decision| output::note(&printable(&decision.to_string())),
    });
    result.map(|result| CommandResult { error: result.error.map(scrubbed), ..result }).map_err(scrubbed)
}

/// The policy, the deployment to start on, and the study without the keys that only its load test needed.
fn stored_policy(run: &StoredRun) -> Result<(&Policy, &Deployment, Study), BadInput> {
    let policy = match run.result.as_ref().and_then(|result| result.details.as_ref().filter(|_| result.error.is_none()))
    {
        Some(ResultDetails::Tune(found)) => found.policy.as_ref(),
        _ => None,
    };
    let Some((policy, first)) = policy.and_then(|policy| Some((policy, &policy.mixes.first()?.winner))) else {
        return refuse!(
            "it holds no policy; a finished corewise tune --across workload.replaced=0,0.3,0.6,1 stores one"
        );
    };
    if policy.key != MIX_KEY {
        return refuse!(
            "its cases differ in {}, which adapt cannot see in live traffic; tune --across {MIX_KEY}=0,0.3,0.6,1",
            policy.key
        );
    }
    let mut study = Study::restored(&run.study, &PrivateFolder::of_user())?;
    let Study { traffic, deployment, .. } = &mut study;
    (traffic.header, traffic.body, deployment.on, deployment.agent, deployment.source) = Default::default();
    if study.deployment.tune_host {
        return refuse!(
            "it was measured with --tune-host, and adapt changes no host setting; set them yourself and tune without it"
        );
    }
    match study.changed_by(first)?.resolve_target()? {
        target if REQUIRED_SETTINGS.iter().all(|needed| has_setting(&target, needed)) => Ok((policy, first, study)),
        _ => refuse!(
            "adapt needs a stack with the settings {}, such as nginx-php or the built-in server",
            REQUIRED_SETTINGS.join(" and ")
        ),
    }
}

fn has_setting(target: &Target, setting: &str) -> bool {
    matches!(target, Target::Stack(stack) if stack.settings().any(|(name, _)| name == setting))
}
