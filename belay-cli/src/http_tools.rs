//! The wrap file's `http` section: which URL each tool is bound to.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use belay_http::{HttpTools, Target};
use serde::{Deserialize, Serialize};

use crate::paths::read_text;
use crate::result::{Result, invalid};

/// Not `Debug`, since a URL or a header may hold a credential.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Http {
    #[serde(skip_serializing_if = "Option::is_none")]
    allowed_hosts: Option<Vec<String>>,
    /// By `tool` or `tool@version`.
    tools: BTreeMap<String, Binding>,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Binding {
    url: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    headers: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    allow_http: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    allow_addresses: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    roots: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    response_bytes_max: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timeout_ms: Option<u32>,
}

impl Http {
    pub(crate) fn is_empty(&self) -> bool {
        self.tools.is_empty()
    }

    /// Lists the files of trusted certificates.
    pub(crate) fn roots(&self) -> impl Iterator<Item = &PathBuf> {
        self.tools.values().filter_map(|binding| binding.roots.as_ref())
    }

    /// Lists the environment variables that headers are made from.
    pub(crate) fn variables(&self) -> impl Iterator<Item = &str> {
        let values = self.tools.values().flat_map(|binding| binding.headers.values());
        values.flat_map(|value| variables_in(value))
    }

    /// Builds the transport. A relative path starts at `folder`, which is the wrap file's.
    pub(crate) fn tools(&self, folder: &Path) -> Result<HttpTools> {
        self.bind(folder, environment)
    }

    /// Checks the bindings, with each environment variable taken to be empty.
    pub(crate) fn check(&self, folder: &Path) -> Result<()> {
        self.bind(folder, |_| Some(String::new())).map(drop)
    }

    fn bind(&self, folder: &Path, variable: impl Fn(&str) -> Option<String>) -> Result<HttpTools> {
        let mut tools = HttpTools::builder();
        if let Some(hosts) = &self.allowed_hosts {
            tools = tools.allowed_hosts(hosts);
        }
        for (tool, binding) in &self.tools {
            let mut target = Target::new(&binding.url).allow_addresses(&binding.allow_addresses);
            for (name, value) in &binding.headers {
                let with_context = |cause| invalid(format!("the HTTP tool {tool:?}: its header {name:?} {cause}"));
                target = target.header(name, expand(value, &variable).map_err(with_context)?);
            }
            if binding.allow_http {
                target = target.allow_http();
            }
            if let Some(path) = &binding.roots {
                target = target.roots(read_text(&folder.join(path))?);
            }
            if let Some(bytes) = binding.response_bytes_max {
                target = target.response_bytes_max(bytes);
            }
            if let Some(ms) = binding.timeout_ms {
                target = target.timeout(Duration::from_millis(ms.into()));
            }
            tools = tools.bind(tool, target);
        }
        tools.build()
    }
}

pub(crate) fn environment(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Lists the `NAME` of each `${NAME}`.
pub(crate) fn variables_in(text: &str) -> impl Iterator<Item = &str> {
    text.split("${").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0))
}

/// Replaces each `${NAME}`. The error completes "its header ...", and shows no value.
pub(crate) fn expand(text: &str, variable: impl Fn(&str) -> Option<String>) -> std::result::Result<String, String> {
    let mut parts = text.split("${");
    let mut expanded = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let is_name =
            |name: &str| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let (name, rest) =
            part.split_once('}').filter(|(name, _)| is_name(name)).ok_or("has a stray `${`; write `${NAME}`")?;
        expanded += &variable(name).ok_or_else(|| format!("needs the environment variable {name}; set it"))?;
        expanded += rest;
    }
    Ok(expanded)
}
