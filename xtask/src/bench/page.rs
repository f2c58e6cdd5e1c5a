//! Putting new figures into the manual's tables, and drawing the README's chart from those.

use std::fmt::Write;
use std::fs;
use std::path::Path;

use anyhow::Result;

const ROW_HEIGHT: usize = 26;
const LABEL_WIDTH: f64 = 190.0;
const BAR_WIDTH: f64 = 440.0;

fn name(row: &str) -> Option<&str> {
    row.strip_prefix("| ")?.split(" |").next()
}

/// A row's name, and its graph if the next cell is one.
fn key(row: &str) -> Option<(&str, Option<&str>)> {
    Some((name(row)?, row.split(" | ").nth(1).filter(|cell| cell.starts_with('`'))))
}

/// `page`, with each of `rows` in place of the row of its key. Headings stay, since several tables have the same key there.
fn with_rows(page: &str, rows: &str) -> String {
    let newer = |line| rows.lines().find(|row| key(row).is_some() && key(row) == key(line));
    let is_heading = page.lines().skip(1).map(|next| next.starts_with("|---")).chain([false]);
    let lines = page.lines().zip(is_heading);
    lines
        .flat_map(|(line, is_heading)| [newer(line).filter(|_| !is_heading).unwrap_or(line), "\n"])
        .collect()
}

/// The rows that have a ratio in bold.
fn ratios(page: &str) -> Vec<(&str, f64)> {
    page.lines()
        .filter_map(|row| {
            Some((name(row)?, row.split_once("| **")?.1.split_once("x**")?.0.parse().ok()?))
        })
        .collect()
}

fn chart(ratios: &[(&str, f64)]) -> Result<String> {
    let (unit, height) = (
        BAR_WIDTH / ratios.iter().fold(1.0, |most, row| row.1.max(most)),
        ROW_HEIGHT * ratios.len() + 34,
    );
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='690' height='{height}' font-family='sans-serif' font-size='13' fill='#222'>\n\
         <rect width='100%' height='100%' fill='#fff'/>\n"
    );
    for ((name, ratio), y) in ratios.iter().zip((8..).step_by(ROW_HEIGHT)) {
        let (width, baseline) = (unit * ratio, y + 14);
        writeln!(
            svg,
            "<text x='{}' y='{baseline}' text-anchor='end'>{name}</text>\
             <rect x='{LABEL_WIDTH}' y='{y}' width='{width:.0}' height='18' fill='#2a6fb0'/>\
             <text x='{:.0}' y='{baseline}'>{ratio:.1}x</text>",
            LABEL_WIDTH - 8.0,
            LABEL_WIDTH + width + 6.0,
        )?;
    }
    let (x, y) = (LABEL_WIDTH + unit, height - 8);
    writeln!(
        svg,
        "<path d='M{x:.0} 4V{}' stroke='#d95f02' stroke-width='2'/><text x='{:.0}' y='{y}'>1x: the fastest peer</text>\n</svg>",
        y - 14,
        x - 8.0
    )?;
    Ok(svg)
}

/// Records `rows` in the folder `docs`.
pub fn record(docs: &Path, rows: &str) -> Result<()> {
    let path = docs.join("performance.md");
    let page = with_rows(&fs::read_to_string(&path)?, rows);
    fs::write(docs.join("speed.svg"), chart(&ratios(&page))?)?;
    Ok(fs::write(path, page)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scripts_own_heading_replaces_none_of_the_page() {
        let page = "| Work | ms |\n|---|---|\n| a | 1 |\n";
        let rows = "| Work | MiB |\n|---|---|\n| a | 2 |\n";
        assert_eq!(with_rows(page, rows), "| Work | ms |\n|---|---|\n| a | 2 |\n");
    }

    #[test]
    fn rows_are_replaced_by_name_and_charted_if_bold() {
        let page = with_rows(
            "text\n| a | **1.0x** |\n| a b | **3.0x** |\n| c | 2x |\n| a | `g` | **4.0x** |\n",
            "note\n| a | **2.5x** |\n",
        );
        assert!(page.starts_with("text\n"));
        assert_eq!(ratios(&page), [("a", 2.5), ("a b", 3.0), ("a", 4.0)]);
    }
}
