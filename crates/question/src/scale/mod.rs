//! What more cores buy.
