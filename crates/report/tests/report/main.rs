//! What a reader sees of a run, in a terminal and on the page.
#![cfg(test)]

mod colours;
mod hosts;
mod page;
mod results;
mod support;
mod terminal;
