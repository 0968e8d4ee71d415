//! Reads a URL: which server, which schema, and how to name them without the password.
//!
//! No message quotes a URL that was refused, or any part of one. A password with a `/`, `?` or `&`
//! that is not encoded ends up in the other parts.

use belay::store::Blob;
use belay::store::sql::Location;
use sqlx::postgres::PgConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, SqlSafeStr, SqlStr};
use url::Url;

const DEFAULT_SCHEMA: &str = "belay";
const SCHEMA_BYTES_MAX: usize = 63;
/// The parameters that a URL may have. Any other is refused, since sqlx would log its value and go on. After a mistyped
/// `sslmode`, that could be without TLS.
const PARAMETERS: [&str; 12] = [
    "application_name",
    "dbname",
    "host",
    "hostaddr",
    "options",
    "password",
    "port",
    "sslcert",
    "sslkey",
    "sslmode",
    "sslrootcert",
    "user",
];
const MALFORMED: &str = "it is malformed; write postgres://USER:PASSWORD@HOST:PORT/DATABASE, \
                         and percent-encode any of `/?#@&%` in a part";

/// A parsed URL. It is not `Debug`, since the options hold the password.
pub(crate) struct Address {
    pub(crate) options: PgConnectOptions,
    pub(crate) schema: String,
    pub(crate) location: Location,
}

/// What an advisory lock stands for.
#[derive(Clone, Copy)]
pub(crate) enum Lock<'a> {
    Ledger,
    Head(&'a str),
    Record(&'a str),
    Session(&'a str),
}

impl Address {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let mut schema = None;
        let options = options(text, |options| take_schema(options, &mut schema))?;
        let schema = schema.unwrap_or_else(|| DEFAULT_SCHEMA.to_owned());
        Ok(Self { location: location(&options, &schema), options, schema })
    }

    /// Moves to another schema. The name goes into SQL unescaped, so it must have only `a-z`, `0-9` and `_`.
    pub(crate) fn in_schema(self, schema: String) -> Self {
        Self { location: location(&self.options, &schema), options: self.options, schema }
    }

    /// Puts the schema in place of `$schema`. Names are spelled in full so that no `search_path` matters.
    pub(crate) fn sql(&self, text: &str) -> SqlStr {
        let text: std::sync::Arc<str> = text.replace("$schema", &format!("\"{}\"", self.schema)).into();
        AssertSqlSafe(text).into_sql_str()
    }

    /// Returns the channel of the ledger's notifications. It is made from a digest, since a channel's name can be no
    /// longer than a schema's.
    pub(crate) fn channel(&self) -> String {
        format!("belay_{:016x}", self.lock(Lock::Ledger))
    }

    /// Returns the key of an advisory lock, which is the start of a BLAKE3 digest. Every process must get the same
    /// number, so this is part of the format.
    pub(crate) fn lock(&self, lock: Lock<'_>) -> i64 {
        let (kind, name) = match lock {
            Lock::Ledger => (" ledger", ""),
            Lock::Head(session) => (" head ", session),
            Lock::Record(key) => (" record ", key),
            Lock::Session(session) => (" claim ", session),
        };
        let digest = Blob::new([&self.schema, kind, name].concat().into_bytes()).digest();
        i64::from_le_bytes(std::array::from_fn(|index| digest.as_bytes()[index]))
    }
}

/// Reads a URL. `server_options` returns what to send in place of its `options`.
pub(crate) fn options(
    text: &str,
    mut server_options: impl FnMut(&str) -> Result<String, &'static str>,
) -> Result<PgConnectOptions, String> {
    let mut url = Url::parse(text).map_err(|_| MALFORMED)?;
    if !matches!(url.scheme(), "postgres" | "postgresql") || !url.has_authority() {
        return Err("it must start with postgres:// or postgresql://".into());
    }
    if url.fragment().is_some() || url.path().contains('@') || text.contains("%00") || text.contains('\0') {
        return Err(MALFORMED.into());
    }
    let mut pairs = Vec::new();
    for (key, value) in url.query_pairs() {
        if !PARAMETERS.contains(&&*key) {
            return Err(format!("it has an unknown parameter; use only {}", PARAMETERS.join(", ")));
        }
        let value = if key == "options" { server_options(&value)? } else { value.into_owned() };
        if !value.is_empty() {
            pairs.push((key.into_owned(), value));
        }
    }
    url.query_pairs_mut().clear().extend_pairs(pairs);
    let options = PgConnectOptions::from_url(&url)
        .map_err(|_| "a parameter has a value that it cannot take; check `sslmode`, `port` and `hostaddr`")?;
    let options = match options.get_application_name() {
        Some(_) => options,
        None => options.application_name("belay"),
    };
    Ok(options.disable_statement_logging())
}

/// Takes `search_path` out of the server options, and returns the rest. Poolers refuse a `search_path` at start-up.
fn take_schema(options: &str, schema: &mut Option<String>) -> Result<String, &'static str> {
    let mut rest = Vec::new();
    for word in options.split(' ') {
        let setting = word.strip_prefix("-c").or_else(|| word.strip_prefix("--")).unwrap_or(word);
        match setting.split_once('=') {
            Some((name, value)) if name.replace('-', "_").eq_ignore_ascii_case("search_path") => {
                let plain = value.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
                if !plain || !(1..=SCHEMA_BYTES_MAX).contains(&value.len()) {
                    return Err("its `search_path` must be one schema; name it with 1 to 63 of a-z, 0-9 and _");
                }
                rest.pop_if(|before| *before == "-c");
                *schema = Some(value.to_owned());
            }
            _ => rest.push(word),
        }
    }
    Ok(rest.join(" "))
}

fn location(options: &PgConnectOptions, schema: &str) -> Location {
    let host = options.get_socket().map_or_else(|| options.get_host().to_owned(), |path| path.display().to_string());
    let user = options.get_username();
    let port = options.get_port();
    let database = options.get_database().unwrap_or(user);
    let query = if schema == DEFAULT_SCHEMA { String::new() } else { format!("?options=-csearch_path%3D{schema}") };
    Location::new(format_args!("postgres://{user}@{}:{port}/{database}{query}", host.replace('/', "%2F")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_schema_is_the_search_path_however_that_is_spelled() {
        for (options, schema, rest) in [
            ("", "belay", ""),
            ("-csearch_path%3Da", "a", ""),
            ("-c%20search_path=a_1", "a_1", ""),
            ("--search-path=a", "a", ""),
            ("-c+lock_timeout=1+-c+SEARCH_PATH=a+-cjit=off", "a", "-c lock_timeout=1 -cjit=off"),
        ] {
            let mut found = None;
            let url = Url::parse(&format!("postgres://u@localhost/d?options={options}")).unwrap();
            assert_eq!(take_schema(&url.query_pairs().next().unwrap().1, &mut found).unwrap(), rest);
            assert_eq!(Address::parse(url.as_str()).unwrap().schema, schema);
        }
    }

    #[test]
    fn a_refusal_quotes_nothing() {
        for url in [
            "postgres://u:hunter2/x@localhost/d",
            "postgres://u:12/hunter2@localhost/d",
            "postgres://u:12?hunter2@localhost/d",
            "postgres://u:12#hunter2@localhost/d",
            "postgres://u@localhost/d?password=a&hunter2",
            "postgres://u@localhost/d?sslmode=hunter2",
            "postgres://u@localhost/d?options=-csearch_path=hunter2,public",
            "postgres://u@localhost/d?options=-csearch_path=hunter2%22",
            "postgres://u:hunter2%00@localhost/d",
            "postgres:u:hunter2@localhost",
            "mysql://u:hunter2@localhost/d",
        ] {
            let refusal = Address::parse(url).err().unwrap();
            assert!(!refusal.contains("hunter2"), "{url}: {refusal}");
        }
    }

    #[test]
    fn the_name_has_no_password() {
        for url in ["postgresql://u:hunter2@localhost:1/d", "postgres://localhost:1/d?password=hunter2&user=u"] {
            assert_eq!(Address::parse(url).unwrap().location.to_string(), "postgres://u@localhost:1/d");
        }
    }
}
