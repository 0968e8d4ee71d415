//! The tool `belay.files.resolve`: where a call's paths lead, and whether Belay's own files are there.
//!
//! It only gives facts, and the core decides. A tool may reach outside the roots, so links are followed there too.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::fields::Fields;
use super::own::{OwnFiles, Protection};
use super::resolve::{LastLink, check_text};
use super::roots::OpenRoots;
use super::{git, mcp, real_path};

/// Bounds the paths in one argument.
const PATHS_MAX: usize = 10_000;

/// How one argument's paths are read.
enum PathRules {
    Os { start: PathBuf, last: LastLink },
    McpFilesystem,
    GitRepository,
    GitFiles { repository: PathBuf },
}

/// What one call needs to resolve paths.
pub(super) struct Locator<'a> {
    pub(super) roots: OpenRoots<'a>,
    pub(super) own: OwnFiles,
    pub(super) working_folder: &'a Path,
    pub(super) home: Option<&'a Path>,
}

impl Locator<'_> {
    pub(super) fn run(&self, args: &Value) -> Result<Value, String> {
        let groups = Fields::new(args, "the call")?.only(&["groups"])?.list("groups")?;
        let groups: Vec<_> = groups.iter().map(|group| self.group(group)).collect::<Result<_, _>>()?;
        Ok(json!({ "groups": groups }))
    }

    fn group(&self, group: &Value) -> Result<Value, String> {
        let group = Fields::new(group, "a group")?.only(&["paths", "directories", "resolve", "follow", "base"])?;
        let rules = self.rules(group)?;
        let paths = texts(group.list("paths")?)?;
        let paths: Vec<_> = paths.into_iter().map(|text| self.describe(&rules, text)).collect::<Result<_, _>>()?;

        // A directory in a policy rule means the files in it, so a link to it is followed even if the tool follows
        // none.
        let rules = match rules {
            PathRules::Os { start, .. } | PathRules::GitFiles { repository: start } => {
                PathRules::Os { start, last: LastLink::Follow }
            }
            other => other,
        };
        let directory = |text| self.resolve(&rules, text).ok()??.into_os_string().into_string().ok();
        let directories: Vec<_> = texts(group.list("directories")?)?.into_iter().map(directory).collect();
        Ok(json!({ "paths": paths, "directories": directories }))
    }

    fn rules(&self, group: Fields<'_>) -> Result<PathRules, String> {
        let base = group.optional("base", Fields::text)?;
        let follow = group.optional("follow", Fields::flag)?;
        match (group.optional("resolve", Fields::text)?.unwrap_or("os"), base, follow) {
            ("os", _, _) => {
                let start = self.roots.all().first().map_or(self.working_folder, |root| root.real.as_path());
                let last = if follow == Some(false) { LastLink::Keep } else { LastLink::Follow };
                Ok(PathRules::Os { start: start.join(base.unwrap_or_default()), last })
            }
            ("mcp-filesystem", None, None | Some(true)) => Ok(PathRules::McpFilesystem),
            ("mcp-git", None, None) => Ok(PathRules::GitRepository),
            ("mcp-git", Some(base), None) => {
                Ok(PathRules::GitFiles { repository: git::repository(self.working_folder, base)? })
            }
            (other, ..) => {
                Err(format!("`resolve: {other}` is unknown, or takes no such `base` or `follow`; correct the contract"))
            }
        }
    }

    /// Returns `None` for a pattern.
    fn resolve(&self, rules: &PathRules, text: &str) -> Result<Option<PathBuf>, String> {
        match rules {
            PathRules::Os { start, last } => {
                check_text(text)?;
                // With a slash after it, the operating system follows even the last link.
                let ends_in_slash = text.strip_suffix('.').unwrap_or(text).ends_with(std::path::is_separator);
                let last = if ends_in_slash { LastLink::Follow } else { *last };
                Ok(Some(real_path::follow(&start.join(text), last)?.real))
            }
            PathRules::McpFilesystem => mcp::resolve_anywhere(&self.roots, text, self.home).map(Some),
            PathRules::GitRepository => git::repository(self.working_folder, text).map(Some),
            PathRules::GitFiles { repository } => git::file(repository, text),
        }
    }

    fn describe(&self, rules: &PathRules, text: &str) -> Result<Value, String> {
        let path = self.resolve(rules, text)?;
        let is = path.as_deref().and_then(|path| self.own.at(path));
        let mut holds = path.as_deref().and_then(|path| self.own.below(path));
        if let PathRules::GitFiles { repository } = rules {
            let may_be_pattern = path.is_none() || text.contains('[');
            let reach = if may_be_pattern { self.own.below(repository) } else { holds };
            if reach == Some(Protection::Secret) {
                let takes_secret = git::takes_secret(repository, text, &self.own);
                holds = Some(if takes_secret { Protection::Secret } else { Protection::Protected });
            }
        }
        let path = path.as_deref().map(utf8).transpose()?;
        Ok(json!({ "path": path, "is": is.map(name), "holds": holds.map(name) }))
    }
}

fn texts(list: &[Value]) -> Result<Vec<&str>, String> {
    if list.len() > PATHS_MAX {
        return Err(format!("there are more than {PATHS_MAX} paths; send fewer at a time"));
    }
    list.iter().map(|item| item.as_str().ok_or_else(|| "a path must be a string".to_owned())).collect()
}

fn utf8(path: &Path) -> Result<&str, String> {
    path.to_str().ok_or_else(|| format!("{path:?} is not UTF-8, so no rule can judge it; rename it"))
}

fn name(kind: Protection) -> &'static str {
    match kind {
        Protection::Protected => "protected",
        Protection::Secret => "secret",
    }
}
