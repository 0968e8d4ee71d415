//! One exact version of one tool, and the names that stand for it over MCP.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use semver::Version;
use serde::{Serialize, Serializer};

use crate::base::error::{Code, Error};

/// The longest name of a tool, a capture or a resource.
pub(crate) const NAME_BYTES_MAX: usize = 256;

const MCP_PREFIX: &str = "s.";
const MCP_NAME_BYTES_MAX: usize = 128;

/// A tool and one exact SemVer version of it, written `tool@version`.
///
/// References sort by namespace (what precedes the tool's last dot), by name, and then by SemVer
/// precedence, with ties broken by the version's text.
///
/// ```
/// let reference: belay_core::Reference = "billing.charge@1.2.0".parse()?;
/// assert_eq!(reference.mcp_name().unwrap(), "s.billing.charge_1.2.0");
/// assert_eq!(reference.plain_name().unwrap(), "billing_charge_v1_2_0");
/// # Ok::<(), belay_core::Error>(())
/// ```
#[derive(Clone, Eq, Hash, PartialEq)]
pub struct Reference {
    tool: String,
    version: String,
    parsed: Version,
}

impl Reference {
    /// Returns the tool's name.
    pub fn tool(&self) -> &str {
        &self.tool
    }

    /// Returns the version.
    pub fn version(&self) -> &str {
        &self.version
    }

    /// Returns the name under which an MCP server lists this version: `s.TOOL_VERSION`, with `+` written as `__`.
    ///
    /// Returns `None` if the name would be over 128 bytes, if the tool has a character outside `A-Za-z0-9_.-`, or if
    /// the tool ends in `_`, which would make the name ambiguous.
    pub fn mcp_name(&self) -> Option<String> {
        let name = format!("{MCP_PREFIX}{}_{}", self.tool, self.version.replace('+', "__"));
        let is_plain = self.tool.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte));
        (is_plain && !self.tool.ends_with('_') && name.len() <= MCP_NAME_BYTES_MAX).then_some(name)
    }

    /// Returns a name with no dots, for MCP clients that refuse them, or `None` if there is no [`Reference::mcp_name`].
    ///
    /// Two references may share a plain name, as those of the tools `a.b` and `a_b` do. A registry never holds both.
    pub fn plain_name(&self) -> Option<String> {
        self.mcp_name().map(|_| format!("{}_v{}", self.tool, self.version).replace('.', "_").replace('+', "__"))
    }

    /// Returns the reference whose [`Reference::mcp_name`] is `name`, if there is one.
    pub fn from_mcp_name(name: &str) -> Option<Self> {
        let rest = name.strip_prefix(MCP_PREFIX)?;
        // In the version, `_` comes only in pairs, so the last single `_` ends the tool's name.
        let (end, _) =
            rest.rmatch_indices('_').find(|(at, _)| !rest[..*at].ends_with('_') && !rest[at + 1..].starts_with('_'))?;
        let reference: Self = format!("{}@{}", &rest[..end], rest[end + 1..].replace("__", "+")).parse().ok()?;
        (reference.mcp_name()? == name).then_some(reference)
    }

    /// Returns the namespace, the name within it, and the two together.
    fn sort_key(&self) -> (&str, &str, &str) {
        let (namespace, name) = self.tool.rsplit_once('.').unwrap_or(("", &self.tool));
        (namespace, name, &self.tool)
    }
}

/// Takes apart the name of a tool that may have a version.
pub(crate) fn split(name: &str) -> (&str, Option<&str>) {
    match name.rsplit_once('@') {
        Some((tool, version)) if !tool.is_empty() && Version::parse(version).is_ok() => (tool, Some(version)),
        _ => (name, None),
    }
}

impl FromStr for Reference {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let read = || {
            let (tool, version) = text.split_once('@').filter(|_| text.len() <= 2 * NAME_BYTES_MAX)?;
            let parsed = Version::parse(version).ok().filter(|_| !tool.is_empty() && tool.trim() == tool)?;
            Some(Self { tool: tool.into(), version: version.into(), parsed })
        };
        read().ok_or_else(|| {
            let shown = &text[..text.floor_char_boundary(NAME_BYTES_MAX)];
            Error::new(Code::InvalidRequest, format!("{shown:?} names no exact version; write it as `tool@1.0.0`"))
        })
    }
}

impl Ord for Reference {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.sort_key().cmp(&other.sort_key()))
            .then_with(|| self.parsed.cmp_precedence(&other.parsed))
            .then_with(|| self.version.cmp(&other.version))
    }
}

impl PartialOrd for Reference {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.tool, self.version)
    }
}

impl fmt::Debug for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Reference {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Returns `tool@version`, or `tool` if there is no version. It is the inverse of [`split`].
pub(crate) fn key(tool: &str, version: Option<&str>) -> String {
    version.map_or_else(|| tool.into(), |version| format!("{tool}@{version}"))
}
