//! JSON endpoints as a transport. A call is one POST of its arguments.

mod address;
mod answer;
mod endpoint;
mod resolve;
mod target;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use belay::{CallError, Code, Error, Reference, Reply, Request, Server, ToolInfo, Transport};

use self::endpoint::Endpoint;
pub use self::resolve::Resolver;
pub use self::target::{Target, host};

/// Tools that are HTTP endpoints. Cheap to clone. The [crate's documentation](crate) has an example.
///
/// No call is sent twice, no redirect is followed, and no proxy is used. Nothing here says that a
/// tool only reads, so each needs a contract.
#[derive(Clone)]
pub struct HttpTools(Arc<BTreeMap<String, Endpoint>>);

/// Collects the bindings of [`HttpTools`].
#[must_use]
pub struct HttpToolsBuilder {
    targets: Vec<(String, Target)>,
    allowed_hosts: Option<Vec<String>>,
    resolver: Arc<dyn Resolver>,
}

impl HttpTools {
    /// Starts with no tools, any host allowed, and the system's resolver.
    pub fn builder() -> HttpToolsBuilder {
        HttpToolsBuilder { targets: Vec::new(), allowed_hosts: None, resolver: Arc::new(resolve::SystemResolver) }
    }
}

impl HttpToolsBuilder {
    /// Binds `tool@version`, or with `tool` alone every version that has no binding of its own.
    pub fn bind(mut self, tool: impl Into<String>, target: Target) -> Self {
        self.targets.push((tool.into(), target));
        self
    }

    /// Refuses a target on any other host. Names are matched whole.
    pub fn allowed_hosts(self, hosts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { allowed_hosts: Some(hosts.into_iter().map(Into::into).collect()), ..self }
    }

    /// Replaces the system's resolver. Its answers are checked all the same.
    pub fn resolver(self, resolver: impl Resolver) -> Self {
        Self { resolver: Arc::new(resolver), ..self }
    }

    /// Checks every binding. It does no I/O.
    ///
    /// # Errors
    /// [`Code::OutboundTargetRejected`] if a target's scheme, host or address is not allowed, and
    /// [`Code::InvalidRequest`] if a binding is malformed or repeated. No message shows a URL's path
    /// or query, or a header's value.
    pub fn build(self) -> Result<HttpTools, Error> {
        let hosts = self.allowed_hosts.map(|hosts| hosts.iter().map(|host| target::host(host)).collect());
        let hosts: Option<Vec<_>> = hosts.transpose()?;
        let mut endpoints = BTreeMap::new();
        for (tool, target) in self.targets {
            if tool.contains('@') {
                tool.parse::<Reference>()?;
            }
            let with_context = |error: Error| Error::new(error.code(), format!("the HTTP tool {tool:?}: {error}"));
            let endpoint = target.check(hosts.as_deref(), self.resolver.clone()).map_err(with_context)?;
            if endpoints.insert(tool.clone(), endpoint).is_some() {
                return Err(with_context(Error::new(Code::InvalidRequest, "it is bound twice; keep one of the two")));
            }
        }
        Ok(HttpTools(Arc::new(endpoints)))
    }
}

#[async_trait::async_trait]
impl Transport for HttpTools {
    async fn tools(&self) -> Result<Vec<ToolInfo>, CallError> {
        Ok(self.0.iter().map(|(tool, endpoint)| ToolInfo::new(tool).address(endpoint.url.as_str())).collect())
    }

    async fn call(&self, request: &Request) -> Result<Reply, CallError> {
        let unbound = || CallError::not_sent(format_args!("no URL is bound to `{}`", request.tool()));
        request
            .route(|name| self.0.get(name))
            .ok_or_else(unbound)?
            .call(request)
            .await
            .map(|result| Reply::exact(result, None))
    }

    fn servers(&self) -> Vec<Server> {
        let describe = |(tool, endpoint): (&String, &Endpoint)| {
            let mut server = Server::new(format!("HTTP tool `{tool}`"))
                .setting("origin", &endpoint.url.origin().ascii_serialization())
                // A webhook's path is a secret. Without the leading slash, `setting` does not take it for a file's
                // path, and records only its hash.
                .setting("path", &endpoint.url[url::Position::BeforePath..].replacen('/', "", 1));
            for (name, value) in &endpoint.headers {
                server = server.setting(format!("header {name}"), &String::from_utf8_lossy(value.as_bytes()));
            }
            server
        };
        self.0.iter().map(describe).collect()
    }
}

impl fmt::Debug for HttpTools {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.keys()).finish()
    }
}

impl fmt::Debug for HttpToolsBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.targets.iter().map(|(tool, _)| tool)).finish()
    }
}
