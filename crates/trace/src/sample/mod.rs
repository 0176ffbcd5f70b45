//! Picks the part of a recording that stands for the whole.
