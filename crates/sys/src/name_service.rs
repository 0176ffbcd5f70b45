//! Where a static binary looks up host names and users.
#![allow(unsafe_code)]

// SAFETY: this is its declaration in <nss.h>.
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
unsafe extern "C" {
    fn __nss_configure_lookup(database: *const std::ffi::c_char, sources: *const std::ffi::c_char) -> std::ffi::c_int;
}

/// Restricts a static binary's lookups to `/etc/hosts`, DNS and `/etc/passwd`, which glibc has built in from 2.34. For
/// any other source in `nsswitch.conf` it would load the host's plugin, and with it a second C library, which can crash
/// the process. A dynamically linked binary keeps the host's sources.
pub fn avoid_plugins() {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    for (database, sources) in [(c"hosts", c"files dns"), (c"passwd", c"files")] {
        // SAFETY: both are static C strings. With these it fails only for lack of memory.
        unsafe { __nss_configure_lookup(database.as_ptr(), sources.as_ptr()) };
    }
}
