//! `belay wrap`

use std::fs::{File, OpenOptions};
use std::io::Write as _;
use std::path::{Path, PathBuf};

use belay::{Value, json};

use super::check::{check_external_tools, check_offline};
use crate::config::{self, Config, UpstreamConfig};
use crate::flags::{ConfigFlag, IdentityFlags, ServerFlags};
use crate::ledger::has_password;
use crate::output::{BOLD, Out, Styled, count, plain};
use crate::paths::{absolute, folder_of, unwritable};
use crate::result::{Answer, Result, invalid};
use crate::survey::Survey;
use crate::wrapped::Wrapped;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Add the server to the wrap file under this name, beside its other servers; its tools become NAME__tool
    #[arg(long)]
    name: Option<String>,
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
    /// The server's own database, where contracts' `sql` is counted: a SQLite file or a postgres:// URL
    #[arg(long, value_name = "DB")]
    sql_db: Option<PathBuf>,
    /// Tools that may run with no contract, no pause and no undo
    #[arg(long, value_name = "TOOLS", value_delimiter = ',')]
    unsafe_passthrough: Vec<String>,
    /// The ledger: a file or a postgres:// URL [default: belay.db beside the wrap file, or a new name if that is taken]
    #[arg(long, value_name = "DB")]
    db: Option<PathBuf>,
    /// The wrap file to write
    #[arg(short, long, value_name = "FILE", default_value = config::FILE_NAME, alias = "output")]
    out: PathBuf,
    /// Do not start the server to try it out
    #[arg(long)]
    no_start: bool,
    /// Replace a wrap file that is for another server, or with --name, another server of that name
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    identity: IdentityFlags,
    #[command(flatten)]
    server: ServerFlags,
}

pub(crate) async fn run(args: Args, out: &Out) -> Result {
    let path = absolute(&args.out)?;
    let folder = folder_of(&path)?;
    let mut server = args
        .server
        .server()?
        .ok_or_else(|| invalid("no server is named; put its command line after `--`, or give --url"))?;
    server.cwd = Some(absolute(".")?).filter(|here| server.command.is_some() && *here != folder);

    let name = args.name.as_deref();
    let mut config = match name {
        Some(name) => with_named_server(&path, name, server, args.force)?,
        None => starting_point(&path, server, args.force)?,
    };
    let inherited = serde_json::to_value(&config).unwrap_or_default();
    let mut given = vec![if name.is_some() { "servers" } else { "upstream" }];
    let (contracts, packs, file_roots) = match name.and_then(|name| config.servers.get_mut(name)) {
        Some(server) => (&mut server.contracts, &mut server.packs, &mut server.file_roots),
        None => (&mut config.contracts, &mut config.packs, &mut config.file_roots),
    };
    if !args.contracts.is_empty() {
        *contracts = args.contracts.iter().map(absolute).collect::<Result<_>>()?;
        given.push("contracts");
    }
    if !args.pack.is_empty() {
        *packs = args.pack;
        given.push("packs");
    }
    if !args.root.is_empty() {
        *file_roots = args.root.iter().map(absolute).collect::<Result<_>>()?;
        given.push("file_roots");
    }
    if let Some(policy) = args.policy {
        config.policy = Some(absolute(policy)?);
        given.push("policy");
    }
    if args.sql_db.is_some() {
        config.set_sql_db(args.sql_db)?;
        given.push("sql_db");
    }
    if !args.unsafe_passthrough.is_empty() {
        let tools = args.unsafe_passthrough.iter().map(|tool| tool.trim().to_owned());
        let tools = tools.filter(|tool| !tool.is_empty());
        match name {
            Some(name) => {
                let prefix = belay::named::qualify(name, "");
                config.unsafe_passthrough.retain(|tool| !tool.starts_with(&prefix));
                config.unsafe_passthrough.extend(tools.map(|tool| belay::named::qualify(name, &tool)));
            }
            None => config.unsafe_passthrough = tools.collect(),
        }
        given.push("unsafe_passthrough");
    }
    if let Some(db) = args.db {
        config.set_ledger(&db)?;
    }
    args.identity.apply(&mut config);
    config.initiated_by.get_or_insert_with(|| "agent".into());
    config.on_behalf_of = config.on_behalf_of.or_else(|| whoami::username().ok());

    // Everything is checked before anything is written.
    config.check_servers()?;
    let contracts = config.contracts()?;
    let policy = config.policy(None)?;
    config.agent()?;
    config.check_parts()?;
    let server = config.server(name)?;
    if let Some(command) = &server.upstream.command {
        find_program(command, &server.working_folder())?;
    }
    let location = config.ledger()?;
    if location.file() == Some(&path) {
        return Err(invalid("the wrap file and the ledger have the same path; change -o or --db"));
    }
    if location.file().is_some_and(|file| !file.exists()) {
        // A new ledger has no contracts of its own, so a flaw can be found without creating it.
        check_offline(&config, &contracts, &policy)?;
    }
    std::fs::create_dir_all(&config.folder).map_err(|error| unwritable(&config.folder, &error))?;
    let ledger = location.open().await?;
    let registry = ledger.registry().await?;
    ledger.close().await?;
    let contracts = registry.contracts(&contracts)?;
    check_offline(&config, &contracts, &policy)?;
    check_external_tools(&config, &contracts)?;

    let survey = if args.no_start { None } else { try_out(server, out).await };
    let mut chosen = None;
    if let Some((name, survey)) = name.zip(survey.as_ref()) {
        chosen = choose_contracts(&mut config, name, survey, out).await?;
    }
    let contracts = registry.contracts(&config.contracts()?)?;
    check_offline(&config, &contracts, &policy)?;
    save(&config, &path)?;

    for name in policy.unconfirmed_names(&contracts).iter().filter(|name| name.is_likely_slip) {
        out.warn(format!("no call will run unless the server has this tool: {}", name.error));
    }
    if contracts.tools().len() == 0 || (name.is_some() && lacks_contracts(config.server(name)?)) {
        let remedy = match survey.and_then(|survey| survey.pack) {
            Some(pack) => format!("add `--pack {}`, which fits this server", pack.name()),
            None => "add --pack or --contracts, or start from `belay draft-contracts`".into(),
        };
        out.warn(format!("there are no contracts, so only reads will run; {remedy}"));
    }
    if has_password(&config.db.to_string_lossy()) {
        out.warn("the wrap file holds the ledger's password; to share the file, move that to ~/.pgpass or PGPASSWORD");
    }
    if config.sql_db.as_ref().is_some_and(|db| has_password(&db.to_string_lossy())) {
        out.warn("the wrap file holds the password of `sql_db`; to share the file, move that to ~/.pgpass");
    }

    let program = std::env::current_exe().unwrap_or_else(|_| "belay".into());
    let key = if config.servers.is_empty() { config.packs.first().map_or("governed", String::as_str) } else { "belay" };
    let entry = json!({ "mcpServers": { key: { "command": program.to_string_lossy(), "args": ["run", "-c", path.to_string_lossy()] } } });
    let data = json!({ "config": path.to_string_lossy(), "db": ledger.to_string(), "set_hash": contracts.hash(), "contracts": contracts.tools().len(), "host": entry });
    out.either(&data, || {
        out.line(format_args!(
            "Wrote {}, with {}. The ledger is {}.\n",
            plain(path.display()),
            count(contracts.tools().len(), "contract"),
            plain(&ledger)
        ));
        if let Some(chosen) = &chosen {
            out.line(format_args!("{}\n", plain(chosen)));
        }
        let kept = kept_keys(&inherited, &given);
        if !kept.is_empty() {
            out.line(format_args!("Kept from the earlier file: {}. To drop one, edit the file.\n", kept.join(", ")));
        }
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

/// Returns the settings that the flags then change: those of the file that is being replaced, as
/// far as they apply to `server`.
fn starting_point(path: &Path, server: UpstreamConfig, force: bool) -> Result<Config> {
    let mut fresh = Config { folder: folder_of(path)?, upstream: server, ..Config::default() };
    fresh.db = unused_ledger(&fresh);
    if !path.exists() {
        return Ok(fresh);
    }
    let name = path.display();
    let mut old = load_earlier(path)?;
    if is_same_server(&old.upstream, &fresh.upstream) {
        update_server(&mut old.upstream, fresh.upstream);
        return Ok(old);
    }
    if !force && !old.has_upstream() && !old.servers.is_empty() {
        return Err(invalid(format!("{name} has servers with names; add this one with --name")));
    }
    if !force {
        return Err(invalid(format!(
            "{name} is for another server, whose sessions are rewound with it; add this one with --name, choose another file with -o, or replace it with --force"
        )));
    }
    // The agent's identity, the policy and `serve` do not depend on the server, so they are kept.
    Ok(Config {
        policy: old.policy,
        initiated_by: old.initiated_by,
        on_behalf_of: old.on_behalf_of,
        roles: old.roles,
        scopes: old.scopes,
        serve: old.serve,
        ..fresh
    })
}

/// Returns the settings of the file, or new ones, with `server` among their `servers`.
fn with_named_server(path: &Path, name: &str, server: UpstreamConfig, force: bool) -> Result<Config> {
    belay::named::check_name(name)?;
    let mut config = Config { folder: folder_of(path)?, ..Config::default() };
    config.db = unused_ledger(&config);
    if path.exists() {
        config = load_earlier(path)?;
    }
    match config.servers.get_mut(name) {
        Some(old) if is_same_server(old, &server) => update_server(old, server),
        Some(_) if !force => {
            return Err(invalid(format!(
                "`{name}` is another server already, whose steps are undone through it; choose another name, or replace it with --force"
            )));
        }
        _ => drop(config.servers.insert(name.to_owned(), server)),
    }
    Ok(config)
}

fn load_earlier(path: &Path) -> Result<Config> {
    let name = path.display();
    Config::load(path).map_err(|_| {
        invalid(format!("{name} exists and is no valid wrap file; remove it, or choose another file with -o"))
    })
}

fn is_same_server(a: &UpstreamConfig, b: &UpstreamConfig) -> bool {
    a.command == b.command && a.args == b.args && a.url == b.url
}

fn update_server(old: &mut UpstreamConfig, new: UpstreamConfig) {
    old.env.extend(new.env);
    old.cwd = new.cwd.or(old.cwd.take());
}

fn lacks_contracts(server: Wrapped<'_>) -> bool {
    server.contracts.is_empty() && server.packs.is_empty()
}

/// Starts the server once, so that a first download is over before a host, which waits far less, starts it. One that
/// does not start here may do so there, with the host's variables, so that is only a warning.
async fn try_out(server: Wrapped<'_>, out: &Out) -> Option<Survey> {
    let needs_tools = server.name.is_some() && lacks_contracts(server);
    if server.upstream.command.is_none() && !needs_tools {
        return None;
    }
    let survey = server.survey(out).await;
    survey.inspect_err(|error| out.warn(format!("the server could not be tried out: {error}"))).ok()
}

/// Gives a named server that has no contracts the pack that fits, and a draft for its other tools. Returns what to tell
/// the person.
async fn choose_contracts(config: &mut Config, name: &str, survey: &Survey, out: &Out) -> Result<Option<String>> {
    if !lacks_contracts(config.server(Some(name))?) {
        return Ok(None);
    }
    let file = PathBuf::from(format!("{name}.contracts.yaml"));
    let path = config.resolve(&file);
    let Some(server) = config.servers.get_mut(name) else { return Ok(None) };
    let mut told = Vec::new();
    if let Some(pack) = survey.pack {
        server.packs.push(pack.name().to_owned());
        told.push(format!("The pack `{}` fits `{name}`.", pack.name()));
    }
    // A file that exists may hold somebody's edits, or another server's undo. It is neither replaced nor used unasked.
    if path.exists() {
        out.warn(format!("no contracts were drafted, since {} exists; name it with --contracts", path.display()));
    } else if let Some(draft) = survey.draft(out).await {
        let written = File::create_new(&path).and_then(|mut file| file.write_all(draft.as_bytes()));
        written.map_err(|error| unwritable(&path, &error))?;
        server.contracts.push(file);
        told.push(format!("Drafted {}. A change waits for a person until you give it an undo there.", path.display()));
    }
    Ok((!told.is_empty()).then(|| told.join(" ")))
}

/// Names the settings that came from the earlier file. The ledger and the agent are left out, since every file has
/// them.
fn kept_keys(inherited: &Value, given: &[&str]) -> Vec<String> {
    let defaults = json!(Config::default());
    let is_worth_naming = |key: &str| !given.contains(&key) && !["db", "initiated_by", "on_behalf_of"].contains(&key);
    let settings = inherited.as_object().into_iter().flatten();
    let kept = settings.filter(|(key, value)| is_worth_naming(key) && defaults.get(key.as_str()) != Some(value));
    kept.map(|(key, _)| format!("`{key}`")).collect()
}

/// Picks a name that no ledger has yet. If two servers shared a ledger, a rewind could send undo calls to the wrong
/// one.
fn unused_ledger(config: &Config) -> PathBuf {
    let mut names =
        std::iter::once(config.db.clone()).chain((2_u32..).map(|number| format!("belay-{number}.db").into()));
    names.find(|name| !config.resolve(name).exists()).unwrap_or_default()
}

fn find_program(command: &str, working_folder: &Path) -> Result<()> {
    let folders = std::env::var_os("PATH").unwrap_or_default();
    let found = match Path::new(command).components().count() {
        1 => std::env::split_paths(&folders)
            .any(|folder| ["", ".exe", ".cmd"].iter().any(|end| is_program(&folder.join(format!("{command}{end}"))))),
        _ => is_program(&working_folder.join(command)),
    };
    if found {
        Ok(())
    } else {
        Err(invalid(format!("there is no program {command:?}; install it, make it executable, or give its full path")))
    }
}

fn is_program(path: &Path) -> bool {
    let Ok(metadata) = path.metadata() else { return false };
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&metadata) & 0o111 == 0 {
        return false;
    }
    metadata.is_file()
}

/// Only its owner may read the file, since a server's environment and the ledger's URL may hold secrets.
fn save(config: &Config, path: &Path) -> Result<()> {
    let text = serde_json::to_string_pretty(config)
        .map_err(|error| invalid(format!("a path cannot be written as JSON ({error}); rename it")))?;
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let written = options.write(true).create(true).truncate(true).open(path).and_then(|mut file| {
        // The mode above holds only for a new file.
        #[cfg(unix)]
        file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
        writeln!(file, "{text}")
    });
    written.map_err(|error| unwritable(path, &error))
}
