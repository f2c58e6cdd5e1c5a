//! A data set's edges together with new ones.

use nhop_graph::{EdgeList, Edges, Features, Graph};

use super::Growth;
use crate::build::edges::PART;
use crate::error::listed;
use crate::{FormatError, Result};

#[derive(Default)]
struct Part {
    ends: [Vec<u32>; 2],
    weights: Vec<f32>,
    relations: Vec<u16>,
    features: Vec<f32>,
}

fn feature_count(graph: &Graph) -> usize {
    graph.edge_features().map_or(0, Features::width)
}

impl Growth<'_> {
    /// The data set's graph with the edges of `new`. Reverse relations are left out, to be added to the whole.
    pub fn graph(&self, new: &Graph) -> Result<Graph> {
        let (stored, fitted) = (self.data.graph(), self.import.fitted.as_ref());
        let relations = fitted.map_or(&[][..], |fitted| &fitted.relations);
        let has_new = new.edge_count() > 0;
        if let Some(name) = new.relation_names().iter().find(|name| !relations.contains(name)) {
            let known = if relations.is_empty() { "none".into() } else { listed(relations) };
            let problem = format!("has the relation {}, but the data has {known}", listed(&[name]));
            let remedy = "name the file's as NAME=FILE, or for a new one import all tables again";
            return Err(FormatError::table(self.import.path(), problem, remedy));
        }
        for (flag, in_stored, in_new) in [
            ("--weight", stored.weights().is_some().into(), new.weights().is_some().into()),
            ("--relation", (!relations.is_empty()).into(), new.relations().is_some().into()),
            ("--edge-features", feature_count(stored), feature_count(new)),
        ] {
            if has_new && in_stored != in_new {
                let problem = format!(
                    "gives each edge {in_new} values for {flag}, but the data has {in_stored}"
                );
                return Err(FormatError::table(
                    self.import.path(),
                    problem,
                    "name the same columns",
                ));
            }
        }
        let (mut list, mut part) = (EdgeList::new(self.import.undirected), Part::default());
        let mut flush = |part: &mut Part| {
            let Part { ends, weights, relations: numbers, features } = std::mem::take(part);
            list.add(&[Edges::new(&ends[0], &ends[1])
                .weights(stored.weights().map(|_| &weights[..]))
                .relations((!relations.is_empty()).then_some(&numbers[..]))
                .features(&features, feature_count(stored))])
        };
        for (graph, is_stored) in [(stored, true), (new, false)] {
            let place = |node| if is_stored { self.place(node) } else { node }.get();
            for node in graph.nodes() {
                let (numbers, weights) = (graph.in_relations(node)?, graph.in_weights(node)?);
                let forward =
                    numbers.partition_point(|&number| usize::from(number) < relations.len().max(1));
                let (sources, first) = (graph.in_neighbors(node)?, graph.in_edges(node)?.start);
                let count = if numbers.is_empty() { sources.len() } else { forward };
                part.ends[0].extend(sources[..count].iter().map(|&source| place(source)));
                part.ends[1].resize(part.ends[0].len(), place(node));
                part.weights.extend(weights.iter().take(count));
                part.relations.extend(&numbers[..forward]);
                part.features.extend(graph.features_of_edges(first..first + count));
                if part.ends[0].len().max(part.features.len()) >= PART {
                    flush(&mut part)?;
                }
            }
        }
        flush(&mut part)?;
        Ok(list.build(self.node_count, relations.into())?)
    }
}
