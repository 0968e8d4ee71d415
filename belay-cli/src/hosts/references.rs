//! Each host's syntax for variables in its settings.

use std::path::{MAIN_SEPARATOR_STR, Path};

use super::places::{Host, Place, Scope};

/// A part of a value.
pub(super) enum Piece<'a> {
    /// Text as it is written, or a folder that the host would fill in.
    Text(String),
    /// A variable of the host's environment.
    Variable { name: &'a str, default: Option<&'a str>, written: &'a str },
    /// A value that VS Code asks the person for, and keeps.
    Input { id: &'a str, written: &'a str },
}

impl Place {
    /// Splits a value at the references that its host would resolve. The error is why that cannot be done here.
    pub(super) fn pieces<'a>(&self, text: &'a str) -> Result<Vec<Piece<'a>>, String> {
        let mut pieces = Vec::new();
        let mut rest = text;
        while let Some(at) = rest.find('$') {
            let (before, from) = rest.split_at(at);
            let (written, inside) = self.reference_at(from);
            pieces.push(Piece::Text(before.to_owned()));
            pieces.push(match inside {
                Some(inside) => self.piece(written, inside)?,
                None => Piece::Text(written.to_owned()),
            });
            rest = &from[written.len()..];
        }
        pieces.push(Piece::Text(rest.to_owned()));
        Ok(pieces)
    }

    /// Takes a text that starts with `$`. Returns the reference and what it names, or just the `$` if it is none.
    fn reference_at<'a>(&self, text: &'a str) -> (&'a str, Option<&'a str>) {
        if matches!(self.host, Host::ClaudeDesktop | Host::Codex) {
            return ("$", None);
        }
        if let Some((inside, _)) = text.strip_prefix("${").and_then(|rest| rest.split_once('}')) {
            return (&text[..inside.len() + 3], Some(inside));
        }
        let name = text[1..].split(|c| !is_name_character(c)).next().unwrap_or_default();
        if self.host == Host::Gemini && !name.is_empty() { (&text[..=name.len()], Some(name)) } else { ("$", None) }
    }

    fn piece<'a>(&self, written: &'a str, inside: &'a str) -> Result<Piece<'a>, String> {
        if matches!(self.host, Host::ClaudeCode | Host::Gemini) {
            return match inside.split_once(":-") {
                Some((_, default)) if default.contains('$') => Err(unknown()),
                Some((name, default)) => self.variable(name, Some(default), written),
                None => self.variable(inside, None, written),
            };
        }
        match (inside, inside.split_once(':')) {
            (_, Some(("env", name))) => self.variable(name, None, written),
            (_, Some(("input", id))) if self.host == Host::Vscode => Ok(Piece::Input { id, written }),
            ("userHome", _) => Ok(path(&self.home)),
            ("pathSeparator" | "/", _) => Ok(Piece::Text(MAIN_SEPARATOR_STR.to_owned())),
            ("workspaceFolder", _) => Ok(path(self.fixed_project()?)),
            ("workspaceFolderBasename", _) => Ok(path(self.fixed_project()?.file_name().unwrap_or_default())),
            _ => Err(unknown()),
        }
    }

    /// Fills in the variables that name a folder. A rewind needs the same folder, wherever it is run.
    fn variable<'a>(&self, name: &'a str, default: Option<&'a str>, written: &'a str) -> Result<Piece<'a>, String> {
        match name {
            "HOME" | "USERPROFILE" => Ok(path(&self.home)),
            "PWD" | "CLAUDE_PROJECT_DIR" => Ok(path(self.fixed_project()?)),
            _ if is_name(name) => Ok(Piece::Variable { name, default, written }),
            _ => Err(unknown()),
        }
    }

    fn fixed_project(&self) -> Result<&Path, String> {
        if self.scope == Scope::User { Err(per_project()) } else { Ok(&self.project) }
    }
}

fn path(path: impl AsRef<Path>) -> Piece<'static> {
    Piece::Text(path.as_ref().to_string_lossy().into_owned())
}

fn unknown() -> String {
    "it has a `${...}` of a kind that Belay does not know; use an environment variable".to_owned()
}

/// Writes a text so that a wrap file takes none of it for a reference.
pub(super) fn escaped(text: &str) -> String {
    text.replace("${", "$${")
}

/// The reason for a server in the user's settings that works on whichever project is open.
pub(super) fn per_project() -> String {
    "its paths depend on the open project, and an undo needs fixed ones; put it in a project's settings".to_owned()
}

/// Names the variable in which the host hands an input to Belay. No server inherits a `BELAY_*` variable.
pub(super) fn input_variable(id: &str) -> String {
    format!("BELAY_INPUT_{}", id.replace(|c| !is_name_character(c), "_").to_uppercase())
}

pub(super) fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(is_name_character)
}

fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}
