//! Each fenced block is given to whatever reads such text in earnest. One of no known kind fails.

use std::path::{Path, PathBuf};
use std::{env, fs};

use belay::{ContractSet, Policy, Source, Value};
use belay_guard::prove::Prover;
use belay_postgres::PostgresStore;
use belay_sqlite::SqliteStore;
use sqlx::{AssertSqlSafe, Connection as _, PgConnection, SqliteConnection};

use super::assert_none;
use super::commands::check_script;
use super::page::{Page, pages, root};
use crate::config::Config;
use crate::eval::Suite;

type Checked = Result<(), Box<dyn std::error::Error>>;

/// Saves a page's blocks as files, since later ones may build on earlier ones.
struct Folder(tempfile::TempDir);

impl Folder {
    fn save(&self, name: &str, text: &str) -> PathBuf {
        fs::write(self.path(name), text).unwrap();
        self.path(name)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }
}

fn flaws(page: &Page) -> Vec<String> {
    let folder = Folder(tempfile::tempdir().unwrap());
    let check = |language: &str, text: &str| match language {
        "rust" | "rust,test_harness" => check_listed(&page.name),
        "yaml" | "json" => check_file(text, &folder),
        "csv" => check_tenants(page, &folder.save("tenants.csv", text), &folder),
        "toml" => check_dependencies(text),
        "sh" => Ok(check_script(text)?),
        // SQL has tests of its own below, and text is output or a diagram.
        "sql" | "text" => Ok(()),
        _ => Err(format!("no test checks a block of {language:?}; see CONTRIBUTING.md").into()),
    };
    let failed = page.blocks.iter().filter_map(|block| Some((block.line, check(&block.language, &block.text).err()?)));
    failed.map(|(line, flaw)| format!("{}:{line}: {flaw}", page.name)).collect()
}

fn check_listed(page: &str) -> Checked {
    let is_listed = fs::read_to_string(root().join("tests/docs/pages.rs"))?.contains(&format!("\"{page}\""));
    is_listed.then_some(()).ok_or("list this page in tests/docs/pages.rs, so that its Rust is tested".into())
}

fn check_file(text: &str, folder: &Folder) -> Checked {
    let value: Value = serde_saphyr::from_str(text)?;
    let has = |key: &str| value.get(key).or_else(|| value.get(0)?.get(key)).is_some();
    let fits = |name: &str| -> Checked {
        let schema = serde_json::from_slice(&fs::read(root().join(format!("schemas/{name}.schema.json")))?)?;
        Ok(jsonschema::validate(&schema, &value).map_err(|error| error.to_string())?)
    };
    if has("belay_contract") {
        ContractSet::from_yaml(text)?;
        fits("contract")?;
    } else if has("operation_class") {
        ContractSet::from_yaml(text)?;
    } else if has("belay_policy") {
        Policy::from_yaml(text)?;
        fits("policy")?;
    } else if has("belay_wrap") {
        Config::load(&folder.save("belay.wrap.json", text))?.check_http_tools()?;
    } else if has("belay_samples") {
        let packs = ["filesystem", "git", "memory"].map(|name| belay_rmcp_adapter::Pack::named(name).unwrap());
        let contracts = ContractSet::from_sources(packs.iter().map(|pack| pack.source()), &Default::default())?;
        Prover::new(contracts, [Source::new("samples", text.as_bytes())]).map(drop)?;
    } else if has("scenarios") {
        Suite::load(&folder.save("scenarios.yaml", text))?;
    } else if has("identities") {
        belay_guard::Contract::load_with(folder.save("guard.yaml", text), |name| Some(name.to_lowercase()))?;
    } else if has("roles") {
        expand_tenants(&folder.path("tenants.csv"), &folder.save("roles.yaml", text), folder)?;
    } else {
        return Err("this is no whole file of a known kind; give it its `belay_...` key".into());
    }
    Ok(())
}

/// A list of tenants goes with the page's guard contract, and its roles.
fn check_tenants(page: &Page, list: &Path, folder: &Folder) -> Checked {
    let roles = page.blocks.iter().find(|block| block.text.starts_with("roles:")).ok_or("the page has no roles")?;
    expand_tenants(list, &folder.save("roles.yaml", &roles.text), folder)
}

fn expand_tenants(list: &Path, roles: &Path, folder: &Folder) -> Checked {
    let output = tempfile::tempdir()?;
    belay_guard::expand_tenants(&folder.path("guard.yaml"), list, roles, &output.path().join("expanded.yaml"))?;
    Ok(())
}

fn check_dependencies(text: &str) -> Checked {
    for line in text.lines().filter(|line| line.starts_with("belay")) {
        let (package, source) = line.split_once(" = ").ok_or("this is no dependency")?;
        let folder = source.split('"').nth(1).and_then(|path| path.strip_prefix("../belay")).ok_or("give its path")?;
        let manifest = fs::read_to_string(root().join(format!(".{folder}/Cargo.toml")))?;
        if manifest.lines().find(|line| line.starts_with("name = ")) != Some(&format!("name = \"{package}\"")) {
            return Err(format!("{package} is not at that path").into());
        }
    }
    Ok(())
}

#[test]
fn every_block_is_accepted_by_what_reads_it() {
    assert_none(pages().iter().flat_map(flaws));
}

#[test]
fn a_slip_in_any_kind_of_block_is_found() {
    for (name, right, wrong) in [
        ("README.md", "belay rewind last --dry-run", "belay rewind --dry-run"),
        ("README.md", "```sh\nbelay show", "```console\nbelay show"),
        ("README.md", "```toml", "```"),
        ("README.md", "belay-rs = {", "belay = {"),
        ("README.md", "echo 'Buy rope'", "echo 'Buy rope"),
        ("docs/rest.md", "$(belay token ana)", "$(belay token)"),
        ("docs/rest.md", "\"audience\":", "\"audiance\":"),
        ("docs/telemetry.md", "4318 belay serve", "4318 belay serve --otlp"),
        ("docs/contracts.md", "$state.before.title }", "$stat.before.title }"),
        ("docs/migrating.md", "operation_class: mutation", "operation_class: write"),
        ("docs/policy.md", "max_count: 50", "max_cuont: 50"),
        ("docs/approvals.md", "belay_policy: \"0.2\"\n", ""),
        ("docs/http-tools.md", "https://billing.example.com/v1/refund", "https://other.example.com/v1/refund"),
        ("docs/prove.md", "unordered: [", "unorderd: ["),
        ("docs/evaluation.md", "instead: disconnect", "instead: vanish"),
        ("docs/guard.md", "[harbour_desk]", "[harbor_desk]"),
        ("docs/guard.md", "hillside_desk,librarian", "hillside_desk,porter"),
        ("docs/guard.md", "permitted_tools: [loan_show]", "permitted_tools: [loan_hide]"),
        ("docs/errors.md", "## Limits", "```rust\n```"),
    ] {
        let text = Page::read(name).text.replace("\r\n", "\n");
        assert!(text.contains(right), "{name} no longer has {right:?}; plant another slip");
        assert!(!flaws(&Page::parse(name, &text.replace(right, wrong))).is_empty(), "{name}: {wrong}");
    }
}

/// Only PostgreSQL has a schema to name.
fn statements(for_postgres: bool) -> Vec<String> {
    let blocks = pages().into_iter().flat_map(|page| page.blocks).filter(|block| block.language == "sql");
    let texts: Vec<_> = blocks.map(|block| block.text).filter(|sql| sql.contains("belay.") == for_postgres).collect();
    assert!(!texts.is_empty());
    texts
}

#[tokio::test]
async fn the_sql_runs_on_sqlite() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("belay.db");
    SqliteStore::open(&path).await.unwrap().close().await.unwrap();
    let mut connection = SqliteConnection::connect(path.to_str().unwrap()).await.unwrap();
    for sql in statements(false) {
        sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut connection).await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_sql_runs_on_postgres() {
    let server = env::var("BELAY_TEST_POSTGRES_URL").unwrap();
    let schema = format!("manual_{}", std::process::id());
    let mut url = url::Url::parse(&server).unwrap();
    url.query_pairs_mut().append_pair("options", &format!("-csearch_path={schema}"));
    PostgresStore::connect(url.as_str()).await.unwrap().close().await.unwrap();

    let mut connection = PgConnection::connect(&server).await.unwrap();
    let mut run = async |sql: String| sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut connection).await;
    let ran = run(format!("BEGIN; {}", statements(true).concat().replace("belay", &schema))).await;
    run(format!("ROLLBACK; DROP SCHEMA {schema} CASCADE")).await.unwrap();
    ran.unwrap();
}
