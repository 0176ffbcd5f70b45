//! The study file: parsing it, overriding its keys with flags, and writing it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use corewise_model::text::{BadInput, parse_toml, unknown};
use corewise_model::{FORMAT_VERSION, refuse};
use corewise_stack::is_compose_file;
use serde::de::{self, DeserializeOwned, IgnoredAny, Visitor};
use serde::{Deserialize, Deserializer};

use super::{BUILTIN_WORKLOADS, DeploymentKeys, RunKeys, Study, TargetKeys, TrafficKeys};

/// A flag for one of these replaces them all.
const TARGET_KEYS: [&str; 4] = ["url", "stack", "image", "command"];

#[derive(Deserialize)]
struct Version {
    format_version: Option<u32>,
}

impl Study {
    /// The file has no sections. Each group reads its own keys from the whole text, since an error that passes through
    /// serde's `flatten` loses its line number.
    pub fn parse(text: &str) -> Result<Self, BadInput> {
        let Version { format_version } = parse_toml(text)?;
        if let Some(version) = format_version.filter(|&version| version > FORMAT_VERSION) {
            return refuse!("format version {version} needs a newer corewise");
        }
        parse_toml::<BTreeMap<KnownKey, IgnoredAny>>(text)?;
        Ok(Self {
            format_version,
            target: parse_toml(text)?,
            traffic: parse_toml(text)?,
            deployment: parse_toml(text)?,
            run: parse_toml(text)?,
        })
    }

    /// Every key that a study file may have.
    pub fn keys() -> Vec<&'static str> {
        [
            field_names::<Version>(),
            field_names::<TargetKeys>(),
            field_names::<TrafficKeys>(),
            field_names::<DeploymentKeys>(),
            field_names::<RunKeys>(),
        ]
        .concat()
    }

    /// Makes the relative paths among its values relative to `folder`.
    pub(super) fn relative_to(mut self, folder: &Path) -> Self {
        let join = |path: &str| folder.join(path).display().to_string();
        let Self { target, traffic, deployment, .. } = &mut self;
        let stack = target.stack.iter_mut().filter(|stack| stack.contains('/') || is_compose_file(stack));
        let workload = traffic.workload.iter_mut().filter(|name| !BUILTIN_WORKLOADS.contains(&name.as_str()));
        stack.chain(workload).chain(&mut traffic.recordings).for_each(|path| *path = join(path));
        let paths =
            [&mut target.cacert, &mut target.cert, &mut target.key, &mut target.unix_socket, &mut deployment.sysroot];
        paths.into_iter().flatten().chain(&mut target.proto).for_each(|path| *path = folder.join(&path));
        if let Some(path) = traffic.body.as_ref().and_then(|body| body.strip_prefix('@')) {
            traffic.body = Some(format!("@{}", join(path)));
        }
        self
    }

    /// Each flag replaces its key. Headers, settings and variables are replaced one by one, by name.
    pub fn overridden_by(mut self, mut flags: Self) -> Result<Self, BadInput> {
        let headers = &mut flags.traffic.header;
        self.traffic.header.retain(|old| !headers.iter().any(|new| new.is(old.name())));
        headers.splice(..0, self.traffic.header.drain(..));
        headers.sort_by_key(|header| header.name().to_lowercase());
        flags.deployment.set.splice(..0, self.deployment.set.drain(..));
        flags.target.env.splice(..0, self.target.env.drain(..));
        let (mut keys, flags) = (self.table()?, flags.table()?);
        if TARGET_KEYS.iter().any(|key| flags.contains_key(*key)) {
            keys.retain(|key, _| !TARGET_KEYS.contains(&key));
        }
        keys.extend(flags);
        Self::from_table(&keys)
    }

    /// The files that its keys name for reading.
    pub fn input_files(&self) -> Vec<PathBuf> {
        let TrafficKeys { workload, recordings, body, .. } = &self.traffic;
        let workloads = workload.iter().chain(recordings).map(String::as_str);
        let body = body.as_ref().and_then(|body| body.strip_prefix('@'));
        let files = workloads.filter(|name| !BUILTIN_WORKLOADS.contains(name)).chain(body);
        let certificates = [&self.target.cacert, &self.target.cert, &self.target.key];
        files.map(PathBuf::from).chain(certificates.into_iter().flatten().cloned()).collect()
    }

    /// A key whose value is not the same in both.
    pub fn first_difference(&self, other: &Self) -> Result<Option<String>, BadInput> {
        let (mine, theirs) = (self.table()?, other.table()?);
        Ok(mine.keys().chain(theirs.keys()).find(|key| mine.get(*key) != theirs.get(*key)).cloned())
    }

    pub fn text(&self) -> Result<String, BadInput> {
        toml::to_string(self).map_err(|error| BadInput(error.to_string()))
    }

    /// This and [`from_table`](Self::from_table) go through text, so that serde's code is compiled for one format only.
    pub fn table(&self) -> Result<toml::Table, BadInput> {
        parse_toml(&self.text()?)
    }

    pub(super) fn from_table(table: &toml::Table) -> Result<Self, BadInput> {
        Self::parse(&table.to_string())
    }
}

/// A key of a study file. Reading any other name fails.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct KnownKey;

impl<'de> Deserialize<'de> for KnownKey {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match (String::deserialize(input)?, Study::keys()) {
            (name, keys) if keys.contains(&name.as_str()) => Ok(Self),
            (name, keys) => Err(de::Error::custom(unknown("key", &name, keys))),
        }
    }
}

/// The fields of a struct. serde passes their names to the deserializer, and this one only records them.
fn field_names<T: DeserializeOwned>() -> &'static [&'static str] {
    struct FieldRecorder<'a>(&'a mut &'static [&'static str]);

    impl<'de> Deserializer<'de> for FieldRecorder<'_> {
        type Error = de::value::Error;

        fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
            Err(de::Error::custom("there is nothing to read"))
        }

        fn deserialize_struct<V: Visitor<'de>>(
            self,
            _: &str,
            fields: &'static [&'static str],
            visitor: V,
        ) -> Result<V::Value, Self::Error> {
            *self.0 = fields;
            self.deserialize_any(visitor)
        }

        serde::forward_to_deserialize_any! {
            bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
            newtype_struct seq tuple tuple_struct map enum identifier ignored_any
        }
    }

    let mut names: &[&str] = &[];
    drop(T::deserialize(FieldRecorder(&mut names)));
    names
}
