//! The wrap file's `serve` section: whose tokens to trust, and what else the service offers.

use std::path::{Path, PathBuf};
use std::time::Duration;

use belay::{Sessions, SigningKey};
use belay_http::{Auth, AuthBuilder, Rest};
use serde::{Deserialize, Serialize};

use crate::config::{Config, read_text};
use crate::{Result, invalid, telemetry};

const DEVELOPMENT_KEY: &str = "belay.dev.key";

#[derive(Default, Deserialize, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Service {
    #[serde(skip_serializing_if = "Option::is_none")]
    auth: Option<Tokens>,
    #[serde(skip_serializing_if = "Option::is_none")]
    operator_role: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body_bytes_max: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    evidence_key: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    metrics_token: Option<PathBuf>,
}

#[derive(Deserialize, PartialEq, Serialize)]
#[serde(deny_unknown_fields)]
struct Tokens {
    issuer: String,
    audience: String,
    keys: PathBuf,
    #[serde(skip_serializing_if = "Option::is_none")]
    key_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    algorithms: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    leeway_seconds: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lifetime_max_seconds: Option<u64>,
}

impl Service {
    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Lists the files that say who may use the service.
    pub(crate) fn settings(&self) -> impl Iterator<Item = &PathBuf> {
        self.auth.iter().map(|tokens| &tokens.keys)
    }

    /// Lists the files that hold its secrets.
    pub(crate) fn keys(&self) -> impl Iterator<Item = &Path> {
        let named = self.evidence_key.iter().chain(&self.metrics_token);
        named.map(PathBuf::as_path).chain([Path::new(DEVELOPMENT_KEY)])
    }

    pub(crate) fn signs_evidence(&self) -> bool {
        self.evidence_key.is_some()
    }
}

impl Config {
    /// Reads the key of `belay token` and `belay serve --dev`, and first makes one if there is none.
    pub(crate) fn development_key(&self) -> Result<SigningKey> {
        let path = self.resolve(DEVELOPMENT_KEY);
        // If that fails and the file is there, it was there before, or the other command has just made it.
        belay::create_signing_key(&path)
            .or_else(|error| if path.exists() { belay::load_signing_key(&path) } else { Err(error) })
    }

    /// Gives nothing if the file names no issuer.
    pub(crate) fn auth(&self) -> Result<Option<Auth>> {
        let build = |tokens: &Tokens| {
            let auth = Auth::builder(&tokens.issuer, &tokens.audience, self.resolve(&tokens.keys));
            let auth = tokens
                .algorithms
                .iter()
                .fold(tokens.key_id.iter().fold(auth, AuthBuilder::key_id), AuthBuilder::algorithms);
            let auth = tokens.leeway_seconds.map(Duration::from_secs).into_iter().fold(auth, AuthBuilder::leeway);
            tokens
                .lifetime_max_seconds
                .map(Duration::from_secs)
                .into_iter()
                .fold(auth, AuthBuilder::lifetime_max)
                .build()
        };
        self.serve.auth.as_ref().map(build).transpose()
    }

    pub(crate) fn rest(&self, sessions: Sessions, auth: Auth) -> Result<Rest> {
        let Service { operator_role, body_bytes_max, evidence_key, metrics_token, .. } = &self.serve;
        let rest = operator_role.iter().fold(Rest::new(sessions, auth), Rest::operator_role);
        let mut rest = body_bytes_max.iter().copied().fold(rest, Rest::body_bytes_max);
        if let Some(path) = evidence_key {
            rest = rest.evidence_key(belay::load_signing_key(self.resolve(path))?);
        }
        if let Some(path) = metrics_token {
            let path = self.resolve(path);
            let (name, text) = (path.display(), read_text(&path)?);
            let token = text.trim();
            if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
                return Err(invalid(format!("{name}: this is no token; save one word of random ASCII in it")));
            }
            rest = rest.metrics(token, telemetry::record_metrics()?);
        }
        Ok(rest)
    }
}
