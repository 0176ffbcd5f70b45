//! Host settings on a fake host in a folder. Tests that need a real kernel are in corewise's guest test.
#![cfg(test)]

mod fake;
mod frequency;
mod journal;
mod keys;
mod tuner;
