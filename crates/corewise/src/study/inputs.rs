//! Digests of what a run depends on and its folder does not show: the masked values, and the content of the files that
//! it reads. They tell whether a later run measures the same thing.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use corewise_load::Trust;
use corewise_model::run::Digests;
use corewise_model::text::BadInput;
use corewise_stack::Stack;
use ring::digest::{Context, SHA256};
use ring::pbkdf2;
use url::Position;

use super::Study;
use super::address::parse_url;
use super::check::Checked;
use crate::secrets::redact::MASK;

/// They make each guess at a weak password take some milliseconds. The salt is fixed, since runs of two hosts compare.
const ROUNDS: NonZeroU32 = NonZeroU32::new(30_000).unwrap();
const SALT: &[u8] = b"corewise run input";
/// A larger file of a server's, such as a model or a data set, goes by its size and its first part.
const MOST_SERVER_FILE_BYTES: u64 = 256 << 20;

/// The SHA-256 of something that was read.
#[derive(Clone)]
pub struct Content(Vec<u8>);

impl Content {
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

    fn digest(&self) -> String {
        let mut digest = [0; 12];
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ROUNDS, SALT, &self.0, &mut digest);
        BASE64_STANDARD_NO_PAD.encode(digest)
    }
}

/// A file that the server's command line names. It may be its code, or one that it writes, such as its log.
#[derive(Clone)]
pub struct ServerFile {
    path: PathBuf,
    state: (u64, SystemTime),
}

impl ServerFile {
    fn at(path: &Path) -> Option<Self> {
        let about = path.metadata().ok().filter(|about| about.is_file())?;
        Some(Self { path: path.to_owned(), state: (about.len(), about.modified().ok()?) })
    }

    /// Among the digests.
    pub fn name(&self) -> String {
        self.path.display().to_string()
    }

    /// Since it was found.
    pub fn has_changed(&self) -> bool {
        Self::at(&self.path).is_none_or(|now| now.state != self.state)
    }

    fn content(&self) -> io::Result<Content> {
        Content::read(self.state.0.to_le_bytes().chain(File::open(&self.path)?.take(MOST_SERVER_FILE_BYTES)))
    }
}

/// Those that the user's own programs, arguments and variables name.
pub(super) fn server_files(stacks: &[Stack]) -> Vec<ServerFile> {
    let processes = stacks.iter().flat_map(|stack| &stack.own().processes);
    let words = processes.flat_map(|process| process.words.iter().chain(&process.variables));
    let parts = words.flat_map(|word| word.split(['=', ' ']).chain([word.as_str()]));
    // gunicorn and its like name a module: `shop.wsgi:app`.
    let with_module = |part: &str| [part.to_owned(), part.split(':').next().unwrap_or(part).replace('.', "/") + ".py"];
    let own_program = std::env::current_exe().ok();
    let files = parts.flat_map(with_module).filter_map(|name| ServerFile::at(name.as_ref()));
    files.filter(|file| file.path.canonicalize().ok() != own_program).collect()
}

impl Study {
    /// Those of its own masked values. One that is itself only a mask has none.
    pub fn value_digests(&self) -> Result<Digests, BadInput> {
        let (mut requests, mut deployment) = (BTreeMap::<String, String>::new(), BTreeMap::<String, String>::new());
        for masked in self.redacted(Path::new(""))?.masked {
            let header = masked.typed.split_once(':').filter(|_| masked.key == "header");
            let (all, name, value) = match (masked.key.as_str(), header) {
                (_, Some((name, value))) => (&mut requests, format!("the header {}", name.to_lowercase()), value),
                ("body", _) => (&mut requests, "the body".to_owned(), &*masked.typed),
                (key, _) => (&mut deployment, format!("{key} {}", masked.name).trim().to_owned(), &*masked.typed),
            };
            all.entry(name).or_default().extend([value, "\n"]);
        }
        let url = self.url.as_deref().and_then(|url| parse_url(url).ok());
        let of_url = url.map(|url| url[Position::BeforePath..Position::AfterQuery].to_owned());
        let path = self.path.as_ref().map(ToString::to_string).or(of_url).filter(|path| path != "/");
        requests.extend(path.map(|path| ("the path or its query".to_owned(), path)));
        let digests = |values: BTreeMap<String, String>| {
            let known = values.into_iter().filter(|(_, value)| !value.contains(MASK));
            known.map(|(name, value)| (name, Content::of(value.as_bytes()).digest())).collect()
        };
        Ok(Digests { requests: digests(requests), deployment: digests(deployment) })
    }

    pub fn digests(&self, checked: &Checked) -> Result<Digests, BadInput> {
        let (mut digests, digest) =
            (self.value_digests()?, |(name, content): (String, Content)| (name, content.digest()));
        let recorded = checked.setup.workload.playlist().map(|playlist| Content::of(&playlist.checksum.to_le_bytes()));
        let recorded = recorded.map(|content| ("the recorded requests".to_owned(), content));
        digests.requests.extend(checked.sent_files.clone().into_iter().chain(recorded).map(digest));
        let of_stacks = checked.stacks.iter().flat_map(|stack| &stack.own().files);
        let of_stacks = of_stacks.map(|(path, text)| (path.display().to_string(), Content::of(text.as_bytes())));
        let of_server = checked.server_files.iter().filter_map(|file| Some((file.name(), file.content().ok()?)));
        let certificates = match (&self.cacert, &checked.setup.options.trust) {
            (Some(path), Trust::Only(pem)) => Some((path.display().to_string(), Content::of(pem.as_bytes()))),
            _ => None,
        };
        let files: BTreeMap<_, _> = of_server.chain(of_stacks).chain(certificates).collect();
        digests.deployment.extend(files.into_iter().map(digest));
        Ok(digests)
    }
}
