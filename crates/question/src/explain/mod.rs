//! What limits a server.
