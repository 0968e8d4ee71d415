//! Asks the person at the terminal a question of yes or no.

use std::io::{self, IsTerminal as _, Write as _};

use crate::output::Out;

/// Says whether there is a person to ask.
pub(crate) fn is_possible(out: &Out) -> bool {
    !out.is_json() && io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Anything but a yes is a no.
pub(crate) async fn confirm(question: String) -> bool {
    let ask = move || {
        write!(io::stderr(), "{question} [y/N] ").ok()?;
        io::stdin().lines().next()?.ok()
    };
    let answer = tokio::task::spawn_blocking(ask).await.ok().flatten().unwrap_or_default();
    matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")
}
