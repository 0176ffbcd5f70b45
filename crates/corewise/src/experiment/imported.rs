//! Converts curl commands, an OpenAPI description or a Postman collection that is given as `--workload`.

use std::sync::Once;

use corewise_import::{Imported, Options, import_if_known};
use corewise_model::refuse;
use corewise_model::text::BadInput;
use corewise_workload::recording::Methods;

use super::recording::named_methods;
use crate::output;

/// A run loads its workload again for each candidate.
static NOTED: Once = Once::new();

/// The file as a TOML workload. `None` if it needs no conversion.
pub fn as_toml(path: &str, bytes: &[u8], methods: &[String]) -> Result<Option<String>, BadInput> {
    let methods = named_methods(methods)?.unwrap_or(Methods::Safe);
    let options = Options { allows_method: &|method| methods.allow(method), environment: None, host: None };
    let Some(Imported { toml, result }) = import_if_known(bytes, &options).map_err(|cause| cause.within(path))? else {
        return Ok(None);
    };
    let unset = Vec::from_iter(result.environment.into_iter().filter(|name| std::env::var_os(name).is_none()));
    if !unset.is_empty() {
        return refuse!(
            "{path}: its requests need the environment variables {}; 'corewise workload import' writes a workload \
             file that says what each stands for",
            unset.join(", ")
        );
    }
    NOTED.call_once(|| {
        for omission in &result.skipped_by_reason {
            output::note(&format!("{path}: left out {} of its requests: {}", omission.count, omission.reason));
        }
        for omission in &result.not_carried_over {
            output::note(&format!("{path}: not carried over: {} ({})", omission.reason, omission.count));
        }
    });
    Ok(Some(toml))
}
