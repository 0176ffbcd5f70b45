//! `corewise workload`.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use corewise_import::{Imported, MAX_INPUT_BYTES, Options};
use corewise_lab::writing::{OutputFile, Overwrite, Readers};
use corewise_model::results::{CommandError, CommandResult, ErrorCode, ResultDetails};
use corewise_model::text::BadInput;
use corewise_workload::recording::Methods;

use crate::experiment::recording::named_methods;

/// Make a workload file from curl commands, OpenAPI, Postman or HAR
#[derive(Args)]
#[command(after_help = "Examples:\n  corewise workload import openapi.json -o api.toml")]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    /// Print the result as one JSON object
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Action {
    Import(ImportArguments),
}

/// Write a workload file from curl commands, an OpenAPI description, a Postman collection or a HAR file
#[derive(Args)]
#[command(after_help = "\
Examples:
  corewise workload import openapi.json -o api.toml
  corewise workload import shop.postman_collection.json --environment staging.json -o shop.toml
  corewise workload import checkout.har --methods all -o checkout.toml")]
struct ImportArguments {
    /// The file to import, or - for standard input
    file: PathBuf,
    /// The workload file to write
    #[arg(short, long, value_name = "FILE")]
    out: PathBuf,
    /// The methods to import, or all [default: GET,HEAD,OPTIONS]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    methods: Vec<String>,
    /// A Postman environment, with values for the collection's variables
    #[arg(long, value_name = "FILE")]
    environment: Option<PathBuf>,
    /// Import the requests to this host [default: the file's main host]
    #[arg(long, value_name = "HOST")]
    host: Option<String>,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
}

pub fn run(arguments: Arguments) -> Result<CommandResult, CommandError> {
    let Action::Import(ImportArguments { file, out, methods, environment, host, force }) = arguments.action;
    if out == Path::new("-") {
        return Err(ErrorCode::BadInput.with_message("standard output carries the summary; give -o a file or a pipe"));
    }
    let methods = named_methods(&methods)?.unwrap_or(Methods::Safe);
    let (bytes, variables) = (read(&file)?, environment.as_deref().map(read).transpose()?);
    let options = Options {
        allows_method: &|method| methods.allow(method),
        environment: variables.as_deref(),
        host: host.as_deref(),
    };
    let Imported { toml, mut result } =
        corewise_import::import(&bytes, &options).map_err(|cause| cause.within(name_of(&file)))?;
    let inputs: Vec<_> = [file].into_iter().chain(environment).collect();
    OutputFile::claim(&out, Overwrite { force, inputs: &inputs }, Readers::Anyone)?.write(toml.as_bytes())?;
    result.output = out.display().to_string();
    Ok(CommandResult::new(Some(ResultDetails::WorkloadImport(Box::new(result))), Vec::new(), None))
}

fn name_of(path: &Path) -> String {
    if path == "-" { "standard input".to_owned() } else { path.display().to_string() }
}

/// Reads one byte past the limit, so that the importer refuses a longer file.
fn read(path: &Path) -> Result<Vec<u8>, BadInput> {
    let mut bytes = Vec::new();
    let mut fill = |input: &mut dyn Read| input.take(MAX_INPUT_BYTES as u64 + 1).read_to_end(&mut bytes);
    let outcome = match path.to_str() {
        Some("-") => fill(&mut std::io::stdin()),
        Some(url) if url.starts_with("http://") || url.starts_with("https://") => {
            let advice = "no URL is fetched; pipe it in: curl URL | corewise workload import - -o FILE";
            return Err(BadInput(advice.to_owned()));
        }
        _ => File::open(path).and_then(|mut file| fill(&mut file)),
    };
    outcome.map(|_| bytes).map_err(|error| BadInput(format!("cannot read {}: {error}", name_of(path))))
}
