//! A contract's `paths`: which arguments name files, and what the tool does to those files.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::file::PathFile;
use super::{Capture, Contract, secrets};
use crate::base::server_name::is_file_tool;
use crate::lang::expr::{Expr, Grammar, Path, Root, Template};
use crate::lang::source::{Diagnostic, Located as _};

const SNAPSHOT_TOOL: &str = "belay.files.snapshot";

/// What a tool does at a path.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub(crate) enum PathAccess {
    /// It sees names and metadata, and no content.
    List,
    /// It reads the file, or any file in the directory.
    Read,
    /// It makes something where nothing is, and leaves alone what exists.
    Create,
    /// It writes, moves or removes the file, or any file in the directory.
    Change,
}

/// One argument that holds a path, or a list of paths.
#[derive(Clone, Debug)]
pub(crate) struct PathRule {
    pub(crate) path: Expr,
    pub(crate) access: PathAccess,
    /// An object that tells the resolver how the tool finds the file.
    pub(crate) options: Template,
}

impl PathRule {
    pub(super) fn compile(written: &PathFile, grammar: Grammar<'_>) -> Result<Self, Diagnostic> {
        let grammar = Grammar { roots: &[Root::Args, Root::Context], ..grammar };
        let path = Expr::compile(&written.path, grammar).at("path")?;
        Diagnostic::when(!path.reads(Root::Args), "path", "expected an argument, such as `$args.path`")?;
        let mut options = Map::new();
        if let Some(resolve) = written.resolve {
            options.insert("resolve".into(), serde_json::json!(resolve));
        }
        if let Some(follow) = written.follow {
            options.insert("follow".into(), follow.0.into());
        }
        if let Some(base) = &written.base {
            options.insert("base".into(), base.as_str().into());
        }
        Ok(Self { path, access: written.access, options: Template::compile(&Value::Object(options), grammar)? })
    }

    /// Infers a rule for a contract that has no `paths`. If a capture takes a file snapshot of a path from the
    /// arguments, the tool evidently works on that path.
    pub(super) fn implied_by(capture: &Capture, access: PathAccess) -> Option<Self> {
        let Template::Object(members) = &capture.args else { return None };
        if !is_file_tool(&capture.tool, SNAPSHOT_TOOL)
            || capture.args.paths().iter().any(|path| path.root == Root::State)
        {
            return None;
        }
        let Some((_, Template::Expr(path))) = members.iter().find(|(name, _)| name == "path") else { return None };
        let options = members.iter().filter(|(name, _)| name == "resolve" || name == "follow").cloned().collect();
        path.reads(Root::Args).then(|| Self { path: path.clone(), access, options: Template::Object(options) })
    }
}

impl Contract {
    /// Says whether `read`, a path in an expression, leads to an argument that names a file.
    pub(crate) fn names_file(&self, read: &Path) -> bool {
        let mut declared = self.paths.iter().flat_map(|rule| rule.path.paths());
        declared.any(|path| path.root == Root::Args && secrets::overlap(path, read))
    }

    /// Says whether Belay's own file tools take all the watched snapshots, and also make the `reconcile` read. That
    /// read says "applied" only while the files are exactly as the call leaves them, so a snapshot that is taken with
    /// it shows nobody else's work, however long ago the call was.
    pub(crate) fn reconciles_by_files(&self) -> bool {
        let mut watched = self.captures.iter().filter(|capture| capture.is_watched());
        self.reconcile.as_ref().is_some_and(|reconcile| is_file_tool(&reconcile.tool, "belay.files.applied"))
            && watched.all(|capture| is_file_tool(&capture.tool, SNAPSHOT_TOOL))
    }
}
