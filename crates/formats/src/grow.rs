//! Reading new rows and edges on top of a data set: which settings carry over from its own import.

use nhop_graph::{Dataset, Features, Storage};

use crate::base::Base;
use crate::container::array::matrix::Matrix;
use crate::container::files::split_name;
use crate::encoder::{Encoding, TypeEncoding};
use crate::roles::splits::split_column;
use crate::{FormatError, Import, Notes, Result};

/// For data that came as arrays, the encoding that takes features as they are.
fn as_given(data: &Dataset, notes: &Notes) -> Encoding {
    let types = data.node_types().iter().map(|nodes| TypeEncoding {
        name: nodes.name().into(),
        given_width: nodes.features().map_or(0, Features::width),
        ..TypeEncoding::default()
    });
    let mut relations = data.graph().relation_names().to_vec();
    if notes.has_added_reverses() {
        relations.truncate(data.graph().forward_relations());
        // That is what edges without any relation are called beside their reverses.
        relations.pop_if(|only| only == "edge" && data.graph().forward_relations() == 1);
    }
    Encoding { types: types.collect(), relations, ..Encoding::default() }
}

impl Import {
    /// `data` with the rows and edges of this import's files, which are read with the encoders that made it.
    ///
    /// A row whose id is known replaces that node's features and label. Nodes keep their part of the split.
    pub fn added_to(&self, data: &Dataset) -> Result<Dataset> {
        let stored = Notes::of(data)?;
        self.check_addition(data, &stored)?;
        let (earlier, mut import) = (&stored.import, self.clone().like(&stored));
        let mut optional_columns = Vec::new();
        // A column's number means nothing in a table that may lack it.
        let is_name = |column: &&String| column.parse::<i64>().is_err();
        if import.label.is_empty() {
            import.label = earlier.label.iter().filter(is_name).cloned().collect();
            optional_columns.extend(import.label.clone());
        }
        if import.split.is_none() && import.split_column.is_none() {
            import.split_column = split_column(earlier).filter(is_name).cloned();
            optional_columns.extend(import.split_column.clone());
        }
        let storages =
            data.node_types().iter().filter_map(|nodes| Some(nodes.features()?.storage()));
        let narrow = storages.reduce(|a, b| if a == b { a } else { Storage::F32 });
        import.feature_type = import.feature_type.or(narrow.filter(|&all| all == Storage::F16));
        import.weight = import.weight.or(earlier.weight.clone());
        import.decimal = import.decimal.or(earlier.decimal);
        import.label_kind = import.label_kind.or(data.labels().map(|labels| labels.kind()));
        import.fitted = import.fitted.or_else(|| Some(as_given(data, &stored)));
        import.base = Some(Base { data: data.clone().into(), optional_columns });

        let grown = import.read()?;
        let remarks = Notes::of(&grown)?.remarks;
        Notes { remarks, reported: Some(0), has_drawn_split: false, ..stored }.attach_to(grown)
    }

    fn check_addition(&self, data: &Dataset, stored: &Notes) -> Result<()> {
        let whole = "give all tables again, without --add";
        let changes_all = (self.undirected && !stored.is_undirected())
            || self.reverse_relations.is_some_and(|reverse| reverse != stored.has_added_reverses());
        let is_matrix = |path: &std::path::PathBuf| Matrix::is_at(split_name(path).1);
        let problem = match () {
            () if self.source.is_some() || self.paths().next().is_none() => {
                "needs what is new, as --edges, --nodes, --features or --labels".into()
            }
            () if data.graph_set().is_some() => {
                "is not for a set of graphs; give the new graphs alone, without it".into()
            }
            () if data.history().is_some() || self.has_events() => {
                format!("is not for data with times or labelled edges; {whole}")
            }
            () if !stored.codes.is_empty()
                || self.mean_features.or(stored.import.mean_features) == Some(true) =>
            {
                format!(
                    "is not for data made with --mean-features, or --categorical on an array; {whole}"
                )
            }
            () if changes_all => {
                format!("cannot change the direction of the data's edges; {whole}")
            }
            () if self.edges.iter().any(is_matrix) => {
                "takes edges as a table, and not as a matrix".into()
            }
            () => return Ok(()),
        };
        Err(FormatError::Options(format!("--add {problem}")))
    }
}
