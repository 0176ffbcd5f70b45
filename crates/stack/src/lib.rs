//! Runs server stacks: renders a profile from `stacks/`, then starts, pins, checks and stops its processes. A
//! compose file or an image is a stack too, whose tiers are containers.
//!
//! A [`Stack`] is a profile with its templates. [`Stack::resolve`] combines it with the user's settings and a placement
//! plan into a [`ResolvedStack`], which can be sent to an agent. [`start`] turns that into a [`RunningStack`], and
//! [`ResolvedStack::export`] into files that run without corewise. [`adapt`] switches deployments under live traffic.

mod account;
pub mod adapt;
mod assignment;
mod certificate;
mod choices;
mod command;
mod containers;
mod controls;
mod export;
mod inherit;
mod installed;
mod launch;
mod multi_host;
mod output;
mod part;
mod pinning;
mod ports;
mod process_runtime;
mod profile;
pub mod profiling_options;
mod program;
mod readback;
mod ready;
mod render;
mod resolve;
mod resolved;
mod running;
mod runtime;
mod scratch;
mod server_process;
mod setting;
mod site;
mod slots;
mod stack;
mod statements;
mod suspension;
mod template;
mod variables;

pub use account::Account;
pub use assignment::{HeldListeners, HostAssignment, HostEnvironment, ReservedPorts, TierHost};
pub use command::ServerCommand;
pub use containers::{ContainerDeployment, ContainerOptions, EngineKind, ExportedCompose, is_compose_file};
pub use export::{ExportedStack, Service};
pub use launch::Invocation;
pub use profile::{Preset, TierRole};
pub use resolved::ResolvedStack;
pub use running::{RunningStack, start, start_with};
pub use scratch::remove_leftovers;
pub use site::DocumentRoots;
pub use stack::Stack;
pub use statements::StatementRecorder;
