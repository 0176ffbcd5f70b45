//! Rebuilds the crate when an embedded stack changes, which `include_dir` cannot ask for.

fn main() {
    println!("cargo::rerun-if-changed=../../stacks");
}
