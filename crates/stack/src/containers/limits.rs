//! The settings of each service: `SERVICE.cpus`, `SERVICE.memory` and `SERVICE.replicas`.

use corewise_model::deployment::CpuQuota;
use corewise_model::refuse;
use corewise_model::text::BadInput;
use serde_json::Value;

use super::project::{Keys, mapping, scalar};

/// Engines refuse a lower limit.
const MIN_MEMORY_BYTES: u64 = 6 << 20;
const MAX_REPLICAS: usize = 256;
const MEMORY_UNITS: [(&str, u64); 4] = [("g", 1 << 30), ("m", 1 << 20), ("k", 1 << 10), ("", 1)];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Limit {
    Cpus,
    Memory,
    Replicas,
}

impl Limit {
    pub const ALL: [Self; 3] = [Self::Cpus, Self::Memory, Self::Replicas];

    /// The name of the setting.
    pub fn key(self, service: &str) -> String {
        format!("{service}.{}", format!("{self:?}").to_lowercase())
    }

    /// Its two places in a service: under `deploy`, and at the top.
    fn places(self) -> (&'static str, &'static str) {
        match self {
            Self::Cpus => ("/resources/limits/cpus", "cpus"),
            Self::Memory => ("/resources/limits/memory", "mem_limit"),
            Self::Replicas => ("/replicas", "scale"),
        }
    }

    /// A value in its usual form, so that equal limits compare equal.
    fn parse(self, text: &str) -> Result<Value, BadInput> {
        match self {
            Self::Cpus => Ok(text.parse::<CpuQuota>()?.cpus().into()),
            Self::Memory => match bytes(text) {
                Some(bytes @ MIN_MEMORY_BYTES..) => Ok(memory_text(bytes).into()),
                _ => refuse!("'{text}' is not an amount of memory of 6m or more, such as 512m or 2g"),
            },
            Self::Replicas => match text.trim().parse() {
                Ok(count @ 0..=MAX_REPLICAS) => Ok(count.into()),
                _ => refuse!("'{text}' is not a whole number from 0 to {MAX_REPLICAS}"),
            },
        }
    }

    /// What the service has now. None if it has no such limit.
    pub fn of(self, service: &Keys) -> Option<String> {
        let (nested, top) = self.places();
        match service.get("deploy").and_then(|deploy| deploy.pointer(nested)).or(service.get(top)) {
            Some(value) => scalar(&self.parse(&scalar(value)?).ok()?),
            None => (self == Self::Replicas).then(|| "1".to_owned()),
        }
    }

    /// Writes it to each place where the service has it, since a compose program refuses two values that differ.
    pub fn set(self, service: &mut Keys, text: &str) -> Result<(), BadInput> {
        let (value, (nested, top)) = (self.parse(text)?, self.places());
        let nested = service.get_mut("deploy").and_then(|deploy| deploy.pointer_mut(nested));
        let is_nested = nested.is_some();
        nested.into_iter().for_each(|place| *place = value.clone());
        if self == Self::Replicas && !service.contains_key(top) {
            mapping(service, "deploy")["replicas"] = value;
        } else if !is_nested || service.contains_key(top) {
            service.insert(top.to_owned(), value);
        }
        Ok(())
    }

    /// Copies it to an override of the service, in the same places.
    pub fn copy(self, service: &Keys, to: &mut Keys) {
        let (nested, top) = self.places();
        to.extend(service.get(top).map(|value| (top.to_owned(), value.clone())));
        if let Some(value) = service.get("deploy").and_then(|deploy| deploy.pointer(nested)) {
            *nested.split('/').skip(1).fold(mapping(to, "deploy"), |outer, key| &mut outer[key]) = value.clone();
        }
    }
}

/// podman-compose ignores `deploy.replicas` unless the default mode is spelled out.
pub fn spell_out_mode(service: &mut Keys) {
    if let Some(deploy) = service.get_mut("deploy").filter(|deploy| deploy.get("replicas").is_some()) {
        deploy["mode"] = "replicated".into();
    }
}

pub fn replicas(service: &Keys) -> usize {
    Limit::Replicas.of(service).and_then(|count| count.parse().ok()).unwrap_or(1)
}

/// Reads `512m`, `1.5GB`, `2Gi` or a number of bytes. As in compose files, each unit is a power of 1024.
pub fn bytes(text: &str) -> Option<u64> {
    let text = text.trim().to_lowercase();
    let text = text.trim_end_matches('b').trim_end_matches('i');
    let (number, scale) = MEMORY_UNITS.iter().find_map(|(unit, scale)| Some((text.strip_suffix(unit)?, *scale)))?;
    Some(number.trim().parse::<f64>().ok()? * scale as f64)
        .filter(|bytes| (0.0..1e18).contains(bytes))
        .map(|it| it as u64)
}

/// In the largest unit that keeps it whole.
pub fn memory_text(bytes: u64) -> String {
    let (unit, scale) = MEMORY_UNITS.into_iter().find(|(_, scale)| bytes.is_multiple_of(*scale)).unwrap_or(("", 1));
    format!("{}{unit}", bytes / scale)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_limit_is_replaced_where_the_service_has_it() {
        let mut service =
            Keys::from_iter([("deploy".into(), json!({"resources": {"limits": {"memory": "536870912"}}}))]);
        let all = |service: &Keys| Limit::ALL.map(|limit| limit.of(service).unwrap_or_default());
        assert_eq!(all(&service), ["", "512m", "1"]);
        for (limit, text) in Limit::ALL.into_iter().zip(["500m", "1.5GB", "3"]) {
            limit.set(&mut service, text).unwrap();
            assert!(["", "-1", "NaN", "1e30"].iter().all(|bad| limit.set(&mut service, bad).is_err()));
        }
        assert_eq!(all(&service), ["0.5", "1536m", "3"]);
        let deploy = json!({"replicas": 3, "resources": {"limits": {"memory": "1536m"}}});
        assert_eq!(json!(service), json!({"cpus": 0.5, "deploy": deploy}));
    }
}
