//! Keeps each server's tokens in a private file.
//!
//! The file is named by a hash of the server's whole URL, so a token is found only for the URL that it was issued for.
//! It is replaced atomically and under a lock, so a reader needs no lock.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Read as _, Write as _};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use belay::{Code, Error};
use oauth2::TokenResponse;
use reqwest::Url;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use tempfile::NamedTempFile;

const FILE_BYTES_MAX: u64 = 4 << 20;
/// Longer than another process can take to refresh.
const LOCK_TIMEOUT: Duration = Duration::from_secs(20);
const LOCK_PAUSE: Duration = Duration::from_millis(20);
/// How long before its end a token is refreshed, so that it does not expire on its way.
const EXPIRY_MARGIN: Duration = Duration::from_secs(30);

/// A folder of OAuth logins to hosted servers, one for each URL. Keep it out of the agent's reach.
///
/// ```no_run
/// use belay_rmcp_adapter::{LoginOptions, Logins, Upstream};
///
/// # async fn run() -> Result<(), belay::Error> {
/// let url = "https://mcp.example.org/mcp";
/// let logins = Logins::new("/var/lib/assistant/logins");
/// let pending = logins.begin(url, LoginOptions::default()).await?;
/// println!("Open {}", pending.url());
/// pending.finish().await?;
///
/// let upstream = Upstream::http(url).logins(logins).connect().await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Logins {
    folder: PathBuf,
    pub(super) command: Option<String>,
}

/// The file of one server.
#[derive(Clone)]
pub(super) struct TokenFile {
    folder: PathBuf,
    path: PathBuf,
}

/// The content of a [`TokenFile`]. The token endpoint is kept, so that the server cannot later name another.
#[derive(Deserialize, Serialize)]
pub(super) struct Stored {
    pub(super) client: Registration,
    pub(super) token_endpoint: String,
    pub(super) resource: String,
    pub(super) tokens: Tokens,
}

#[derive(Deserialize, Serialize)]
pub(super) struct Registration {
    pub(super) id: String,
    pub(super) secret: Option<String>,
    /// Whether the token endpoint takes the secret only in the body, and not in a header.
    pub(super) posts_secret: bool,
}

#[derive(Deserialize, Serialize)]
pub(super) struct Tokens {
    pub(super) access: String,
    pub(super) refresh: Option<String>,
    refresh_at_unix_ms: Option<u64>,
}

impl Logins {
    /// Uses `folder`, which the first login creates.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), command: None }
    }

    /// Names the command with which a person logs in. An error that calls for a login then says to run it.
    #[must_use]
    pub fn with_command(self, command: impl Into<String>) -> Self {
        Self { command: Some(command.into()), ..self }
    }

    /// Removes the tokens for the server at `url`, and says whether there were any. It does not revoke them. If the
    /// future is dropped, they stay.
    ///
    /// # Errors
    /// [`Code::InvalidRequest`] if the URL is unusable, or the file cannot be removed.
    pub async fn forget(&self, url: &str) -> Result<bool, Error> {
        let file = self.file(&parse(url)?);
        if !file.path.exists() {
            return Ok(false);
        }
        // Without the lock, a refresh in progress would put the tokens back.
        let removed = file.lock().await.and_then(|_lock| fs::remove_file(&file.path).map_err(|e| file.explain(&e)));
        removed.map_err(|cause| Error::new(Code::InvalidRequest, format!("{cause}; check that folder")))?;
        Ok(true)
    }

    pub(super) fn file(&self, server: &Url) -> TokenFile {
        let name: String = Sha256::digest(server.as_str()).iter().map(|byte| format!("{byte:02x}")).collect();
        TokenFile { folder: self.folder.clone(), path: self.folder.join(name).with_extension("json") }
    }
}

impl TokenFile {
    pub(super) fn load(&self) -> Result<Option<Stored>, String> {
        let mut bytes = Vec::new();
        let read = File::open(&self.path).and_then(|file| file.take(FILE_BYTES_MAX).read_to_end(&mut bytes));
        match read {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(self.explain(&error)),
            // The parser's message could quote a token.
            Ok(_) => serde_json::from_slice(&bytes).map(Some).map_err(|_| "the stored login is damaged".to_owned()),
        }
    }

    /// Replaces the file. The caller holds the lock.
    pub(super) fn save(&self, stored: &Stored) -> Result<(), String> {
        let write = || -> io::Result<()> {
            // On Unix it is created with mode 0600.
            let mut new = NamedTempFile::new_in(&self.folder)?;
            new.write_all(&serde_json::to_vec(stored)?)?;
            new.as_file().sync_all()?;
            new.persist(&self.path)?;
            // After a power cut, the old file would hold a refresh token that has been spent.
            if cfg!(unix) {
                File::open(&self.folder)?.sync_all()?;
            }
            Ok(())
        };
        write().map_err(|error| self.explain(&error))
    }

    /// Takes the lock that all processes share. It is released when the result is dropped, or the process dies.
    pub(super) async fn lock(&self) -> Result<File, String> {
        let lock = create_private_folder(&self.folder).and_then(|()| open_private(&self.path.with_extension("lock")));
        let lock = lock.map_err(|error| self.explain(&error))?;
        let started = Instant::now();
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(lock),
                Err(TryLockError::Error(error)) => return Err(self.explain(&error)),
                Err(TryLockError::WouldBlock) if started.elapsed() > LOCK_TIMEOUT => {
                    return Err(format!("another process has kept the login locked for {LOCK_TIMEOUT:?}"));
                }
                Err(TryLockError::WouldBlock) => tokio::time::sleep(LOCK_PAUSE).await,
            }
        }
    }

    fn explain(&self, error: &io::Error) -> String {
        format!("the logins in `{}` cannot be used ({error})", self.folder.display())
    }
}

impl Tokens {
    pub(super) fn new(answer: &impl TokenResponse) -> Self {
        let usable_for = answer.expires_in().map(|lifetime| lifetime - EXPIRY_MARGIN.min(lifetime / 2));
        Self {
            access: answer.access_token().secret().clone(),
            refresh: answer.refresh_token().map(|token| token.secret().clone()),
            refresh_at_unix_ms: usable_for.map(|span| millis(unix_time().saturating_add(span))),
        }
    }

    pub(super) fn is_due_for_refresh(&self) -> bool {
        self.refresh.is_some() && self.refresh_at_unix_ms.is_some_and(|due| due <= millis(unix_time()))
    }
}

pub(super) fn parse(url: &str) -> Result<Url, Error> {
    Url::parse(url).map_err(|cause| {
        let message = format!("the server's URL is unusable ({cause}); write it like `https://example.org/mcp`");
        Error::new(Code::InvalidRequest, message)
    })
}

fn unix_time() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

fn millis(span: Duration) -> u64 {
    span.as_millis().try_into().unwrap_or(u64::MAX)
}

fn create_private_folder(path: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}

fn open_private(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create(true).truncate(false).open(path)
}
