//! Reads the members of a JSON object strictly: none is guessed, converted or passed over.

use serde_json::{Map, Value};

/// An object, and what to call it in an error.
#[derive(Clone, Copy)]
pub(super) struct Fields<'a> {
    members: &'a Map<String, Value>,
    what: &'static str,
}

impl<'a> Fields<'a> {
    pub(super) fn new(value: &'a Value, what: &'static str) -> Result<Self, String> {
        let members = value.as_object().ok_or_else(|| format!("{what} needs a JSON object"))?;
        Ok(Self { members, what })
    }

    /// Refuses any member that is not `known`.
    pub(super) fn only(self, known: &[&str]) -> Result<Self, String> {
        match self.members.keys().find(|name| !known.contains(&name.as_str())) {
            Some(name) => {
                Err(format!("{} has an unknown field {name:?}; it takes `{}`", self.what, known.join("`, `")))
            }
            None => Ok(self),
        }
    }

    /// Reads a member that may be left out. A null is not a member left out.
    pub(super) fn optional<T>(
        self,
        name: &str,
        read: fn(Self, &str) -> Result<T, String>,
    ) -> Result<Option<T>, String> {
        self.members.contains_key(name).then(|| read(self, name)).transpose()
    }

    pub(super) fn value(self, name: &str) -> Result<&'a Value, String> {
        self.members.get(name).ok_or_else(|| format!("{} needs the field `{name}`", self.what))
    }

    pub(super) fn text(self, name: &str) -> Result<&'a str, String> {
        self.typed(name, "a string", Value::as_str)
    }

    pub(super) fn flag(self, name: &str) -> Result<bool, String> {
        self.typed(name, "true or false", Value::as_bool)
    }

    pub(super) fn number(self, name: &str) -> Result<u64, String> {
        self.typed(name, "a whole number", Value::as_u64)
    }

    pub(super) fn list(self, name: &str) -> Result<&'a Vec<Value>, String> {
        self.typed(name, "a list", Value::as_array)
    }

    pub(super) fn object(self, name: &str) -> Result<&'a Map<String, Value>, String> {
        self.typed(name, "an object", Value::as_object)
    }

    fn typed<T>(self, name: &str, kind: &str, read: fn(&'a Value) -> Option<T>) -> Result<T, String> {
        read(self.value(name)?).ok_or_else(|| format!("`{name}` in {} must be {kind}", self.what))
    }
}
