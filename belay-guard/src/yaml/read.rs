//! Reads a document into types.
//!
//! A number or a boolean may be given as text, so that it can come from a variable. An enum is a
//! name, or a map whose `type` is the name.

use serde::de::value::StrDeserializer;
use serde::de::{
    DeserializeOwned, DeserializeSeed, EnumAccess, Error as _, MapAccess, SeqAccess, VariantAccess, Visitor,
};
use serde::{Deserializer, forward_to_deserialize_any};
use serde_json::Value;

use super::{Content, Flaw, Node, Within};

impl Node {
    pub(crate) fn read<T: DeserializeOwned>(&self) -> Result<T, Flaw> {
        T::deserialize(self)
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

macro_rules! whole_numbers {
    ($($method:ident)*) => {
        $(fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
            match self.number().filter(|number| number.fract() == 0.0) {
                Some(number) => visitor.visit_i64(number as i64),
                None => self.deserialize_any(visitor),
            }
        })*
    };
}

impl<'de> Deserializer<'de> for &Node {
    type Error = Flaw;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        match &self.content {
            Content::Scalar(Value::String(text)) => visitor.visit_str(text),
            Content::Scalar(Value::Bool(flag)) => visitor.visit_bool(*flag),
            Content::Scalar(Value::Number(number)) => match (number.as_u64(), number.as_i64()) {
                (Some(number), _) => visitor.visit_u64(number),
                (_, Some(number)) => visitor.visit_i64(number),
                _ => visitor.visit_f64(number.as_f64().unwrap_or_default()),
            },
            Content::Scalar(_) => visitor.visit_unit(),
            Content::List(items) => visitor.visit_seq(Items(items.iter().enumerate())),
            Content::Map(members) => visitor.visit_map(Members { rest: members.iter(), current: None }),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        let Content::Scalar(value) = &self.content else { return self.deserialize_any(visitor) };
        match value.as_str().map_or_else(|| value.to_string(), str::to_lowercase).as_str() {
            "true" | "yes" | "on" | "t" | "y" | "1" => visitor.visit_bool(true),
            "false" | "no" | "off" | "f" | "n" | "0" => visitor.visit_bool(false),
            _ => self.deserialize_any(visitor),
        }
    }

    whole_numbers!(deserialize_u32 deserialize_u64);

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        match self.number() {
            Some(number) => visitor.visit_f64(number),
            None => self.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        if matches!(self.content, Content::Scalar(Value::Null)) {
            visitor.visit_none()
        } else {
            visitor.visit_some(self)
        }
    }

    /// Serde would fill a struct from a list, and take nothing for an empty JSON object.
    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        match self.content {
            Content::List(_) => Err(Flaw::invalid_type(serde::de::Unexpected::Seq, &visitor)),
            Content::Scalar(Value::Null) => Err(Flaw::invalid_type(serde::de::Unexpected::Unit, &visitor)),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Flaw> {
        self.deserialize_map(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Flaw> {
        match &self.content {
            Content::Scalar(Value::String(name)) => visitor.visit_enum(StrDeserializer::new(name)),
            Content::Map(members) => {
                let mut fields = members.clone();
                let name = fields.shift_remove("type").ok_or_else(|| Flaw::missing_field("type"))?;
                visitor.visit_enum(Tagged { name, fields: Content::Map(fields).into() })
            }
            _ => Err(Flaw::new("expected a name, or `key: value` pairs with a `type`")),
        }
    }

    forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 f32 char str string bytes byte_buf unit unit_struct newtype_struct seq tuple
        tuple_struct identifier ignored_any
    }
}

struct Items<'a>(std::iter::Enumerate<std::slice::Iter<'a, Node>>);

impl<'de> SeqAccess<'de> for Items<'_> {
    type Error = Flaw;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, Flaw> {
        self.0.next().map(|(at, item)| seed.deserialize(item).within(at)).transpose()
    }
}

struct Members<'a> {
    rest: indexmap::map::Iter<'a, String, Node>,
    current: Option<(&'a String, &'a Node)>,
}

impl<'de> MapAccess<'de> for Members<'_> {
    type Error = Flaw;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Flaw> {
        self.current = self.rest.next();
        self.current.map(|(key, _)| seed.deserialize(StrDeserializer::new(key)).within(key)).transpose()
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Flaw> {
        let (key, member) = self.current.ok_or_else(|| Flaw::new("this value has no key"))?;
        seed.deserialize(member).within(key)
    }
}

struct Tagged {
    name: Node,
    fields: Node,
}

impl<'de> EnumAccess<'de> for Tagged {
    type Error = Flaw;
    type Variant = Self;

    fn variant_seed<V: DeserializeSeed<'de>>(self, seed: V) -> Result<(V::Value, Self), Flaw> {
        // Serde would take a number for the position of a variant.
        let name = self.name.read::<String>().and_then(|name| seed.deserialize(StrDeserializer::new(&name)));
        Ok((name.within("type")?, self))
    }
}

impl<'de> VariantAccess<'de> for Tagged {
    type Error = Flaw;

    fn unit_variant(self) -> Result<(), Flaw> {
        match &self.fields.content {
            Content::Map(fields) => fields.keys().try_for_each(|key| Err(Flaw::unknown_field(key, &[])).within(key)),
            _ => Ok(()),
        }
    }

    fn newtype_variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<T::Value, Flaw> {
        seed.deserialize(&self.fields)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Flaw> {
        self.fields.deserialize_any(visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, _: &[&str], visitor: V) -> Result<V::Value, Flaw> {
        self.fields.deserialize_any(visitor)
    }
}
