//! Tools and their contracts in Rust, checked by the compiler.
//!
//! A tool is a type. Its fields are the arguments, and its doc comment is what the model reads. It implements [`Read`] or
//! [`Mutation`], and a [`Toolbox`] offers it to a governor, beside any YAML contracts and other transports.
//!
//! ```
//! use std::sync::Mutex;
//!
//! use belay::tools::{Context, Contract, Mutation, Read, Toolbox};
//! use belay::{CallError, Governor, Principal, Rewind};
//! use schemars::JsonSchema;
//! use serde::{Deserialize, Serialize};
//!
//! type Wall = Mutex<String>;
//!
//! /// Tells the colour of the wall.
//! #[derive(Deserialize, JsonSchema, Serialize)]
//! struct Look;
//!
//! impl Read<Wall> for Look {
//!     type Output = String;
//!
//!     async fn run(self, cx: &Context<Wall>) -> Result<String, CallError> {
//!         Ok(cx.app().lock().unwrap().clone())
//!     }
//! }
//!
//! /// Paints the wall.
//! #[derive(Deserialize, JsonSchema, Serialize)]
//! struct Paint {
//!     colour: String,
//! }
//!
//! impl Mutation<Wall> for Paint {
//!     type Output = ();
//!     type Capture = Look;
//!     type Undo = Paint;
//!
//!     fn contract() -> Contract<Self, Wall> {
//!         Contract::new().updates("wall", 1)
//!     }
//!
//!     fn capture(&self) -> Look {
//!         Look
//!     }
//!
//!     async fn run(self, cx: &Context<Wall>) -> Result<(), CallError> {
//!         *cx.app().lock().unwrap() = self.colour;
//!         Ok(())
//!     }
//!
//!     fn undo(&self, before: &String, _: &()) -> Option<Paint> {
//!         Some(Paint { colour: before.clone() })
//!     }
//! }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), belay::Error> {
//! let tools = Toolbox::new(Wall::new("white".into())).read::<Look>().mutation::<Paint>();
//! let governor = Governor::builder().transport(tools).build()?;
//! let session = governor.start(Principal::new("decorator-bot")?).await?;
//! session.govern(Paint { colour: "lime".into() }.to_call()?).await?;
//!
//! let report = governor.operator(Principal::new("dana")?).rewind(session.id(), Rewind::all()).await?;
//! assert!(report.is_fully_verified());
//! # Ok(())
//! # }
//! ```
//!
//! The capture and the undo are themselves calls of tools, and the ledger keeps them as data. So any process that has
//! those tools can rewind. [`Tools`] is the lighter kind of tool, an async closure whose contract is YAML.

mod closures;
mod context;
mod contract;
mod json;
mod toolbox;
mod traits;

pub use belay_core::Purpose;

pub use self::closures::Tools;
pub use self::context::Context;
pub use self::contract::{Computed, Contract, cents};
pub use self::toolbox::Toolbox;
pub use self::traits::{Before, Data, Mutation, NoUndo, Read, Undo};
