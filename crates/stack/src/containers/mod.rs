//! Stacks whose tiers are containers: a compose file, or one image.
//!
//! The user's compose program resolves the file into a [`Project`](project::Project). Each start edits a copy of that, so
//! that it shares nothing with the user's own containers, and has the same program start it.
//!
//! An override file would not do. It can only add to lists such as `ports`, and docker-compose 1 has no `!reset` with
//! which to remove them or a `container_name`.

mod call;
mod cleanup;
mod compose_file;
mod compose_program;
mod container;
mod deployment;
mod dot_env;
mod engine;
mod export;
mod images;
mod inspect;
mod isolation;
mod launch;
mod limits;
mod mounts;
mod project;
mod readiness;
mod route;
mod runtime;
mod stack;
mod start;
mod target;
mod variables;
mod yaml;

pub use cleanup::remove_abandoned;
pub use compose_file::is_compose_file;
pub use deployment::ContainerDeployment;
pub use engine::EngineKind;
pub use export::ExportedCompose;
pub use stack::{ContainerOptions, ContainerStack};
pub use start::{Placement, StartedContainers, start};
