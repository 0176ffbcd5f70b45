//! Which NUMA nodes a thread's memory comes from.
