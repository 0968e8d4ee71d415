//! Reads YAML 1.2 into a [`Node`], to look up the line of a mistake that was found in its plain values.

use std::fmt;

use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_saphyr::{Options, Spanned};

use super::node::{Content, Members, Node};

impl Node {
    /// Returns a list of the documents in `text` that are not empty. The list is empty if the text does not parse.
    pub(in crate::lang::source) fn documents_v1_2(text: &str, options: Options) -> Self {
        let documents = serde_saphyr::from_multiple_with_options::<Spanned<Content>>(text, options).unwrap_or_default();
        let documents = documents.into_iter().map(located).filter(|document| !document.is_null());
        Self::unlocated(Content::List(documents.collect()))
    }
}

fn located(spanned: Spanned<Content>) -> Node {
    Node { line: spanned.defined.line() as usize, content: spanned.value }
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ContentVisitor)
    }
}

struct ContentVisitor;

macro_rules! visit_scalars {
    ($($method:ident($kind:ty)),*) => {
        $(fn $method<E>(self, value: $kind) -> Result<Content, E> {
            Ok(Content::Scalar(value.into()))
        })*
    };
}

impl<'de> Visitor<'de> for ContentVisitor {
    type Value = Content;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    visit_scalars!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_unit<E>(self) -> Result<Content, E> {
        Ok(Content::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Content, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = access.next_element()? {
            items.push(located(item));
        }
        Ok(Content::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Content, A::Error> {
        let mut members = Members::default();
        while let Some((key, content)) = access.next_entry::<Spanned<String>, Content>()? {
            members.insert(&key.value, Node { line: key.defined.line() as usize, content });
        }
        Ok(Content::Map(members))
    }
}
