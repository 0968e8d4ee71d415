//! Shell globs over the names of tools and resources.

use globset::{GlobBuilder, GlobSet};

use crate::effect::EffectType;
use crate::source::{Flaw, as_typed};

const BYTES_MAX: usize = 16 << 10;

/// Nearly all patterns are a name or a prefix, and are matched without a regular expression, so
/// that hundreds of rules cost a call next to nothing.
#[derive(Clone, Debug)]
pub(super) enum Pattern {
    Exact(Box<str>),
    Prefix(Box<str>),
    Glob(Box<GlobSet>),
}

impl Pattern {
    pub(super) fn compile(text: &str) -> Result<Self, Flaw> {
        if text.is_empty() || text.trim() != text {
            return Err(Flaw::new("this matches no name; remove the white space around it, or write \"*\" for all"));
        }
        if text.len() > BYTES_MAX {
            return Err(Flaw::new(format!("a pattern has at most {BYTES_MAX} bytes; split the rule")));
        }
        as_typed(text)?;
        if text.starts_with('^') || text.contains(", ") {
            return Err(Flaw::new(
                "this is read as one shell glob, and not as a list or a regular expression; write `drop_*`, or `{a,b}` with no spaces",
            ));
        }
        let plain = |text: &str| !text.contains(['*', '?', '[', ']', '{', '}', '\\']);
        match text.strip_suffix('*') {
            Some(prefix) if plain(prefix) => Ok(Self::Prefix(prefix.into())),
            None if plain(text) => Ok(Self::Exact(text.into())),
            _ => match GlobBuilder::new(text).backslash_escape(true).build().and_then(|glob| GlobSet::new([glob])) {
                Ok(glob) => Ok(Self::Glob(Box::new(glob))),
                Err(error) => Err(Flaw::new(format!("the pattern is broken ({}); correct it", error.kind()))),
            },
        }
    }

    pub(super) fn matches(&self, name: &str) -> bool {
        match self {
            Self::Exact(exact) => name == &**exact,
            Self::Prefix(prefix) => name.starts_with(&**prefix),
            Self::Glob(glob) => glob.is_match(name),
        }
    }

    /// Says whether this plainly matches all that `other` does.
    pub(super) fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (_, Self::Exact(name)) | (Self::Prefix(_), Self::Prefix(name)) => self.matches(name),
            (Self::Prefix(prefix), Self::Glob(_)) => prefix.is_empty(),
            _ => false,
        }
    }
}

/// Picks effects by type and resource.
#[derive(Clone, Debug)]
pub(super) struct Matcher {
    pub(super) kind: Option<EffectType>,
    pub(super) resource: Option<Pattern>,
}

impl Matcher {
    pub(super) fn matches(&self, kind: EffectType, resource: &str) -> bool {
        self.kind.is_none_or(|wanted| wanted == kind)
            && self.resource.as_ref().is_none_or(|pattern| pattern.matches(resource))
    }

    pub(super) fn matches_all(&self) -> bool {
        self.kind.is_none() && self.resource.is_none()
    }
}
