//! Lets the `jsonschema` crate read a [`Json`] where it is, without a copy.

use std::borrow::Cow;
use std::{iter, slice};

use jsonschema::JsonType;
use jsonschema::json::{self as schema, NodeIdentity};
use serde_json::Value;

use crate::base::exact::{Json, Number, Object, Text};

/// Names the representation for the validator.
#[derive(Debug)]
pub(super) struct Exact;

impl schema::Json for Exact {
    type Node<'a> = &'a Json;
    type PreparedKey = Box<str>;
    type StringBuffer = ();

    const ACYCLIC: bool = true;

    fn prepare_key(key: &str) -> Box<str> {
        key.into()
    }

    fn with_string_node<T>((): &mut (), string: &str, read: impl FnOnce(&Json) -> T) -> T {
        read(&string.into())
    }
}

impl<'a> schema::Node<'a, Exact> for &'a Json {
    type Object = &'a Object;
    type Array = &'a [Json];
    type Number = Digits<'a>;

    fn as_object(&self) -> Option<&'a Object> {
        Json::as_object(self)
    }

    fn as_array(&self) -> Option<&'a [Json]> {
        Json::as_array(self).map(Vec::as_slice)
    }

    fn as_string(&self) -> Option<Cow<'a, str>> {
        Json::as_str(self).map(Cow::Borrowed)
    }

    fn as_number(&self) -> Option<Digits<'a>> {
        if let Json::Number(number) = self { Some(Digits(number)) } else { None }
    }

    fn as_boolean(&self) -> Option<bool> {
        self.as_bool()
    }

    fn is_null(&self) -> bool {
        Json::is_null(self)
    }

    fn json_type(&self) -> JsonType {
        match self {
            Json::Null => JsonType::Null,
            Json::Bool(_) => JsonType::Boolean,
            Json::Number(_) => JsonType::Number,
            Json::String(_) => JsonType::String,
            Json::Array(_) => JsonType::Array,
            Json::Object(_) => JsonType::Object,
        }
    }

    fn equals_value(&self, expected: &Value) -> bool {
        self.is_same(&expected.into())
    }

    fn to_value(&self) -> Cow<'a, Value> {
        Cow::Owned(Json::to_value(self))
    }

    fn identity(&self) -> Option<NodeIdentity> {
        Some(NodeIdentity::new(std::ptr::from_ref::<Json>(self).addr()))
    }

    /// Only a key's node is ever temporary, and that is no container.
    fn container_identity(&self) -> Option<NodeIdentity> {
        self.identity().filter(|_| self.is_array() || self.is_object())
    }
}

type Member = (Text, Json);

impl<'a> schema::Object<'a, Exact> for &'a Object {
    type Node = &'a Json;
    type MemberName = &'a str;
    type MembersIter = iter::Map<slice::Iter<'a, Member>, fn(&'a Member) -> (&'a str, &'a Json)>;

    fn len(&self) -> usize {
        Object::len(self)
    }

    fn get(&self, key: &Box<str>) -> Option<&'a Json> {
        Object::get(self, key)
    }

    fn members(&self) -> Self::MembersIter {
        self.as_slice().iter().map(|(key, member)| (key.as_str(), member))
    }
}

impl<'a> schema::Array<'a, Exact> for &'a [Json] {
    type Node = &'a Json;
    type ElementsIter = slice::Iter<'a, Json>;

    fn len(&self) -> usize {
        <[Json]>::len(self)
    }

    fn elements(&self) -> Self::ElementsIter {
        self.iter()
    }
}

pub(super) struct Digits<'a>(&'a Number);

impl schema::JsonNumber for Digits<'_> {
    fn as_u64(&self) -> Option<u64> {
        self.0.as_u64()
    }

    fn as_i64(&self) -> Option<i64> {
        self.0.as_i64()
    }

    /// A number beyond the range of floats is still past every bound.
    fn as_f64(&self) -> Option<f64> {
        Some(self.0.to_f64().clamp(f64::MIN, f64::MAX))
    }

    fn as_str(&self) -> Cow<'_, str> {
        self.0.to_string().into()
    }

    fn to_number(&self) -> Cow<'_, serde_json::Number> {
        let integer = self.as_u64().map(Into::into).or_else(|| self.as_i64().map(Into::into));
        Cow::Owned(integer.or_else(|| serde_json::Number::from_f64(self.as_f64()?)).unwrap_or_else(|| 0.into()))
    }

    fn is_integer(&self) -> bool {
        self.0.is_whole()
    }
}
