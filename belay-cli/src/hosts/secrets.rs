//! Fills in a server's references, and keeps what it is given out of error messages.

use std::path::Path;

use belay::Error;

use super::references::escaped;
use crate::config::UpstreamConfig;
use crate::variables;

/// A shorter value is no secret, and hiding it would garble a message.
const BYTES_MIN: usize = 6;

/// Texts that may be secrets. It is not `Debug`.
#[derive(Default)]
pub(super) struct Secrets(Vec<String>);

impl Secrets {
    pub(super) fn of(values: impl IntoIterator<Item = String>) -> Self {
        Self(values.into_iter().collect())
    }

    /// Fills in the references of a wrap file's server, and notes each value. The error completes "it ...".
    pub(super) fn fill(
        &mut self,
        server: &mut UpstreamConfig,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<(), String> {
        let UpstreamConfig { args, env, url, headers, .. } = server;
        for value in env.values_mut().chain(headers.values_mut()).chain(args).chain(url) {
            self.0.extend(variables::names(value).filter_map(&variable));
            let filled = variables::fill(value, &variable)?;
            *value = escaped(&filled);
            self.0.push(filled);
        }
        // A header may be quoted without its scheme.
        self.0.extend(headers.values().filter_map(|value| Some(value.split_once(' ')?.1.to_owned())));
        Ok(())
    }

    /// A path that exists here is shown, since it helps and is no secret.
    pub(super) fn redact(&self, error: &Error) -> String {
        let mut secrets = Vec::from_iter(self.0.iter().filter(|it| it.len() >= BYTES_MIN && !Path::new(it).exists()));
        // A long secret may have a shorter one in it.
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        secrets.into_iter().fold(error.to_string(), |message, secret| message.replace(secret, "..."))
    }
}
