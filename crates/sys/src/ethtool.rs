//! A NIC's queue count and RSS table.
