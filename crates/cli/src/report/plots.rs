//! Plots as inline SVG.

use maud::{Markup, html};
use nhop_train::Breakdown;

use crate::html::{colour, shortened};

/// The classes that a confusion matrix shows.
pub const MAX_CLASSES: usize = 30;

/// Round values, at least `least_step` apart, from below all `values` to above them, each with its label.
fn ticks(values: impl Iterator<Item = f64> + Clone, least_step: f64) -> Vec<(f64, String)> {
    let (low, high) = (values.clone().fold(f64::MAX, f64::min), values.fold(f64::MIN, f64::max));
    let rough = ((high - low) / 5.0).max(least_step).max(high.abs() * 1e-4);
    let power = 10f64.powf(rough.log10().floor());
    let step = [1.0, 2.0, 5.0]
        .map(|factor| factor * power)
        .into_iter()
        .find(|&step| step >= rough)
        .unwrap_or(10.0 * power);
    let (first, digits) = ((low / step).floor() as i64, (-step.log10().floor()).max(0.0) as usize);
    let label = |value: f64| {
        if value.abs() < 1e6 { format!("{value:.digits$}") } else { format!("{value:.2e}") }
    };
    (first..=((high / step).ceil() as i64).max(first + 1))
        .map(|at| (at as f64 * step, label(at as f64 * step)))
        .collect()
}

/// A curve for each of `runs` along `axis`, whose ticks are at least `least_step` apart; nothing if none has a point.
pub fn curves(title: &str, (axis, least_step): (&str, f64), runs: &[Vec<[f64; 2]>]) -> Markup {
    let points = || runs.iter().flatten();
    if points().next().is_none() {
        return html! {};
    }
    let (across, up) = (
        ticks(points().map(|point| point[0]), least_step),
        ticks(points().map(|point| point[1]), 1e-6),
    );
    let share = |ticks: &[(f64, String)], value: f64| {
        (value - ticks[0].0) / (ticks[ticks.len() - 1].0 - ticks[0].0)
    };
    let (x, y) = (
        |value| format!("{:.1}", 60.0 + 400.0 * share(&across, value)),
        |value| format!("{:.1}", 230.0 - 220.0 * share(&up, value)),
    );
    html! {
        figure {
            figcaption { (title) }
            svg viewBox="0 0 480 270" role="img" aria-label=(title) {
                @for (value, label) in &up {
                    line.grid x1="60" x2="460" y1=(y(*value)) y2=(y(*value)) {}
                    text x="54" y=(y(*value)) dy="4" text-anchor="end" { (label) }
                }
                @for (value, label) in &across { text x=(x(*value)) y="248" text-anchor="middle" { (label) } }
                text x="260" y="266" text-anchor="middle" { (axis) }
                @for (index, run) in runs.iter().enumerate() {
                    @let path = String::from_iter(run.iter().map(|point| format!("{},{} ", x(point[0]), y(point[1]))));
                    polyline points=(path) fill="none" stroke=(colour(index)) stroke-width="2" {}
                    @if let Some(last) = run.last() { circle cx=(x(last[0])) cy=(y(last[1])) r="3" fill=(colour(index)) {} }
                }
            }
        }
    }
}

/// A bar for each of `parts`, in seconds, on a scale up to `most`.
pub fn bars(parts: &[(&str, f64)], most: f64, run: usize) -> Markup {
    html! {
        svg viewBox={ "0 0 480 " (24 * parts.len()) } role="img" aria-label="seconds by stage" {
            @for (row, (name, seconds)) in parts.iter().enumerate() {
                @let width = 250.0 * seconds / most.max(f64::MIN_POSITIVE);
                text x="144" y=(24 * row + 15) text-anchor="end" { (name) }
                rect x="150" y=(24 * row + 2) width=(format!("{width:.1}")) height="18" fill=(colour(run)) {}
                text x=(format!("{:.1}", 156.0 + width)) y=(24 * row + 15) { (format!("{seconds:.2} s")) }
            }
        }
    }
}

/// The confusion among `classes`, each with its name. A cell is as dark as its share of its row.
pub fn confusion(breakdown: &Breakdown, classes: &[(usize, String)]) -> Markup {
    let (cell, margin) = (if classes.len() > 12 { 28 } else { 44 }, 120);
    let size = margin + cell * classes.len();
    let short = |name: &str| shortened(name, 14);
    let place = |class: usize| {
        classes.iter().position(|shown| shown.0 == class).map(|at| margin + cell * at)
    };
    html! {
        svg viewBox={ "0 0 " (size) " " (size) } width=(size) role="img" aria-label="confusion matrix" {
            @for (at, (_, name)) in classes.iter().enumerate() {
                @let middle = margin + cell * at + cell / 2 + 4;
                text x=(margin - 6) y=(middle) text-anchor="end" { title { (name) } (short(name)) }
                text transform={ "translate(" (middle) " " (margin - 6) ") rotate(-90)" } { title { (name) } (short(name)) }
            }
            rect.grid x=(margin) y=(margin) width=(size - margin) height=(size - margin) fill="none" {}
            @for &[actual, predicted, count] in &breakdown.confusion {
                @if let Some((y, x)) = place(actual).zip(place(predicted)) {
                    @let share = count as f64 / breakdown.classes.get(actual).map_or(1, |counts| counts[0] + counts[2]).max(1) as f64;
                    rect x=(x) y=(y) width=(cell) height=(cell) fill=(colour(5)) fill-opacity=(format!("{:.2}", 0.08 + 0.8 * share)) {}
                    text x=(x + cell / 2) y=(y + cell / 2 + 4) text-anchor="middle" { (count) }
                }
            }
        }
    }
}
