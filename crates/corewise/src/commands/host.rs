//! `corewise host`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use corewise_host::settings::HostTunables;
use corewise_host::{CHECK_INTERVAL, memory};
use corewise_model::results::{CommandError, CommandResult, ErrorCode, ResultDetails};
use corewise_model::text::BadInput;
use corewise_model::units::{Count, Span};

use crate::experiment::hosts::topology;
use crate::output;

/// Inspect this host: its CPU topology, what would distort a benchmark, and its memory bandwidth
#[derive(Args)]
#[command(after_help = "\
Examples:
  corewise host show
  corewise host check
  corewise host memory --cores 1,2")]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Draw the packages, NUMA nodes, caches, cores and NICs
    #[command(after_help = "\
Examples:
  corewise host show
  corewise host show --sysroot copy/ --json")]
    Show {
        /// Read the machine whose /sys and /proc are copied under this folder
        #[arg(long, value_name = "DIR")]
        sysroot: Option<PathBuf>,
        #[command(flatten)]
        json: JsonFlag,
    },
    /// List what would distort a benchmark or limit a server, with remedies; it changes nothing
    #[command(after_help = "Examples:\n  corewise host check")]
    Check(JsonFlag),
    /// Measure memory bandwidth by core count and between NUMA nodes
    #[command(after_help = "\
Examples:
  corewise host memory
  corewise host memory --cores 1,2 -d 2s")]
    Memory {
        /// The core counts [default: doublings, each cache, node and socket boundary, and all]
        #[arg(long, value_name = "LIST", value_delimiter = ',')]
        cores: Vec<Count>,
        /// How long each measurement takes
        #[arg(short, long, value_name = "TIME", default_value = "500ms")]
        duration: Span,
        #[command(flatten)]
        json: JsonFlag,
    },
    /// Undo the host settings that a killed run left changed
    #[command(after_help = "Examples:\n  corewise host restore")]
    Restore(JsonFlag),
}

#[derive(Args)]
struct JsonFlag {
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: Arguments) -> Result<CommandResult, CommandError> {
    let details = match arguments.command {
        Command::Show { sysroot, .. } => ResultDetails::HostShow(Box::new(topology(sysroot.as_deref())?.report())),
        Command::Check(_) => ResultDetails::HostCheck(Box::new(corewise_host::check(&topology(None)?, || {
            std::thread::sleep(CHECK_INTERVAL)
        }))),
        Command::Memory { cores, duration, .. } => return bandwidth(&cores, duration),
        Command::Restore(_) => return restore(),
    };
    Ok(CommandResult::new(Some(details), Vec::new(), None))
}

fn restore() -> Result<CommandResult, CommandError> {
    let host = HostTunables::this();
    let restored = host.restore()?;
    let error = host.confirm(&restored).err();
    Ok(CommandResult::new(Some(ResultDetails::HostRestore(Box::new(restored))), Vec::new(), error))
}

fn bandwidth(cores: &[Count], duration: Span) -> Result<CommandResult, CommandError> {
    if !(Span::from_millis(100)..=Span::from_millis(10_000)).contains(&duration) {
        return Err(BadInput("--duration must be from 100ms to 10s".to_owned()).into());
    }
    let topology = topology(None)?;
    let steps = memory::steps(&topology, &Vec::from_iter(cores.iter().map(|&Count(count)| count as usize)))?;
    let (found, doubts) = memory::measure(&topology, &steps, *duration, |step| output::note(&step))
        .map_err(|error| ErrorCode::Internal.with_message(format!("cannot measure the memory: {error}")))?;
    Ok(CommandResult::new(Some(ResultDetails::HostMemory(Box::new(found))), doubts, None))
}
