//! Belay over HTTP, in both directions. It only translates: every decision about a call is the governor's.
//!
//! [`HttpTools`] is a [`belay::Transport`] whose tools are JSON endpoints. [`Rest`] serves a governor to
//! callers whose tokens an [`Auth`] accepts.
//!
//! ```
//! use belay_http::{HttpTools, Target};
//!
//! let charge = Target::new("https://billing.example.com/charge").header("Authorization", "Bearer sesame");
//! let tools = HttpTools::builder().allowed_hosts(["billing.example.com"]).bind("charge@1.0.0", charge).build()?;
//! let governor = belay::Governor::builder().transport(tools).build()?;
//! # Ok::<(), belay::Error>(())
//! ```

mod auth;
mod rest;
mod tools;

pub use auth::{Auth, AuthBuilder, development_token};
pub use rest::Rest;
#[doc(hidden)]
pub use tools::host;
pub use tools::{HttpTools, HttpToolsBuilder, Resolver, Target};
