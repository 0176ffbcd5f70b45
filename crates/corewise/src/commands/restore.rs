//! `corewise host restore`, and the same before any run.

use clap::Args;
use corewise_host::settings::Host;
use corewise_model::answer::{Answer, Conclusion, Problem};

use crate::output;
use crate::study::Study;

/// Put back the host settings that a killed run left
#[derive(Args)]
pub struct Arguments {
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(_arguments: Arguments) -> Result<Answer, Problem> {
    let host = Host::this();
    let restored = host.restore()?;
    let error = host.confirm(&restored).err();
    Ok(Answer::new(Some(Conclusion::HostRestore(Box::new(restored))), Vec::new(), error))
}

/// Comes before the topology is read, since a killed run may have left CPUs offline. A study that does not tune the
/// host goes on whatever becomes of that, and its trials then have a doubt.
pub fn before(study: &Study) -> Result<(), Problem> {
    let host = Host::this();
    if host.doubt().is_none() {
        return Ok(());
    }
    if study.dry_run {
        output::note("This host has settings that another run made; corewise host restore undoes a killed run's.");
        return Ok(());
    }
    match host.restore().and_then(|restored| host.confirm(&restored).map(|()| restored)) {
        Ok(restored) if restored.settings.is_empty() => {}
        Ok(_) => output::note("Restored the host settings that a killed run had left."),
        Err(problem) if study.tune_host => return Err(problem),
        Err(problem) => output::note(&format!("This host is not as it usually is: {problem}")),
    }
    Ok(())
}
