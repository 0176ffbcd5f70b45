//! The study file: reading it, laying flags over it, and writing it.

use std::fmt;
use std::fs::File;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};

use corewise_lab::folder;
use corewise_model::text::{BadInput, from_file, from_toml};
use corewise_model::{FORMAT_VERSION, refuse};
use serde::de::value::SeqAccessDeserializer;
use serde::de::{self, IntoDeserializer, Visitor};
use serde::{Deserialize, Deserializer};

use super::Study;
use super::workload::NAMES;
use crate::secrets::private::Private;

/// A flag for one of these replaces them all.
const TARGET_KEYS: [&str; 3] = ["url", "stack", "command"];

impl Study {
    pub fn read(path: &Path) -> Result<Self, BadInput> {
        let read = || {
            let text = File::open(path).and_then(from_file).map_err(|error| BadInput(error.to_string()))?;
            Ok(Self::restored(&text, &Private::of_user())?.anchored(&base(path)))
        };
        read().map_err(|cause: BadInput| cause.within(path.display()))
    }

    pub fn parse(text: &str) -> Result<Self, BadInput> {
        let version = text.parse::<toml::Table>().ok().and_then(|table| table.get("format_version")?.as_integer());
        if let Some(version) = version.filter(|&version| version > FORMAT_VERSION.into()) {
            return refuse!("format version {version} needs a newer corewise");
        }
        from_toml(text)
    }

    /// Makes the paths of a file's keys count from this folder.
    fn anchored(self, folder: &Path) -> Self {
        let anchor = |path: &str| folder.join(path).display().to_string();
        Self {
            stack: self.stack.map(|stack| if stack.contains('/') { anchor(&stack) } else { stack }),
            workload: self.workload.map(|name| if NAMES.contains(&&*name) { name } else { anchor(&name) }),
            body: self
                .body
                .map(|body| body.strip_prefix('@').map_or(body.clone(), |path| format!("@{}", anchor(path)))),
            cacert: self.cacert.map(|path| folder.join(path)),
            sysroot: self.sysroot.map(|path| folder.join(path)),
            recordings: self.recordings.iter().map(|path| anchor(path)).collect(),
            ..self
        }
    }

    /// Each flag replaces its key. Headers, settings and variables are replaced one by one, by name.
    pub fn overridden_by(mut self, mut flags: Self) -> Result<Self, BadInput> {
        self.header.retain(|old| !flags.header.iter().any(|new| new.is(old.name())));
        flags.header.splice(..0, self.header.drain(..));
        flags.header.sort_by_key(|header| header.name().to_lowercase());
        flags.set.splice(..0, self.set.drain(..));
        flags.env.splice(..0, self.env.drain(..));
        let (force, conclude) = (flags.force, flags.conclude.take());
        let (mut keys, flags) = (self.table()?, flags.table()?);
        if TARGET_KEYS.iter().any(|key| flags.contains_key(*key)) {
            keys.retain(|key, _| !TARGET_KEYS.contains(&key));
        }
        keys.extend(flags);
        Ok(Self { force, conclude, ..Self::from_table(keys)? })
    }

    /// The files that its keys name for reading.
    pub fn input_files(&self) -> Vec<PathBuf> {
        let body = self.body.as_ref().and_then(|body| body.strip_prefix('@'));
        let named =
            self.workload.iter().chain(&self.recordings).map(String::as_str).filter(|name| !NAMES.contains(name));
        let named = named.chain(body);
        named.map(PathBuf::from).chain(self.cacert.clone()).collect()
    }

    /// A key whose value is not the same in both.
    pub fn first_difference(&self, other: &Self) -> Result<Option<String>, BadInput> {
        let (mine, theirs) = (self.table()?, other.table()?);
        Ok(mine.keys().chain(theirs.keys()).find(|key| mine.get(*key) != theirs.get(*key)).cloned())
    }

    pub fn table(&self) -> Result<toml::Table, BadInput> {
        toml::Table::try_from(self).map_err(|error| BadInput(error.to_string()))
    }

    pub(super) fn from_table(table: toml::Table) -> Result<Self, BadInput> {
        table.try_into().map_err(|error: toml::de::Error| BadInput(error.message().to_owned()))
    }

    pub fn text(&self) -> Result<String, BadInput> {
        toml::to_string(self).map_err(|error| BadInput(error.to_string()))
    }
}

/// What the paths in this study file count from. Those of a run's copy still count from where the run was made.
fn base(file: &Path) -> PathBuf {
    match folder::origin(file) {
        // So that they keep their spelling, by which two runs are known to have one workload.
        Some(origin) if std::env::current_dir().is_ok_and(|here| here == origin) => PathBuf::new(),
        origin => origin.unwrap_or_else(|| file.parent().unwrap_or(file).to_owned()),
    }
}

/// Reads `key = value` as `key = [value]`.
pub fn one_or_many<'de, D: Deserializer<'de>, T: Deserialize<'de>>(input: D) -> Result<Vec<T>, D::Error> {
    struct OneOrMany<T>(PhantomData<T>);

    impl<'de, T: Deserialize<'de>> Visitor<'de> for OneOrMany<T> {
        type Value = Vec<T>;

        fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
            out.write_str("a value or a list of values")
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<T>, E> {
            Ok(vec![T::deserialize(text.into_deserializer())?])
        }

        fn visit_i64<E: de::Error>(self, number: i64) -> Result<Vec<T>, E> {
            Ok(vec![T::deserialize(number.into_deserializer())?])
        }

        fn visit_f64<E: de::Error>(self, number: f64) -> Result<Vec<T>, E> {
            Ok(vec![T::deserialize(number.into_deserializer())?])
        }

        fn visit_seq<A: de::SeqAccess<'de>>(self, list: A) -> Result<Vec<T>, A::Error> {
            Vec::deserialize(SeqAccessDeserializer::new(list))
        }
    }

    input.deserialize_any(OneOrMany(PhantomData))
}

/// A list that is written as its value where it has just one.
pub mod bare_if_one {
    use serde::{Serialize, Serializer};

    pub use super::one_or_many as deserialize;

    pub fn serialize<S: Serializer, T: Serialize>(list: &[T], out: S) -> Result<S::Ok, S::Error> {
        if let [one] = list { one.serialize(out) } else { list.serialize(out) }
    }
}

/// Repeated `NAME=VALUE` flags as a table. The last of a name wins, and `a.b = 1` is the name `a.b`.
pub mod pairs {
    use std::collections::BTreeMap;

    use corewise_model::text::Scalar;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a single value: text, a number, true or false")]
    enum Nested {
        Value(Scalar),
        Table(BTreeMap<String, Scalar>),
    }

    pub fn serialize<S: Serializer>(pairs: &[(String, String)], out: S) -> Result<S::Ok, S::Error> {
        pairs.iter().cloned().collect::<BTreeMap<_, _>>().serialize(out)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<(String, String)>, D::Error> {
        let flatten = |(name, nested): (String, Nested)| match nested {
            Nested::Value(value) => vec![(name, value.0)],
            Nested::Table(table) => table.into_iter().map(|(key, value)| (format!("{name}.{key}"), value.0)).collect(),
        };
        Ok(BTreeMap::deserialize(input)?.into_iter().flat_map(flatten).collect())
    }
}
