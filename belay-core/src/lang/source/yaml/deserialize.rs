//! Deserializes a [`Node`], and records the path to the value that does not fit.

use serde::de::value::StrDeserializer;
use serde::de::{
    DeserializeOwned, DeserializeSeed, EnumAccess, Error as _, MapAccess, SeqAccess, VariantAccess, Visitor,
};
use serde::{Deserializer, forward_to_deserialize_any};
use serde_json::Value;

use super::node::{Content, Node};
use crate::lang::source::diagnostic::{Diagnostic, Located as _};

impl Node {
    /// Deserializes this node.
    ///
    /// A number or a boolean may be given as text, so that it can come from a variable. An enum is the name of a
    /// variant, or a map with that name under `type` beside the variant's fields.
    ///
    /// # Errors
    /// If a value does not fit `T`. The diagnostic has the path to the value, and does not quote it.
    pub fn read<T: DeserializeOwned>(&self) -> Result<T, Diagnostic> {
        T::deserialize(NodeDeserializer(self))
    }

    fn number(&self) -> Option<f64> {
        match &self.content {
            Content::Scalar(Value::String(text)) => text.trim().replace('_', "").parse().ok(),
            Content::Scalar(value) => value.as_f64(),
            _ => None,
        }
        .filter(|number| number.is_finite())
    }
}

struct NodeDeserializer<'a>(&'a Node);

macro_rules! whole_numbers {
    ($($method:ident)*) => {
        $(fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Diagnostic> {
            match self.0.number().filter(|number| number.fract() == 0.0) {
                Some(number) => visitor.visit_i64(number as i64),
                None => self.deserialize_any(visitor),
            }
        })*
    };
}

impl<'de> Deserializer<'de> for NodeDeserializer<'_> {
    type Error = Diagnostic;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Diagnostic> {
        match &self.0.content {
            Content::Scalar(Value::String(text)) => visitor.visit_str(text),
            Content::Scalar(Value::Bool(flag)) => visitor.visit_bool(*flag),
            Content::Scalar(Value::Number(number)) => match (number.as_u64(), number.as_i64()) {
                (Some(number), _) => visitor.visit_u64(number),
                (_, Some(number)) => visitor.visit_i64(number),
                _ => visitor.visit_f64(number.as_f64().unwrap_or_default()),
            },
            Content::Scalar(_) => visitor.visit_unit(),
            Content::List(items) => visitor.visit_seq(ItemsAccess(items.iter().enumerate())),
            Content::Map(members) => visitor.visit_map(MembersAccess { rest: members.iter(), current: None }),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Diagnostic> {
        let Content::Scalar(value) = &self.0.content else { return self.deserialize_any(visitor) };
        match value.as_str().map_or_else(|| value.to_string(), str::to_lowercase).as_str() {
            "true" | "yes" | "on" | "t" | "y" | "1" => visitor.visit_bool(true),
            "false" | "no" | "off" | "f" | "n" | "0" => visitor.visit_bool(false),
            _ => self.deserialize_any(visitor),
        }
    }

    whole_numbers!(deserialize_u32 deserialize_u64);

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Diagnostic> {
        match self.0.number() {
            Some(number) => visitor.visit_f64(number),
            None => self.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Diagnostic> {
        if self.0.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    /// Refuses a list, from which serde would fill a struct by position, and null, which serde_json's `Map` would
    /// take for an empty object.
    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Diagnostic> {
        match self.0.content {
            Content::List(_) => Err(Diagnostic::invalid_type(serde::de::Unexpected::Seq, &visitor)),
            Content::Scalar(Value::Null) => Err(Diagnostic::invalid_type(serde::de::Unexpected::Unit, &visitor)),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Diagnostic> {
        self.deserialize_map(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Diagnostic> {
        match &self.0.content {
            Content::Scalar(Value::String(name)) => visitor.visit_enum(StrDeserializer::new(name)),
            Content::Map(members) => {
                let name = members.get("type").ok_or_else(|| Diagnostic::missing_field("type"))?;
                let fields = members.iter().filter(|(key, _)| key != "type").cloned().collect();
                visitor.visit_enum(TaggedEnum { name: name.clone(), fields: Node::unlocated(Content::Map(fields)) })
            }
            _ => Err(Diagnostic::new("expected a name, or `key: value` pairs with a `type`")),
        }
    }

    forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 f32 char str string bytes byte_buf unit unit_struct newtype_struct seq tuple
        tuple_struct identifier ignored_any
    }
}

struct ItemsAccess<'a>(std::iter::Enumerate<std::slice::Iter<'a, Node>>);

impl<'de> SeqAccess<'de> for ItemsAccess<'_> {
    type Error = Diagnostic;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, Diagnostic> {
        self.0.next().map(|(index, item)| seed.deserialize(NodeDeserializer(item)).at(index)).transpose()
    }
}

struct MembersAccess<'a> {
    rest: std::slice::Iter<'a, (String, Node)>,
    current: Option<&'a (String, Node)>,
}

impl<'de> MapAccess<'de> for MembersAccess<'_> {
    type Error = Diagnostic;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Diagnostic> {
        self.current = self.rest.next();
        self.current.map(|(key, _)| seed.deserialize(StrDeserializer::new(key)).at(key)).transpose()
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Diagnostic> {
        let (key, member) = self.current.ok_or_else(|| Diagnostic::new("this value has no key"))?;
        seed.deserialize(NodeDeserializer(member)).at(key)
    }
}

struct TaggedEnum {
    name: Node,
    fields: Node,
}

impl<'de> EnumAccess<'de> for TaggedEnum {
    type Error = Diagnostic;
    type Variant = Self;

    fn variant_seed<V: DeserializeSeed<'de>>(self, seed: V) -> Result<(V::Value, Self), Diagnostic> {
        // The name is read as text first, because serde would take a number for the position of a variant.
        let name = self.name.read::<String>().and_then(|name| seed.deserialize(StrDeserializer::new(&name)));
        Ok((name.at("type")?, self))
    }
}

impl<'de> VariantAccess<'de> for TaggedEnum {
    type Error = Diagnostic;

    fn unit_variant(self) -> Result<(), Diagnostic> {
        match self.fields.keys().and_then(|mut keys| keys.next()) {
            Some(key) => Err(Diagnostic::unknown_field(key, &[])).at(key),
            None => Ok(()),
        }
    }

    fn newtype_variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<T::Value, Diagnostic> {
        seed.deserialize(NodeDeserializer(&self.fields))
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Diagnostic> {
        NodeDeserializer(&self.fields).deserialize_any(visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, _: &[&str], visitor: V) -> Result<V::Value, Diagnostic> {
        NodeDeserializer(&self.fields).deserialize_any(visitor)
    }
}
