//! Finds or creates the file, checks whose it is, and connects to it.
//!
//! Nothing writes to a database, not even to change its journal mode, until it is known to be blank
//! or Belay's own. Any number of processes may do all of this at once.

use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use sqlx::sqlite::{SqliteConnectOptions, SqliteSynchronous};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, SqliteConnection};
use tokio::task::spawn_blocking;

use crate::files::{LedgerFiles, companion};
use crate::{errors, truncation};

/// "BLAY" in ASCII.
const APPLICATION_ID: i64 = 0x424c_4159;
const FORMAT: i64 = 2;
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);
const BUSY_PAUSE: Duration = Duration::from_millis(2);
const PAGE_BYTES: u64 = 4096;

/// What to do when there is no ledger at the path.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum IfMissing {
    Create,
    Refuse,
}

/// Why a path was not opened.
pub(crate) enum OpenError {
    /// The cause and the remedy.
    Explained(String),
    Sqlite(sqlx::Error),
}

#[derive(PartialEq)]
enum Contents {
    Blank,
    Ledger,
}

const NOT_A_DATABASE: &str =
    "it is not a SQLite database, and was left as it is; give another path, or restore the ledger from a backup";
const CUT_SHORT: &str = "it has been cut short, and was left as it is; restore it from a backup";
const EMPTIED: &str = "it is empty but its `-wal` file is not, so it has been cut short; restore it from a backup, or delete both to start afresh";
const NO_LEDGER: &str = "there is no ledger there; check the path, or create one by running a session first";

/// A ledger that has been accepted.
pub(crate) struct Opened {
    /// Absolute, and with no link in it.
    pub(crate) path: PathBuf,
    /// The connection to write on. The ledger's tables exist.
    pub(crate) connection: SqliteConnection,
    pub(crate) files: LedgerFiles,
}

pub(crate) async fn ledger(given: &Path, if_missing: IfMissing) -> Result<Opened, OpenError> {
    let to_locate = given.to_owned();
    let (path, has_log) = spawn_blocking(move || locate(&to_locate, if_missing)).await.map_err(io::Error::from)??;
    let files = LedgerFiles::at(given)?;
    // Where waiting could deadlock, as in the switch to WAL, SQLite skips its own busy time-out.
    let started = Instant::now();
    loop {
        match try_open(&path, if_missing, has_log).await {
            Err(OpenError::Sqlite(error)) if errors::is_busy(&error) && started.elapsed() < BUSY_TIMEOUT => {
                // The host's runtime may have no timer.
                spawn_blocking(|| std::thread::sleep(BUSY_PAUSE)).await.map_err(io::Error::from)?;
            }
            result => return result.map(|connection| Opened { path, connection, files }),
        }
    }
}

/// Connects to a file that [`ledger`] has accepted, for reading.
pub(crate) async fn reader(path: &Path) -> Result<SqliteConnection, sqlx::Error> {
    options(path).pragma("query_only", "ON").connect().await
}

/// Connects to a file that is known to be blank or a ledger, for writing.
pub(crate) async fn writable(path: &Path, temp_store: &'static str) -> Result<SqliteConnection, sqlx::Error> {
    options(path).synchronous(SqliteSynchronous::Full).pragma("temp_store", temp_store).connect().await
}

/// Makes the path absolute, so that SQLite cannot take it for a `file:` URL or `:memory:`. Also says
/// whether the file has a log or a journal, whose contents SQLite would move into it.
fn locate(path: &Path, if_missing: IfMissing) -> Result<(PathBuf, bool), OpenError> {
    // Closing any handle on a file drops all of this process's POSIX locks on it, so no connection
    // may be made while another thread still holds the handle that created the file.
    static CREATING: Mutex<()> = Mutex::new(());
    let _creating = CREATING.lock().unwrap_or_else(PoisonError::into_inner);

    if path.to_str().is_none() {
        return Err("the path is not valid UTF-8, which SQLite needs; give another path".into());
    }
    let mut created = false;
    if if_missing == IfMissing::Create {
        let mut file = OpenOptions::new();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut file, 0o600);
        match file.write(true).create_new(true).open(path) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error.into()),
            result => created = result.is_ok(),
        }
    }
    let path = match fs::canonicalize(path) {
        Err(error) if error.kind() == ErrorKind::NotFound && if_missing == IfMissing::Refuse => {
            return Err(NO_LEDGER.into());
        }
        path => path?,
    };
    // A process that creates the ledger fills the file before the log. Checking the log first keeps that from looking
    // like an emptied file.
    let has_commits = fs::metadata(companion(&path, "-wal")).is_ok_and(|log| log.len() > 0);
    let metadata = fs::metadata(&path)?;
    if !metadata.is_file() {
        return Err("it is not a file; give the path of a file, such as `belay.db`".into());
    }
    // SQLite takes a file of one byte for an empty one, and would write over it.
    if metadata.len() == 1 {
        return Err(NOT_A_DATABASE.into());
    }
    // SQLite would delete the log, and start an empty ledger.
    if metadata.len() == 0 && has_commits && !created {
        return Err(EMPTIED.into());
    }
    #[cfg(unix)]
    if metadata.len() == 0 && if_missing == IfMissing::Create {
        make_private(&path, &metadata)?;
    }
    let has = |suffix| companion(&path, suffix).exists();
    // A journal beside one page is from a first open that was cut short. It must be rolled back.
    let has_log = has("-wal") || (has("-journal") && metadata.len() > PAGE_BYTES);
    Ok((path, has_log))
}

/// Gives an empty file, such as `touch` leaves, the mode of a new ledger. SQLite passes that on to the log.
#[cfg(unix)]
fn make_private(path: &Path, metadata: &fs::Metadata) -> io::Result<()> {
    use std::os::unix::fs::PermissionsExt as _;
    match fs::set_permissions(path, fs::Permissions::from_mode(metadata.permissions().mode() & 0o600)) {
        // The file is another user's, who has chosen to share it.
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(()),
        result => result,
    }
}

async fn try_open(path: &Path, if_missing: IfMissing, has_log: bool) -> Result<SqliteConnection, OpenError> {
    // The file may be another program's, and only a read-only connection leaves its log or journal alone. A file with
    // no log gets a writable connection, since a read-only one would leave a new, empty log behind.
    let mut probe = options(path).read_only(has_log).connect().await?;
    let contents = examine(&mut probe, path).await;
    probe.close().await?;
    let contents = contents?;
    if contents == Contents::Blank && if_missing == IfMissing::Refuse {
        return Err(NO_LEDGER.into());
    }

    let mut connection = writable(path, "MEMORY").await?;
    match prepare(&mut connection, contents).await {
        Ok(()) => Ok(connection),
        Err(error) => {
            connection.close().await?;
            Err(error)
        }
    }
}

fn options(path: &Path) -> SqliteConnectOptions {
    SqliteConnectOptions::new().filename(path).busy_timeout(BUSY_TIMEOUT).disable_statement_logging()
}

async fn examine(probe: &mut SqliteConnection, path: &Path) -> Result<Contents, OpenError> {
    let mut snapshot = probe.begin().await?;
    if inspect(&mut snapshot).await? == Contents::Blank {
        return Ok(Contents::Blank);
    }
    let query = "SELECT page_count, page_size FROM pragma_page_count, pragma_page_size";
    let (pages, page_bytes) = sqlx::query_as(query).fetch_one(&mut *snapshot).await?;
    let path = path.to_owned();
    let checking = spawn_blocking(move || {
        if truncation::lacks_a_page(&path, pages, page_bytes)? {
            return Err(CUT_SHORT.into());
        }
        make_companions_writable(&path);
        Ok(Contents::Ledger)
    });
    checking.await.map_err(io::Error::from)?
}

/// SQLite gives a new log and its index the file's permissions, and leaves them behind when it may
/// not write. They would then keep the ledger read-only after the file was made writable again.
fn make_companions_writable(path: &Path) {
    let permissions = |path: &Path| fs::metadata(path).map(|metadata| metadata.permissions()).ok();
    let Some(writable) = permissions(path).filter(|file| !file.readonly()) else { return };
    for companion in ["-wal", "-shm"].map(|suffix| companion(path, suffix)) {
        if permissions(&companion).is_some_and(|companion| companion.readonly()) {
            // If it is another user's, the first commit says what to check.
            let _ = fs::set_permissions(companion, writable.clone());
        }
    }
}

async fn inspect(connection: &mut SqliteConnection) -> Result<Contents, OpenError> {
    // One statement, so that another process's first open is seen whole or not at all.
    let query = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema), encoding = 'UTF-8'
                 FROM pragma_application_id, pragma_user_version, pragma_encoding";
    match sqlx::query_as::<_, (i64, i64, i64, bool)>(query).fetch_one(connection).await? {
        (0, 0, 0, true) => Ok(Contents::Blank),
        (APPLICATION_ID, 1..=FORMAT, _, true) => Ok(Contents::Ledger),
        (APPLICATION_ID, format, ..) if format > FORMAT => Err(OpenError::Explained(format!(
            "it is in format {format} and this version of Belay knows format {FORMAT}, so it was left as it is; upgrade Belay"
        ))),
        _ => Err("it is another program's database, and was left as it is; give Belay a file of its own".into()),
    }
}

async fn prepare(connection: &mut SqliteConnection, contents: Contents) -> Result<(), OpenError> {
    let modes: Vec<String> = sqlx::query_scalar("PRAGMA journal_mode = WAL").fetch_all(&mut *connection).await?;
    if modes != ["wal"] {
        return Err("its file system cannot keep a write-ahead log; give a path on a local disk".into());
    }
    if contents == Contents::Blank {
        let mut transaction = connection.begin_with("BEGIN IMMEDIATE").await?;
        // Another process may have filled it before this one got the lock.
        if inspect(&mut transaction).await? == Contents::Blank {
            let schema = include_str!("schema.sql");
            let script = format!("{schema} PRAGMA application_id = {APPLICATION_ID}; {}", upgrade_script());
            sqlx::raw_sql(AssertSqlSafe(script)).execute(&mut *transaction).await?;
        }
        transaction.commit().await?;
    }
    Ok(())
}

/// Brings a ledger of format 1 to format 2, unless it is there already. The rows stay as they are, so this takes no
/// time, and it is one transaction, so it happens whole or not at all.
pub(crate) async fn upgrade(connection: &mut SqliteConnection) -> Result<(), sqlx::Error> {
    let mut transaction = connection.begin_with("BEGIN IMMEDIATE").await?;
    // Another process may have upgraded it before this one got the lock.
    if !is_upgraded(&mut transaction).await? {
        sqlx::raw_sql(AssertSqlSafe(upgrade_script())).execute(&mut *transaction).await?;
    }
    transaction.commit().await
}

pub(crate) async fn is_upgraded(connection: &mut SqliteConnection) -> Result<bool, sqlx::Error> {
    let format: i64 = sqlx::query_scalar("SELECT user_version FROM pragma_user_version").fetch_one(connection).await?;
    Ok(format >= FORMAT)
}

fn upgrade_script() -> String {
    format!("{} PRAGMA user_version = {FORMAT};", include_str!("events.sql"))
}

impl OpenError {
    pub(crate) fn explain(self) -> String {
        match self {
            Self::Explained(text) => text,
            Self::Sqlite(error) if errors::is_not_a_database(&error) => NOT_A_DATABASE.to_owned(),
            Self::Sqlite(error) => errors::explain(&error),
        }
    }
}

impl From<&str> for OpenError {
    fn from(text: &str) -> Self {
        Self::Explained(text.to_owned())
    }
}

impl From<io::Error> for OpenError {
    fn from(error: io::Error) -> Self {
        Self::Explained(format!("{error}; check that its directory exists, and that this user may write to it"))
    }
}

impl From<sqlx::Error> for OpenError {
    fn from(error: sqlx::Error) -> Self {
        Self::Sqlite(error)
    }
}
