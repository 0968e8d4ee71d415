//! Turns a bearer token into a principal.

mod development;
mod jwt;
mod keys;

pub use self::development::development_token;
pub use self::jwt::{Auth, AuthBuilder};
pub(crate) use self::jwt::{bearer, unauthenticated};
