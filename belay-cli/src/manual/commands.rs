//! The manual's command lines, put to the real parser.

use std::process::Command;

use clap::{CommandFactory as _, Parser as _};

use super::assert_none;
use super::page::{Page, pages};
use crate::Cli;

/// Runs nothing: the commands would install servers and reach databases.
pub(super) fn check_script(script: &str) -> Result<(), String> {
    let bash = Command::new("bash").args(["-n", "-c", script]).output().unwrap();
    if !bash.status.success() {
        return Err(String::from_utf8_lossy(&bash.stderr).into());
    }
    for line in script.replace("\\\n", " ").lines() {
        for (at, _) in line.match_indices("belay ") {
            let (before, command) = line.split_at(at);
            // Elsewhere the word may be the name of a user.
            let has_subcommand = command["belay ".len()..].starts_with(char::is_alphabetic);
            let command = match before.chars().last() {
                None => command,
                Some('(') => command.split(')').next().unwrap(),
                Some(' ') if has_subcommand && !before.contains("# ") => command,
                _ => continue,
            };
            let words = shlex::split(command).ok_or_else(|| format!("cannot split `{command}`"))?;
            let is_operator = |word: &str| word.trim_start_matches('2').starts_with(['|', '&', ';', '<', '>']);
            let words = words.iter().take_while(|word| !is_operator(word));
            Cli::try_parse_from(words).map_err(|error| format!("`{command}`: {error}"))?;
        }
    }
    Ok(())
}

/// A mention may leave arguments out, but its subcommands and flags must exist.
fn check_mention(mention: &str) -> Result<(), String> {
    fn has_flag(command: &clap::Command, flag: &str) -> bool {
        let is_it = |arg: &clap::Arg| {
            let longs = arg.get_long_and_visible_aliases().into_iter().flatten().map(|long| format!("--{long}"));
            longs.chain(arg.get_short().map(|short| format!("-{short}"))).any(|it| it == flag)
        };
        command.get_arguments().any(is_it) || command.get_subcommands().any(|it| has_flag(it, flag))
    }

    let mut cli = Cli::command();
    cli.build();
    let mut command = &cli;
    for word in mention.split([' ', '[', ']', '(', ')']).take_while(|word| *word != "--") {
        if word.starts_with('-') && !has_flag(command, word) {
            return Err(format!("`{mention}`: there is no flag {word}"));
        } else if word.starts_with(char::is_lowercase) && command.has_subcommands() {
            command =
                command.find_subcommand(word).ok_or_else(|| format!("`{mention}`: there is no command {word}"))?;
        }
    }
    Ok(())
}

#[test]
fn every_command_that_is_mentioned_exists() {
    for page in pages() {
        let mentions = page.spans.iter().filter_map(|span| span.strip_prefix("belay "));
        assert_none(mentions.filter_map(|it| check_mention(it).err()).map(|flaw| format!("{}: {flaw}", page.name)));
    }
}

#[test]
fn the_reference_has_every_command_and_no_other() {
    let page = Page::read("docs/cli.md");
    let section = page.text.split("\n## ").find(|section| section.starts_with("Commands")).unwrap();
    let rows: Vec<_> = section.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next()).collect();
    assert_none(rows.iter().filter_map(|row| check_mention(row).err()));

    let cli = Cli::command();
    let names = cli.get_subcommands().map(clap::Command::get_name);
    let missing = names.filter(|name| !rows.iter().any(|row| row.split(' ').next() == Some(name)));
    assert_none(missing.map(|name| format!("docs/cli.md has no row for `{name}`")));
}

#[test]
fn a_wrong_mention_is_found() {
    assert_eq!(check_mention("guard config check FILE [--no-fail]"), Ok(()));
    for mention in ["undo", "guard config test", "rewind SESSION [--hard]", "show -x"] {
        assert!(check_mention(mention).is_err(), "{mention}");
    }
}
