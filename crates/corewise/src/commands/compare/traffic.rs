//! What a finished run sent, by which runs are told to be of the same workload or not.

use corewise_model::refuse;
use corewise_model::run::Run;
use corewise_model::text::BadInput;

use crate::study::Study;
use crate::study::workload_keys::is_workload_key;

#[derive(Clone)]
pub struct Traffic {
    workload: String,
    /// The part of the study that shapes the requests, beyond what the workload's description tells.
    shape: Study,
}

impl Traffic {
    pub fn of(run: &Run, study: &Study) -> Self {
        let Study {
            body, arrivals, new_connection, streams, no_resumption, since, until, methods, expect_status, ..
        } = study.clone();
        let set = study.set.iter().filter(|(key, _)| is_workload_key(key)).cloned().collect();
        // Two servers may well have different names.
        let mut header: Vec<_> = study.header.iter().filter(|header| !header.is("host")).cloned().collect();
        header.sort_by_key(|header| header.name().to_ascii_lowercase());
        let shape = Study {
            header,
            body,
            arrivals,
            new_connection,
            streams,
            no_resumption,
            since,
            until,
            methods,
            expect_status,
            set,
            ..Study::default()
        };
        Self { workload: run.facts.workload.clone(), shape }
    }

    pub fn same_as(&self, first: &Self) -> Result<(), BadInput> {
        const REFUSED: &str = "runs of different workloads do not compare";
        match first.shape.first_difference(&self.shape)? {
            _ if first.workload != self.workload => {
                refuse!("{REFUSED}: it had {}, and the first run {}", self.workload, first.workload)
            }
            Some(key) => refuse!("{REFUSED}: '{key}' in its study.toml is not as in the first run's"),
            None => Ok(()),
        }
    }
}
