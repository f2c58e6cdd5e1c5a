//! Nodes, edges and features under the names that their user has for them.

use nhop_graph::{Clock, History, NodeId, UserEdge};
use serde_json::{Map, Value};

use super::RequestReader;
use super::draft::Asked;
use crate::Result;
use crate::build::additions::OneHot;
use crate::encoder::Encoder;
use crate::roles::times::time_text;

impl RequestReader {
    /// The position of the type of `node`, which is stored or one of those that `asked` has added; and its id.
    fn locate(&self, asked: &Asked, node: NodeId) -> Result<(usize, String)> {
        let data = &self.0.data;
        Ok(match node.index().checked_sub(data.graph().node_count()) {
            None => (data.type_of(node), data.node_types()[data.type_of(node)].id(node)?.into()),
            Some(new) => {
                asked.new.get_index(new).map_or((0, "?".into()), |new| (new.0, new.2.clone()))
            }
        })
    }

    /// The id of `node`, and its type's name if there are several.
    pub fn node_name(&self, asked: &Asked, node: NodeId) -> Result<(String, Option<&str>)> {
        let (node_type, id) = self.locate(asked, node)?;
        let is_typed = self.0.data.node_types().len() > 1 && node != History::UNKNOWN;
        Ok((id, is_typed.then(|| self.0.type_name(node_type))))
    }

    /// `edge` the way round that its table has it, as far as that is known.
    fn oriented(&self, asked: &Asked, mut edge: UserEdge) -> Result<UserEdge> {
        let (catalog, link) = (&self.0, edge.link);
        let [from, to] = catalog.ends[link.relation as usize];
        let is_written = |link| -> Result<_> {
            let stored = catalog.as_written.as_ref().filter(|graph| {
                edge.link.source.max(edge.link.destination).index() < graph.node_count()
            });
            Ok(asked.links.contains(&link)
                || stored.map(|graph| graph.contains(link)).transpose()? == Some(true))
        };
        let is_turned = match () {
            () if !catalog.is_undirected || edge.event.is_some() => false,
            () if from != to => self.locate(asked, link.source)?.0 != from,
            () => !is_written(link)? && is_written(link.reversed())?,
        };
        edge.link = if is_turned { link.reversed() } else { link };
        Ok(edge)
    }

    /// The `source` and the `target` of `edge`, and whichever of their types, its `relation` and its `time` there are.
    pub fn edge_name(&self, asked: &Asked, edge: UserEdge) -> Result<Map<String, Value>> {
        let (catalog, link, mut name) = (&self.0, self.oriented(asked, edge)?.link, Map::new());
        for (key, node) in [("source", link.source), ("target", link.destination)] {
            let (id, node_type) = self.node_name(asked, node)?;
            name.insert(key.into(), id.into());
            name.extend(node_type.map(|node_type| (format!("{key}_type"), node_type.into())));
        }
        let relation =
            catalog.relation_names().get(link.relation as usize).filter(|_| catalog.ends.len() > 1);
        name.extend(relation.map(|relation| ("relation".into(), relation.clone().into())));
        let time = catalog.data.history().map(History::clock).zip(edge.event.map(|event| event.1));
        let time = time.filter(|&(clock, time)| clock != Clock::Order && time != Clock::ALWAYS);
        name.extend(time.map(|(clock, time)| ("time".into(), time_text(clock, time).into())));
        Ok(name)
    }

    /// The column that a model's `feature` of the nodes of a type was made of, or without a type that of the edges.
    /// Features that came as an array go by their position from 0.
    pub fn column(&self, node_type: Option<usize>, feature: usize) -> String {
        let by_position =
            |feature: usize, columns: &mut dyn Iterator<Item = &(String, Encoder)>| {
                let mut rest = feature;
                for (name, encoder) in columns {
                    match rest.checked_sub(encoder.width()) {
                        Some(further) => rest = further,
                        None => return name.clone(),
                    }
                }
                format!("feature {rest}")
            };
        let Some(node_type) = node_type else {
            return by_position(
                feature,
                &mut self.0.notes.encoding.iter().flat_map(|all| &all.edges),
            );
        };
        let own = self.0.data.node_types()[node_type].features().map_or(0, |table| table.width());
        match self.0.encoders.origin(node_type, own, feature) {
            Ok(_) if self.0.has_degree_features => "(degree)".into(),
            Ok(feature) if !self.0.notes.codes.is_empty() => {
                let column = OneHot::of_features(&self.0.notes.codes, own).columns().nth(feature);
                format!("feature {}", column.unwrap_or(feature))
            }
            Ok(feature) => by_position(
                feature,
                &mut self
                    .0
                    .encoding(node_type)
                    .into_iter()
                    .flat_map(|all| all.tables.iter().flatten()),
            ),
            Err(name) => name,
        }
    }
}
