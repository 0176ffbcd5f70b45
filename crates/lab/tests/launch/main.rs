#![cfg(test)]
//! What launchers accept, and how they bring the binary to a host. The command's own tests have sshd and Slurm.

mod copying;
mod specs;
