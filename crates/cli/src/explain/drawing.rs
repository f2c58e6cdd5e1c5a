//! A neighbourhood as inline SVG: the top edges, the ways from them to what is explained, and a few more.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use anyhow::Result;
use maud::{Markup, html};
use nhop_formats::Asked;
use nhop_graph::{NodeId, UserEdge};

use super::{layout, words};
use crate::answers::{Explained, Opened};
use crate::html::{colour, shortened};

/// The colours of an edge, by number.
pub const FOR: usize = 0;
pub const AGAINST: usize = 1;
const GREY: usize = 6;
/// The most top edges that are drawn; and up to how many edges the picture is filled.
const MOST: usize = 100;
const FILLED: usize = 30;
/// A neighbourhood of at most so many edges is drawn whole.
const SMALL: usize = 80;
const SIZE: f64 = 600.0;
const MARGIN: f64 = 45.0;

fn ends(edge: &UserEdge) -> [NodeId; 2] {
    [edge.link.source, edge.link.destination]
}

/// The places in `edges` of those to draw. The first `top` are among them, each with a shortest way to one of `roots`.
fn chosen(edges: &[(UserEdge, f32)], roots: &[NodeId], top: usize) -> BTreeSet<usize> {
    let mut at_node = BTreeMap::<_, Vec<_>>::new();
    for (place, (edge, _)) in edges.iter().enumerate() {
        let [from, to] = ends(edge);
        [(from, to), (to, from)]
            .into_iter()
            .for_each(|(one, other)| at_node.entry(one).or_default().push((place, other)));
    }
    let (mut ways, mut rim) = (
        BTreeMap::from_iter(roots.iter().map(|&root| (root, None))),
        VecDeque::from_iter(roots.iter().copied()),
    );
    while let Some(node) = rim.pop_front() {
        for &(place, other) in at_node.get(&node).into_iter().flatten() {
            ways.entry(other).or_insert_with(|| {
                rim.push_back(other);
                Some((place, node))
            });
        }
    }
    let (mut drawn, mut nodes) = (BTreeSet::new(), BTreeSet::from_iter(roots.iter().copied()));
    for (place, (edge, _)) in edges.iter().enumerate() {
        if place >= top && drawn.len() >= FILLED && edges.len() > SMALL {
            break;
        }
        drawn.insert(place);
        for mut node in ends(edge) {
            while let (true, Some(&Some((place, nearer)))) = (nodes.insert(node), ways.get(&node)) {
                drawn.insert(place);
                node = nearer;
            }
        }
    }
    drawn
}

pub fn draw(opened: &Opened, asked: &Asked, explained: &Explained, top: usize) -> Result<Markup> {
    let (edges, top, is_graph) =
        (&explained.found.edges, top.min(MOST), opened.data.graph_set().is_some());
    let roots = if is_graph { &[] } else { &explained.nodes[..] };
    let drawn = chosen(edges, roots, top);
    let nodes = Vec::from_iter(BTreeSet::from_iter(
        drawn.iter().flat_map(|&at| ends(&edges[at].0)).chain(roots.iter().copied()),
    ));
    let number = |node: NodeId| nodes.partition_point(|&other| other < node);
    let points = layout::place(
        nodes.len(),
        &Vec::from_iter(drawn.iter().map(|&at| ends(&edges[at].0).map(number))),
    );
    let point = |node| points[number(node)].map(|share| MARGIN + (SIZE - 2.0 * MARGIN) * share);
    let largest = f64::from(edges.first().map_or(1.0, |edge| edge.1.abs().max(f32::MIN_POSITIVE)));
    let (mut lines, mut repeats) = (Vec::new(), BTreeMap::<_, f64>::new());
    for &at in &drawn {
        let ((edge, effect), is_top) = (edges[at], at < top);
        let [low, high] = [
            edge.link.source.min(edge.link.destination),
            edge.link.source.max(edge.link.destination),
        ];
        // Further edges between the same nodes bend ever more, to either side.
        let repeat = *repeats.entry((low, high)).and_modify(|count| *count += 1.0).or_default();
        let ([x, y], [u, v], bend) =
            (point(low), point(high), (repeat / 2.0).ceil().min(5.0) * (0.5 - repeat % 2.0) * 0.35);
        let path = match low == high {
            true => format!("M{x:.1} {y:.1}c-25 -35 25 -35 0 0"),
            false => format!(
                "M{x:.1} {y:.1}Q{:.1} {:.1} {u:.1} {v:.1}",
                (x + u) / 2.0 + bend * (v - y),
                (y + v) / 2.0 - bend * (u - x)
            ),
        };
        let width = if is_top { 1.5 + 7.0 * f64::from(effect.abs()) / largest } else { 1.0 };
        let (name, side) = (
            words::edge(&opened.reader.edge_name(asked, edge)?.into()),
            if effect < 0.0 { AGAINST } else { FOR },
        );
        lines.push(html! {
            path d=(path) fill="none" stroke=(colour(if is_top { side } else { GREY })) stroke-width=(format!("{width:.1}"))
                stroke-dasharray=[(is_top && side == AGAINST).then_some("9 4")] { title { (name) ": " (format!("{effect:+.3}")) } }
        });
    }
    let dot = |&node: &NodeId| {
        let (([x, y], (id, node_type)), is_root) =
            ((point(node), opened.reader.node_name(asked, node)?), roots.contains(&node));
        let name = node_type.map_or(id.clone(), |name| format!("{name} {id}"));
        Ok(html! {
            g transform=(format!("translate({x:.1} {y:.1})")) {
                title { (name) }
                circle.node.root[is_root] r=(if is_root { 9 } else { 5 }) {}
                text.label.root[is_root] y=(if is_root { -14 } else { -9 }) text-anchor="middle" { (shortened(&name, 18)) }
            }
        })
    };
    let dots = nodes.iter().map(dot).collect::<Result<Vec<_>>>()?;
    Ok(html! {
        svg viewBox={ "0 0 " (SIZE) " " (SIZE) } role="img" aria-label="the neighbourhood" {
            @for line in lines.iter().rev() { (line) }
            @for dot in dots { (dot) }
        }
    })
}
