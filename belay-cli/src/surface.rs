//! Compares the commands and flags with their list in `api/`, which `scripts/check-api --write` writes.

use clap::{Command, CommandFactory as _};

fn list(command: &Command, path: &str, lines: &mut String) {
    lines.extend([path, "\n"]);
    for arg in command.get_arguments().filter(|arg| !["help", "version", "json"].contains(&arg.get_id().as_str())) {
        let short = arg.get_short().map(|short| format!(", -{short}")).unwrap_or_default();
        let required = if arg.is_required_set() { ", required" } else { "" };
        lines.push_str(&format!("{path} {arg}{short}{required}\n"));
    }
    for inner in command.get_subcommands().filter(|inner| inner.get_name() != "help") {
        list(inner, &format!("{path} {}", inner.get_name()), lines);
    }
}

#[test]
fn the_commands_and_flags_are_as_listed() {
    let mut command = crate::commands::Cli::command();
    let mut lines = String::new();
    command.build();
    list(&command, "belay", &mut lines);
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../api/belay-cli.txt");
    if std::env::var_os("BELAY_WRITE_API").is_some() {
        std::fs::write(path, &lines).unwrap();
    }
    let listed = std::fs::read_to_string(path).unwrap();
    let difference = similar::TextDiff::from_lines(&listed, &lines).unified_diff().to_string();
    assert!(listed == lines, "if this breaks no released script, run `scripts/check-api --write`:\n{difference}");
}
