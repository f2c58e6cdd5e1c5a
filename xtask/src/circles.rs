//! The check that the modules of a folder import one way.
//!
//! A module counts with all those inside it, and a name that is re-exported counts for the module that defines it.
//! A folder's own file is its interface, which its modules may use. Tests are left out.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use petgraph::algo::tarjan_scc;
use petgraph::graphmap::DiGraphMap;
use syn::visit::{self, Visit};
use syn::{Item, UseTree};

type Names = Vec<String>;

#[derive(Default)]
struct Module {
    /// What each name that it imports stands for.
    imports: BTreeMap<String, Names>,
    paths: Vec<Names>,
    children: Names,
}

impl Module {
    fn import(&mut self, tree: &UseTree, mut path: Names) {
        let (name, alias) = match tree {
            UseTree::Path(next) => {
                path.push(next.ident.to_string());
                return self.import(&next.tree, path);
            }
            UseTree::Group(all) => {
                return all.items.iter().for_each(|tree| self.import(tree, path.clone()));
            }
            UseTree::Glob(_) => return self.paths.push(path),
            UseTree::Name(last) => (&last.ident, &last.ident),
            UseTree::Rename(last) => (&last.ident, &last.rename),
        };
        path.push(name.to_string());
        self.imports.insert(alias.to_string(), path.clone());
        self.paths.push(path);
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        match item {
            Item::Use(import) => self.import(&import.tree, Vec::new()),
            Item::Mod(child) if child.content.is_none() => {
                self.children.push(child.ident.to_string())
            }
            Item::Mod(child) if child.ident == "tests" => {}
            _ => visit::visit_item(self, item),
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let names = Vec::from_iter(path.segments.iter().map(|part| part.ident.to_string()));
        self.paths.extend((names.len() > 1).then_some(names));
        visit::visit_path(self, path);
    }
}

/// A crate's modules, by their path from its root.
#[derive(Default)]
struct Crate(BTreeMap<Names, Module>);

impl Crate {
    fn read(&mut self, source: &Path, at: Names) -> Result<()> {
        let stem = at.join("/");
        let files = match at.is_empty() {
            true => ["lib.rs".into(), "main.rs".into()],
            false => [format!("{stem}.rs"), format!("{stem}/mod.rs")],
        };
        let file = files.map(|name| source.join(name)).into_iter().find(|file| file.exists());
        let file = file.with_context(|| format!("{} has no module {stem}", source.display()))?;
        let mut module = Module::default();
        module.visit_file(&syn::parse_file(&fs::read_to_string(file)?)?);
        for child in module.children.clone() {
            self.read(source, [at.clone(), vec![child]].concat())?;
        }
        self.0.insert(at, module);
        Ok(())
    }

    /// The module that defines what `path` means in the module `at`.
    fn home(&self, mut at: Names, path: &[String]) -> Names {
        let Some((name, rest)) = path.split_first() else { return at };
        match (name.as_str(), &self.0[&at]) {
            ("self", _) => {}
            ("crate", _) => at.clear(),
            ("super", _) => drop(at.pop()),
            (_, module) if module.children.contains(name) => at.push(name.clone()),
            (_, module) => {
                let meant = module.imports.get(name).filter(|meant| meant[0] != *name);
                return meant.map_or(at.clone(), |meant| self.home(at, &[meant, rest].concat()));
            }
        }
        self.home(at, rest)
    }

    /// A line for each import that is part of a circle.
    fn circles(&self) -> Vec<String> {
        let mut imports = BTreeMap::new();
        for (user, module) in &self.0 {
            for path in &module.paths {
                let home = self.home(user.clone(), path);
                if let Some(fork) = user.iter().zip(&home).position(|(a, b)| a != b) {
                    let ends = [user, &home].map(|names| names[..=fork].join("::"));
                    imports.entry(ends).or_insert_with(Vec::new).extend(path.last().cloned());
                }
            }
        }
        let graph = DiGraphMap::<_, ()>::from_edges(imports.keys().map(|[a, b]| (&**a, &**b)));
        let circles = tarjan_scc(&graph);
        let lines = imports.iter().filter_map(|([user, home], names)| {
            let has_both = |all: &Vec<&str>| all.contains(&&**user) && all.contains(&&**home);
            circles.iter().any(has_both).then(|| format!("{user} -> {home}: {}", names.join(", ")))
        });
        lines.collect()
    }
}

/// Checks the crate whose sources are in each of `folders`.
pub fn check(folders: impl IntoIterator<Item: AsRef<Path>>) -> Result<()> {
    let mut found = String::new();
    for folder in folders {
        let (mut modules, folder) = (Crate::default(), folder.as_ref());
        modules.read(folder, Vec::new())?;
        let lines = modules.circles().join("\n  ");
        found.extend((!lines.is_empty()).then(|| format!("\n{}\n  {lines}", folder.display())));
    }
    ensure!(found.is_empty(), "modules import each other in a circle:{found}");
    Ok(())
}

#[cfg(test)]
mod tests {
    fn check(files: &[(&str, &str)]) -> Result<(), String> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("b")).unwrap();
        let root = ("lib.rs", "mod a; mod b; pub use a::A; pub use b::C;");
        let common = [root, ("b/mod.rs", "mod c; mod d; pub use self::c::C;"), ("b/d.rs", "")];
        for (name, text) in common.iter().chain(files) {
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        super::check([folder.path()]).map_err(|error| error.to_string())
    }

    #[test]
    fn a_circle_is_found_through_re_exports_and_inside_folders() {
        let uses_c = ("a.rs", "pub struct A(crate::C);");
        assert_eq!(check(&[uses_c, ("b/c.rs", "mod tests { use crate::A; }")]), Ok(()));
        let refusal = check(&[uses_c, ("b/c.rs", "use crate::{A, std};")]).unwrap_err();
        assert!(refusal.ends_with("a -> b: C\n  b -> a: A"), "{refusal}");
        let inner = [("a.rs", ""), ("b/c.rs", "use super::d::D;"), ("b/d.rs", "use super::C;")];
        assert!(check(&inner).unwrap_err().contains("b::c -> b::d: D"));
    }
}
