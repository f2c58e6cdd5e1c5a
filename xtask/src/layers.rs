//! The check that each crate uses only those that the architecture page lists above it.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::circles;
use crate::workspace::{Workspace, output};

/// The first crate that may use libtorch.
const FIRST_WITH_TORCH: &str = "nhop-torch";

fn check(page: &str, metadata: &Value) -> Result<()> {
    let rows = page
        .lines()
        .skip_while(|line| !line.starts_with("| `crates/`"))
        .skip(2)
        .map_while(|line| line.split('`').nth(1));
    let order = Vec::from_iter(rows.map(|folder| format!("nhop-{folder}")));
    let level = |name: &str| {
        order
            .iter()
            .position(|layer| layer == name)
            .with_context(|| format!("docs/architecture.md does not list {name}"))
    };
    let name = |value: &Value| value["name"].as_str().unwrap_or_default().to_string();
    for package in metadata["packages"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|package| name(package).starts_with("nhop-"))
    {
        let (user, user_level) = (name(package), level(&name(package))?);
        for used in package["dependencies"]
            .as_array()
            .into_iter()
            .flatten()
            .map(name)
            .filter(|used| *used != user)
        {
            let is_allowed = match &*used {
                "tch" | "torch-sys" => user_level >= level(FIRST_WITH_TORCH)?,
                used => !used.starts_with("nhop-") || level(used)? < user_level,
            };
            ensure!(is_allowed, "{user} may not depend on {used}; see docs/architecture.md");
        }
    }
    Ok(())
}

pub fn run(workspace: &Workspace) -> Result<()> {
    let metadata =
        output(workspace.cargo().args(["metadata", "--no-deps", "--format-version", "1"]))?;
    let page = fs::read_to_string(workspace.root.join("docs/architecture.md"))?;
    check(&page, &serde_json::from_str(&metadata)?)?;
    let crates = fs::read_dir(workspace.root.join("crates"))?.flatten().map(|entry| entry.path());
    circles::check(crates.chain([workspace.root.join("xtask")]).map(|folder| folder.join("src")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn a_dependency_on_a_lower_row_is_refused() {
        let page = "| `crates/` |\n|---|\n| `graph` |\n| `torch` |\n";
        let check = |user, used| {
            super::check(
                page,
                &json!({ "packages": [{ "name": user, "dependencies": [{ "name": used }] }] }),
            )
            .is_ok()
        };
        assert!(check("nhop-torch", "nhop-graph") && check("nhop-torch", "tch"));
        assert!(
            !check("nhop-graph", "nhop-torch")
                && !check("nhop-graph", "tch")
                && !check("nhop-new", "serde")
        );
    }
}
