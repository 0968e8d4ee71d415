//! `belay guard config`

use std::path::PathBuf;

use belay_guard::HostSnapshot;

use crate::output::{Out, count, plain};
use crate::result::{Answer, Result};

#[derive(clap::Subcommand)]
pub(crate) enum Args {
    /// Record the MCP servers in a host's settings, with their secrets hidden
    Snapshot {
        /// The host's settings: JSON, with comments or not, or TOML
        file: PathBuf,
        /// Where to write the snapshot
        #[arg(short, long, value_name = "FILE", default_value = "baselines/mcp-host-config.json")]
        output: PathBuf,
        /// A label for the host [default: the file's name]
        #[arg(long, value_name = "NAME")]
        host: Option<String>,
    },
    /// Say what has changed since a snapshot
    Check {
        /// The host's settings
        file: PathBuf,
        /// What `snapshot` wrote
        snapshot: PathBuf,
        /// Where to write the difference
        #[arg(short, long, value_name = "FILE", default_value = "host-config-diff.json")]
        output: PathBuf,
        /// Has no effect: labels are not compared
        #[arg(long, value_name = "NAME")]
        host: Option<String>,
        /// Exit 0 even if something has changed
        #[arg(long)]
        no_fail: bool,
    },
}

pub(crate) fn run(args: Args, out: &Out) -> Result {
    let busy = out.busy("Hiding secrets");
    let (bypassing, answer) = match args {
        Args::Snapshot { file, output, host } => {
            let snapshot = HostSnapshot::capture(file, host.as_deref())?;
            snapshot.save(&output)?;
            drop(busy);
            let servers = count(snapshot.servers().len(), "server");
            out.either(&snapshot, || out.line(format_args!("Wrote {}, with {servers}.", plain(output.display()))));
            (snapshot.bypassing_belay().to_vec(), Answer::Yes)
        }
        Args::Check { file, snapshot, output, no_fail, host: _ } => {
            let drift = HostSnapshot::load(snapshot)?.check(file)?;
            drift.save(output)?;
            drop(busy);
            out.json(&drift);
            if !drift.secrets_compared {
                out.warn("this snapshot is of format 1, which cannot show that a secret has changed; take a new one");
            }
            if !drift.permissions_compared {
                out.warn("this snapshot has none of the host's permissions, so they were not compared; take a new one");
            }
            (drift.bypassing_belay, (no_fail || !drift.drift_detected).into())
        }
    };
    if !bypassing.is_empty() {
        let names = bypassing.join("`, `");
        out.warn(format_args!("the host reaches `{names}` without `belay run`; to govern a server, see `belay wrap`"));
    }
    Ok(answer)
}
