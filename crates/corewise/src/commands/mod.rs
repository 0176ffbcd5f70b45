//! One module for each command, and a few for the flags that commands share.

pub mod adapt;
pub mod capacity;
pub mod compare;
pub mod cost;
pub mod explain;
mod export;
mod flags;
pub mod generate;
pub mod hidden;
pub mod host;
pub mod init;
pub mod load;
pub mod probe;
pub mod replay;
pub mod report;
pub mod scale;
pub mod serve;
pub mod site;
pub mod survey;
pub mod trace;
pub mod tune;
mod vary;
pub mod workload;
