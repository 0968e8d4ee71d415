//! Matches the URIs of an MCP server's resources.
//!
//! Only the server knows which spellings it takes for the same resource. So an `allow` holds for a URI
//! only as the rule spells it, and a `deny` also for the other spellings that servers commonly accept.

use percent_encoding::percent_decode_str;

use crate::lang::source::Diagnostic;
use crate::policy::pattern::Pattern;

/// A glob over URIs.
#[derive(Debug)]
pub(super) struct UriPattern {
    written: Pattern,
    /// The glob for URIs that have been through [`normalize`], or `None` if normalizing makes the glob invalid.
    normalized: Option<Pattern>,
    matches_all: bool,
}

impl UriPattern {
    pub(super) fn compile(text: &str) -> Result<Self, Diagnostic> {
        let written = Pattern::compile(text)?;
        Ok(Self { written, normalized: Pattern::compile(&normalize(text)).ok(), matches_all: text == "*" })
    }

    pub(super) fn matches_all(&self) -> bool {
        self.matches_all
    }

    /// The test for an `allow`: the URI matches as it is spelt, and cannot lead anywhere else.
    pub(super) fn surely_matches(&self, uri: &str) -> bool {
        self.matches_all || (self.written.matches(uri) && !may_lead_anywhere(uri))
    }

    /// The test for a `deny`: some server could take the URI for one that matches.
    pub(super) fn may_match(&self, uri: &str) -> bool {
        let without_query = uri.split(['?', '#']).next().unwrap_or(uri);
        let matches_normalized =
            |pattern: &Pattern| pattern.matches(&normalize(uri)) || pattern.matches(&normalize(without_query));
        self.written.matches(uri) || may_lead_anywhere(uri) || self.normalized.as_ref().is_some_and(matches_normalized)
    }
}

/// Says whether the URI has a `.` or `..` segment, or characters that a URL parser drops.
fn may_lead_anywhere(uri: &str) -> bool {
    let decoded = percent_decode_str(uri).decode_utf8_lossy();
    uri.trim() != uri
        || uri.contains(char::is_control)
        || decoded.split(['/', '\\', ':', '?', '#']).any(|segment| segment == "." || segment == "..")
}

/// Removes the differences of case, of percent-encoding and of slashes.
fn normalize(uri: &str) -> String {
    let decoded = percent_decode_str(uri).decode_utf8_lossy().to_lowercase();
    let local = decoded.replacen("file://localhost/", "file:///", 1);
    let segments = local.split(['/', '\\', ':']).filter(|segment| !segment.is_empty());
    segments.collect::<Vec<_>>().join("/")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deny_holds_for_other_spellings() {
        for pattern in ["file:///My%20Keys/*", "file:///my keys/a", "*Keys/a"] {
            let pattern = UriPattern::compile(pattern).unwrap();
            for uri in [
                "file:///My%20Keys/a",
                "FILE:///my keys/%61",
                "file://localhost/My%20Keys//a/",
                "file:My%20Keys\\a?x#y",
                "file:///public/%2e%2E/My%20Keys/a",
                "file:///My%20Ke\tys/a",
                " file:///My%20Keys/a",
            ] {
                assert!(pattern.may_match(uri), "{pattern:?} {uri}");
            }
            assert!(!pattern.may_match("file:///public/a..b"));
        }
    }

    #[test]
    fn an_allow_cannot_be_climbed_out_of() {
        let public = UriPattern::compile("file:///public/*").unwrap();
        assert!(public.surely_matches("file:///public/a..b/.c"));
        for rest in ["../keys", "%2e%2e/keys", "..%2Fkeys", "..\\keys", ".\n./keys", ".. "] {
            assert!(!public.surely_matches(&format!("file:///public/{rest}")), "{rest}");
        }
        assert!(UriPattern::compile("*").unwrap().surely_matches("file:///public/../keys"));
    }
}
