//! The tables and the JSON.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::budget::Case;
use super::log::Figures;

/// Whole numbers as such, and others to two places.
fn number(figure: f64) -> Value {
    let rounded = (figure * 100.0).round() / 100.0;
    if rounded.fract() == 0.0 { json!(rounded as u64) } else { json!(rounded) }
}

pub fn figures(found: &Figures) -> Value {
    let collectives = found.collectives.iter().map(|(kind, &[count, bytes])| {
        json!({ "kind": kind, "count": number(count), "bytes": number(bytes) })
    });
    json!({
        "waits": number(found.waits),
        "paces": number(found.paces),
        "launches": number(found.launches),
        "graphs": number(found.graphs),
        "kernels": number(found.kernels),
        "bytes_to_device": number(found.bytes_to_device),
        "bytes_to_host": number(found.bytes_to_host),
        "allocations": number(found.allocations),
        "narrow_sums": number(found.narrow_sums),
        "waits_in": Value::from_iter(found.waiters.iter().map(|(call, &count)| (call, number(count)))),
        "collectives": Value::from_iter(collectives),
    })
}

pub fn json(case: &Case, found: &Figures) -> Value {
    let (budget, bound) = (case.budget, case.work.bound(case.mode));
    let parts = [
        json!({ "work": case.work.name, "mode": case.mode }),
        figures(found),
        json!({
            "replays": found.graphs >= 1.0,
            "budget": {
                "waits": budget.waits,
                "bytes": budget.bytes,
                "launches": budget.launches,
                "replays": budget.replays,
            },
            "breaches": budget.breaches(found),
            "h100_bound": {
                "device_bytes": number(bound.device_bytes.round()),
                "bus_bytes": number(bound.bus_bytes.round()),
                "operations": number(bound.operations.round()),
                "least_seconds": bound.seconds,
            },
        }),
    ];
    Value::from_iter(parts.iter().filter_map(Value::as_object).flat_map(Clone::clone))
}

/// Prints Markdown whose columns line up. The first `texts` hold text, and the others numbers.
fn print_table(title: &str, header: &str, texts: usize, rows: Vec<Vec<String>>) {
    if rows.is_empty() {
        return;
    }
    let header = Vec::from_iter(header.split('|').map(String::from));
    let width = |column: usize| rows.iter().chain([&header]).map(|row| row[column].len()).max();
    let widths = Vec::from_iter((0..header.len()).filter_map(width));
    let rule = Vec::from_iter(widths.iter().map(|&width| "-".repeat(width)));
    println!("{title}\n");
    for row in [&header, &rule].into_iter().chain(&rows) {
        let cells = row.iter().zip(&widths).enumerate().map(|(column, (cell, &width))| {
            if column < texts { format!("{cell:width$}") } else { format!("{cell:>width$}") }
        });
        println!("| {} |", Vec::from_iter(cells).join(" | "));
    }
    println!();
}

pub fn print(traced: &[(&Case, Figures)]) {
    let text = |figure: f64| number(figure).to_string();
    let row = |case: &Case, cells: &[String]| {
        [&[case.work.name.to_string(), case.mode.into()], cells].concat()
    };
    let counts = traced.iter().map(|(case, found)| {
        let of = |figure: f64, most: u64| format!("{} / {most}", text(figure));
        let cells = [
            of(found.waits, case.budget.waits),
            text(found.paces),
            of(found.bytes().round(), case.budget.bytes),
            of(found.launches, case.budget.launches),
            text(found.graphs),
            text(found.kernels),
        ];
        row(case, &cells)
    });
    print_table(
        "Counted for one steady step or one inference, each before its budget.",
        "Work|Mode|Waits|Paces|Bytes copied|Launches|Graphs|Kernels",
        2,
        counts.collect(),
    );

    let collectives = traced.iter().flat_map(|(case, found)| {
        let kinds = found.collectives.iter();
        kinds.map(|(kind, &[count, bytes])| {
            row(case, &[kind.clone(), text(count), text(bytes.round())])
        })
    });
    print_table("One rank's collectives.", "Work|Mode|Kind|Count|Bytes", 3, collectives.collect());

    let bounds = traced.iter().map(|(case, _)| {
        let least = case.work.bound(case.mode);
        let sizes = [least.device_bytes / 1e6, least.bus_bytes / 1e6, least.operations / 1e9];
        let sizes = sizes.map(|size| format!("{size:.1}"));
        row(case, &[&sizes[..], &[format!("{:.3}", least.seconds * 1e3)]].concat())
    });
    print_table(
        "Bounds, not measurements: for one H100, at the sizes of `products` or of `graph-set`.",
        "Work|Mode|Device MB|Bus MB|GFLOP|At least, ms",
        2,
        bounds.collect(),
    );
}

/// Prints what `nhop doctor --kernels` has reported.
pub fn print_kernels(kernels: &[Value]) -> Result<()> {
    let (mut rows, mut architectures) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for kernel in kernels {
        let architecture = format!("|sm_{}", kernel["architecture"]);
        if !architectures.contains(&architecture) {
            architectures.push(architecture);
        }
        let name = kernel["kernel"].as_str().context("a kernel has no name")?;
        let occupancy = kernel["occupancy"].as_f64().context("a kernel has no occupancy")?;
        let cell = format!("{}, {:3.0} %", kernel["registers"], 100.0 * occupancy);
        let first = || vec![name.to_string(), kernel["shared_bytes"].to_string()];
        rows.entry(name).or_insert_with(first).push(cell);
    }
    print_table(
        "Each kernel's registers by ptxas, and the occupancy that they allow.",
        &format!("Kernel|Shared bytes{}", architectures.concat()),
        1,
        rows.into_values().collect(),
    );
    Ok(())
}
