//! What a session's agent may know of an MCP server, besides its tools. These are for the proxy.

use super::rules::Owner;
use crate::policy::Grants;

#[doc(hidden)]
impl Owner {
    /// Says whether the policy has `access` rules.
    pub fn limits_access(&self) -> bool {
        self.rules.policy.limits_access()
    }

    /// Says whether the agent may list, read, complete and subscribe to a resource or a template.
    pub fn may_read_resource(&self, uri: &str) -> bool {
        self.grants().may_read_resource(uri)
    }

    /// Says whether there can be a resource that the agent may read.
    pub fn may_read_some_resource(&self) -> bool {
        self.grants().may_read_some_resource()
    }

    /// Says whether the agent may list, get and complete a prompt.
    pub fn may_get_prompt(&self, name: &str) -> bool {
        self.grants().may_get_prompt(name)
    }

    /// Says whether there can be a prompt that the agent may get.
    pub fn may_get_some_prompt(&self) -> bool {
        self.grants().may_get_some_prompt()
    }

    /// Says whether the agent may use any tool that there could be. If not, it must not be told
    /// anything that may name the others.
    pub fn may_use_every_tool(&self) -> bool {
        self.grants().may_use_every_tool()
    }

    fn grants(&self) -> Grants<'_> {
        Grants { policy: &self.rules.policy, agent: &self.agent }
    }
}
