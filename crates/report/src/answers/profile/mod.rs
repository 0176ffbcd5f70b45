//! Profiles and hardware counters in words and pictures.
