//! The messages of [`Node::read`](super::Node::read), which never quote a value.

use std::fmt::Display;

use serde::de::{self, Expected, Unexpected};

use crate::lang::source::diagnostic::{Diagnostic, nearest};

/// Replaces serde's own messages, which quote the value.
impl de::Error for Diagnostic {
    fn custom<T: Display>(message: T) -> Self {
        Self::new(message.to_string())
    }

    fn invalid_type(found: Unexpected<'_>, wanted: &dyn Expected) -> Self {
        let wanted = match wanted.to_string().as_str() {
            "a sequence" => "a list",
            "a string" | "path string" | "variant identifier" => "text",
            "a boolean" => "true or false",
            "f64" => "a number",
            "u8" | "u32" | "u64" | "usize" => "a whole number, 0 or more",
            _ => "`key: value` pairs",
        };
        let found = match found {
            Unexpected::Unit if wanted.ends_with("pairs") => "nothing; write `{}` for none",
            Unexpected::Unit if wanted == "a list" => "nothing; write `[]` for none",
            Unexpected::Unit => "nothing; give it a value, or remove it",
            Unexpected::Seq => "a list",
            Unexpected::Map => "`key: value` pairs",
            Unexpected::Str(text) if text.parse::<u8>().is_ok() && wanted.contains("whole") => {
                "text; remove the quotes"
            }
            Unexpected::Str(_) => "other text",
            Unexpected::Bool(_) if wanted == "text" => "true or false; put it in quotes",
            Unexpected::Bool(_) => "true or false",
            _ if wanted == "text" => "a number; put it in quotes",
            _ => "another number",
        };
        Self::new(format!("expected {wanted}, found {found}"))
    }

    fn invalid_value(found: Unexpected<'_>, wanted: &dyn Expected) -> Self {
        Self::invalid_type(found, wanted)
    }

    fn unknown_variant(name: &str, known: &'static [&'static str]) -> Self {
        Self::new(format!("this value is not allowed; {}", suggest(name, known.iter().copied())))
    }

    fn unknown_field(name: &str, known: &'static [&'static str]) -> Self {
        Self::new(format!("there is no such key; {}", suggest(name, known.iter().copied())))
    }

    fn missing_field(name: &'static str) -> Self {
        Self::new(format!("`{name}` is missing; add it"))
    }
}

/// Returns the remedy for a `name` that is not among the `known` ones, without quoting `name`.
///
/// The remedy is the known name that `name` is a likely misspelling of, in any case. Failing that, it is the list of
/// known names, if that is short.
pub fn suggest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const LISTED_MAX: usize = 20;
    let known: Vec<&str> = known.into_iter().collect();
    match nearest(name, &known, str::to_lowercase) {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None if known.is_empty() => "remove it".into(),
        None if known.len() > LISTED_MAX => "check its spelling".into(),
        None => format!("use one of `{}`", known.join("`, `")),
    }
}
