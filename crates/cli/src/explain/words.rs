//! An explanation in words, from its JSON, for the terminal and for the page.

use serde_json::Value;

/// A value as text, on one line.
fn plain(value: &Value) -> String {
    value.as_str().map_or(value.to_string(), |text| text.replace(char::is_control, " "))
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(f64::NAN)
}

/// With three digits that count.
fn rounded(value: f64) -> String {
    format!("{value:.*}", (2.0 - value.abs().log10().floor()).clamp(0.0, 6.0) as usize)
}

fn part(object: &Value, key: &str, before: &str) -> String {
    object.get(key).map_or(String::new(), |value| format!("{before}{}", plain(value)))
}

pub fn title(explanation: &Value) -> String {
    let [target, relation, time] = [("target", " → "), ("relation", ", "), ("time", " at ")]
        .map(|(key, before)| part(explanation, key, before));
    let predicted = explanation.get("prediction").map(plain);
    let chance =
        predicted.as_ref().and_then(|class| explanation.get(format!("probability_{class}")));
    let classes = explanation
        .as_object()
        .into_iter()
        .flatten()
        .filter(|entry| entry.0.starts_with("probability_"))
        .count();
    let chance = chance.map(number).map_or(String::new(), |chance| {
        let why =
            if classes == 2 && chance < 0.5 { ", which is past the run's threshold" } else { "" };
        format!(", with probability {chance:.3}{why}")
    });
    let verdict =
        predicted.map_or(String::new(), |predicted| format!(": predicted {predicted}{chance}"));
    format!("{}{target}{relation}{time}{verdict}", plain(&explanation["id"]))
}

/// What is explained, from how much of the graph, and how well.
pub fn remarks(explanation: &Value) -> Vec<String> {
    let Value::Object(all) = explanation else { return Vec::new() };
    let (explained, around, fidelity) = (&all["explained"], &all["neighborhood"], &all["fidelity"]);
    let mut lines = vec![format!(
        "Effects are on {}, which is {}.",
        plain(&explained["quantity"]),
        rounded(number(&explained["value"]))
    )];
    lines.push(match fidelity.is_null() {
        true => "The model reads no edge for it.".into(),
        false => format!(
            "Without the top {} of its {} edges that moves by {}, and without as many random ones by {}.",
            fidelity["edges"], around["edges"], rounded(number(&fidelity["top"])), rounded(number(&fidelity["random"]))
        ),
    });
    if around["hops"] != around["layers"] {
        lines.push(format!(
            "Only {} of the {} hops count here, as the others have too many edges.",
            around["hops"], around["layers"]
        ));
    }
    lines
}

pub fn edge(edge: &Value) -> String {
    let end = |key: &str| {
        edge.get(format!("{key}_type")).map_or(String::new(), |name| plain(name) + " ")
            + &plain(&edge[key])
    };
    format!(
        "{} → {}{}{}",
        end("source"),
        end("target"),
        part(edge, "relation", ", "),
        part(edge, "time", " at ")
    )
}

/// A heading; and each row's name, its importance, and its effect as text.
pub type Table = (&'static str, Vec<(String, f64, String)>);

pub fn tables(explanation: &Value) -> [Table; 2] {
    let column = |column: &Value| {
        column.get("table").map_or(String::new(), |table| plain(table) + ": ")
            + &plain(&column["column"])
    };
    [("Edge", "edges", &edge as &dyn Fn(&Value) -> String), ("Column", "features", &column)].map(
        |(heading, key, name)| {
            let effect =
                |effect: f64| format!("{}{}", if effect < 0.0 { "" } else { "+" }, rounded(effect));
            let rows = explanation[key].as_array().into_iter().flatten();
            (
                heading,
                rows.map(|row| {
                    (name(row), number(&row["importance"]), effect(number(&row["effect"])))
                })
                .collect(),
            )
        },
    )
}

pub fn text(explanation: &Value) -> String {
    let mut lines = [vec![title(explanation)], remarks(explanation)].concat();
    for (heading, rows) in tables(explanation).into_iter().filter(|table| !table.1.is_empty()) {
        lines.push(format!("  Importance     Effect  {heading}"));
        lines.extend(rows.iter().map(|(name, share, effect)| {
            format!("  {:>8.1} %  {effect:>9}  {name}", 100.0 * share)
        }));
    }
    lines.join("\n") + "\n"
}
