//! The vocabulary of corewise as data: what is asked, what a trial yields, and what is concluded. No I/O.
//!
//! Most of these types are stored in run folders or printed as JSON. A field may be added, with a default for records
//! that lack it; none may be renamed or removed.

pub mod answer;
pub mod cpus;
pub mod doubt;
pub mod measurement;
pub mod run;
pub mod settings;
pub mod slo;
pub mod tally;
pub mod text;
pub mod trial;
pub mod units;
pub mod verdict;

/// The version of the JSON output, the study file and the run folder.
pub const FORMAT_VERSION: u32 = 1;
