//! `corewise cost`.

mod file;
mod performance;

use std::fs::File;
use std::path::{Path, PathBuf};

use clap::Args;
use corewise_lab::folder::RunFolder;
use corewise_model::refuse;
use corewise_model::results::cost::{CostResult, PerformanceMeasure};
use corewise_model::results::{CommandError, CommandResult, ResultDetails};
use corewise_model::run::RunMetadata;
use corewise_model::text::{BadInput, read_text_file};
use corewise_question::cost::{Offer, price};

use self::file::CostFile;
use self::performance::PerformanceReader;
use crate::run::results;
use crate::run_command::RunCommand;
use crate::study::values;

/// Compare hardware options by price-performance, and size a fleet
#[derive(Args)]
#[command(after_help = "\
Examples:
  corewise cost examples/cost.toml
  corewise cost options.toml --out priced/")]
pub struct Arguments {
    /// The hardware options, in TOML
    file: PathBuf,
    /// Write a run folder, with a report
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// The heading of that report
    #[arg(long, value_name = "TEXT", value_parser = values::title, requires = "out")]
    title: Option<String>,
    /// Replace an earlier run in that folder
    #[arg(long)]
    force: bool,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(Arguments { file, out, title, force, .. }: Arguments) -> Result<CommandResult, CommandError> {
    let in_file = |cause: BadInput| cause.within(file.display());
    let text = File::open(&file).and_then(read_text_file).map_err(|error| in_file(BadInput(error.to_string())))?;
    let mut result = conclude(&text, file.parent().unwrap_or(&file)).map_err(in_file)?;
    if let Some(out) = out {
        let metadata = RunMetadata {
            title,
            ..RunMetadata::without_trials(&RunCommand::Cost.to_string(), file.display().to_string())
        };
        let folder = RunFolder::create(Some(&out), force, &text, &metadata)?;
        result.run = Some(out.display().to_string());
        results::store(&folder, &result)?;
    }
    Ok(result)
}

/// Prices the options of the cost file `text`, whose run paths are relative to `origin`.
pub fn conclude(text: &str, origin: &Path) -> Result<CommandResult, BadInput> {
    let file = CostFile::parse(text)?;
    let (terms, latency) = (file.terms()?, file.latency.as_deref().unwrap_or("mean"));
    let (mut performances, mut offers, mut doubts) = (PerformanceReader::new(origin, latency), Vec::new(), Vec::new());
    for option in &file.options {
        let mut add = || {
            let (found, its_doubts) = performances.of(option)?;
            doubts.extend(its_doubts);
            let first = performances.first().unwrap_or(&found);
            let base =
                if found.measure == PerformanceMeasure::RelativeLatency { first.value.estimate_or_low() } else { 1.0 };
            let (performance, requests_per_level) = (found.value.map(|value| value / base), found.requests_per_level);
            let (name, tiers) = (option.name.clone(), file.tiers(option)?);
            let offer = Offer {
                name,
                tiers,
                performance,
                requests_per_level,
                traffic: found.user_traffic,
                shared_tiers: found.shared_tiers,
            };
            if offer.tco(&terms) > 0.0 { Ok(offer) } else { refuse!("it costs nothing; give it tiers with a price") }
        };
        offers.push(add().map_err(|cause| cause.within(format!("option '{}'", option.name)))?);
    }
    let (measure, unit) =
        performances.first().map_or((PerformanceMeasure::Number, None), |first| (first.measure, first.unit));
    if terms.target_load.is_some() && measure != PerformanceMeasure::Capacity {
        return refuse!(
            "only a capacity can size a fleet; give each option a capacity or a capacity run, or leave out target_load"
        );
    }
    let options = price(&offers, &terms);
    let found = CostResult {
        options,
        years: terms.years,
        measure,
        unit,
        target_load: terms.target_load,
        headroom: terms.headroom,
    };
    Ok(CommandResult::new(Some(ResultDetails::Cost(Box::new(found))), doubts, None))
}
