//! Turns a name into the addresses that may be connected to.
//!
//! The HTTP client has no other resolver, so a connection goes to an address that was checked for
//! that very connection, which defeats DNS rebinding.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::{fmt, io};

use ipnet::IpNet;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};

use super::address;

const ANSWERS_MAX: usize = 32;

/// Looks up the addresses of a host.
#[async_trait::async_trait]
pub trait Resolver: Send + Sync + 'static {
    /// Returns them in the order to try them in.
    ///
    /// # Errors
    /// If there is no answer. The call is then not sent.
    async fn resolve(&self, host: &str) -> io::Result<Vec<IpAddr>>;
}

pub(super) struct SystemResolver;

#[async_trait::async_trait]
impl Resolver for SystemResolver {
    async fn resolve(&self, host: &str) -> io::Result<Vec<IpAddr>> {
        Ok(tokio::net::lookup_host((host, 0)).await?.map(|found| found.ip()).collect())
    }
}

/// One target's resolver, which fails unless every address of the name is public or granted.
#[derive(Clone)]
pub(super) struct CheckedResolver {
    pub(super) resolver: Arc<dyn Resolver>,
    pub(super) granted: Arc<[IpNet]>,
}

/// The name resolved to addresses that are not allowed.
#[derive(Debug)]
pub(super) struct Forbidden(String);

impl Resolve for CheckedResolver {
    fn resolve(&self, name: Name) -> Resolving {
        let Self { resolver, granted } = self.clone();
        Box::pin(async move {
            let found = resolver.resolve(name.as_str()).await?;
            if found.is_empty() {
                return Err("the name has no address".into());
            }
            if found.len() > ANSWERS_MAX {
                return Err(Forbidden(format!("the name has more than {ANSWERS_MAX} addresses; use another")).into());
            }
            for found in &found {
                address::check(*found, &granted).map_err(Forbidden)?;
            }
            // reqwest replaces port 0 with the URL's port.
            Ok(Box::new(found.into_iter().map(|found| SocketAddr::new(found, 0))) as Addrs)
        })
    }
}

impl fmt::Display for Forbidden {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Forbidden {}

#[cfg(test)]
mod tests {
    use super::*;

    struct Fixed(String);

    #[async_trait::async_trait]
    impl Resolver for Fixed {
        async fn resolve(&self, _: &str) -> io::Result<Vec<IpAddr>> {
            Ok(self.0.split_whitespace().map(|address| address.parse().unwrap()).collect())
        }
    }

    /// Stands in for the connector, and opens no socket. The error says whether it is a refusal.
    async fn would_dial(answers: &str) -> Result<String, bool> {
        let granted = [address::range("192.0.2.0/25").unwrap()].into();
        let checked_resolver = CheckedResolver { resolver: Arc::new(Fixed(answers.into())), granted };
        let dialled =
            checked_resolver.resolve("tool.test".parse().unwrap()).await.map_err(|error| error.is::<Forbidden>())?;
        Ok(dialled.map(|address| address.ip().to_string()).collect::<Vec<_>>().join(" "))
    }

    #[tokio::test]
    async fn the_connector_gets_every_answer_in_order_or_none() {
        assert_eq!(would_dial("192.0.2.9 192.0.2.1").await.unwrap(), "192.0.2.9 192.0.2.1");
        assert_eq!(would_dial("192.0.2.9 192.0.2.200").await, Err(true));
        assert!(would_dial(&"192.0.2.9 ".repeat(32)).await.is_ok());
        assert_eq!(would_dial(&"192.0.2.9 ".repeat(33)).await, Err(true));
        assert_eq!(would_dial("").await, Err(false));
    }
}
