//! Shell globs over the names of tools and resources.

use std::sync::Arc;

use globset::{GlobBuilder, GlobSet};

use crate::base::effect::EffectType;
use crate::base::server_name;
use crate::lang::source::{Diagnostic, as_typed};

const BYTES_MAX: usize = 16 << 10;

/// A compiled glob. Nearly all patterns are a name or a prefix, and are matched without a regular expression, so that
/// hundreds of rules cost a call next to nothing.
#[derive(Clone, Debug)]
pub(super) enum Pattern {
    Exact(Box<str>),
    Prefix(Box<str>),
    /// With the text that it was compiled from.
    Glob(Box<GlobSet>, Box<str>),
    /// It also matches the bare names of the tools of these servers.
    OnServers(Box<Pattern>, Arc<[String]>, Intent),
}

/// What a match does to a call.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Intent {
    Allows,
    Restricts,
}

impl Pattern {
    pub(super) fn compile(text: &str) -> Result<Self, Diagnostic> {
        if text.is_empty() || text.trim() != text {
            return Err(Diagnostic::new(
                "this matches no name; remove the white space around it, or write \"*\" for all",
            ));
        }
        if text.len() > BYTES_MAX {
            return Err(Diagnostic::new(format!("a pattern has at most {BYTES_MAX} bytes; split the rule")));
        }
        as_typed(text)?;
        if text.starts_with('^') || text.contains(", ") {
            return Err(Diagnostic::new(
                "this is read as one shell glob, and not as a list or a regular expression; write `drop_*`, or `{a,b}` with no spaces",
            ));
        }
        match text.strip_suffix('*') {
            Some(prefix) if is_plain(prefix) => Ok(Self::Prefix(prefix.into())),
            None if is_plain(text) => Ok(Self::Exact(text.into())),
            _ => match GlobBuilder::new(text).backslash_escape(true).build().and_then(|glob| GlobSet::new([glob])) {
                Ok(glob) => Ok(Self::Glob(Box::new(glob), text.into())),
                Err(error) => Err(Diagnostic::new(format!("the pattern is broken ({}); correct it", error.kind()))),
            },
        }
    }

    pub(super) fn matches(&self, name: &str) -> bool {
        match self {
            Self::Exact(exact) => name == &**exact,
            Self::Prefix(prefix) => name.starts_with(&**prefix),
            Self::Glob(glob, _) => glob.is_match(name),
            Self::OnServers(pattern, servers, intent) => {
                let of_server =
                    server_name::split(name).filter(|(server, _)| servers.iter().any(|known| known == server));
                let Some((_, bare)) = of_server else { return pattern.matches(name) };
                match intent {
                    Intent::Restricts => pattern.matches(bare) || pattern.matches(name),
                    // An allow of `docs__*` is for that server, and not for another's tool that is named like it.
                    Intent::Allows if pattern.text().contains("__") => pattern.matches(name),
                    // One of `git*` is for `git_log`, and not for all that a server called `github` has.
                    Intent::Allows => pattern.matches(bare),
                }
            }
        }
    }

    pub(super) fn cover(&mut self, servers: &Arc<[String]>, intent: Intent) {
        if !matches!(self, Self::Prefix(prefix) if prefix.is_empty()) {
            *self = Self::OnServers(Box::new(self.clone()), servers.clone(), intent);
        }
    }

    /// Returns it as it was written, without a last `*`.
    fn text(&self) -> &str {
        match self {
            Self::Exact(text) | Self::Prefix(text) | Self::Glob(_, text) => text,
            Self::OnServers(pattern, ..) => pattern.text(),
        }
    }

    /// Says whether this plainly matches all that `other` does.
    pub(super) fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (_, Self::OnServers(other, ..)) => self.covers(other),
            (Self::OnServers(own, ..), Self::Prefix(_) | Self::Glob(..)) => own.covers(other),
            (_, Self::Exact(name)) | (Self::Prefix(_), Self::Prefix(name)) => self.matches(name),
            (Self::Prefix(prefix), Self::Glob(_, text)) => text.starts_with(&**prefix),
            (Self::Glob(_, own), Self::Glob(_, text)) => own == text,
            _ => false,
        }
    }

    /// Lists the names that it spells out: one, or those of `{a,b}` or `crm.{a,b}`. It lists none if
    /// it has a wildcard.
    pub(super) fn literals(&self) -> Vec<String> {
        match self {
            Self::Exact(name) => vec![name.to_string()],
            Self::Prefix(_) => Vec::new(),
            Self::OnServers(pattern, ..) => pattern.literals(),
            Self::Glob(_, text) => alternatives(text).unwrap_or_default(),
        }
    }
}

fn is_plain(text: &str) -> bool {
    !text.contains(['*', '?', '[', ']', '{', '}', '\\'])
}

fn alternatives(text: &str) -> Option<Vec<String>> {
    let (before, rest) = text.split_once('{')?;
    let (choices, after) = rest.split_once('}')?;
    let names = choices.split(',').filter(|choice| !choice.is_empty()).map(|choice| [before, choice, after].concat());
    [before, choices, after].into_iter().all(is_plain).then(|| names.collect())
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

    /// Says whether this plainly matches all that `other` does.
    pub(super) fn covers(&self, other: &Self) -> bool {
        let covers_resource = match (&self.resource, &other.resource) {
            (None, _) => true,
            (Some(own), Some(other)) => own.covers(other),
            (Some(_), None) => false,
        };
        covers_resource && (self.kind.is_none() || self.kind == other.kind)
    }

    pub(super) fn matches_all(&self) -> bool {
        self.kind.is_none() && self.resource.is_none()
    }
}
