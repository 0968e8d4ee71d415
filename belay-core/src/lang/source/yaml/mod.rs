//! YAML with line numbers, for saying where in a file a mistake is.
//!
//! A [`Diagnostic`] is a message and the path to the value that it is about. Code that checks a document need not
//! know of lines: it returns a diagnostic, and each caller adds a step to the path with [`Located::at`]. A [`Node`]
//! is a document that knows the line of each of its parts, and so turns that path into a line.
//!
//! There are two ways to read a file:
//!
//! - [`Source::read_each`](super::Source::read_each) reads YAML 1.2, as Belay reads its contracts and policies.
//! - [`Node::parse_v1_1`] reads YAML 1.1, in which `no` is false and `010` is 8, as the contracts of `belay-guard`
//!   are written. The document can be edited and written back, and its errors quote no value, because a value may
//!   be a credential.
//!
//! ```
//! use belay_core::yaml::{Diagnostic, Located as _, Node};
//!
//! let document = Node::parse_v1_1("name: shop\nports:\n  - 80\n  - 0\n")?;
//! let checked: Result<(), _> = Err(Diagnostic::new("this must be 1 or more"));
//! let diagnostic = checked.at(1).at("ports").unwrap_err();
//! assert_eq!(document.explain("shop.yaml", &diagnostic), "shop.yaml:4: ports.1: this must be 1 or more");
//! # Ok::<(), String>(())
//! ```

mod deserialize;
mod messages;
mod node;
#[cfg(feature = "yaml")]
mod outline;
#[cfg(feature = "yaml")]
mod parse;
mod scalar;
mod write;

pub use self::messages::suggest;
pub use self::node::Node;
pub use super::diagnostic::{CURLY_QUOTES, Diagnostic, Located, Location};
