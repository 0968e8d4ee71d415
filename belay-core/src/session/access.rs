//! What the policy's `access` rules let a session's agent see of an MCP server's resources and prompts.

use super::owner::Owner;
use crate::policy::Grants;

/// Access checks for a proxy that forwards more than tool calls. Belay checks each tool call itself, but never sees a
/// request for a resource or a prompt, so the proxy must ask before it forwards one. These checks record nothing.
/// Without an `access` section in the policy, every `may_` method returns true.
impl Owner {
    /// Says whether the policy has an `access` section. If so, a proxy should refuse a request that it cannot check.
    pub fn limits_access(&self) -> bool {
        self.rules.current().policy.limits_access()
    }

    /// Says whether the agent may list, read, complete and subscribe to the resource or the template with this URI.
    ///
    /// An `allow` holds only for the spelling in its rule. A `deny` also holds for other spellings that servers
    /// commonly accept, such as with another case or percent-encoding.
    pub fn may_read_resource(&self, uri: &str) -> bool {
        self.ask(|grants| grants.may_read_resource(uri))
    }

    /// Says whether the rules could let the agent read any resource at all. If not, the agent should not be told that
    /// the list of resources has changed.
    pub fn may_read_some_resource(&self) -> bool {
        self.ask(|grants| grants.may_read_some_resource())
    }

    /// Says whether the agent may list, get and complete the prompt with this name.
    pub fn may_get_prompt(&self, name: &str) -> bool {
        self.ask(|grants| grants.may_get_prompt(name))
    }

    /// Says whether the rules could let the agent get any prompt at all. If not, the agent should not be told that the
    /// list of prompts has changed.
    pub fn may_get_some_prompt(&self) -> bool {
        self.ask(|grants| grants.may_get_some_prompt())
    }

    /// Says whether the rules let the agent use every tool, whatever its name. If not, the agent must not be shown text
    /// that may name a forbidden tool, such as the server's instructions.
    pub fn may_use_every_tool(&self) -> bool {
        self.ask(|grants| grants.may_use_every_tool())
    }

    fn ask(&self, question: impl FnOnce(Grants<'_>) -> bool) -> bool {
        question(Grants { policy: &self.rules.current().policy, agent: &self.agent })
    }
}
