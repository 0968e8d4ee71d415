//! The wrap file's `serve` section: whose tokens to trust, and what else the service offers.
//!
//! Each `folder` here is the wrap file's, at which relative paths start.

use std::path::{Path, PathBuf};
use std::time::Duration;

use belay::{Sessions, SigningKey};
use belay_http::{Auth, Rest};
use serde::{Deserialize, Serialize};

use crate::paths::read_text;
use crate::result::{Result, invalid};
use crate::telemetry;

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
    pub(crate) evidence_key: Option<PathBuf>,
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

    /// Reads the key of `belay token` and `belay serve --dev`, and first makes one if there is none.
    pub(crate) fn development_key(folder: &Path) -> Result<SigningKey> {
        let path = folder.join(DEVELOPMENT_KEY);
        // Creating fails if the file exists, which covers both an old key and a race between the two commands.
        belay::create_signing_key(&path)
            .or_else(|error| if path.exists() { belay::load_signing_key(&path) } else { Err(error) })
    }

    /// Returns `None` if the file names no issuer.
    pub(crate) fn auth(&self, folder: &Path) -> Result<Option<Auth>> {
        let Some(tokens) = &self.auth else { return Ok(None) };
        let mut auth = Auth::builder(&tokens.issuer, &tokens.audience, folder.join(&tokens.keys));
        if let Some(id) = &tokens.key_id {
            auth = auth.key_id(id);
        }
        if let Some(algorithms) = &tokens.algorithms {
            auth = auth.algorithms(algorithms);
        }
        if let Some(seconds) = tokens.leeway_seconds {
            auth = auth.leeway(Duration::from_secs(seconds));
        }
        if let Some(seconds) = tokens.lifetime_max_seconds {
            auth = auth.lifetime_max(Duration::from_secs(seconds));
        }
        auth.build().map(Some)
    }

    pub(crate) fn rest(&self, folder: &Path, sessions: Sessions, auth: Auth) -> Result<Rest> {
        let mut rest = Rest::new(sessions, auth);
        if let Some(role) = &self.operator_role {
            rest = rest.operator_role(role);
        }
        if let Some(bytes) = self.body_bytes_max {
            rest = rest.body_bytes_max(bytes);
        }
        if let Some(path) = &self.evidence_key {
            rest = rest.evidence_key(belay::load_signing_key(folder.join(path))?);
        }
        if let Some(path) = &self.metrics_token {
            let path = folder.join(path);
            let name = path.display();
            let text = read_text(&path)?;
            let token = text.trim();
            if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
                return Err(invalid(format!("{name}: this is no token; save one word of random ASCII in it")));
            }
            rest = rest.metrics(token, telemetry::record_metrics()?);
        }
        Ok(rest)
    }
}
