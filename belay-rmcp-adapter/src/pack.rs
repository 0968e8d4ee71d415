//! The contracts that ship with Belay, for the official MCP servers.

use belay::{Code, Error, Source};

macro_rules! pack {
    ($name:literal, needs_files: $needs_files:literal) => {
        Pack {
            name: $name,
            file: concat!("packs/", $name, ".yaml"),
            yaml: include_str!(concat!("../packs/", $name, ".yaml")),
            samples_file: concat!("packs/samples/", $name, ".yaml"),
            samples: include_str!(concat!("../packs/samples/", $name, ".yaml")),
            needs_files: $needs_files,
        }
    };
}

const PACKS: [Pack; 3] =
    [pack!("filesystem", needs_files: true), pack!("git", needs_files: false), pack!("memory", needs_files: false)];

/// Contracts for every tool of one MCP server.
///
/// ```
/// use belay::{ContractSet, Limits};
/// use belay_rmcp_adapter::Pack;
///
/// let contracts = ContractSet::from_sources([Pack::named("memory")?.source()], &Limits::default())?;
/// assert!(contracts.tools().any(|tool| tool == "delete_entities"));
/// # Ok::<(), belay::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Pack {
    name: &'static str,
    file: &'static str,
    yaml: &'static str,
    samples_file: &'static str,
    samples: &'static str,
    needs_files: bool,
}

impl Pack {
    /// Finds a pack: `filesystem`, `git` or `memory`.
    ///
    /// # Errors
    /// If no pack has that name. The message lists those that there are.
    pub fn named(name: &str) -> Result<Self, Error> {
        Self::all().find(|pack| pack.name == name).ok_or_else(|| {
            let known = PACKS.map(|pack| pack.name).join("`, `");
            Error::new(Code::InvalidRequest, format!("there is no pack {name:?}; use one of `{known}`"))
        })
    }

    /// Returns every pack, in order of name.
    pub fn all() -> impl ExactSizeIterator<Item = Self> {
        PACKS.into_iter()
    }

    /// Returns the name that it is chosen by.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Returns its contract file, for [`belay::ContractSet::from_sources`].
    pub fn source(&self) -> Source<'static> {
        Source::new(self.file, self.yaml.as_bytes())
    }

    /// Returns the samples with which `belay prove` tests its contracts.
    pub fn samples(&self) -> Source<'static> {
        Source::new(self.samples_file, self.samples.as_bytes())
    }

    /// Says whether its captures and undos need [`belay::Files`], with the server's directories as roots.
    pub fn needs_files(&self) -> bool {
        self.needs_files
    }
}

#[cfg(test)]
mod tests {
    use belay::{ContractSet, Limits};

    use super::*;

    #[test]
    fn packs_load_together() {
        let contracts = ContractSet::from_sources(Pack::all().map(|pack| pack.source()), &Limits::default()).unwrap();
        assert_eq!(contracts.tools().len(), 14 + 12 + 9);
    }

    #[test]
    fn a_pack_needs_files_when_it_calls_them() {
        for pack in Pack::all() {
            assert_eq!(pack.needs_files(), pack.yaml.contains("tool: belay.files."), "{}", pack.name());
        }
    }

    #[test]
    fn an_unknown_name_lists_the_known_ones() {
        let error = Pack::named("files").unwrap_err();
        assert_eq!(error.to_string(), "there is no pack \"files\"; use one of `filesystem`, `git`, `memory`");
    }
}
