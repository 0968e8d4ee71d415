//! Belay over HTTP.
//!
//! [`HttpTools`] is a [`belay::Transport`] whose tools are JSON endpoints. It only translates: every
//! decision about a call is the governor's.
//!
//! ```
//! use belay_http::{HttpTools, Target};
//!
//! let charge = Target::new("https://billing.example.com/charge").header("Authorization", "Bearer sesame");
//! let tools = HttpTools::builder().allowed_hosts(["billing.example.com"]).bind("charge@1.0.0", charge).build()?;
//! let governor = belay::Governor::builder().transport(tools).build()?;
//! # Ok::<(), belay::Error>(())
//! ```

mod tools;

#[doc(hidden)]
pub use tools::host;
pub use tools::{HttpTools, HttpToolsBuilder, Resolver, Target};
