//! What is wrong with a document, and the path to it.

use std::fmt::{self, Display};
use std::path::Path;

use serde::de::{self, Expected, Unexpected};

use super::Node;

#[derive(Debug)]
pub(crate) struct Flaw {
    place: Vec<String>,
    message: String,
}

impl Flaw {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { place: Vec::new(), message: message.into() }
    }

    /// Puts the file and the line before the path and the cause.
    pub(crate) fn explain(&self, file: &Path, document: &Node) -> String {
        format!("{}:{}: {self}", file.display(), document.line(&self.place))
    }
}

/// The `message` is about the field `key`.
pub(crate) fn ensure(holds: bool, key: impl Display, message: &str) -> Result<(), Flaw> {
    if holds { Ok(()) } else { Err(Flaw::new(message)).within(key) }
}

pub(crate) trait Within {
    /// Says that any flaw is below a key or an index.
    fn within(self, step: impl Display) -> Self;
}

impl<T> Within for Result<T, Flaw> {
    fn within(self, step: impl Display) -> Self {
        self.map_err(|mut flaw| {
            flaw.place.insert(0, step.to_string());
            flaw
        })
    }
}

impl Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (at, step) in self.place.iter().enumerate() {
            // In `{Authorization:Bearer x}`, with its space missing, the value is part of the key.
            let shown = step.split_inclusive([':', '=', ' ']).next().unwrap_or_default();
            let cut = if shown.len() < step.len() { "..." } else { "" };
            write!(f, "{shown}{cut}{}", if at + 1 == self.place.len() { ": " } else { "." })?;
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for Flaw {}

/// Serde's own messages quote the value.
impl de::Error for Flaw {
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
        Self::new(format!("this value is not allowed; {}", choices(name, known.iter().copied())))
    }

    fn unknown_field(name: &str, known: &'static [&'static str]) -> Self {
        Self::new(format!("there is no such key; {}", choices(name, known.iter().copied())))
    }

    fn missing_field(name: &'static str) -> Self {
        Self::new(format!("`{name}` is missing; add it"))
    }
}

/// Suggests the nearest of `known` to `name`, or lists them if none is near.
pub(crate) fn choices<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const LISTED_MAX: usize = 20;
    let (name, known) = (name[..name.floor_char_boundary(64)].to_lowercase(), Vec::from_iter(known));
    let nearest = known.iter().map(|known| (strsim::damerau_levenshtein(&name, &known.to_lowercase()), known)).min();
    match nearest {
        None => "remove it".into(),
        Some((distance, nearest)) if distance <= nearest.len().div_ceil(4) => format!("did you mean `{nearest}`?"),
        Some(_) if known.len() > LISTED_MAX => "check its spelling".into(),
        Some(_) => format!("use one of `{}`", known.join("`, `")),
    }
}
