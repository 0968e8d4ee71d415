//! Collects where a server is and how to reach it.
//!
//! Credentials go to the server and nowhere else: not into messages, `Debug` or the pinning scope.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use belay::{Code, Error, Server};
use reqwest::Url;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use rmcp::ServerHandler;

use super::audience::Audience;
use super::child::Program;
use super::handle::Upstream;
use super::http::Address;
use super::in_process::Handler;
use super::settings::{Destination, Settings};
use crate::oauth::Logins;

/// Long enough for `npx` to download a server.
const START_TIMEOUT: Duration = Duration::from_secs(20);
const SECRET_WORDS: [&str; 6] = ["auth", "header", "key", "pass", "secret", "token"];

/// The settings of an [`Upstream`] that is not connected yet.
#[derive(Clone)]
#[must_use]
pub struct UpstreamBuilder {
    location: Location,
    env: Vec<(OsString, Option<OsString>)>,
    dir: Option<PathBuf>,
    headers: Vec<(String, String)>,
    logins: Option<Logins>,
    scope: Option<String>,
    start_timeout: Duration,
    takes_roots: bool,
}

#[derive(Clone)]
enum Location {
    Command(OsString, Vec<OsString>),
    Url(String),
    InProcess(Handler),
}

impl Upstream {
    /// Describes a server that is a child process, speaking on its standard input and output.
    pub fn child(command: impl Into<OsString>, args: impl IntoIterator<Item = impl Into<OsString>>) -> UpstreamBuilder {
        UpstreamBuilder::new(Location::Command(command.into(), args.into_iter().map(Into::into).collect()))
    }

    /// Describes a server that is reached by Streamable HTTP.
    pub fn http(url: &str) -> UpstreamBuilder {
        UpstreamBuilder::new(Location::Url(url.to_owned()))
    }

    /// Describes a server of this program, which is reached with no child process and no socket. The ledger knows it by
    /// the name in its [`get_info`](ServerHandler::get_info).
    ///
    /// ```
    /// use belay_rmcp_adapter::Upstream;
    ///
    /// # async fn run(server: impl rmcp::ServerHandler) -> Result<(), belay::Error> {
    /// let upstream = Upstream::in_process(server).connect().await?;
    /// let governor = belay::Governor::builder().transport(upstream).build()?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn in_process(server: impl ServerHandler) -> UpstreamBuilder {
        UpstreamBuilder::new(Location::InProcess(Handler::new(server)))
    }
}

impl UpstreamBuilder {
    fn new(location: Location) -> Self {
        Self {
            location,
            env: Vec::new(),
            dir: None,
            headers: Vec::new(),
            logins: None,
            scope: None,
            start_timeout: START_TIMEOUT,
            takes_roots: false,
        }
    }

    /// Sets a variable for a child, which also gets all of this process's but `BELAY_*`.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), Some(value.into())));
        self
    }

    /// Removes a variable from a child's environment, unless a later [`env`](Self::env) sets it.
    pub fn env_remove(mut self, name: impl Into<OsString>) -> Self {
        self.env.push((name.into(), None));
        self
    }

    /// Sets a child's working directory.
    pub fn current_dir(self, dir: impl Into<PathBuf>) -> Self {
        Self { dir: Some(dir.into()), ..self }
    }

    /// Adds a header to every HTTP request, such as `Authorization`.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Sends the OAuth token that `logins` has for this server's URL, and refreshes it when needed. This has no effect
    /// on a server that is not reached by HTTP, has a user in its URL, or is given an `Authorization` or `Host` header.
    pub fn logins(self, logins: Logins) -> Self {
        Self { logins: Some(logins), ..self }
    }

    /// Names the scope in which the tools' descriptions, schemas and hints are pinned. The default
    /// is the command line or the URL, without what looks like a credential, or the name of a server in this process.
    pub fn pin_as(self, scope: impl Into<String>) -> Self {
        Self { scope: Some(scope.into()), ..self }
    }

    /// Sets how long the server has to answer the handshake, and to list its tools. 20 seconds.
    pub fn start_timeout(self, start_timeout: Duration) -> Self {
        Self { start_timeout, ..self }
    }

    /// Lets a client's roots reach the server. A filesystem server takes them in place of its own folders, so do not use
    /// this where snapshots depend on those.
    pub fn with_roots(self) -> Self {
        Self { takes_roots: true, ..self }
    }

    /// Starts or reaches the server in the background, and returns at once. A request waits for that, and tries again
    /// if it has failed. [`Upstream::started`] says how it went.
    ///
    /// # Errors
    /// [`Code::InvalidRequest`] if the URL or a header is unusable.
    pub fn start(self) -> Result<Upstream, Error> {
        self.begin(true)
    }

    /// Starts or reaches the server, and shakes hands. If the future is dropped, a child is ended.
    ///
    /// # Errors
    /// [`Code::InvalidRequest`] if the URL or a header is unusable. [`Code::UpstreamUnavailable`]
    /// if the server cannot be started or reached, ends, stays silent, or does not speak MCP.
    pub async fn connect(self) -> Result<Upstream, Error> {
        let upstream = self.begin(false)?;
        upstream.started().await?;
        Ok(upstream)
    }

    fn begin(self, expects_client: bool) -> Result<Upstream, Error> {
        let audience = Audience::new(self.takes_roots, expects_client);
        Ok(Upstream::start(self.check().map_err(|cause| Error::new(Code::InvalidRequest, cause))?, audience))
    }

    /// Describes the server for the ledger. What a child inherits from this process is no part of that.
    fn server(&self) -> Server {
        let mut server = Server::new("MCP server");
        if let Some(dir) = &self.dir {
            server = server.setting("folder", &real_path(dir));
        }
        server = match &self.location {
            Location::Url(url) => server.setting("URL", url),
            Location::InProcess(handler) => server.setting("name in this process", &handler.name),
            Location::Command(command, args) => {
                // The program itself is not resolved: it is often a link that each upgrade points elsewhere.
                let path = Path::new(command);
                let folder = path.parent().filter(|folder| folder.is_absolute());
                let program = match folder.zip(path.file_name()) {
                    Some((folder, name)) => format!("{}/{}", real_path(folder), name.display()),
                    None => command.display().to_string(),
                };
                server.setting("command", &program).arguments(args.iter().map(|arg| arg.to_string_lossy()))
            }
        };
        for (name, value) in &self.env {
            if let Some(value) = value {
                server = server.setting(format!("variable {}", name.display()), &value.to_string_lossy());
            }
        }
        for (name, value) in &self.headers {
            server = server.setting(format!("header {}", name.to_lowercase()), value);
        }
        server
    }

    fn check(self) -> Result<Settings, String> {
        let server = self.server();
        let (destination, name, scope) = match self.location {
            Location::Command(..) if !self.headers.is_empty() => {
                return Err("a server that is a command takes no headers; pass it variables instead".to_owned());
            }
            Location::Command(command, args) => {
                let name = command.to_string_lossy().into_owned();
                let scope = command_line(&command, &args);
                (
                    Destination::Child(Program { command, args, env: self.env, dir: self.dir, is_isolated: false }),
                    name,
                    scope,
                )
            }
            Location::InProcess(_) if !(self.headers.is_empty() && self.env.is_empty() && self.dir.is_none()) => {
                return Err("a server in this process takes no headers, variables or folder; leave them out".to_owned());
            }
            Location::InProcess(handler) => {
                let name = handler.name.clone();
                let scope = format!("{name} (in process)");
                (Destination::InProcess(handler), name, scope)
            }
            Location::Url(url) => {
                let remedy = "write it like `https://example.org/mcp`";
                let url =
                    Url::parse(&url).map_err(|cause| format!("the server's URL is unusable ({cause}); {remedy}"))?;
                if !matches!(url.scheme(), "http" | "https") {
                    return Err(format!("the server's URL starts with `{}:`; {remedy}", url.scheme()));
                }
                let scope = without_credentials(url.clone());
                let address = Address::new(url, header_map(self.headers)?, self.logins.as_ref()).map_err(|cause| {
                    format!("no HTTP client can be made ({cause}); check the system's certificates")
                })?;
                (Destination::Http(address), Server::shown(&scope), scope)
            }
        };
        Ok(Settings {
            destination,
            name,
            server,
            scope: self.scope.unwrap_or(scope),
            start_timeout: self.start_timeout,
        })
    }
}

/// Canonicalizes a path where it can, so that two spellings of one folder describe the same server.
fn real_path(path: &Path) -> String {
    path.canonicalize().unwrap_or_else(|_| path.to_owned()).display().to_string()
}

fn header_map(headers: Vec<(String, String)>) -> Result<HeaderMap, String> {
    let mut map = HeaderMap::new();
    for (name, value) in headers {
        // A whole header may have been given as the name, so only its first word is shown.
        let shown = name.split([':', ' ']).next().unwrap_or_default();
        let cause = || format!("the header {shown:?} is unusable; give a bare name, and a value of one line");
        let mut value = HeaderValue::try_from(value).map_err(|_| cause())?;
        value.set_sensitive(true);
        map.try_append(HeaderName::try_from(&name).map_err(|_| cause())?, value).map_err(|_| cause())?;
    }
    Ok(map)
}

fn without_credentials(mut url: Url) -> String {
    // These fail only for a URL that cannot have credentials.
    url.set_username("").ok();
    url.set_password(None).ok();
    url.set_query(None);
    url.set_fragment(None);
    url.into()
}

/// Leaves out the values of options such as `--api-key`, so that a new key is not a new server.
fn command_line(command: &OsStr, args: &[OsString]) -> String {
    let is_secret = |name: &str| SECRET_WORDS.iter().any(|word| name.to_lowercase().contains(word));
    let bare = |word: &str| Url::parse(word).ok().filter(Url::has_host).map_or(word.to_owned(), without_credentials);
    let mut words = vec![command.to_string_lossy().into_owned()];
    let mut follows_secret_option = false;
    for arg in args.iter().map(|arg| arg.to_string_lossy()) {
        let assignment = arg.split_once('=').filter(|(name, _)| !name.contains('/'));
        let word = if follows_secret_option && !arg.starts_with("--") {
            "***".to_owned()
        } else {
            match assignment {
                Some((name, _)) if is_secret(name) => format!("{name}=***"),
                Some((name, value)) => format!("{name}={}", bare(value)),
                None => bare(&arg),
            }
        };
        words.push(word);
        follows_secret_option = arg.starts_with('-') && assignment.is_none() && is_secret(&arg);
    }
    words.join(" ")
}

impl fmt::Debug for UpstreamBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UpstreamBuilder").field("start_timeout", &self.start_timeout).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_scope_leaves_out_credentials() {
        let args = ["-y", "db", "--api-key", "s1", "--token=s2", "postgres://me:s3@db/shop?password=s4", "/keys"];
        let scope = command_line("npx".as_ref(), &args.map(OsString::from));
        assert_eq!(scope, "npx -y db --api-key *** --token=*** postgres://db/shop /keys");
    }
}
