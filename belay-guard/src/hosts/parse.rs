//! Parses a host's settings: TOML if the file is named so, and otherwise JSON5, which takes in JSON with comments.

use std::fmt;
use std::path::Path;

use serde::de::{DeserializeSeed, Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use crate::disk;
use crate::error::{Result, invalid};

const DEPTH_MAX: usize = 64;

/// No error quotes a value from the file, because it may be a credential.
pub(super) fn read(path: &Path) -> Result<Value> {
    let text = &*disk::read_text(path)?;
    if text.trim().is_empty() {
        return Err(invalid(format!("{}: the file is empty; check the path", path.display())));
    }
    let parsed = if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml")) {
        toml::from_str(text).map_err(|error| {
            let before = text.get(..error.span().map_or(0, |span| span.start)).unwrap_or_default();
            let column = before.chars().rev().take_while(|c| *c != '\n').count();
            (before.matches('\n').count(), column, format!("{}; mend the TOML", error.message()))
        })
    } else {
        json5::from_str(text).map_err(|error| {
            let (line, column) = error.position().map_or((text.matches('\n').count(), 0), |at| (at.line, at.column));
            let said = error.to_string();
            let remedy = if error.code().is_some() { "; check the commas, quotes and brackets" } else { "" };
            (line, column, format!("{}{remedy}", said.rsplit_once(" at line ").map_or(&*said, |(cause, _)| cause)))
        })
    };
    let blame = |(line, column, cause): (usize, usize, String)| {
        format!("{}:{}:{}: {cause}", path.display(), line + 1, column + 1)
    };
    parsed.map(|Document(value)| value).map_err(|fault| invalid(blame(fault)))
}

struct Document(Value);

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        Strict { depth: 0 }.deserialize(deserializer).map(Self)
    }
}

/// Reads any value, but refuses a repeated key, because hosts differ in which of the two values they use.
#[derive(Clone, Copy)]
struct Strict {
    depth: usize,
}

impl<'de> DeserializeSeed<'de> for Strict {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> std::result::Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl Strict {
    fn inside<E: Error>(self) -> std::result::Result<Self, E> {
        if self.depth >= DEPTH_MAX {
            return Err(E::custom("this is nested too deep; check that it is the right file"));
        }
        Ok(Self { depth: self.depth + 1 })
    }
}

macro_rules! visit_scalars {
    ($($method:ident($kind:ty) $convert:path),*) => {
        $(fn $method<E>(self, value: $kind) -> std::result::Result<Value, E> {
            Ok($convert(value))
        })*
    };
}

fn float(number: f64) -> Value {
    if number.is_finite() { number.into() } else { digits(number) }
}

fn digits(number: impl ToString) -> Value {
    number.to_string().into()
}

impl<'de> Visitor<'de> for Strict {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    visit_scalars!(
        visit_bool(bool) Value::from, visit_i64(i64) Value::from, visit_u64(u64) Value::from, visit_f64(f64) float,
        visit_str(&str) Value::from, visit_i128(i128) digits, visit_u128(u128) digits
    );

    fn visit_unit<E>(self) -> std::result::Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> std::result::Result<Value, A::Error> {
        let inside = self.inside()?;
        std::iter::from_fn(|| items.next_element_seed(inside).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> std::result::Result<Value, A::Error> {
        let inside = self.inside()?;
        let mut map = Map::new();
        while let Some(key) = members.next_key::<String>()? {
            if map.contains_key(&key) {
                return Err(A::Error::custom(format!("this object has the key `{key}` twice; keep one of the two")));
            }
            map.insert(key, members.next_value_seed(inside)?);
        }
        Ok(map.into())
    }
}
