//! The forms that a key's value may take in a study file, for serde's `with` attributes.

use std::fmt;
use std::marker::PhantomData;

use serde::de::value::SeqAccessDeserializer;
use serde::de::{self, IntoDeserializer, Visitor};
use serde::{Deserialize, Deserializer};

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
