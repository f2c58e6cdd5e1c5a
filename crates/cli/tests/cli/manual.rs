//! Every `nhop` command in a page's `sh` blocks runs, on small files of the names that they use.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use libtest_mimic::Trial;

use crate::link_data::{family, tastes};
use crate::served::Served;
use crate::support::{Sandbox, graph_with_seeds, multiplex, rings_and_paths, typed_graph};
use crate::timed_data::timed_tables;

fn commands(page: &Path) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap().replace("\\\n", " ");
    let lines = text
        .split("```sh\n")
        .skip(1)
        .flat_map(|block| block.split("```").next())
        .flat_map(str::lines);
    // The tests of `cluster` run those for several hosts.
    lines
        .filter(|line| line.starts_with("nhop ") && !line.contains("--hosts"))
        .map(String::from)
        .collect()
}

fn table(header: &str, row: impl Fn(u64) -> String) -> String {
    crate::support::table(header, 30, row)
}

/// Each command may take any of these, and each page starts afresh.
fn files() -> Sandbox {
    let edges = |from: &str, to: &str| {
        table("src,dst", |node| {
            format!("{from}{node},{to}{}\n{from}{node},{to}{}", (node + 2) % 30, (node + 4) % 30)
        })
    };
    let nodes = |prefix: &str, label: &str| {
        table(&format!("id,age,{label}"), |node| {
            format!("{prefix}{node},{}.5,{}", node % 7, node % 2)
        })
    };
    let sandbox = [
        ("follows.csv", edges("u", "u")),
        ("follows2.csv", edges("u", "u")),
        ("pairs.csv", edges("u", "u")),
        ("users.csv", nodes("u", "churned")),
        ("users2.csv", nodes("u", "churned")),
        ("new_follows.csv", edges("v", "u")),
        ("new_users.csv", nodes("v", "churned")),
        ("papers.csv", nodes("p", "topic")),
        ("authors.csv", nodes("a", "height")),
        ("writes.csv", edges("a", "p")),
        ("cites.csv", edges("p", "p")),
        ("new_payments.csv", table("src,dst,time,amount", |at| format!("a{at},a1,300,7.5"))),
        ("bonds.csv", table("molecule,src,dst", |graph| format!("m{graph},0,1"))),
        (
            "atoms.csv",
            table("molecule,id,mass", |graph| format!("m{graph},0,1.5\nm{graph},1,{graph}.5")),
        ),
        ("ratings.csv", fs::read_to_string(tastes().path("ratings.csv")).unwrap()),
        ("friends.csv", edges("u", "u")),
        ("triples.csv", fs::read_to_string(family().path("triples.csv")).unwrap()),
        ("queries.csv", "head,relation,tail\ne1,knows,?\n?,parent_of,e2\n".into()),
        ("molecules.csv", table("molecule,toxic", |graph| format!("m{graph},{}", graph % 2))),
    ]
    .into_iter()
    .fold(timed_tables(), |sandbox, (name, text)| sandbox.file(name, text));
    // A folder wins over a public data set of the same name.
    for (name, data) in [
        ("DATA", graph_with_seeds(4)),
        ("SOURCE", graph_with_seeds(4)),
        ("aifb", typed_graph()),
        ("PROTEINS", rings_and_paths()),
    ] {
        data.save(sandbox.path(name)).unwrap();
    }
    assert!(
        Command::new("cp")
            .arg("-r")
            .arg(multiplex().path(""))
            .arg(sandbox.path("multiplex"))
            .status()
            .unwrap()
            .success()
    );
    let programs = Path::new(env!("CARGO_BIN_EXE_nhop")).parent().unwrap().display();
    let path = format!("{programs}:{}", std::env::var("PATH").unwrap());
    sandbox.inheriting(&["HOME", "XDG_CACHE_HOME"]).env("PATH", path)
}

fn run(page: &Path) {
    let sandbox = files();
    for line in commands(page) {
        // Emulated GPUs are slow, so those runs are cut short.
        let shortened = line.replacen(
            " --gpu ",
            " --epochs 1 --fanouts 1,1 --hidden 4 --gpu ",
            usize::from(!line.contains("--num-") && line.starts_with("nhop train")),
        );
        if let Some(flags) = line.strip_prefix("nhop serve ") {
            // Not on a port that may be taken.
            let server = Served::start(&sandbox, flags.split('#').next().unwrap_or_default());
            assert_eq!(server.get("/health").0, 200);
            continue;
        }
        let mut shell = sandbox.confine(Command::new("sh"));
        shell.envs(line.contains("--gpu").then_some(("NHOP_EMULATOR", "gpus=4")));
        let output = shell.args(["-c", &shortened]).output().unwrap();
        assert!(output.status.success(), "{line}\n{}", String::from_utf8_lossy(&output.stderr));
    }
}

pub fn trials() -> Vec<Trial> {
    let root = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../..");
    let pages = fs::read_dir(root.join("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .chain([root.join("README.md")]);
    let trial = |page: PathBuf| {
        Trial::test(
            format!("the commands in {} run", page.file_name().unwrap().display()),
            move || {
                run(&page);
                Ok(())
            },
        )
    };
    pages.filter(|page| !commands(page).is_empty()).map(trial).collect()
}
