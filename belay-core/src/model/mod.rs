//! The plain data that passes between Belay and its host: calls, tools, outcomes, verdicts, reports and commits.

pub(crate) mod call;
pub(crate) mod call_error;
pub(crate) mod origin;
pub(crate) mod outcome;
pub(crate) mod report;
pub(crate) mod server;
pub(crate) mod stop;
pub(crate) mod store;
pub(crate) mod tool;
pub(crate) mod verdict;
