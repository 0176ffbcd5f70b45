//! What each function costs on many cores that it did not on few.
