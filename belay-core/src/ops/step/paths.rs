//! Finds out where a call's path arguments lead, before policy is asked and before any capture.
//!
//! The files transport gives the facts: each real path, and whether one of Belay's own files is there. This module
//! refuses a call that would harm such a file, and one with a path that cannot be resolved.

use serde::Deserialize;
use serde_json::json;

use crate::base::error::Code;
use crate::base::exact::Json;
use crate::base::server_name;
use crate::contract::{Contract, PathAccess, PathRule};
use crate::lang::expr::{EvalError, RealPath, Root, Scope, Segment};

use crate::model::call_error::CallError;
use crate::model::outcome::Problem;
use crate::model::tool::Request;
use crate::policy::Policy;
use crate::session::rules::Catalog;

const TOOL: &str = "belay.files.resolve";

#[derive(Debug, Default)]
pub(super) enum Paths {
    #[default]
    Unresolved,

    Resolved(Box<ResolvedPaths>),
    Refused(Box<Problem>),
    /// There is nothing to resolve, or no need to.
    AsSpelled,
}

/// What the files transport is asked about one call.
#[derive(Debug)]
pub(super) struct PathQuestion {
    pub(super) request: Request,
    /// The paths that each of the contract's rules names in this call.
    spelled: Vec<Vec<String>>,
    /// The directories that the policy compares paths with.
    directories: Vec<String>,
    is_judged: bool,
}

#[derive(Debug)]
pub(super) struct ResolvedPaths {
    pub(super) real_paths: Vec<RealPath>,
    /// The arguments with real paths in place of the given ones, if a rule of the policy reads any.
    pub(super) args: Option<Json>,
}

#[derive(Deserialize)]
struct PathAnswer {
    groups: Vec<PathGroup>,
}

#[derive(Deserialize)]
struct PathGroup {
    paths: Vec<PathFacts>,
    directories: Vec<Option<String>>,
}

#[derive(Deserialize)]
struct PathFacts {
    /// `None` for a pattern, which stands for any number of files.
    path: Option<String>,
    /// The path is that of one of Belay's own files.
    is: Option<OwnFile>,
    /// The path is that of a directory with one of Belay's own files in it.
    holds: Option<OwnFile>,
}

/// A kind of file that belongs to Belay.
#[derive(Clone, Copy, Deserialize, Eq, PartialEq)]
#[serde(rename_all = "snake_case")]
enum OwnFile {
    /// An agent may read it, as with a policy.
    Protected,
    /// An agent may not even read it, as with a ledger.
    Secret,
}

/// Says whether a rule of the policy reads an argument that names a file.
pub(super) fn are_judged(contract: &Contract, policy: &Policy) -> bool {
    !contract.paths.is_empty() && policy.paths(&contract.tool).any(|path| contract.names_file(path))
}

impl Paths {
    pub(super) fn resolved(&self) -> Option<&ResolvedPaths> {
        if let Self::Resolved(resolved) = self { Some(resolved) } else { None }
    }
}

/// Returns the paths that a rule names in this call, and the resolver's question about them.
fn ask(rule: &PathRule, scope: &Scope<'_>, directories: &[String]) -> Result<(Vec<String>, Json), EvalError> {
    let value = match rule.path.eval(scope) {
        Err(EvalError::Missing(_)) => Json::Null,
        other => other?.into_owned(),
    };
    let items = match value {
        Json::Null => return Ok((Vec::new(), json!({ "paths": [], "directories": [] }).into())),
        Json::Array(items) => items,
        one => vec![one],
    };
    let paths: Option<Vec<_>> = items.iter().map(|item| item.as_str().map(String::from)).collect();
    let paths =
        paths.ok_or_else(|| EvalError::Invalid("a path is not text; send a path, or a list of paths".into()))?;
    let mut group = rule.options.fill(scope)?;
    group["paths"] = items.into();
    group["directories"] = directories.iter().map(String::as_str).collect();
    Ok((paths, group))
}

impl PathQuestion {
    /// Returns `None` if nothing here can resolve paths, and no rule needs that.
    pub(super) fn new(
        contract: &Contract,
        scope: &Scope<'_>,
        policy: &Policy,
        catalog: &Catalog,
    ) -> Result<Option<Self>, Problem> {
        let is_judged = are_judged(contract, policy);
        let resolver = policy
            .server_of(&contract.tool)
            .map_or_else(|| TOOL.to_owned(), |server| server_name::qualify(server, TOOL));
        // An upstream's own tool of that name has no say in where a path leads.
        if !catalog.get(&resolver).is_some_and(|offered| offered.internal) {
            if !is_judged {
                return Ok(None);
            }
            let message = format!(
                "`{}` was not called, because the policy has a rule on its paths and nothing here can resolve them; give the governor a `Files` transport, or the wrap file `file_roots`",
                contract.tool
            );
            return Err(Problem::new(Code::PolicyDenied, message));
        }
        let directories: Vec<_> = policy.conditions(&contract.tool).flat_map(|when| when.directories(scope)).collect();
        let mut spelled = Vec::new();
        let mut groups = Vec::new();
        for rule in &contract.paths {
            let (paths, group) = ask(rule, scope, &directories)
                .map_err(|gap| unresolvable(contract, &format!("in `{}`, {gap}", rule.path)))?;
            spelled.push(paths);
            groups.push(group);
        }
        let request = Request::exact(resolver, Json::from_iter([("groups", groups)]));
        Ok(Some(Self { request, spelled, directories, is_judged }))
    }

    pub(super) fn read_answer(
        self,
        reply: Result<Json, CallError>,
        contract: &Contract,
        args: &Json,
    ) -> Result<ResolvedPaths, Problem> {
        let answer = reply.map_err(|error| match &error {
            CallError::Rejected(cause) => unresolvable(contract, cause),
            CallError::NotSent(cause) | CallError::Lost(cause) => {
                let tool = &contract.tool;
                let message = format!("`{tool}` was not called, because its paths could not be resolved: {cause}");
                Problem::new(Code::CaptureFailed, message).caused_by(&error.reason_with_text(String::new()))
            }
        })?;
        let counts = self.spelled.iter().map(Vec::len);
        let answer = PathAnswer::deserialize(answer.into_value())
            .ok()
            .filter(|answer| answer.groups.iter().map(|group| group.paths.len()).eq(counts))
            .ok_or_else(|| unresolvable(contract, &format!("the answer of `{TOOL}` does not fit its question")))?;

        let mut resolved = ResolvedPaths { real_paths: Vec::new(), args: self.is_judged.then(|| args.clone()) };
        for ((rule, spelled), group) in contract.paths.iter().zip(self.spelled).zip(answer.groups) {
            let directories: std::sync::Arc<[_]> = self.directories.iter().cloned().zip(group.directories).collect();
            let first = resolved.real_paths.len();
            for (spelled, found) in spelled.into_iter().zip(group.paths) {
                check_access(contract, rule, &found)?;
                match found.path {
                    Some(real) => {
                        resolved.real_paths.push(RealPath { spelled, real, directories: directories.clone() })
                    }
                    None if self.is_judged => {
                        let cause = format!("`{}` holds a pattern, and the policy judges files; name each", rule.path);
                        return Err(unresolvable(contract, &cause));
                    }
                    None => {}
                }
            }
            if let Some(args) = &mut resolved.args
                && let Some(path) = rule.path.as_path().filter(|path| path.root == Root::Args)
            {
                substitute(args, &path.segments, &resolved.real_paths[first..]);
            }
        }
        Ok(resolved)
    }
}

fn check_access(contract: &Contract, rule: &PathRule, found: &PathFacts) -> Result<(), Problem> {
    const READS: &str = "read Belay's ledger or one of its keys";
    const CHANGES: &str = "change or move one of Belay's own files";
    let (harm, remedy) = match rule.access {
        PathAccess::Read if found.is == Some(OwnFile::Secret) => (READS, "leave that file out"),
        PathAccess::Read if found.holds == Some(OwnFile::Secret) => (READS, "name the files that you need one by one"),
        PathAccess::Create | PathAccess::Change if found.is.is_some() => (CHANGES, "ask a person to do it by hand"),
        PathAccess::Change if found.holds.is_some() => {
            (CHANGES, "work on the other files in that directory one by one")
        }
        _ => return Ok(()),
    };
    let (tool, argument) = (&contract.tool, &rule.path);
    let message =
        format!("`{tool}` was denied: through `{argument}` it would {harm}, which no approval allows; {remedy}");
    Err(Problem::new(Code::PolicyDenied, message))
}

fn unresolvable(contract: &Contract, cause: &str) -> Problem {
    let message = format!("`{}` was not called, because a path cannot be resolved: {cause}", contract.tool);
    Problem::new(Code::InputValidationFailed, message)
}

/// Puts the real path in place of each path that `segments` lead to.
fn substitute(value: &mut Json, segments: &[Segment], real_paths: &[RealPath]) {
    let rest = segments.get(1..).unwrap_or_default();
    let inner = match (segments.first(), value) {
        (Some(Segment::Key(key)), value) => value.get_mut(key),
        (Some(Segment::Index(index)), value) => value.as_array_mut().and_then(|items| items.get_mut(*index)),
        (Some(Segment::Every) | None, Json::Array(items)) => {
            for item in items {
                substitute(item, rest, real_paths);
            }
            None
        }
        (None, Json::String(text)) => {
            if let Some(found) = real_paths.iter().find(|found| found.spelled == text.as_str()) {
                *text = found.real.as_str().into();
            }
            None
        }
        _ => None,
    };
    if let Some(inner) = inner {
        substitute(inner, rest, real_paths);
    }
}
