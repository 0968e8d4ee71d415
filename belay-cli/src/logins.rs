//! Where the tokens of `belay login` are kept.
//!
//! No wrap file can move them, since an agent may be able to write one. The place depends on the home folder alone,
//! because hosts start the proxy with few other variables.

use std::path::PathBuf;

use belay_rmcp_adapter::{Logins, UpstreamBuilder};

use crate::config::Config;
use crate::flags::quoted;

/// Returns the folder of the tokens, unless this user has no home.
pub(crate) fn folder() -> Option<PathBuf> {
    let home = std::env::home_dir().filter(|home| home.is_absolute())?;
    Some(home.join(".local").join("state").join("belay").join("logins"))
}

impl Config {
    /// Lets a hosted server use the login for its URL. `name` is its key in `servers`, or `None` for `upstream`.
    pub(crate) fn with_logins(&self, builder: UpstreamBuilder, name: Option<&str>) -> UpstreamBuilder {
        let Some(folder) = folder() else { return builder };
        let mut command = "belay login".to_owned();
        if let Some(name) = name {
            command += &format!(" {name}");
        }
        if let Some(path) = &self.path {
            command += &format!(" -c {}", quoted(path));
        }
        builder.logins(Logins::new(folder).with_command(command))
    }
}
