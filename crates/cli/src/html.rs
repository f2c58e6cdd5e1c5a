//! What the pages share. None has a script or loads anything, and `maud` escapes all text.

use maud::{DOCTYPE, Markup, PreEscaped, html};

/// Okabe and Ito's colours, which most people can tell apart.
const COLOURS: [&str; 7] =
    ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#8a8a8a"];

pub fn colour(index: usize) -> &'static str {
    COLOURS[index % COLOURS.len()]
}

pub fn key(index: usize) -> Markup {
    html! { span.key style={ "background:" (colour(index)) } {} }
}

/// `text` in at most so many characters.
pub fn shortened(text: &str, most: usize) -> String {
    match text.chars().count() > most {
        true => text.chars().take(most - 1).chain(['…']).collect(),
        false => text.into(),
    }
}

/// A cell with a share of the whole, on a bar as long.
pub fn share(share: f64, index: usize) -> Markup {
    let bar = format!(
        "background: linear-gradient(to right, {}66 {:.1}%, transparent 0)",
        colour(index),
        100.0 * share
    );
    html! { td.share style=(bar) { (format!("{:.1} %", 100.0 * share)) } }
}

pub fn page(title: &str, body: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body { (body) }
        }
    }
}
