//! The check that every public item and flag of a release is still there, with the same types.
//!
//! `releases/VERSION/api.txt` lists them. An item may have been renamed, if an alias keeps its old name.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use public_api::tokens::Token;
use serde_json::Value;

use crate::commands::{output, run};
use crate::workspace::Workspace;

/// Only rustdoc is allowed unstable options, since build scripts that saw them would be run again.
const RUSTDOC: &str =
    "#!/bin/sh\nRUSTC_BOOTSTRAP=1 exec rustdoc \"$@\" -Z unstable-options --output-format json\n";

#[derive(clap::Args)]
pub struct Args {
    /// Print the items of the checkout in this folder instead, to record a release
    #[arg(long, value_name = "DIR")]
    list: Option<PathBuf>,
    /// The nhop whose flags count; to list another checkout, give that one's [default: build this one's]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

/// An item's words, without the names of parameters and lifetimes, or the modules of the types that it mentions.
fn line<'a>(tokens: impl Iterator<Item = &'a Token>) -> String {
    let (tokens, mut depth, mut line) = (Vec::from_iter(tokens), 0, String::new());
    let mut at = 0;
    while let Some(token) = tokens.get(at) {
        let next = tokens.get(at + 1).map_or("", |next| next.text());
        depth +=
            token.text().matches('(').count() as i32 - token.text().matches(')').count() as i32;
        let is_path = matches!(token, Token::Identifier(_)) && next == "::";
        at += match token {
            Token::Identifier(_) if next == ":" && depth > 0 => 3,
            _ if is_path && token.text().starts_with(char::is_lowercase) => 2,
            Token::Annotation(text) if text.contains("deprecated") => 2,
            Token::Lifetime(name) if name != "'static" => {
                line += "'_";
                1
            }
            _ => {
                line += token.text();
                1
            }
        };
    }
    // Private fields are no one's concern.
    while line.ends_with("_, _)") {
        line.replace_range(line.len() - ", _)".len().., ")");
    }
    line.replace("const fn ", "fn ")
}

fn items(workspace: &Workspace, root: &Path) -> Result<BTreeSet<String>> {
    let (docs, rustdoc) = (workspace.target.join("doc"), workspace.target.join("rustdoc-json"));
    fs::write(&rustdoc, RUSTDOC)?;
    fs::set_permissions(&rustdoc, fs::Permissions::from_mode(0o755))?;
    let mut cargo = workspace.cargo();
    cargo.current_dir(root).env("RUSTDOC", &rustdoc).env("CARGO_TARGET_DIR", &workspace.target);
    run(cargo
        .args(["doc", "--release", "--workspace", "--lib", "--no-deps", "--quiet"])
        .args(["--exclude", "nhop-python"])
        .stdout(std::io::stderr()))?;
    let mut items = BTreeSet::new();
    for folder in fs::read_dir(root.join("crates"))? {
        let folder = folder?;
        let name = folder.file_name().display().to_string();
        // The extension module is no library for Rust.
        if name != "python" && folder.path().join("src/lib.rs").exists() {
            let api =
                public_api::Builder::from_rustdoc_json(docs.join(format!("nhop_{name}.json")));
            let lines = Vec::from_iter(
                api.omit_blanket_impls(true).build()?.items().map(|item| line(item.tokens())),
            );
            let is_kept = |line: &&String| {
                !["Freeze", "Unpin", "UnwindSafe", "Structural", "!"]
                    .iter()
                    .any(|word| line.starts_with("impl") && line.contains(word))
            };
            items.extend(lines.iter().filter(is_kept).map(|line| format!("{name}: {line}")));
        }
    }
    Ok(items)
}

/// Each way to give each flag of what `nhop reference --json` printed.
fn flags(commands: &Value) -> Option<BTreeSet<String>> {
    let mut items = BTreeSet::new();
    for (command, flags) in commands.as_object()? {
        items.insert(format!("nhop {command}"));
        for flag in flags.as_array()? {
            let mut forms = Vec::new();
            if flag["value"].is_null() || flag["is_value_optional"] == true {
                forms.push(String::new());
            }
            forms.extend(flag["value"].is_string().then(|| "=VALUE".into()));
            forms.extend((flag["is_repeated"] == true).then(|| "=VALUE...".into()));
            for choice in flag["choices"].as_array()? {
                forms.push(format!("={}", choice.as_str()?));
            }
            for name in flag["aliases"].as_array()?.iter().chain([&flag["name"]]) {
                let name = name.as_str()?;
                items.extend(forms.iter().map(|form| format!("nhop {command} --{name}{form}")));
            }
        }
    }
    Some(items)
}

/// Whether `item` declares the `kind` of type that is called `name`.
fn declares(item: &str, kind: &str, name: &str) -> bool {
    let rest = item.split_once(&format!("pub {kind} {name}")).map(|(_, rest)| rest);
    rest.is_some_and(|rest| !rest.starts_with(char::is_alphanumeric))
}

/// What a program that was written against `released` would miss in `now`.
fn breaks(released: &str, now: &BTreeSet<String>) -> Vec<String> {
    let aliases = now.iter().filter_map(|item| item.split_once(": pub type ")?.1.split_once(" = "));
    let aliases = BTreeMap::from_iter(aliases.filter(|(old, _)| {
        ["struct", "enum", "trait"]
            .iter()
            .any(|kind| released.lines().any(|item| declares(item, kind, old)))
    }));
    let renamed = |item: &str| {
        let is_gap = |letter: char| !letter.is_alphanumeric() && letter != '_';
        String::from_iter(item.split_inclusive(is_gap).map(|part| {
            let word = part.trim_end_matches(is_gap);
            aliases.get(word).map_or(part.into(), |new| part.replacen(word, new, 1))
        }))
    };
    let released = BTreeSet::from_iter(released.lines().map(renamed));
    let is_new_variant = |item: &&String| {
        let owner = item
            .split_once(": pub ")
            .and_then(|(name, rest)| Some((name, rest.split_once("::")?.0)));
        owner.is_some_and(|(name, owner)| released.contains(&format!("{name}: pub enum {owner}")))
    };
    let added = now
        .difference(&released)
        .filter(is_new_variant)
        .map(|item| format!("added to a closed enum: {item}"));
    released.difference(now).map(|item| format!("gone: {item}")).chain(added).collect()
}

pub fn check(workspace: &Workspace, args: &Args) -> Result<()> {
    let mut now = items(workspace, args.list.as_ref().unwrap_or(&workspace.root))?;
    let binary = workspace.binary(args.binary.as_deref())?;
    let commands = output(Command::new(binary).args(["reference", "--json"]))?;
    now.extend(
        flags(&serde_json::from_str(&commands)?)
            .context("nhop's list of flags has changed its form")?,
    );
    if args.list.is_some() {
        now.iter().for_each(|item| println!("{item}"));
        return Ok(());
    }
    for release in fs::read_dir(workspace.root.join("releases"))? {
        let file = release?.path().join("api.txt");
        let breaks = breaks(&fs::read_to_string(&file)?, &now);
        ensure!(
            breaks.is_empty(),
            "this breaks programs that use {}:\n{}",
            file.display(),
            breaks.join("\n")
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn a_flag_may_gain_names_and_choices_but_loses_none() {
        let flags = |name: &str, aliases: &[&str], choices: &[&str]| {
            let flag =
                json!({ "name": name, "aliases": aliases, "value": "KIND", "choices": choices });
            super::flags(&json!({ "train": [flag] })).unwrap()
        };
        let released = Vec::from_iter(flags("model", &[], &["sage"])).join("\n");
        assert_eq!(super::breaks(&released, &flags("net", &["model"], &["sage", "gat"])), [""; 0]);
        assert_eq!(
            super::breaks(&released, &flags("model", &[], &["gat"])),
            ["gone: nhop train --model=sage"]
        );
        assert_eq!(super::breaks(&released, &flags("net", &[], &["sage"])).len(), 2);
    }

    #[test]
    fn a_renamed_type_needs_an_alias_and_a_closed_enum_stays_as_it_is() {
        let breaks = |now: &[&str]| {
            let now = ["a: pub enum E"].iter().chain(now).map(|item| item.to_string());
            super::breaks("a: pub enum E\na: pub struct Old\na: pub fn Old::f(Old)", &now.collect())
        };
        let renamed = ["a: pub struct New", "a: pub fn New::f(New)", "a: pub type Old = New"];
        assert_eq!(
            breaks(&renamed[..2]),
            ["gone: a: pub fn Old::f(Old)", "gone: a: pub struct Old"]
        );
        assert_eq!(breaks(&renamed), [""; 0]);
        assert_eq!(
            breaks(&["a: pub struct Old", "a: pub fn Old::f(Old)", "a: pub E::V"]),
            ["added to a closed enum: a: pub E::V"]
        );
    }
}
