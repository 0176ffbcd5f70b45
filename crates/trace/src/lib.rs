//! Recorded traffic: importers, the trace format, sampling and anonymising.

pub mod sample;
