//! The Rust in the manual, as doctests. `belay-cli/src/manual` checks all else, and that no page is missing here.
//!
//! This is a crate of its own because the manual uses every adapter, and the examples of `belay-rs` should not have to
//! build those.

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {
        $(
            #[cfg(doctest)]
            #[doc = include_str!(concat!("../../", $path))]
            mod $name {}
        )*
    };
}

pages! {
    readme: "README.md",
    approvals: "docs/approvals.md",
    concepts: "docs/concepts.md",
    conformance: "docs/conformance.md",
    contracts: "docs/contracts.md",
    deploys: "docs/deploys.md",
    embedding: "docs/embedding.md",
    events: "docs/events.md",
    files: "docs/files.md",
    http_tools: "docs/http-tools.md",
    login: "docs/login.md",
    mcp: "docs/mcp.md",
    permits: "docs/permits.md",
    prove: "docs/prove.md",
    rest: "docs/rest.md",
    rewind: "docs/rewind.md",
    secrets: "docs/secrets.md",
    servers: "docs/servers.md",
    stores: "docs/stores.md",
    tenants: "docs/tenants.md",
    typed_tools: "docs/typed-tools.md",
}
