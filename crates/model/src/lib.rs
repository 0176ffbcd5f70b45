//! The vocabulary of corewise as plain data: what is asked, what a trial measures, and what a command reports. No I/O.
//!
//! Modules depend on each other in one direction only:
//!
//! 1. values that users type: [`text`], [`units`], [`cpus`], [`load`], [`load_profile`], [`slo`];
//! 2. what runs where: [`settings`], [`deployment`], [`topology`], [`placement`], [`host_settings`];
//! 3. what is observed: [`tally`], [`flow`], [`failure`], [`transcript`], [`timeline`], [`telemetry`], [`profile`] and
//!    [`counters`], in a [`measurement`];
//! 4. [`doubts`], which a [`trial`] stores beside its measurement;
//! 5. the [`verdict`] on a trial;
//! 6. the [`results`] of commands, and the whole [`run`].
//!
//! Most of these types are stored in run folders or printed as JSON. A field may be added, with a default for records
//! that lack it; no key may be renamed or removed.

pub mod application_costs;
mod backfill;
pub mod classes;
pub mod controls;
pub mod counters;
pub mod cpus;
pub mod deployment;
pub mod doubts;
pub mod failure;
pub mod finding;
pub mod flow;
pub mod host_settings;
pub mod load;
pub mod load_profile;
pub mod measurement;
pub mod placement;
pub mod profile;
pub mod profile_costs;
pub mod queries;
pub mod reading;
pub mod recording;
pub mod results;
pub mod run;
#[cfg(test)]
mod schema;
pub mod settings;
pub mod skip;
pub mod slo;
pub mod streams;
pub mod tally;
pub mod telemetry;
pub mod text;
pub mod timeline;
pub mod topology;
pub mod transcript;
pub mod trend;
pub mod trial;
pub mod units;
pub mod verdict;
pub mod waiting;

/// The version of the JSON output, the study file and the run folder.
pub const FORMAT_VERSION: u32 = 1;
