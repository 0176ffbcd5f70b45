//! Whether one deployment is better than another.
