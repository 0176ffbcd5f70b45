//! A stack's settings: their types and ranges, and how the user's values are parsed.

use corewise_model::cpus::CpuList;
use corewise_model::refuse;
use corewise_model::text::{BadInput, Scalar, parse_switch, unknown};
use corewise_model::units::{Span, scaled_number};
use minijinja::Value;
use serde::{Deserialize, Serialize};

/// Text that a profile may also write as a number, `true` or `false`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "Scalar")]
pub struct TemplateText(pub String);

impl From<Scalar> for TemplateText {
    fn from(scalar: Scalar) -> Self {
        Self(scalar.0)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StackSetting {
    pub description: String,
    #[serde(rename = "type")]
    pub kind: SettingType,
    /// A template over the placement's variables and the other settings. Without one, the user must give a value.
    pub default: Option<TemplateText>,
    /// The least and the greatest value of an integer.
    pub range: Option<[i64; 2]>,
    /// The values that a text may have; any, if empty.
    #[serde(default)]
    pub choices: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SettingType {
    Integer,
    Switch,
    Text,
    /// A length of time, which templates see as `90s` or `1500ms`.
    Time,
    /// Some of the server's CPUs.
    Cpus,
    /// Where to make a new folder for the time of a run; in the scratch folder, if empty.
    Folder,
}

impl StackSetting {
    pub fn check(&self, name: &str) -> Result<(), BadInput> {
        if self.range.is_some() && self.kind != SettingType::Integer {
            return refuse!("the setting '{name}' has a range, so its type must be \"integer\"");
        }
        if !self.choices.is_empty() && self.kind != SettingType::Text {
            return refuse!("the setting '{name}' has choices, so its type must be \"text\"");
        }
        Ok(())
    }

    /// Parses a value as templates see it, for a part that has the CPUs `own`.
    pub fn read(&self, name: &str, typed: &str, server: &CpuList, own: &CpuList) -> Result<Value, BadInput> {
        match self.kind {
            SettingType::Integer => {
                let [min, max] = self.range.unwrap_or([0, i64::MAX]);
                let scaled = || scaled_number(typed).ok().filter(|number| number.fract() == 0.0).map(|n| n as i128);
                match typed.trim().parse().ok().or_else(scaled).and_then(|number| i64::try_from(number).ok()) {
                    Some(number) if (min..=max).contains(&number) => Ok(number.into()),
                    _ => refuse!("{name} must be a whole number from {min} to {max}, not '{typed}'"),
                }
            }
            SettingType::Switch => match parse_switch(typed) {
                Some(is_on) => Ok(is_on.into()),
                None => refuse!("{name} must be true or false (or on or off), not '{typed}'"),
            },
            SettingType::Text if self.choices.is_empty() || self.choices.iter().any(|choice| choice == typed) => {
                Ok(typed.into())
            }
            SettingType::Text => Err(unknown(name, typed, self.choices.iter().map(String::as_str))),
            SettingType::Time => match typed.parse::<Span>().map_err(|cause| cause.within(name))?.as_millis() {
                0 => refuse!("{name} must be 1ms or more, not '{typed}'"),
                time if time % 1000 == 0 => Ok(format!("{}s", time / 1000).into()),
                time => Ok(format!("{time}ms").into()),
            },
            SettingType::Cpus => {
                let cpus = cpus_within(name, typed, server)?;
                // A list with none of the part's CPUs may be for a shared tier.
                Ok(Some(cpus.common(own)).filter(|common| !common.is_empty()).unwrap_or(cpus).to_string().into())
            }
            SettingType::Folder => Ok(typed.into()),
        }
    }
}

pub fn cpus_within(name: &str, typed: &str, server: &CpuList) -> Result<CpuList, BadInput> {
    let cpus = typed.parse::<CpuList>().map_err(|cause| cause.within(name))?;
    if cpus.is_empty() || !cpus.without(server).is_empty() {
        return refuse!("{name} is '{typed}', but the server has CPU {server}; --cores or --server-cpus gives it more");
    }
    Ok(cpus)
}
