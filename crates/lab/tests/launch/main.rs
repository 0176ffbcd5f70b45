#![cfg(test)]
//! What launchers accept, and how they install the binary on a host. The CLI tests cover sshd and Slurm.

mod copying;
mod specs;
