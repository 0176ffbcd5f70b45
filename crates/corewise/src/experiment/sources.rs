//! Finds the files that a server's command names, and the source files that those may load.

use std::collections::{BTreeSet, VecDeque};
use std::path::{Path, PathBuf};

use corewise_stack::Stack;

/// Data formats are left out, since a study, a workload or a result may lie beside the code.
const SOURCE_EXTENSIONS: &str =
    "js mjs cjs jsx ts tsx py rb ru php pl lua go rs java kt class cs ex exs erb ejs hbs pug twig jinja j2";
/// The extensions that an interpreter adds to the name of a script or module.
const IMPLIED_EXTENSIONS: [&str; 4] = ["js", "mjs", "cjs", "py"];
/// Programs that find the application in the working directory.
const LAUNCHERS: [&str; 10] = ["npm", "npx", "yarn", "pnpm", "bundle", "rails", "puma", "flask", "cargo", "mix"];
const SKIPPED_FOLDERS: [&str; 7] =
    ["node_modules", "__pycache__", "site-packages", "vendor", "target", "tmp", "corewise-runs"];
/// Files that mark a virtualenv, a cache and a run folder.
const SKIPPED_MARKERS: [&str; 3] = ["pyvenv.cfg", "CACHEDIR.TAG", "trials.jsonl"];
const MAX_SOURCES: usize = 5000;
const MAX_ENTRIES: usize = 50_000;

fn parts(word: &str) -> impl Iterator<Item = &str> {
    word.split(['=', ' ', ';', '"', '\'']).chain([word]).filter(|part| !part.is_empty())
}

/// The file that a name stands for: itself, `server` for server.js, or `shop.wsgi:app` for shop/wsgi.py.
fn files_of(name: &str) -> impl Iterator<Item = PathBuf> {
    let module = name.split(':').next().unwrap_or(name).replace('.', "/");
    let implied = IMPLIED_EXTENSIONS.map(|extension| format!("{name}.{extension}"));
    [name.to_owned(), module + ".py"].into_iter().chain(implied).map(PathBuf::from).filter(|path| path.is_file())
}

fn is_source(path: &Path) -> bool {
    path.extension().is_some_and(|extension| SOURCE_EXTENSIONS.split(' ').any(|known| extension == known))
}

/// The files that the programs, arguments and variables of the user's own stacks name.
pub fn named(stacks: &[Stack]) -> BTreeSet<PathBuf> {
    let processes = stacks.iter().flat_map(|stack| &stack.user_defined().processes);
    let words = processes.flat_map(|process| process.words.iter().chain(&process.variables));
    let own_program = std::env::current_exe().ok();
    let files = words.flat_map(|word| parts(word)).flat_map(files_of);
    files.filter(|file| file.canonicalize().ok() != own_program).collect()
}

/// The source files under each folder that a command names, and under the folder of each script that it names.
pub fn beside(stacks: &[Stack]) -> Vec<PathBuf> {
    let words = stacks.iter().flat_map(|stack| &stack.user_defined().processes).flat_map(|process| &process.words);
    let mut folders = BTreeSet::new();
    for name in words.flat_map(|word| parts(word)) {
        let script = files_of(name).find(|file| is_source(file));
        let folder = match script.as_deref().and_then(Path::parent) {
            Some(folder) if name.contains('/') => folder,
            None if !LAUNCHERS.contains(&name) => Path::new(name),
            _ => Path::new("."),
        };
        folders.extend((folder.is_dir() && folder.parent().is_some()).then(|| folder.to_owned()));
    }
    walk(folders.into_iter().collect())
}

/// The source files under the folders among `paths`, which containers are built from or mount.
pub fn under(paths: &[PathBuf]) -> Vec<PathBuf> {
    // A monitoring service mounts folders such as / and /proc.
    let is_own = |path: &&PathBuf| path.is_dir() && path.components().count() > 2;
    walk(BTreeSet::from_iter(paths.iter().filter(is_own).cloned()).into_iter().collect())
}

/// Breadth first, so that the files nearest to a script are within the limits.
fn walk(mut folders: VecDeque<PathBuf>) -> Vec<PathBuf> {
    let (mut sources, mut entries_left) = (Vec::new(), MAX_ENTRIES);
    while let Some(folder) = folders.pop_front().filter(|_| entries_left > 0) {
        let mut entries = Vec::from_iter(folder.read_dir().into_iter().flatten().flatten().take(entries_left));
        entries_left -= entries.len();
        entries.sort_by_key(|entry| entry.file_name());
        for entry in entries.iter().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")) {
            let path = entry.path();
            if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                sources.extend(is_source(&path).then(|| path.strip_prefix(".").unwrap_or(&path).to_owned()));
            } else if !SKIPPED_FOLDERS.iter().any(|name| path.ends_with(name))
                && !SKIPPED_MARKERS.iter().any(|name| path.join(name).exists())
            {
                folders.push_back(path);
            }
        }
    }
    sources.truncate(MAX_SOURCES);
    sources
}
