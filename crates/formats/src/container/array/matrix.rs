//! Sparse matrices: SciPy's `.npz`, its arrays under a prefix, and Matrix Market.

use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use nhop_graph::{Array, Features, Graph, SparseRows};
use nhop_shm::zeroed;

use super::numpy::Archive;
use super::{Counts, Ids, Reals, Rule, Table};
use crate::container::sheet::{Reading, Role, Row, Sheet};
use crate::container::{bytes, files};
use crate::{FormatError, Result};

/// Rows cost memory though they hold nothing, so beyond this many there must be entries to match.
const FREE_ROWS: usize = 1 << 22;
const ROWS_PER_ENTRY: usize = 64;

/// The entries of a matrix that are not zero, in any order.
pub struct Matrix {
    pub path: PathBuf,
    /// Rows and columns.
    pub shape: [usize; 2],
    /// The row of each entry, and its column.
    pub positions: [Array<u32>; 2],
    pub values: Array<f32>,
    /// What the file calls the first row.
    pub first_number: u32,
}

impl Matrix {
    pub fn is_at(path: &Path) -> bool {
        matches!(&*files::ending(path), "npz" | "mtx")
    }

    /// Reads a `.mtx` file, or from an `.npz` file the only matrix or the one under `prefix`.
    pub fn read(path: &Path, prefix: &str) -> Result<Self> {
        if files::ending(path) == "mtx" {
            return read_market(path);
        }
        let mut archive = Archive::open(path)?;
        let found = Self::in_archive(&mut archive, prefix)?;
        found
            .map_or_else(|| Self::in_archive(&mut archive, ""), |found| Ok(Some(found)))?
            .ok_or_else(|| {
                let what = format!("the arrays {}", archive.keys());
                FormatError::unsupported(
                    path,
                    what,
                    "save a sparse matrix with scipy.sparse.save_npz",
                )
            })
    }

    fn new(
        path: &Path,
        shape: [usize; 2],
        positions: [Array<u32>; 2],
        values: Array<f32>,
    ) -> Result<Self> {
        let mut matrix = Self { path: path.into(), shape, positions, values, first_number: 0 };
        matrix.check_size(0)?;
        if matrix.values.contains(&0.0) {
            let values = matrix.values.clone();
            let kept = || (0..values.len()).filter(|&entry| values[entry] != 0.0);
            matrix.positions =
                matrix.positions.map(|all| Vec::from_iter(kept().map(|entry| all[entry])).into());
            matrix.values = Vec::from_iter(kept().map(|entry| values[entry])).into();
        }
        Ok(matrix)
    }

    /// Checks that it has entries enough for its rows, or on `axis` 1 its columns, to be nodes.
    pub fn check_size(&self, axis: usize) -> Result<()> {
        let (size, entries) = (self.shape[axis], self.values.len());
        if size <= (FREE_ROWS + ROWS_PER_ENTRY * entries).min(Graph::MAX_NODES) {
            return Ok(());
        }
        let problem = format!(
            "claims {size} {}, but holds only {entries} entries",
            ["rows", "columns"][axis]
        );
        Err(FormatError::table(&self.path, problem, "check its shape, or give a table of ids"))
    }

    /// The matrix whose arrays are called `NAME_shape` and so on, if there is one.
    pub fn in_archive(archive: &mut Archive, name: &str) -> Result<Option<Self>> {
        let prefixes = [format!("{name}_"), format!("{name}_matrix."), name.into()];
        let Some(prefix) = prefixes.iter().find(|prefix| archive.has(&format!("{prefix}shape")))
        else {
            return Ok(None);
        };
        let key = |part: &str| format!("{prefix}{part}");
        let shape = archive.read(&key("shape"), Counts)?.with_rows(2)?.with_columns(1)?.values;
        let shape = [0, 1].map(|axis| shape[axis].min(1 << 32) as usize);
        let format = archive.texts(&key("format")).and_then(|mut texts| texts.pop());
        let by_column = match format.as_deref().unwrap_or("csr") {
            "csr" | "coo" => false,
            "csc" => true,
            other => {
                let (what, remedy) = (format!("a {other} matrix"), "save its .tocsr()");
                return Err(FormatError::unsupported(archive.path(), what, remedy));
            }
        };
        let values = archive.read(&key("data"), Reals { blanks: false })?.with_columns(1)?.values;
        let has_rows = archive.has(&key("row"));
        let mut indices = |part, axis: usize| {
            Ok::<_, FormatError>(
                archive
                    .read(&key(part), Ids(shape[axis]))?
                    .with_rows(values.len())?
                    .with_columns(1)?
                    .values,
            )
        };
        let positions = if has_rows {
            [indices("row", 0)?, indices("col", 1)?]
        } else {
            let (inner, outer) =
                (indices("indices", usize::from(!by_column))?, shape[usize::from(by_column)]);
            let outer =
                expand(archive.read(&key("indptr"), Counts)?.with_rows(outer + 1)?, values.len())?;
            if by_column { [inner, outer] } else { [outer, inner] }
        };
        Self::new(archive.path(), shape, positions, values).map(Some)
    }

    /// The number of nodes that the matrix joins.
    pub fn node_count(&self) -> Result<usize> {
        let [rows, columns] = self.shape;
        if rows == columns {
            return Ok(rows);
        }
        let problem = format!("is {rows} by {columns}, but edges need a square matrix");
        Err(FormatError::table(
            &self.path,
            problem,
            "if its rows and columns are different things, pass --bipartite or name them, as in --edges user:buys:item=FILE; if it holds features, give it to --features",
        ))
    }

    /// The entries as the column that `--weight` names, whatever it calls it.
    pub fn weights(&self) -> Table<f32> {
        Table {
            path: self.path.clone(),
            values: self.values.clone(),
            rows: self.values.len(),
            columns: 1,
        }
    }

    pub fn into_features(self) -> Result<Features> {
        let entries = || {
            (0..self.values.len())
                .map(|at| (self.positions[0][at], self.positions[1][at], self.values[at]))
        };
        sparse_features(self.shape, entries).map_err(FormatError::content(&self.path))
    }
}

/// Features of `shape` from `(row, column, value)` entries in any order.
pub fn sparse_features<I: Iterator<Item = (u32, u32, f32)>>(
    [rows, width]: [usize; 2],
    entries: impl Fn() -> I,
) -> Result<Features, nhop_graph::GraphError> {
    let mut offsets = zeroed::<u64>(rows + 2)?;
    entries().for_each(|(row, ..)| offsets[row as usize + 2] += 1);
    (2..offsets.len()).for_each(|row| offsets[row] += offsets[row - 1]);
    let count = offsets[rows + 1] as usize;
    let (mut columns, mut values) = (zeroed(count)?, zeroed(count)?);
    entries().for_each(|(row, column, value)| {
        let cursor = &mut offsets[row as usize + 1];
        (columns[*cursor as usize], values[*cursor as usize]) = (column, value);
        *cursor += 1;
    });
    offsets.pop();
    Features::from_sparse(SparseRows::new(offsets, columns, values, width)?)
}

/// The row of each of `count` entries, from where each row starts.
fn expand(starts: Table<u64>, count: usize) -> Result<Array<u32>> {
    let Table { path, values: starts, .. } = starts.with_columns(1)?;
    if (starts.first(), starts.last()) != (Some(&0), Some(&(count as u64))) || !starts.is_sorted() {
        let cause = format!("it does not rise from 0 to the {count} entries");
        return Err(FormatError::malformed(&path, "the offsets of a sparse matrix", cause));
    }
    let mut rows = Vec::with_capacity(count);
    starts[1..].iter().enumerate().for_each(|(row, &end)| rows.resize(end as usize, row as u32));
    Ok(rows.into())
}

fn read_market(path: &Path) -> Result<Matrix> {
    let malformed = |cause: &str| FormatError::malformed(path, "a Matrix Market file", cause);
    let mut banner = String::new();
    BufReader::new(bytes::open_text(path)?.take(1024))
        .read_line(&mut banner)
        .map_err(FormatError::io(path))?;
    let banner = banner.to_lowercase();
    let ["%%matrixmarket" | "%matrixmarket", "matrix", layout, field, symmetry] =
        Vec::from_iter(banner.split_whitespace())[..]
    else {
        return Err(malformed("it does not start with %%MatrixMarket matrix and three more words"));
    };
    let mirror = match (layout, field, symmetry) {
        (_, "complex", _) => None,
        ("coordinate" | "array", _, "general") => Some(0.0),
        ("coordinate", _, "symmetric") => Some(1.0),
        ("coordinate", _, "skew-symmetric") => Some(-1.0),
        _ => None,
    };
    let what = format!("a {symmetry} {field} {layout} matrix");
    let mirror = mirror
        .ok_or_else(|| FormatError::unsupported(path, what, "save it as real coordinates"))?;

    let header = (Some(false), None);
    let reading =
        Reading { separator: Some(b' '), header, is_ragged: true, ..Reading::new(Role::Numbers) };
    let sheet = Sheet::open(&[path.into()], &reading)?;
    let sizes = sheet.sample.iter().find(|row| !row[0].starts_with('%'));
    let sizes: Option<Vec<usize>> =
        sizes.and_then(|row| row.iter().map(|cell| cell.parse().ok()).collect());
    let (shape, claimed) = match (layout, sizes.as_deref()) {
        ("coordinate", Some(&[rows, columns, entries])) => ([rows, columns], entries),
        ("array", Some(&[rows, columns])) => ([rows, columns], rows.saturating_mul(columns)),
        _ => return Err(malformed("its first line after the comments does not give its size")),
    };
    if shape[0] == 0
        || shape[1] == 0
        || shape.iter().any(|&len| len > Graph::MAX_NODES)
        || (mirror != 0.0 && shape[0] != shape[1])
    {
        return Err(malformed("its size is impossible"));
    }
    let indices = if layout == "array" { 0 } else { 2 };
    let entry = |row: &Row| {
        if row.cell(0).text().starts_with('%') {
            return Ok(None);
        }
        let expected = indices + usize::from(field != "pattern");
        if row.len() < expected {
            return Err(FormatError::Ragged {
                path: path.into(),
                line: row.line,
                found: row.len(),
                expected,
            });
        }
        let mut position = [0; 2];
        for axis in 0..indices {
            let index = row.number(axis).and_then(|number| Ids(shape[axis]).admit(number - 1.0));
            position[axis] = index.ok_or_else(|| {
                row.refuse(axis, &format!("between 1 and {}", shape[axis]), "fix it")
            })?;
        }
        let value = if expected == indices { Some(1.0) } else { row.number(indices) };
        let value = value.and_then(|number| Reals { blanks: false }.admit(number));
        Ok(Some((position, value.ok_or_else(|| row.refuse(indices, "a finite number", "fix it"))?)))
    };
    // The line of sizes passes for an entry.
    let entries = sheet.collect(entry)?;
    let (mut positions, mut values) = ([Vec::new(), Vec::new()], Vec::new());
    let mut found = 0;
    for ([row, column], value) in entries.into_iter().flatten().skip(1) {
        let [row, column] = if indices == 0 {
            [found % shape[0], found / shape[0]].map(|at| at as u32)
        } else {
            [row, column]
        };
        found += 1;
        for (at, value) in
            [([row, column], value), ([column, row], mirror * value * f32::from(row != column))]
        {
            if value != 0.0 {
                (0..2).for_each(|axis| positions[axis].push(at[axis]));
                values.push(value);
            }
        }
    }
    if found != claimed {
        return Err(FormatError::Count {
            path: path.into(),
            what: "entries",
            found,
            expected: claimed,
        });
    }
    Ok(Matrix {
        first_number: 1,
        ..Matrix::new(path, shape, positions.map(Array::from), values.into())?
    })
}
