//! How calls reach tools.

use std::sync::Arc;

use async_trait::async_trait;
use belay_core::{CallError, Reply, Request, Server, ToolInfo};
use belay_core::{ContractSet, Error};

/// Lists some tools and calls them: closures in this process, a server, anything.
///
/// A transport never sends a call a second time on its own.
#[async_trait]
pub trait Transport: Send + Sync + 'static {
    /// Lists the tools. A governor asks when it first needs them.
    async fn tools(&self) -> Result<Vec<ToolInfo>, CallError>;

    /// Makes one call. The governor keeps the deadline, and treats a panic as a lost answer.
    ///
    /// # Errors
    /// The kind of [`CallError`] is what the ledger will say about the world. In doubt, it is
    /// [`CallError::Lost`].
    async fn call(&self, request: &Request) -> Result<Reply, CallError>;

    /// Says where its calls go, if that depends on settings. A governor asks once, as it is built. Each session
    /// records the answer, and is not rewound through a transport that names other servers.
    fn servers(&self) -> Vec<Server> {
        Vec::new()
    }

    /// Gives the contracts that come with its tools, as those of a [`Toolbox`](crate::tools::Toolbox) do. A governor asks
    /// once, as it is built, and joins them with its own.
    ///
    /// # Errors
    /// If one is broken.
    fn contracts(&self) -> Result<ContractSet, Error> {
        Ok(ContractSet::default())
    }
}

/// Lets a host choose its transport at run time, or keep a handle on one that is not `Clone`.
macro_rules! forward {
    ($($pointer:ident),*) => {$(
        #[async_trait]
        impl<T: Transport + ?Sized> Transport for $pointer<T> {
            async fn tools(&self) -> Result<Vec<ToolInfo>, CallError> {
                T::tools(self).await
            }

            async fn call(&self, request: &Request) -> Result<Reply, CallError> {
                T::call(self, request).await
            }

            fn servers(&self) -> Vec<Server> {
                T::servers(self)
            }

            fn contracts(&self) -> Result<ContractSet, Error> {
                T::contracts(self)
            }
        }
    )*};
}

forward!(Arc, Box);
