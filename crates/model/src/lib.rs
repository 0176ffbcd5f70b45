//! The vocabulary of corewise as data: what is asked, what a trial yields, and what is concluded. No I/O.
//!
//! Most of these types are stored in run folders or printed as JSON. A field may be added, with a default for records
//! that lack it; none may be renamed or removed.

pub mod adapt;
pub mod answer;
mod backfill;
pub mod compare;
pub mod cost;
pub mod counters;
pub mod course;
pub mod cpus;
pub mod deployment;
pub mod doubt;
pub mod explain;
pub mod failure;
pub mod host;
pub mod measurement;
pub mod placement;
pub mod profile;
pub mod replay;
pub mod run;
pub mod sample;
pub mod scale;
pub mod settings;
pub mod slo;
pub mod survey;
pub mod tally;
pub mod telemetry;
pub mod text;
pub mod trace;
pub mod trial;
pub mod tune;
pub mod tuning;
pub mod units;
pub mod verdict;

/// The version of the JSON output, the study file and the run folder.
pub const FORMAT_VERSION: u32 = 1;
