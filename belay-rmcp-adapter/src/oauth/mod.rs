//! OAuth for hosted servers: logs in once, stores the tokens, and keeps them fresh.
//!
//! `flow` is the login, in which rmcp does discovery, registration and PKCE, and `callback` hears from the browser.
//! `store` keeps the result in a file, and `login` gives a connection its access token. `client` makes every request.
//!
//! No type here shows a token in `Debug`, and no message quotes an answer of the token endpoint.

mod callback;
mod client;
mod flow;
mod login;
mod store;

pub use flow::{LoginOptions, PendingLogin};
pub(crate) use login::Login;
pub use store::Logins;
