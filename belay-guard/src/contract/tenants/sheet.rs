//! Reads the list of tenants from CSV, as spreadsheets save it.

use std::path::Path;

use csv::{ReaderBuilder, StringRecord, Trim};

use crate::disk;
use crate::error::{Result, invalid};

/// The first four are required.
const COLUMNS: [&str; 7] = ["tenant", "identity", "role", "credential_env", "description", "allow_tools", "deny_tools"];
const REQUIRED: usize = 4;
/// How far down the header may be, below a title.
const PREAMBLE_ROWS_MAX: usize = 20;

pub(super) struct Row {
    pub(super) line: usize,
    pub(super) tenant: String,
    pub(super) identity: String,
    pub(super) role: String,
    pub(super) credential_env: String,
    pub(super) description: String,
    pub(super) allow_tools: Vec<String>,
    pub(super) deny_tools: Vec<String>,
}

pub(super) fn read(path: &Path) -> Result<Vec<Row>> {
    let text = disk::read_text(path)?.replace("\r\n", "\n").replace('\r', "\n");
    let refuse = |line: usize, cause: String| invalid(format!("{}:{line}: {cause}", path.display()));
    // Try each delimiter on each of the first rows, and take the pair that has the most required columns.
    let headers = b",;\t|".iter().flat_map(|delimiter| {
        let candidates = records(&text, *delimiter).take(PREAMBLE_ROWS_MAX);
        candidates.map(|(line, record)| (*delimiter, line, record.iter().map(column_name).collect::<Vec<_>>()))
    });
    let missing = |names: &[String]| {
        Vec::from_iter(COLUMNS.into_iter().take(REQUIRED).filter(|column| !names.iter().any(|name| name == column)))
    };
    let Some((delimiter, header, names)) = headers.min_by_key(|(.., names)| missing(names).len()) else {
        return Err(refuse(1, "the file is empty; check the path".into()));
    };
    if !missing(&names).is_empty() {
        return Err(refuse(header, format!("the header lacks `{}`; add it", missing(&names).join("`, `"))));
    }
    for (at, name) in names.iter().enumerate() {
        // Unknown columns are allowed, but not near misses: a misspelt `deny_tools` would deny nothing.
        match COLUMNS.into_iter().find(|known| strsim::damerau_levenshtein(name, known) <= known.len() / 5) {
            Some(known) if known != name && !names.iter().any(|name| name == known) => {
                return Err(refuse(header, format!("there is no column `{name}`; did you mean `{known}`?")));
            }
            Some(known) if known == name && names[..at].contains(name) => {
                return Err(refuse(header, format!("there are two columns `{name}`; keep one")));
            }
            _ => {}
        }
    }
    let places = COLUMNS.map(|column| names.iter().position(|name| name == column));

    let has_lone_quote = text.matches('"').count() % 2 == 1;
    let mut rows = Vec::new();
    for (line, record) in records(&text, delimiter).filter(|(line, _)| *line > header) {
        if has_lone_quote && record.iter().any(|cell| cell.contains('\n')) {
            return Err(refuse(line, "a quote opens here and is not closed; close it".into()));
        }
        if record.iter().skip(names.len()).any(|cell| !cell.is_empty()) {
            return Err(refuse(line, "this row has more cells than the header; put a list of tools in quotes".into()));
        }
        let cells = places.map(|at| at.and_then(|at| record.get(at)).unwrap_or_default().to_owned());
        if let Some(empty) = cells[..REQUIRED].iter().position(String::is_empty) {
            return Err(refuse(line, format!("`{}` is empty; fill it in, or remove the row", COLUMNS[empty])));
        }
        let [tenant, identity, role, credential_env, description, allowed, denied] = cells;
        let [allow_tools, deny_tools] = [allowed, denied].map(|cell| {
            cell.split([';', ',', '\n']).map(str::trim).filter(|name| !name.is_empty()).map(String::from).collect()
        });
        rows.push(Row { line, tenant, identity, role, credential_env, description, allow_tools, deny_tools });
    }
    if rows.is_empty() { Err(refuse(header, "there is no row below the header; add one".into())) } else { Ok(rows) }
}

/// Returns the rows that are not empty, each with its line. Rows of any length from text cannot fail to parse.
fn records(text: &str, delimiter: u8) -> impl Iterator<Item = (usize, StringRecord)> {
    let mut builder = ReaderBuilder::new();
    let reader =
        builder.delimiter(delimiter).has_headers(false).flexible(true).trim(Trim::All).from_reader(text.as_bytes());
    reader.into_records().flatten().filter(|record| record.iter().any(|cell| !cell.is_empty())).map(move |record| {
        // The reader gives the position where the previous record ended, so blank lines must be added to it.
        let (byte, line) = record.position().map_or((0, 1), |at| (at.byte() as usize, at.line() as usize));
        (line + text.bytes().skip(byte).take_while(|byte| *byte == b'\n').count(), record)
    })
}

fn column_name(cell: &str) -> String {
    cell.to_lowercase().replace([' ', '-', '\u{a0}', '\n'], "_")
}
