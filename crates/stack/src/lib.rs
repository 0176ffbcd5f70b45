//! Renders a stack profile, then starts, checks and stops its processes.
//!
//! A [`Stack`] is a profile with its templates. [`Stack::place`] checks it against the user's settings and a plan, and
//! gives a [`Description`], which can be sent to another process. [`start`] turns that into a [`Running`] stack, and
//! [`Description::export`] into files that run on their own.

mod account;
pub mod adapt;
mod certificate;
mod choices;
mod command;
mod controls;
mod description;
mod export;
mod inherit;
mod installed;
mod launch;
mod member;
mod output;
mod part;
mod pinning;
mod ports;
mod post;
mod profile;
mod program;
mod readback;
mod ready;
mod render;
mod running;
mod scratch;
mod seats;
mod setting;
mod site;
mod stack;
mod template;
mod variables;

pub use account::Account;
pub use choices::Choice;
pub use command::Command;
pub use description::Description;
pub use export::{Export, Service};
pub use installed::Found;
pub use launch::Invocation;
pub use post::{Berth, Home, Machine, Post, Reserved};
pub use profile::{Preset, Role};
pub use readback::listeners;
pub use running::{Running, start, start_with};
pub use scratch::remove_data_folders;
pub use site::Sites;
pub use stack::Stack;
