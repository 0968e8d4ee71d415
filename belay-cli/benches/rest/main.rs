//! What the REST service costs beside a bare handler, and what a flood does to it. All of it is on loopback sockets.
//!
//! `-- rate` and `-- flood` run one part, and `-- flood SECONDS` sets the length of the flood.

mod flood;
mod load;
mod rate;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const CONTRACT: &str = r#"
namespace: bench
name: read
version: 1.0.0
description: Does nothing.
operation_class: read
input_schema: { type: object, required: [value], properties: { value: { type: string } }, additionalProperties: false }
output_schema: { type: object, required: [ok], properties: { ok: { type: boolean } }, additionalProperties: false }
"#;
const POLICY: &str = "access: [{ match: bench.read, roles: [staff], verdict: allow }]";
const RESULT: &str = r#"{"ok":true}"#;

fn main() -> Result<()> {
    let args: Vec<_> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let wants = |part: &str| args.first().is_none_or(|first| first == part);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    if wants("rate") {
        rate::run(&runtime)?;
    }
    if wants("flood") {
        runtime.block_on(flood::run(args.get(1).map_or(Ok(120), |seconds| seconds.parse())?))?;
    }
    Ok(())
}
