//! What the host and the server do during a trial, as time series.
