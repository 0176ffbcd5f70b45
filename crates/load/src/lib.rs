//! The load generator: one pinned event loop for each core, each with its own schedule, connections and results.
//!
//! Start at `event_loop`, where requests are sent and responses handled. `generator` runs the loops' threads.

mod admission;
mod assignment;
mod catch_up;
mod coalescing;
mod connection;
mod cpu_monitor;
mod dispatch;
mod ending;
mod event_loop;
mod examples;
mod flow;
mod generator;
mod job;
mod lag_correction;
mod loop_state;
mod options;
// Unit tests run in virtual time, against a simulated server.
#[cfg_attr(test, path = "tests/simulated_os.rs")]
mod os;
mod pacer;
mod pool;
mod pool_growth;
mod preconnect;
mod recorder;
mod reflection;
mod setup;
mod source_addresses;
mod streams;
#[cfg(test)]
mod tests;
mod throttle;
mod ticks;
mod tls;
mod transport;
mod turn;

pub use crate::assignment::{GeneratorResources, LoopAssignment, assign_loops};
pub use crate::generator::Generator;
pub use crate::job::{GeneratorJob, TargetEndpoint};
pub use crate::options::{Dispatch, GeneratorOptions, Trust};
pub use crate::pool::max_connections;
pub use crate::recorder::includes_wait;
pub use crate::setup::run_shared_setup;
pub use crate::source_addresses::{common_prefix_bits, source_addresses_for};
pub use crate::tls::Tls;
pub use crate::turn::Turn;
