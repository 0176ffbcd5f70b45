//! Parses the `[values]` of a TOML workload.

use corewise_model::refuse;
use corewise_model::text::BadInput;
use toml::Spanned;

use super::builder::{Builder, value_name};
use super::names::columns_used;
use super::schema::{Per, Value};
use super::table;
use crate::interpolation::{ValueRef, is_json_number};
use crate::values::{self, ValueOrder, ValueSet, Variable};

const MAX_TEXT_LENGTH: usize = 1 << 20;

impl Builder<'_> {
    pub fn variables(&mut self) -> Result<Vec<Variable>, BadInput> {
        let all = &self.document.values;
        let (declared, mut variables) = (Vec::from_iter(all.keys().map(String::as_str)), Vec::new());
        for (name, value) in all {
            let variable = self.variable(name, value.get_ref(), variables.len(), &declared);
            variables.push(self.at(value, variable)?);
        }
        Ok(variables)
    }

    fn variable(&mut self, name: &str, value: &Value, index: usize, declared: &[&str]) -> Result<Variable, BadInput> {
        let Value { range, ref one_of, ref csv, counter, uuid, text, time, order, per } = *value;
        let mut columns = vec![value_name(name)?.to_owned()];
        let numbers = |first: i64, last: i64| ValueSet::Numbers {
            first,
            count: (last.abs_diff(first) as usize).saturating_add(1),
        };
        let mut sets = Vec::from_iter(counter.map(|first| numbers(first, i64::MAX)));
        sets.extend(
            [uuid.then_some(ValueSet::Uuid), text.map(ValueSet::Text), time.map(ValueSet::Time)].into_iter().flatten(),
        );
        if order.is_some() && !sets.is_empty() {
            return refuse!("order goes with range, one_of or csv");
        } else if text.is_some_and(|length| !(1..=MAX_TEXT_LENGTH).contains(&length)) {
            return refuse!("text is a number of letters, from 1 to 1,048,576");
        }
        match range {
            Some([first, last]) if first > last => return refuse!("write the lower end first: [{last}, {first}]"),
            range => sets.extend(range.map(|[first, last]| numbers(first, last))),
        }
        match one_of.as_deref() {
            Some([]) => return refuse!("one_of needs a value at least"),
            Some(list) => {
                sets.push(ValueSet::List(list.iter().map(|it| self.entry(it, declared)).collect::<Result<_, _>>()?))
            }
            None => {}
        }
        if let Some(file) = csv {
            let used = columns_used(self.text, name);
            let table = self.attach(file, |bytes| table::parse(bytes, &used))?;
            columns = table.columns.iter().map(|column| format!("{name}.{column}")).collect();
            sets.push(ValueSet::Rows(table.rows));
        }
        let Ok([set]) = <[_; 1]>::try_from(sets) else {
            return refuse!("give '{name}' one of range, one_of, csv, counter, uuid, text and time");
        };
        let value_refs = (0..).map(|column| ValueRef::Drawn { variable: index, column });
        self.names.known.extend(columns.into_iter().zip(value_refs));
        let order = if counter.is_some() { ValueOrder::Once } else { order.unwrap_or_default() };
        let per_request = per.map_or(time.is_some(), |per| per == Per::Request);
        Ok(Variable { name: name.to_owned(), set, order, per_request })
    }

    /// An entry of `one_of`, which keeps its type and its digits.
    fn entry(&self, entry: &Spanned<toml::Value>, declared: &[&str]) -> Result<values::Value, BadInput> {
        let spelling = self.text.get(entry.span()).unwrap_or_default();
        let json = match entry.get_ref() {
            toml::Value::String(text) => {
                let text = self.names.entry(text, declared)?;
                let json = serde_json::Value::from(String::from_utf8_lossy(&text)).to_string();
                return Ok(values::Value { text, json: Some(json), target: None });
            }
            _ if is_json_number(spelling.as_bytes()) => spelling.to_owned(),
            toml::Value::Integer(number) => number.to_string(),
            toml::Value::Float(number) if number.is_finite() => number.to_string(),
            toml::Value::Boolean(on) => on.to_string(),
            _ => return refuse!("one_of takes text, numbers, true and false; put {spelling} in quotes"),
        };
        Ok(values::Value { text: json.clone().into_bytes(), json: Some(json), target: None })
    }
}
