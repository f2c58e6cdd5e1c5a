//! Changes to the features of a data set that came as arrays: further ones from a file, and codes made one-hot.

use std::collections::BTreeSet;
use std::path::PathBuf;

use nhop_graph::{Dataset, Features, NodeType};

use super::features::by_rows;
use super::nodes::Nodes;
use crate::container::files::split_name;
use crate::encoder::{Codes, Encoder, Scale};
use crate::error::excerpt;
use crate::{FormatError, Import, Result};

/// The most values that a column of codes may have.
const MAX_CODES: usize = 1 << 16;

/// The features that the files of `import` have for `node_type`, whose ids may be `shared` with other types.
fn further(import: &Import, node_type: &NodeType, shared: bool) -> Result<Option<Features>> {
    let named = |wanted: Option<&str>| {
        let paths =
            import.features.iter().map(|path| split_name(path)).filter(|(name, _)| *name == wanted);
        Vec::from_iter(paths.map(|(_, path)| PathBuf::from(path)))
    };
    let (paths, shared) = Some(named(Some(node_type.name())))
        .filter(|paths| !paths.is_empty())
        .map_or((named(None), shared), |paths| (paths, false));
    let import =
        Import { fitted: None, id: None, categorical: Vec::new(), split: None, ..import.clone() };
    let mut nodes = Nodes::new(&import, node_type.name())?;
    node_type.nodes().try_for_each(|node| nodes.ids.intern(&node_type.id(node)?).map(drop))?;
    nodes.add_features(&import, &paths, false, shared)?;
    if let count = node_type.range().len()
        && nodes.ids.count() > count
    {
        let problem = format!(
            "has features for `{}`, which is no node",
            excerpt(nodes.ids.text(count as u32))
        );
        return Err(FormatError::table(&paths[0], problem, "check that the files belong together"));
    }
    // Nothing is fitted, so that the same numbers are the same features on any later day.
    let mut encoding = nodes.fit(&import, &[])?;
    for (name, encoder) in encoding.tables.iter_mut().flatten() {
        let Encoder::Numbers { scales, marks_blanks, .. } = encoder else {
            let problem = format!("has the column `{}`, which holds no numbers", excerpt(name));
            return Err(FormatError::table(
                &paths[0],
                problem,
                "only numbers can be added to this source's features",
            ));
        };
        scales.fill(Scale { centre: 0.0, spread: 1.0, mean: 0.0 });
        *marks_blanks = false;
    }
    nodes.earlier = Some(encoding);
    Ok(nodes.features(&import, &[])?.0)
}

/// `data` with the features in the files of `import` after its own.
pub fn with_further_features(import: &Import, data: Dataset) -> Result<Dataset> {
    let (mut types, mut is_changed) = (data.node_types().to_vec(), false);
    for node_type in &mut types {
        let Some(more) = further(import, node_type, data.node_types().len() > 1)? else { continue };
        import.remark(format!(
            "features: {} more for each {}, as they are",
            more.width(),
            excerpt(node_type.name())
        ));
        let all = match node_type.features() {
            None => more,
            Some(first) => by_rows([first.rows(), first.width() + more.width()], |node, put| {
                first.for_nonzeros(node, &mut *put)?;
                Ok(more.for_nonzeros(node, |at, value| put(first.width() as u32 + at, value))?)
            })?,
        };
        (*node_type, is_changed) = (node_type.clone().with_features(all)?, true);
    }
    match is_changed {
        true => Ok(data.with_node_types(types)?),
        false => Err(FormatError::Options(
            "say which type of node it is for, as in --features TYPE=FILE".into(),
        )),
    }
}

/// The values of the columns of `features` that `--categorical` names.
fn codes_in(import: &Import, features: &Features) -> Result<Codes> {
    let (width, mut columns) = (features.width(), BTreeSet::new());
    for name in &import.categorical {
        match name.parse::<usize>() {
            Ok(number) if (1..=width).contains(&number) => columns.extend([number - 1]),
            _ if name == "all" => columns.extend(0..width),
            _ => {
                return Err(FormatError::Options(format!(
                    "the columns of an array go by number, so --categorical takes 1 to {width}, or all"
                )));
            }
        }
    }
    let (mut codes, mut row) = (
        Vec::from_iter(columns.into_iter().map(|column| (column, BTreeSet::new()))),
        vec![0.0; width],
    );
    for node in 0..features.rows() {
        features.read(node, &mut row)?;
        for (column, values) in &mut codes {
            values.insert(row[*column] as i64);
            if row[*column].fract() != 0.0 || values.len() > MAX_CODES {
                let problem = format!(
                    "feature {} has fractions, or more than the limit of {MAX_CODES} values",
                    *column + 1
                );
                return Err(FormatError::table(
                    import.path(),
                    problem,
                    "leave it out of --categorical",
                ));
            }
        }
    }
    Ok(codes.into_iter().map(|(column, values)| (column, values.into_iter().collect())).collect())
}

/// For each column of an array, the values that it is spread over, if it holds codes.
pub struct OneHot<'a>(Vec<Option<&'a Vec<i64>>>);

impl<'a> OneHot<'a> {
    /// For an array of so many `columns`.
    pub fn new(codes: &'a Codes, columns: usize) -> Self {
        let mut of_column = vec![None; columns];
        codes.iter().for_each(|(column, values)| {
            of_column.get_mut(*column).into_iter().for_each(|slot| *slot = Some(values))
        });
        Self(of_column)
    }

    /// For the array that has become so many `features`.
    pub fn of_features(codes: &'a Codes, features: usize) -> Self {
        let added = codes.iter().map(|(_, values)| values.len()).sum::<usize>();
        Self::new(codes, (features + codes.len()).saturating_sub(added))
    }

    /// The number of the array's columns.
    pub fn width(&self) -> usize {
        self.0.len()
    }

    /// The column of each feature.
    pub fn columns(&self) -> impl Iterator<Item = usize> {
        let features = |(column, values): (usize, &Option<&Vec<_>>)| {
            std::iter::repeat_n(column, values.map_or(1, Vec::len))
        };
        self.0.iter().enumerate().flat_map(features)
    }

    /// Calls `put(feature, value)` for the features of `row` that are not zero.
    pub fn encode(&self, row: Vec<f32>, mut put: impl FnMut(u32, f32)) {
        let mut first = 0;
        for (value, values) in row.into_iter().zip(&self.0) {
            match values.map(|values| values.binary_search(&(value as i64))) {
                Some(Ok(at)) => put(first + at as u32, 1.0),
                None if value != 0.0 => put(first, value),
                _ => {}
            }
            first += values.map_or(1, Vec::len) as u32;
        }
    }
}

/// `data` with a feature for each value of each column of codes, and those values.
pub fn with_one_hot_codes(import: &Import, data: Dataset) -> Result<(Dataset, Codes)> {
    let ([node_type], Some(features)) = (data.node_types(), data.features()) else {
        return Err(FormatError::Options(
            "without a table, --categorical needs one type of node, with an array of features"
                .into(),
        ));
    };
    let codes = if import.fitted_codes.is_empty() {
        codes_in(import, features)?
    } else {
        import.fitted_codes.clone()
    };
    let spread = OneHot::new(&codes, features.width());
    let width = spread.columns().count();
    let encoded = by_rows([features.rows(), width], |node, put| {
        let mut row = vec![0.0; features.width()];
        features.read(node, &mut row)?;
        spread.encode(row, put);
        Ok(())
    })?;
    import.remark(format!(
        "features: {} of the {} columns hold categories, which makes {width} features",
        codes.len(),
        features.width()
    ));
    let types = vec![node_type.clone().with_features(encoded)?];
    Ok((data.with_node_types(types)?, codes))
}
