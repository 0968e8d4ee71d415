//! The expression language of contracts and policy rules.
//!
//! An expression is data: it is compiled at load, reads only the values that it is given, and
//! always ends. Values are never evaluated in their turn, however much they look like expressions.

mod code;
mod eval;
mod file_path;
mod function;
mod lex;
mod parse;
mod template;
#[cfg(test)]
mod tests;

use std::fmt;

use serde::Serialize;

pub use self::code::Functions;
pub(crate) use self::eval::{Context, EvalError, Scope};
pub(crate) use self::file_path::RealPath;
use self::function::Function;
pub(crate) use self::template::Template;
use crate::base::error::Code;
use crate::base::exact::Json;
use crate::base::limits::Limits;
use crate::lang::source::Diagnostic;

/// The version of a file's format.
#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schemas", schemars(extend("enum" = ["0.1", "0.2", 0.1, 0.2], "type" = ["string", "number"])))]
pub(crate) enum Edition {
    #[serde(rename = "0.1")]
    V1,
    #[serde(rename = "0.2")]
    V2,
}

/// Where a path starts.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Root {
    Args,
    Result,
    State,
    Context,
    Item,
    Error,
    Snapshot,
}

impl Root {
    const ALL: [Self; 7] =
        [Self::Args, Self::Result, Self::State, Self::Context, Self::Item, Self::Error, Self::Snapshot];

    fn name(self) -> &'static str {
        match self {
            Self::Args => "$args",
            Self::Result => "$result",
            Self::State => "$state",
            Self::Context => "$context",
            Self::Item => "$item",
            Self::Error => "$error",
            Self::Snapshot => "$snapshot",
        }
    }
}

/// One step of a [`Path`].
#[derive(Clone, Debug, Eq, PartialEq)]
pub(crate) enum Segment {
    Key(String),
    Index(usize),
    /// `[*]`: the rest of the path, in each element of a list.
    Every,
}

/// A place in one of the values that an expression can see, such as `$args.ids[0]`.
#[derive(Clone, Debug, Eq, PartialEq)]
pub(crate) struct Path {
    pub(crate) root: Root,
    pub(crate) segments: Vec<Segment>,
}

impl Path {
    /// Returns the member named first: the argument under `$args`, the capture under `$state`.
    pub(crate) fn first_key(&self) -> Option<&str> {
        match self.segments.first() {
            Some(Segment::Key(key)) => Some(key),
            _ => None,
        }
    }

    /// Says whether the path reads all or part of the snapshot called `name`.
    pub(crate) fn reads_capture(&self, name: &str) -> bool {
        self.root == Root::State && self.first_key().is_none_or(|key| key == name)
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.root.name())?;
        self.segments.iter().try_for_each(|segment| match segment {
            Segment::Key(key) if lex::is_name(key) => write!(f, ".{key}"),
            Segment::Key(key) => write!(f, "[{key:?}]"),
            Segment::Index(index) => write!(f, "[{index}]"),
            Segment::Every => f.write_str("[*]"),
        })
    }
}

/// What an expression may say in the place where it stands.
#[derive(Clone, Copy)]
pub(crate) struct Grammar<'a> {
    pub(crate) edition: Edition,
    pub(crate) limits: &'a Limits,
    /// The roots that a path may start with.
    pub(crate) roots: &'a [Root],
    /// The names that are allowed under `$state`, or `None` if any name is.
    pub(crate) captures: Option<&'a [&'a str]>,
    /// Inside `$each`, so that `$item` means something.
    pub(crate) in_each: bool,
}

/// A compiled expression.
#[derive(Clone, Debug)]
pub(crate) struct Expr {
    text: Box<str>,
    node: Node,
    paths: Vec<Path>,
}

/// A node of an expression's syntax tree. A chain of one operator is a list, so that the tree is no deeper than the
/// text's nesting.
#[derive(Clone, Debug)]
enum Node {
    Literal(Json),
    Path(Path),
    List(Vec<Node>),
    Not(Box<Node>),
    All(Vec<Node>),
    Any(Vec<Node>),
    Compare(Box<[Node; 2]>, Comparison),
    Arithmetic(Box<Node>, Vec<(ArithmeticOperator, Node)>),
    Call(Function, Vec<Node>),
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum Comparison {
    Equal,
    Unequal,
    /// `!=` in version 0.1, where it holds for a missing path.
    UnequalOrMissing,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    In,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum ArithmeticOperator {
    Add,
    Subtract,
    Multiply,
    Divide,
}

impl Expr {
    pub(crate) fn compile(text: &str, grammar: Grammar<'_>) -> Result<Self, Diagnostic> {
        let (node, paths) = parse::parse(text, grammar).map_err(|problem| {
            let shown = &text[..text.floor_char_boundary(80)];
            let cut = if shown.len() < text.len() { "..." } else { "" };
            Diagnostic::new(format!("in `{}{cut}`: {problem}", shown.replace(char::is_control, " ")))
                .coded(Code::ExpressionInvalid)
        })?;
        Ok(Self { text: text.into(), node, paths })
    }

    /// Returns every path that the expression reads.
    pub(crate) fn paths(&self) -> &[Path] {
        &self.paths
    }

    pub(crate) fn reads(&self, root: Root) -> bool {
        self.paths.iter().any(|path| path.root == root)
    }

    /// Lists the directories that `glob` and `within` compare paths with, as far as `scope` shows them.
    pub(crate) fn directories(&self, scope: &Scope<'_>) -> Vec<String> {
        let mut directories = Vec::new();
        let mut pending = vec![&self.node];
        while let Some(node) = pending.pop() {
            match node {
                Node::Literal(_) | Node::Path(_) => {}
                Node::List(nodes) | Node::All(nodes) | Node::Any(nodes) => pending.extend(nodes),
                Node::Not(inner) => pending.push(inner),
                Node::Compare(sides, _) => pending.extend(sides.iter()),
                Node::Arithmetic(first, rest) => {
                    pending.push(first);
                    pending.extend(rest.iter().map(|(_, node)| node));
                }
                Node::Call(function, arguments) => {
                    directories.extend(function.directory(arguments, scope));
                    pending.extend(arguments);
                }
            }
        }
        directories
    }

    /// Says whether the whole expression is a call of `len`.
    pub(crate) fn is_length(&self) -> bool {
        matches!(&self.node, Node::Call(Function::Len, _))
    }

    /// Says whether the whole expression is a call of one of the host's functions.
    pub(crate) fn is_code(&self) -> bool {
        matches!(&self.node, Node::Call(Function::Code(_), _))
    }

    /// Returns the path, if the expression is nothing more.
    pub(crate) fn as_path(&self) -> Option<&Path> {
        match &self.node {
            Node::Path(path) => Some(path),
            _ => None,
        }
    }
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
