//! `belay prove`

use std::collections::BTreeMap;
use std::mem::take;
use std::path::PathBuf;
use std::time::Duration;

use belay::{Source, Transport};
use belay_guard::Assessment;
use belay_guard::prove::{Lab, Proof, Prover, Scratch, Verdict};
use belay_rmcp_adapter::{Pack, Upstream};

use crate::config::{Config, UpstreamConfig};
use crate::flags::{ConfigFlag, ServerFlags};
use crate::output::{BAD, BOLD, GOOD, Out, Styled, WARNING, plain};
use crate::paths::{absolute, read_named, unwritable};
use crate::result::{Answer, Result, invalid};
use crate::signals::stop_signal;

/// A shorter value, such as `1` or `true`, is not treated as a secret.
const SECRET_BYTES_MIN: usize = 6;

#[derive(clap::Args)]
#[command(after_help = "In the server's arguments and variables, {scratch} stands for a new, empty folder:\n\n  \
                        belay prove --lab-mode --pack filesystem -- COMMAND {scratch}\n\n\
                        Exit codes: 0 proven; 1 a contract is refuted; 2 one is untested, or the input is bad.")]
pub(crate) struct Args {
    /// Confirm that the server is a scratch one, whose data may be changed and lost
    #[arg(long)]
    lab_mode: bool,
    /// A samples file; may be repeated [default: the samples of the packs]
    #[arg(long, value_name = "FILE")]
    samples: Vec<PathBuf>,
    /// Built-in contracts: filesystem, memory or git [default: the wrap file's contracts]
    #[arg(long, value_name = "NAME")]
    pack: Vec<String>,
    /// A contract file; may be repeated [default: the wrap file's contracts]
    #[arg(long, value_name = "FILE")]
    contracts: Vec<PathBuf>,
    /// A folder that file snapshots may read and restore, such as {scratch}; may be repeated
    #[arg(long, value_name = "DIR")]
    root: Vec<PathBuf>,
    /// How many random orders of the samples to try
    #[arg(long, value_name = "N", default_value_t = 5)]
    orders: u16,
    /// The seed of those orders
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// How long the server has to start, and to answer one call
    #[arg(long, value_name = "SECONDS", default_value_t = 30, value_parser = clap::value_parser!(u64).range(1..=3600))]
    timeout: u64,
    /// The folder for the reports
    #[arg(short, long, value_name = "DIR", default_value = "reports")]
    output: PathBuf,
    /// Which of the wrap file's `servers` to prove
    #[arg(long, conflicts_with_all = ["dir", "command", "url", "line"])]
    name: Option<String>,
    #[command(flatten)]
    config: ConfigFlag,
    #[command(flatten)]
    server: ServerFlags,
}

pub(crate) async fn run(args: Args, out: &Out) -> Result {
    if !args.lab_mode {
        return Err(invalid(
            "proving changes the server's data, and a wrong undo destroys some; point it at a scratch server, and say so with --lab-mode",
        ));
    }
    let mut config = Config::default();
    let env = args.server.env.clone();
    match args.server.server()? {
        Some(server) => {
            config.upstream = server;
            config.folder = absolute(".")?;
        }
        None => config = with_one_server(args.config.load()?, args.name.as_deref())?,
    }
    // `--env` may be all that keeps the server away from its real data, so it is never silently ignored.
    if !env.is_empty() && config.upstream.command.is_none() {
        return Err(invalid("--env is for a server that is a command, and the wrap file has none; leave it out"));
    }
    config.upstream.env.extend(env);
    if !(args.pack.is_empty() && args.contracts.is_empty()) {
        config.packs = args.pack;
        config.contracts = args.contracts.iter().map(absolute).collect::<Result<_>>()?;
    }
    if !args.root.is_empty() {
        let whole = |root: PathBuf| if root.starts_with("{scratch}") { Ok(root) } else { absolute(root) };
        config.file_roots = args.root.into_iter().map(whole).collect::<Result<_>>()?;
    }
    let prover = prover(&config, &args.samples)?.orders(args.orders).seed(args.seed);
    let prover = prover.timeout(Duration::from_secs(args.timeout));
    config.check_http_tools()?;
    std::fs::create_dir_all(&args.output).map_err(|error| unwritable(&args.output, &error))?;

    let stopped = stop_signal()?;
    let busy = out.busy("proving");
    let mut lab = ServerLab { config: &config, running: None };
    let proof = tokio::select! {
        proof = prover.run(&mut lab) => Ok(proof),
        () = stopped => Err(invalid("the proof was interrupted, and its last calls may not be undone; reset the server's data")),
    };
    lab.close().await;
    drop(busy);
    let proof = proof?;

    let server = config.upstream.command.as_deref().or(config.upstream.url.as_deref()).unwrap_or("http-tools");
    // A report names one contract file, so it gets the first.
    let packs = config.packs.iter().map(|pack| format!("packs/{pack}.yaml").into());
    let file = config.contracts.iter().map(|path| config.resolve(path)).chain(packs).next().unwrap_or_default();
    let saved = proof.save(&args.output, server, &file)?;
    out.either(&saved.report, || {
        describe(&proof, out);
        out.line(format_args!("The reports are in {}.", plain(saved.directory.display())));
    });
    match proof.assessment() {
        Assessment::Pass => Ok(Answer::Yes),
        Assessment::Fail => Ok(Answer::No),
        _ => Err(invalid("not all is proven; each untested contract is listed with its reason")),
    }
}

/// Makes the chosen server the config's `upstream`, since samples are written for the bare names of one server's tools.
fn with_one_server(config: Config, name: Option<&str>) -> Result<Config> {
    let server = config.server(name)?;
    if server.name.is_none() {
        return Ok(config);
    }
    let fill_all = |settings: &BTreeMap<String, String>| -> Result<BTreeMap<_, _>> {
        settings.iter().map(|(name, value)| Ok((name.clone(), server.fill(value, &format!("`{name}`"))?))).collect()
    };
    let mut upstream = UpstreamConfig {
        args: server.args()?,
        url: server.upstream.url.as_ref().map(|url| server.fill(url, "the `url`")).transpose()?,
        env: fill_all(&server.upstream.env)?,
        headers: fill_all(&server.upstream.headers)?,
        ..server.upstream.clone()
    };
    let contracts = take(&mut upstream.contracts);
    let packs = take(&mut upstream.packs);
    let file_roots = take(&mut upstream.file_roots);
    Ok(Config { upstream, contracts, packs, file_roots, ..config })
}

fn prover(config: &Config, samples: &[PathBuf]) -> Result<Prover> {
    let contracts = config.unnamed().contracts()?;
    let packs = config.unnamed().packs()?;
    if contracts.tools().len() == 0 {
        return Err(invalid("there are no contracts to prove; name them with --pack or --contracts"));
    }
    let files = samples.iter().map(|path| read_named(path)).collect::<Result<Vec<_>>>()?;
    let sources: Vec<_> = if !files.is_empty() {
        files.iter().map(|(name, bytes)| Source::new(name, bytes)).collect()
    } else if !packs.is_empty() {
        packs.iter().map(Pack::samples).collect()
    } else {
        return Err(invalid("only packs come with samples; name a file of them with --samples"));
    };
    Ok(Prover::new(contracts, sources)?.secrets(secrets(config)))
}

/// Any value of a header or a variable may be a credential, and a server may echo the token of `Bearer TOKEN`.
fn secrets(config: &Config) -> Vec<String> {
    let given = config.upstream.env.values().chain(config.upstream.headers.values()).cloned();
    let values = given.chain(config.http.variables().filter_map(|name| std::env::var(name).ok()));
    let with_token = |value: String| [value.rsplit(' ').next().unwrap_or_default().to_owned(), value];
    let mut secrets: Vec<_> = values.flat_map(with_token).filter(|value| value.len() >= SECRET_BYTES_MIN).collect();
    let UpstreamConfig { args, url, env, .. } = &config.upstream;
    secrets.extend(Prover::credentials_in(&Vec::from_iter(args.iter().chain(url).chain(env.values()).cloned())));
    secrets
}

fn describe(proof: &Proof, out: &Out) {
    let width = proof.contracts().iter().map(|judged| judged.tool().chars().count()).max().unwrap_or_default();
    let mut counts = Vec::new();
    for (verdict, style) in [(Verdict::Proven, GOOD), (Verdict::Untested, WARNING), (Verdict::Refuted, BAD)] {
        let judged: Vec<_> = proof.contracts().iter().filter(|judged| judged.verdict() == verdict).collect();
        for judged in &judged {
            let tool = Styled(BOLD, judged.tool());
            let said = judged.to_string().replace('\n', "\n          ");
            out.line(format_args!("{:<9} {tool:<width$}  {said}", Styled(style, verdict)));
        }
        counts.push(format!("{} {verdict}", judged.len()));
    }
    let assessment = proof.assessment().to_string().replace('_', " ");
    out.line(format_args!("\n{}: {}.", Styled(BOLD, assessment), counts.join(", ")));
}

/// Starts the server of a config in each scratch folder. The config's ledger, policy and `sql_db` go unused.
struct ServerLab<'a> {
    config: &'a Config,
    running: Option<Upstream>,
}

#[belay::async_trait]
impl Lab for ServerLab<'_> {
    async fn open(&mut self, scratch: &Scratch) -> Result<Vec<Box<dyn Transport>>> {
        let Config { upstream, folder, packs, file_roots, db, http, servers, .. } = self.config;
        let fill = |path: &PathBuf| path.to_str().map_or_else(|| path.clone(), |path| scratch.fill(path).into());
        let own = upstream.env.iter().map(|(name, value)| (name.clone(), scratch.fill(value)));
        let config = Config {
            upstream: UpstreamConfig {
                args: upstream.args.iter().map(|arg| scratch.fill(arg)).collect(),
                // The scene's variables come last and win, so that a pack can keep a server away from its real data.
                env: own.chain(scratch.env().filter(|_| upstream.command.is_some())).collect(),
                cwd: upstream.cwd.as_ref().map(fill),
                ..upstream.clone()
            },
            file_roots: file_roots.iter().map(fill).collect(),
            folder: folder.clone(),
            packs: packs.clone(),
            // These three say which credentials the server must not inherit.
            db: db.clone(),
            http: http.clone(),
            servers: servers.clone(),
            ..Config::default()
        };
        if config.has_upstream() {
            self.running = Some(config.unnamed().upstream_builder()?.connect().await?);
        }
        let mut transports: Vec<Box<dyn Transport>> = vec![Box::new(config.http.tools(&config.folder)?)];
        if let Some(upstream) = &self.running {
            transports.push(Box::new(upstream.clone()));
        }
        transports.extend(config.unnamed().files_for_agent(self.running.as_ref()).await?);
        Ok(transports)
    }

    async fn close(&mut self) {
        if let Some(upstream) = self.running.take() {
            upstream.close().await;
        }
    }
}
