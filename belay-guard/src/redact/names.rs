//! Says from the name of a key, header, variable or flag whether its value is a secret.

/// Says whether `name`, without its punctuation, contains one of `parts`, or has one of `words` as a whole word.
fn has(name: &str, parts: &[&str], words: &[&str]) -> bool {
    let name = name.to_lowercase();
    let own = || name.split(|c: char| !c.is_alphanumeric());
    let joined: String = own().collect();
    parts.iter().any(|part| joined.contains(part)) || own().any(|word| words.contains(&word))
}

/// Says whether evidence under this key is hidden.
pub(crate) fn is_sensitive(key: &str) -> bool {
    let parts = ["authorization", "password", "passwd", "secret", "token", "apikey", "cookie", "credential"];
    has(key, &parts, &["pass", "pwd"])
}

/// Says whether a header, variable or flag of this name holds a credential. It errs towards yes.
pub(crate) fn holds_credential(name: &str) -> bool {
    is_sensitive(name)
        || has(name, &["key", "passphrase", "bearer", "signature"], &["auth", "dsn", "jwt", "pat", "pin", "pw"])
}

/// Says whether the argument after this one is a credential.
pub(crate) fn takes_credential(argument: &str) -> bool {
    ["--header", "--headers", "-H", "-k", "-p", "-u"].contains(&argument)
        || (argument.starts_with('-') && !argument.contains('=') && holds_credential(argument))
}
