//! `belay wrap`

use std::fs::OpenOptions;
use std::io::Write as _;
use std::path::{Path, PathBuf};

use belay::json;
use belay_sqlite::SqliteStore;

use crate::config::{self, Config, absolute};
use crate::flags::{ConfigFlag, IdentityFlags, ServerFlags};
use crate::output::{BOLD, Out, Styled, count, plain};
use crate::{Answer, Result, invalid};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Built-in contracts: filesystem, memory or git; may be repeated
    #[arg(long, value_name = "NAME")]
    pack: Vec<String>,
    /// A contract file; may be repeated
    #[arg(long, value_name = "FILE")]
    contracts: Vec<PathBuf>,
    /// A policy file
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// A folder that file snapshots may read and restore; may be repeated
    #[arg(long, value_name = "DIR")]
    root: Vec<PathBuf>,
    /// Tools that may run with no contract, no pause and no undo
    #[arg(long, value_name = "TOOLS", value_delimiter = ',')]
    unsafe_passthrough: Vec<String>,
    /// The ledger [default: belay.db beside the wrap file]
    #[arg(long, value_name = "FILE")]
    db: Option<PathBuf>,
    /// The wrap file to write
    #[arg(short, long, value_name = "FILE", default_value = config::FILE_NAME, alias = "output")]
    out: PathBuf,
    #[command(flatten)]
    identity: IdentityFlags,
    #[command(flatten)]
    server: ServerFlags,
}

pub(crate) async fn run(args: Args, out: &Out) -> Result {
    let (path, here) = (absolute(&args.out)?, absolute(".")?);
    let mut config = Config::default();
    config.folder = config::folder_of(&path)?;
    config.upstream = args
        .server
        .server()?
        .ok_or_else(|| invalid("no server is named; put its command line after `--`, or give --url"))?;
    config.upstream.cwd = Some(here).filter(|here| config.upstream.command.is_some() && *here != config.folder);
    config.contracts = args.contracts.iter().map(absolute).collect::<Result<_>>()?;
    config.file_roots = args.root.iter().map(absolute).collect::<Result<_>>()?;
    config.policy = args.policy.map(absolute).transpose()?;
    config.db = args.db.map_or(Ok(config.db), |db| absolute(config::ledger_path(&db)?))?;
    config.packs = args.pack;
    config.unsafe_passthrough =
        args.unsafe_passthrough.iter().map(|tool| tool.trim().to_owned()).filter(|tool| !tool.is_empty()).collect();
    args.identity.apply(&mut config);
    config.initiated_by.get_or_insert_with(|| "agent".into());
    config.on_behalf_of = config.on_behalf_of.or_else(|| whoami::username().ok());

    // Everything is checked before anything is written.
    let contracts = config.contracts()?;
    config.agent().and(config.policy(None)).and(config.builder(None).map(drop))?;
    config.upstream.command.iter().try_for_each(|command| find_program(command))?;
    let ledger = config.ledger()?;
    std::fs::create_dir_all(&config.folder).map_err(|error| unwritable(&config.folder, &error))?;
    SqliteStore::open(&ledger).await?.close().await?;
    save(&config, &path)?;

    if contracts.tools().len() == 0 {
        out.warn("there are no contracts, so only reads will run; add --pack or --contracts, or start from `belay draft-contracts`");
    }
    let exposed = |root: &&PathBuf| [&path, &ledger].into_iter().any(|file| is_inside(file, root));
    if let Some(root) = config.roots()?.iter().find(exposed) {
        out.warn(format!(
            "the agent can write to {}, which holds the wrap file or the ledger; keep those elsewhere with -o",
            root.display()
        ));
    }

    let program = std::env::current_exe().unwrap_or_else(|_| "belay".into());
    let name = config.packs.first().map_or("governed", String::as_str);
    let entry = json!({ "mcpServers": { name: { "command": program.to_string_lossy(), "args": ["run", "-c", path.to_string_lossy()] } } });
    let data = json!({ "config": path.to_string_lossy(), "db": ledger.to_string_lossy(), "set_hash": contracts.hash(), "contracts": contracts.tools().len(), "host": entry });
    out.either(&data, || {
        out.line(format_args!(
            "Wrote {}, with {}. The ledger is {}.\n",
            plain(path.display()),
            count(contracts.tools().len(), "contract"),
            plain(ledger.display())
        ));
        out.line(format_args!(
            "{}\n",
            Styled(BOLD, "Paste this into your host's MCP settings, in place of the server's own entry:")
        ));
        out.pretty("", &entry);
        let hint = ConfigFlag { config: args.out }.hint();
        out.line(format_args!(
            "\nLater, `belay show last{0}` shows what the agent did, and `belay rewind last{0}` takes it back.",
            plain(hint)
        ));
    });
    Ok(Answer::Yes)
}

fn find_program(command: &str) -> Result<()> {
    let folders = std::env::var_os("PATH").unwrap_or_default();
    let found = match Path::new(command).components().count() {
        1 => std::env::split_paths(&folders)
            .any(|folder| ["", ".exe", ".cmd"].iter().any(|end| folder.join(format!("{command}{end}")).is_file())),
        _ => Path::new(command).is_file(),
    };
    if found {
        Ok(())
    } else {
        Err(invalid(format!("there is no program {command:?}; install it, or give its full path")))
    }
}

fn is_inside(file: &Path, root: &Path) -> bool {
    file.canonicalize().ok().zip(root.canonicalize().ok()).is_some_and(|(file, root)| file.starts_with(root))
}

/// Only its owner may read the file, since a server's environment may hold secrets.
fn save(config: &Config, path: &Path) -> Result<()> {
    let text = serde_json::to_string_pretty(config)
        .map_err(|error| invalid(format!("a path cannot be written as JSON ({error}); rename it")))?;
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let written =
        options.write(true).create(true).truncate(true).open(path).and_then(|mut file| writeln!(file, "{text}"));
    written.map_err(|error| unwritable(path, &error))
}

pub(super) fn unwritable(path: &Path, error: &std::io::Error) -> belay::Error {
    invalid(format!("{}: it cannot be written ({error}); choose another place with -o", path.display()))
}
