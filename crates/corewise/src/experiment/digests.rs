//! Digests of what a run depends on and its folder does not show: the masked values, and the content of the files that
//! it reads. They tell whether a later run measures the same thing.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use corewise_model::run::Digests;
use corewise_model::text::BadInput;
use corewise_stack::{ContainerDeployment, Stack};
use ring::digest::{Context, SHA256};
use ring::pbkdf2;
use url::Position;

use super::sources;
use crate::secrets::redact::{MASK, Redactor};
use crate::secrets::variables;
use crate::study::{Study, parse_url};

/// Enough to make each guess at a weak password take some milliseconds.
const PBKDF2_ROUNDS: NonZeroU32 = NonZeroU32::new(30_000).unwrap();
/// Fixed, so that runs from different hosts can be compared.
const SALT: &[u8] = b"corewise run input";
/// The most bytes of a server's file that are hashed, besides its size. A model or a data set can be far larger.
const MAX_HASHED_BYTES: u64 = 256 << 20;
/// A larger source file is known by its size and its time of modification.
const MAX_SOURCE_BYTES: u64 = 64 << 10;

/// The SHA-256 of something that was read.
#[derive(Clone)]
pub struct ContentHash(Vec<u8>);

impl ContentHash {
    pub fn of(bytes: &[u8]) -> Self {
        Self(ring::digest::digest(&SHA256, bytes).as_ref().to_vec())
    }

    fn read(mut reader: impl Read) -> io::Result<Self> {
        let (mut context, mut buffer) = (Context::new(&SHA256), vec![0; 1 << 16]);
        while let count @ 1.. = reader.read(&mut buffer)? {
            context.update(&buffer[..count]);
        }
        Ok(Self(context.finish().as_ref().to_vec()))
    }

    /// The form that is stored. It is slow to compute, since the content may be a password.
    pub fn digest(&self) -> String {
        let mut digest = [0; 12];
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, PBKDF2_ROUNDS, SALT, &self.0, &mut digest);
        BASE64_STANDARD_NO_PAD.encode(digest)
    }
}

/// A file that the server's command line names, or a source file beside one. It may be its code, or one that it writes, such as its log.
pub struct ServerFile {
    path: PathBuf,
    state: (u64, SystemTime),
    is_named: bool,
}

impl ServerFile {
    fn at(path: &Path, is_named: bool) -> Option<Self> {
        let about = path.metadata().ok().filter(|about| about.is_file())?;
        Some(Self { path: path.to_owned(), state: (about.len(), about.modified().ok()?), is_named })
    }

    /// Its key among the digests.
    pub fn name(&self) -> String {
        self.path.display().to_string()
    }

    /// Whether its size or time of modification has changed since it was found.
    pub fn has_changed(&self) -> bool {
        Self::at(&self.path, self.is_named).is_none_or(|now| now.state != self.state)
    }

    pub fn digest(&self) -> io::Result<String> {
        let (size, modified) = self.state;
        let content = || ContentHash::read(size.to_le_bytes().chain(File::open(&self.path)?.take(MAX_HASHED_BYTES)));
        Ok(match size {
            _ if self.is_named => content()?.digest(),
            // There are too many source files for the slow digest.
            ..=MAX_SOURCE_BYTES => BASE64_STANDARD_NO_PAD.encode(&content()?.0[..12]),
            _ => {
                format!("{size} at {}", modified.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis())
            }
        })
    }
}

/// The files that the user's own stacks name, and the source files beside them or in the containers' folders.
pub fn server_files(stacks: &[Stack], containers: Option<&ContainerDeployment>) -> Vec<ServerFile> {
    let inputs = containers.map(ContainerDeployment::input_paths).unwrap_or_default();
    let code = sources::beside(stacks).into_iter().chain(sources::under(&inputs));
    let mut files = BTreeMap::from_iter(code.map(|path| (path, false)));
    files.extend(sources::named(stacks).into_iter().chain(inputs).map(|path| (path, true)));
    files.iter().filter_map(|(path, is_named)| ServerFile::at(path, *is_named)).collect()
}

/// Adds each `{{env.NAME}}` of the study and of the workload's files. Of a value that may be a token only the length
/// counts, so that it can be renewed.
pub fn add_variables(
    digests: &mut Digests,
    study: &Study,
    of_files: &BTreeMap<String, Vec<u8>>,
) -> Result<(), BadInput> {
    let entry = |name: &str, value: &[u8], is_setting: bool| {
        let text = String::from_utf8_lossy(value);
        let is_fixed = match is_setting {
            true => Redactor::default().setting(&text) != MASK || text.parse::<u64>().is_ok(),
            false => Redactor::default().data(&text) != MASK,
        };
        let digest = if is_fixed { ContentHash::of(value).digest() } else { Digests::of_length(value.len()) };
        (format!("{{{{env.{name}}}}}"), digest)
    };
    digests.requests.extend(of_files.iter().map(|(name, value)| entry(name, value, false)));
    for (key, text) in study.table()? {
        let is_setting = !["url", "header", "body"].contains(&key.as_str());
        let all = if is_setting { &mut digests.deployment } else { &mut digests.requests };
        let named = variables::named_in(text.to_string().as_bytes())?;
        all.extend(named.iter().map(|(name, value)| entry(name, value, is_setting)));
    }
    Ok(())
}

/// The digests of a study's masked values. A value that is itself a mask has none.
pub fn of_masked_values(study: &Study) -> Result<Digests, BadInput> {
    let (mut requests, mut deployment) = (BTreeMap::<String, String>::new(), BTreeMap::<String, String>::new());
    for masked in study.redacted(Path::new(""))?.masked {
        let header = masked.typed.split_once(':').filter(|_| masked.key == "header");
        let (all, name, value) = match (masked.key.as_str(), header) {
            (_, Some((name, value))) => (&mut requests, format!("the header {}", name.to_lowercase()), value),
            ("body", _) => (&mut requests, "the body".to_owned(), &*masked.typed),
            (key, _) => (&mut deployment, format!("{key} {}", masked.name).trim().to_owned(), &*masked.typed),
        };
        all.entry(name).or_default().extend([value, "\n"]);
    }
    let url = study.target.url.as_deref().and_then(|url| parse_url(url).ok());
    let of_url = url.map(|url| url[Position::BeforePath..Position::AfterQuery].to_owned());
    let path = study.traffic.path.as_ref().map(ToString::to_string).or(of_url).filter(|path| path != "/");
    requests.extend(path.map(|path| ("the path or its query".to_owned(), path)));
    let digests = |values: BTreeMap<String, String>| {
        let known = values.into_iter().filter(|(_, value)| !value.contains(MASK));
        known.map(|(name, value)| (name, ContentHash::of(value.as_bytes()).digest())).collect()
    };
    Ok(Digests { requests: digests(requests), deployment: digests(deployment) })
}
