//! Host settings on a made-up host in a folder. What only a kernel can show is in corewise's guest test.
#![cfg(test)]

mod fake;
mod frequency;
mod journal;
mod keys;
mod tuner;
