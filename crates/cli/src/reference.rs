//! `docs/reference.md` and the keywords of Python, made from the commands and their flags.

use std::collections::HashSet;

use clap::{Arg, ArgAction, Command};
use serde_json::{Value, json};

/// What the value of `flag` is called, if it takes one.
fn value_name(flag: &Arg) -> Option<&str> {
    flag.get_value_names()
        .filter(|_| flag.get_action().takes_values())
        .map(|names| names[0].as_str())
}

fn help(flag: &Arg) -> String {
    flag.get_long_help().or(flag.get_help()).map(ToString::to_string).unwrap_or_default()
}

fn listed(command: &Command) -> impl Iterator<Item = &Arg> {
    let is_listed =
        |flag: &&Arg| !flag.is_hide_set() && !["help", "json"].contains(&flag.get_id().as_str());
    command.get_arguments().filter(is_listed)
}

/// Each command's flags, as `python/nhop/_flags.py` reads them.
pub fn flags(mut root: Command) -> Value {
    root.build();
    let described = |flag: &Arg| {
        Some(json!({
            "name": flag.get_long()?,
            "aliases": flag.get_visible_aliases().unwrap_or_default(),
            "help": help(flag),
            "value": value_name(flag),
            "choices": Vec::from_iter(flag.get_possible_values().iter().map(|word| word.get_name())),
            "is_repeated": matches!(flag.get_action(), ArgAction::Append),
            "is_value_optional": flag.is_require_equals_set(),
        }))
    };
    let of_command = |command| Value::from_iter(listed(command).filter_map(described));
    root.get_subcommands().map(|command| (command.get_name(), of_command(command))).collect()
}

fn row(flag: &Arg) -> String {
    let value = value_name(flag);
    let name = match (flag.get_long(), value) {
        (Some(long), Some(value)) if flag.is_require_equals_set() => format!("--{long}[={value}]"),
        (Some(long), Some(value)) => format!("--{long} {value}"),
        (Some(long), None) => format!("--{long}"),
        (None, value) => value.unwrap_or_default().into(),
    };
    let aliases =
        flag.get_visible_aliases().into_iter().flatten().map(|alias| format!(", `--{alias}`"));
    let words = Vec::from_iter(
        flag.get_possible_values().iter().map(|word| format!("`{}`", word.get_name())),
    );
    let words = (!words.is_empty() && value != Some("BOOL"))
        .then(|| format!(" One of {}.", words.join(", ")));
    // A cell is one line, and each of the help's paragraphs is a sentence.
    let help = help(flag).trim_end_matches('.').replace("\n\n", ". ");
    let default =
        value.and(flag.get_default_values().first()).filter(|_| !help.contains("[default"));
    let default = default.map(|value| format!(" [default: {}]", value.to_string_lossy()));
    let cells = [
        format!("`{name}`{}", String::from_iter(aliases)),
        format!("{help}{}.{}", default.unwrap_or_default(), words.unwrap_or_default()),
    ];
    format!("| {} |\n", cells.map(|cell| cell.replace('|', "\\|")).join(" | "))
}

/// A table that several commands share is given once, for the first.
pub fn page(mut root: Command) -> String {
    root.build();
    let mut page = String::from(
        "# Reference\n\nEvery command and flag, as `nhop reference` prints them. Each command also takes `--json`, which \
         prints the result as one JSON object. A setting of `nhop train` is also a key in a `--config` file. Where a default \
         goes *by the data*, the run prints what it chose.\n",
    );
    let mut shown = HashSet::new();
    for command in root
        .get_subcommands()
        .filter(|command| !command.is_hide_set() && command.get_name() != "help")
    {
        page += &format!(
            "\n## nhop {}\n\n{}.\n",
            command.get_name(),
            command.get_about().unwrap_or_default()
        );
        let mut shared = Vec::new();
        for group in Vec::from_iter(listed(command))
            .chunk_by(|a, b| a.get_help_heading() == b.get_help_heading())
        {
            let (heading, rows) =
                (group[0].get_help_heading(), String::from_iter(group.iter().copied().map(row)));
            if heading.is_some() && !shown.insert(rows.clone()) {
                shared.extend(
                    heading.map(|heading| {
                        format!("*{}*", heading.split(" (").next().unwrap_or(heading))
                    }),
                );
                continue;
            }
            page.extend(heading.map(|heading| format!("\n### {heading}\n")));
            page += &format!("\n| Flag | Meaning |\n|---|---|\n{rows}");
        }
        page.extend(
            (!shared.is_empty())
                .then(|| format!("\nIt also takes the flags above under {}.\n", shared.join(", "))),
        );
    }
    page.trim_end().into()
}
