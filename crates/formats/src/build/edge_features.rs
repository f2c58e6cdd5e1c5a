//! The features of edges: from the columns that a flag names, and from layouts' arrays.

use nhop_graph::{Clock, Graph, Split};

use super::edges::EdgeSource;
use super::labels::label_text;
use crate::container::array::Table;
use crate::container::array::matrix::Matrix;
use crate::container::sheet::{Role, Row};
use crate::encoder::Encoder;
use crate::error::excerpt;
use crate::roles::edge_files::EdgeFiles;
use crate::roles::edges::EdgeSheet;
use crate::roles::keyed::Keyed;
use crate::roles::kinds::fit;
use crate::roles::times::Survey;
use crate::{FormatError, Import, Result};

const FLAG: &str = "--edge-features";

/// A row of values for each edge, or none.
#[derive(Default)]
pub struct EdgeRows {
    pub values: Vec<f32>,
    pub width: usize,
}

fn check_width(import: &Import, width: usize) -> Result<()> {
    if width <= Graph::MAX_EDGE_FEATURES {
        return Ok(());
    }
    let problem = format!(
        "gives each edge {width} features, more than the limit of {}",
        Graph::MAX_EDGE_FEATURES
    );
    Err(FormatError::table(
        import.path(),
        problem,
        "name fewer in --edge-features, or pass --edge-features none",
    ))
}

impl EdgeRows {
    /// For `edges` edges, these rows with `width` further columns. `fill(edge, row)` is given them as zeros.
    pub fn beside(
        self,
        import: &Import,
        [edges, width]: [usize; 2],
        fill: impl Fn(usize, &mut [f32]),
    ) -> Result<Self> {
        let all = self.width + width;
        check_width(import, all)?;
        let mut values = nhop_shm::zeroed(edges * all).map_err(nhop_graph::GraphError::from)?;
        for (edge, row) in values.chunks_exact_mut(all.max(1)).enumerate() {
            let (earlier, new) = row.split_at_mut(self.width);
            earlier.copy_from_slice(&self.values[edge * self.width..][..self.width]);
            fill(edge, new);
        }
        Ok(Self { values, width: all })
    }

    /// These rows, and then those of `table` as they are.
    pub fn and_numbers(self, import: &Import, table: &Table<f32>) -> Result<Self> {
        let width = table.columns;
        self.beside(import, [table.rows, width], |edge, row| {
            row.copy_from_slice(&table.values[edge * width..][..width])
        })
    }

    /// These rows, and then a one-hot vector for each column of `table`, whose codes count from 0 and are below
    /// that column's `counts`. The last place stands for any other code.
    pub fn and_codes(self, import: &Import, table: &Table<f32>, counts: &[usize]) -> Result<Self> {
        self.beside(import, [table.rows, counts.iter().sum()], |edge, mut row| {
            for (&code, &count) in table.values[edge * table.columns..].iter().zip(counts) {
                row.split_off_mut(..count)
                    .into_iter()
                    .for_each(|part| part[(code as usize).min(count - 1)] = 1.0);
            }
        })
    }
}

/// The columns of `table` that `names` has, with encoders that are fitted on its edges that train.
fn fit_table(
    import: &Import,
    table: EdgeSheet,
    names: Vec<String>,
) -> Result<Vec<(String, Encoder)>> {
    // In time, those that train are the earliest.
    let (time, has_own_split) =
        (table.time, !table.split.is_empty() || !import.test_edges.is_empty());
    let number = |row: &Row| {
        time?
            .read(row, &mut Survey::default())
            .ok()
            .and_then(|stamp| stamp.on(Clock::Dates).or(stamp.on(Clock::Real)))
    };
    let is_example =
        |row: &Row| table.label.is_none_or(|at| !label_text(import, row, at).is_empty());
    let times = (time.is_some() && !has_own_split)
        .then(|| table.sheet.collect(|row| Ok(number(row).filter(|_| is_example(row)))))
        .transpose()?;
    let end = times.and_then(|times| import.last_training_time(times.into_iter().flatten()));
    let trains = |row: &Row| {
        table.split.of(row).is_ok_and(|split| split.is_none_or(|split| split == Split::Train))
            && end.is_none_or(|end| number(row).is_some_and(|time| time <= end))
    };
    let keyed = Keyed::plain(table.sheet, Role::Edges);
    let fitted =
        fit(&Import { columns: names, ignore: Vec::new(), ..import.clone() }, &keyed, trains)?;
    match fitted.iter().find(|(_, encoder)| encoder.width() == 0) {
        Some((name, _)) => {
            let problem =
                format!("has neither numbers nor categories in column `{}`", excerpt(name));
            Err(FormatError::table(
                keyed.sheet.path(),
                problem,
                "leave it out of --edge-features, or name it in --categorical too",
            ))
        }
        None => Ok(fitted),
    }
}

impl Import {
    /// This import of tables with its `edge_encoders`: the earlier ones, or for each column one that is fitted on the
    /// first table that has it.
    pub(crate) fn with_edge_encoders(mut self) -> Result<Self> {
        let named = self.named_edge_features().to_vec();
        let earlier = self.fitted.as_ref().map(|earlier| earlier.edges.clone());
        let mut lacking = earlier
            .as_ref()
            .map_or(named.clone(), |all| all.iter().map(|column| column.0.clone()).collect());
        let (quiet, mut fitted, mut refusal) =
            (Self { remarks: Default::default(), ..self.clone() }, Vec::new(), None);
        for files in EdgeFiles::all(&self).iter().filter(|files| files.split == Split::Train) {
            if lacking.is_empty() || Matrix::is_at(&files.paths[0]) {
                continue;
            }
            if let Some(pipe) =
                files.paths.iter().find(|path| path.exists() && !path.is_file() && !path.is_dir())
            {
                return Err(FormatError::table(
                    pipe,
                    "is a pipe, and --edge-features reads it twice",
                    "give a file",
                ));
            }
            let EdgeSource::Table(table) = EdgeSource::open(&quiet, files, &Default::default())?
            else {
                continue;
            };
            let found =
                Vec::from_iter(lacking.extract_if(.., |name| table.sheet.find(name).is_some()));
            refusal = lacking.first().map(|name| table.sheet.lacks(name, FLAG));
            if earlier.is_none() && !found.is_empty() {
                fitted.extend(fit_table(&self, *table, found)?);
            }
        }
        if let Some(name) = lacking.pop() {
            return Err(refusal.unwrap_or(FormatError::NoEdgeFeature {
                path: self.path().into(),
                name,
                flag: FLAG,
            }));
        }
        self.edge_encoders = earlier.unwrap_or(fitted);
        // What these flags say of the edges' columns is no matter for the nodes' tables.
        for names in [&mut self.categorical, &mut self.list] {
            names.retain(|name| !named.contains(name));
        }
        check_width(&self, self.edge_width()).map(|()| self)
    }

    /// What `read` gives of a layout's own features, if those are wanted. Nobody has asked for them, so an error is
    /// only reported.
    pub(crate) fn own_edge_rows(&self, read: impl FnOnce() -> Result<EdgeRows>) -> EdgeRows {
        let rows =
            (!self.as_first_release && self.edge_features != ["none"]).then(read).transpose();
        let warn = |error: &FormatError| {
            self.remark(format!("warning: the edges get no features: {error}"))
        };
        rows.inspect_err(warn).ok().flatten().unwrap_or_default()
    }

    /// The features that the encoders give each edge.
    pub(crate) fn edge_width(&self) -> usize {
        self.edge_encoders.iter().map(|(_, encoder)| encoder.width()).sum()
    }

    /// The arrays that are named as features, side by side. `read(name)` gives one, if there is such.
    pub(crate) fn named_edge_rows(
        &self,
        edges: usize,
        mut read: impl FnMut(&str) -> Option<Result<Table<f32>>>,
    ) -> Result<EdgeRows> {
        self.named_edge_features().iter().try_fold(EdgeRows::default(), |rows, name| {
            let lacking = FormatError::NoEdgeFeature {
                path: self.path().into(),
                name: name.clone(),
                flag: FLAG,
            };
            rows.and_numbers(self, &read(name).ok_or(lacking)??.with_rows(edges)?)
        })
    }
}
