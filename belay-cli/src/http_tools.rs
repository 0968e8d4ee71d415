//! The wrap file's `http` section: which URL each tool is bound to.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use belay_http::{HttpTools, Target};
use serde::{Deserialize, Serialize};

use crate::config::{Config, read_text};
use crate::{Result, invalid};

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
        values.flat_map(|value| value.split("${").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0)))
    }
}

impl Config {
    pub(crate) fn http_tools(&self) -> Result<HttpTools> {
        self.bind(environment)
    }

    /// Needs no credentials, which may be set only where the proxy runs.
    pub(crate) fn check_http_tools(&self) -> Result<()> {
        self.bind(|_| Some(String::new())).map(drop)
    }

    fn bind(&self, variable: impl Fn(&str) -> Option<String>) -> Result<HttpTools> {
        let mut tools =
            self.http.allowed_hosts.iter().fold(HttpTools::builder(), |tools, hosts| tools.allowed_hosts(hosts));
        for (tool, binding) in &self.http.tools {
            let mut target = Target::new(&binding.url).allow_addresses(&binding.allow_addresses);
            for (name, value) in &binding.headers {
                let blame = |flaw| invalid(format!("the HTTP tool {tool:?}: its header {name:?} {flaw}"));
                target = target.header(name, expand(value, &variable).map_err(blame)?);
            }
            if binding.allow_http {
                target = target.allow_http();
            }
            if let Some(path) = &binding.roots {
                target = target.roots(read_text(&self.resolve(path))?);
            }
            target = binding.response_bytes_max.into_iter().fold(target, Target::response_bytes_max);
            target =
                binding.timeout_ms.map(|ms| Duration::from_millis(ms.into())).into_iter().fold(target, Target::timeout);
            tools = tools.bind(tool, target);
        }
        tools.build()
    }
}

pub(crate) fn environment(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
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
