//! Requests in the user's own ids and columns, as JSON; and the names under which their answers go back.
//! `docs/serving.md` specifies them.
//!
//! A `catalog` holds what is known of the data. A `draft` takes one request's `nodes` and `edges`, and then its `question`.

mod catalog;
mod draft;
mod edges;
mod names;
mod nodes;
mod question;

use std::path::Path;

use nhop_graph::{Dataset, Graph};
use serde_json::{Map, Value};

use self::catalog::Catalog;
pub use self::draft::Asked;
use self::draft::Draft;
use crate::container::sheet::{Reading, Role, Row, Sheet};
use crate::error::{excerpt, listed};
use crate::{Encoders, FormatError, Result};

const KEYS: [&str; 7] = ["ids", "pairs", "examples", "top_k", "relation", "nodes", "edges"];
const ROWS_PER_ID: usize = 16;

/// Reads requests to a model of some data. After it has indexed the ids, its cost follows the request alone.
///
/// ```
/// use nhop_formats::{Import, RequestReader};
///
/// let folder = tempfile::tempdir()?;
/// let [edges, nodes] = ["edges.csv", "nodes.csv"].map(|name| folder.path().join(name));
/// std::fs::write(&edges, "from,to\nada,bob\n")?;
/// std::fs::write(&nodes, "id,age\nada,36\nbob,41\n")?;
/// let reader = RequestReader::new(&Import::tables([edges]).nodes([nodes]).read()?)?;
///
/// let request = r#"{"ids": ["cy"], "nodes": [{"id": "cy", "age": 29}], "edges": [{"from": "bob", "to": "cy"}]}"#;
/// let asked = reader.read(&serde_json::from_str(request)?)?;
/// assert_eq!(asked.request().edges().len(), 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use]
pub struct RequestReader(Catalog);

impl RequestReader {
    /// A reader for `data`, before any [`Encoders`] have been applied to it.
    pub fn new(data: &Dataset) -> Result<Self> {
        Catalog::new(data).map(Self)
    }

    /// Has new rows go through `encoders` too.
    pub fn encoders(self, encoders: impl Into<Option<Encoders>>) -> Self {
        Self(Catalog { encoders: encoders.into().unwrap_or_default(), ..self.0 })
    }

    /// Says that ids are of the type at position `subject`. The default is the labelled one.
    pub fn subject(self, subject: usize) -> Self {
        Self(Catalog { subject, ..self.0 })
    }

    /// Says that the model predicts links, by default in `relation`. If it `recommends`, it also answers for unknown ids.
    pub fn links(self, relation: Option<u32>, recommends: bool) -> Self {
        Self(Catalog { has_links: true, relation, recommends, ..self.0 })
    }

    /// Says whether the model reads the edges' weights and their features, which new edges must then have. It does by default.
    pub fn reading(self, weights: bool, features: bool) -> Self {
        Self(Catalog { needs_weights: weights, needs_edge_features: features, ..self.0 })
    }

    /// Gives the edges of undirected data as their table has them, so that they can be named that way round.
    pub fn as_written(self, graph: impl Into<Option<Graph>>) -> Self {
        Self(Catalog { as_written: graph.into(), ..self.0 })
    }

    /// Refuses a request that asks about more than `most` things, or for longer lists, or has over 16 times as many new
    /// rows, or asks for over 64 times as many links in all.
    pub fn max_ids(self, most: usize) -> Self {
        Self(Catalog { max_ids: most, ..self.0 })
    }

    /// What `request` asks.
    pub fn read(&self, request: &Map<String, Value>) -> Result<Asked> {
        if let Some(key) = request.keys().find(|key| !KEYS.contains(&key.as_str())) {
            let problem =
                format!("a request has no key `{}`, only {}", excerpt(key), listed(&KEYS));
            return Err(FormatError::Options(problem));
        }
        let rows = ["nodes", "edges"]
            .iter()
            .filter_map(|&key| Some(request.get(key)?.as_array()?.len()))
            .sum::<usize>();
        if let most = self.0.max_ids.saturating_mul(ROWS_PER_ID)
            && rows > most
        {
            let problem = format!(
                "{rows} new rows are more than the limit of {most}; send fewer, or raise --max-ids"
            );
            return Err(FormatError::Options(problem));
        }
        let read = || {
            let mut draft = Draft::new(&self.0, request);
            draft.objects("nodes")?.try_for_each(|row| nodes::add(&mut draft, &row?))?;
            draft.objects("edges")?.try_for_each(|row| edges::add(&mut draft, &row?))?;
            let (question, subjects) = question::read(&mut draft)?;
            draft.finish(question, subjects)
        };
        read().map_err(|mut error| {
            // No flag can help here.
            if let FormatError::Cell { remedy, .. } = &mut error {
                *remedy = "fix it";
            }
            error
        })
    }

    /// The rows of the table at `path`, as a request's `pairs` or `examples`.
    pub fn rows_of(path: &Path) -> Result<Vec<Value>> {
        let sheet = Sheet::open(&[path.into()], &Reading::new(Role::Edges))?;
        sheet.collect(|row: &Row| {
            let cell = |(at, name): (usize, &String)| {
                // Only its file knows whether a comma marks decimals.
                let (text, number) =
                    (row.cell(at).text(), row.number(at).filter(|_| !row.may_group(at)));
                (
                    name.clone(),
                    number.filter(|_| text.contains(',')).map_or(text.into(), Value::from),
                )
            };
            Ok(sheet.names.iter().enumerate().map(cell).collect())
        })
    }
}
