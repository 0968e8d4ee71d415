//! Belay over HTTP, in both directions. It only translates: every decision about a call is the governor's.
//!
//! [`HttpTools`] is a [`belay::Transport`] whose tools are JSON endpoints. [`Rest`] serves a governor to
//! callers whose tokens an [`Auth`] accepts. They are behind the features `tools` and `rest`, both on by default.
//!
//! ```
//! use belay_http::{HttpTools, Target};
//!
//! let charge = Target::new("https://billing.example.com/charge").header("Authorization", "Bearer sesame");
//! let tools = HttpTools::builder().allowed_hosts(["billing.example.com"]).bind("charge@1.0.0", charge).build()?;
//! let governor = belay::Governor::builder().transport(tools).build()?;
//! # Ok::<(), belay::Error>(())
//! ```

#[cfg(feature = "rest")]
mod auth;
#[cfg(feature = "rest")]
mod rest;
#[cfg(feature = "tools")]
mod tools;

#[cfg(feature = "rest")]
pub use auth::{Auth, AuthBuilder, development_token};
#[cfg(feature = "rest")]
pub use rest::Rest;
#[cfg(feature = "tools")]
pub use tools::{HttpTools, HttpToolsBuilder, Resolver, Target, host};
