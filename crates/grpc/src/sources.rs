//! Compiles `.proto` files.

use std::fs;
use std::path::{Path, PathBuf};

use corewise_model::refuse;
use corewise_model::text::{BadInput, decode};
use prost_reflect::DescriptorPool;
use protox::file::{ChainFileResolver, File, FileResolver, GoogleFileResolver, IncludeFileResolver};
use protox::{Compiler, Error};

/// What the user gives to describe services.
pub enum ProtoFile<'a> {
    Source(&'a Path),
    /// A folder from which imports are looked up.
    ImportFolder(&'a Path),
}

/// Imports are looked up in the given folders, or else from each file's own folder upwards.
pub fn compile(given: &[ProtoFile]) -> Result<DescriptorPool, BadInput> {
    let (mut sources, mut folders) = (Vec::new(), Vec::new());
    for file in given {
        let (all, path) = match file {
            ProtoFile::Source(path) => (&mut sources, path),
            ProtoFile::ImportFolder(path) => (&mut folders, path),
        };
        all.push(path.canonicalize().map_err(|error| BadInput(format!("cannot read {}: {error}", path.display())))?);
    }
    if sources.is_empty() {
        return refuse!("give a .proto file too; a folder only says where its imports are");
    }
    folders.extend(sources.iter().flat_map(|source| source.ancestors().skip(1)).map(PathBuf::from));
    // A file that another imports may have a longer name there, and would then define everything twice.
    let mut imported = Vec::new();
    for source in sources.iter().filter(|_| sources.len() > 1) {
        let compiler = open(&folders, [source])?;
        let path_of = |name: &str| folders.iter().find_map(|folder| folder.join(name).canonicalize().ok());
        imported.extend(compiler.files().filter(|file| file.is_import()).filter_map(|file| path_of(file.name())));
    }
    Ok(open(&folders, sources.iter().filter(|source| !imported.contains(source)))?.descriptor_pool())
}

fn open<'a>(folders: &[PathBuf], sources: impl IntoIterator<Item = &'a PathBuf>) -> Result<Compiler, BadInput> {
    let mut resolver = ChainFileResolver::new();
    folders.iter().for_each(|folder| resolver.add(Folder(folder.clone())));
    resolver.add(GoogleFileResolver::new());
    let mut compiler = Compiler::with_file_resolver(resolver);
    // Only the debug form of this error has the line and the column.
    compiler.open_files(sources).map_err(|error| BadInput(format!("{error:?}")))?;
    Ok(compiler)
}

/// A folder whose files may have a byte-order mark, as Windows programs save them.
struct Folder(PathBuf);

impl FileResolver for Folder {
    fn resolve_path(&self, path: &Path) -> Option<String> {
        IncludeFileResolver::new(self.0.clone()).resolve_path(path)
    }

    fn open_file(&self, name: &str) -> Result<File, Error> {
        let path = self.0.join(name);
        File::open(name, &path).or_else(|error| {
            let Ok(bytes) = fs::read(&path) else { return Err(error) };
            decode(&bytes).map_or(Err(error), |text| File::from_source(name, &text))
        })
    }
}
