//! Shortens the paths of source files.

/// A source file's name and its folder, as in `shop/cart.js`.
pub fn short_path(path: &str) -> String {
    let start = path.rmatch_indices('/').nth(1).map_or(0, |(slash, _)| slash + 1);
    path[start..].to_owned()
}
