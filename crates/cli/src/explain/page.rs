//! The page of `nhop explain --out`.

use maud::{Markup, html};
use serde_json::Value;

use super::drawing::{AGAINST, FOR};
use super::words;
use crate::html;

pub fn section(explanation: &Value, drawing: Markup) -> Markup {
    html! {
        h2 { (words::title(explanation)) }
        p { (words::remarks(explanation).join(" ")) }
        div.plots {
            (drawing)
            div { @for (heading, rows) in words::tables(explanation).into_iter().filter(|table| !table.1.is_empty()) {
                table.ranking {
                    tr { th { (heading) } th { "Importance" } th { "Effect" } }
                    @for (name, share, effect) in rows {
                        tr { td { (name) } (html::share(share, if effect.starts_with('-') { AGAINST } else { FOR })) td { (effect) } }
                    }
                }
            } }
        }
    }
}

pub fn whole(sections: &[Markup]) -> Markup {
    let body = html! {
        h1 { "Why the model predicts this" }
        p {
            "The heavier an edge, the more it mattered. " (html::key(FOR)) "Solid ones speak for the prediction, and "
            (html::key(AGAINST)) "dashed ones against it. Grey ones are a few of the rest. This is what the model relies on, and need not be a cause."
        }
        @for section in sections { (section) }
    };
    html::page("nhop: explanations", body)
}
