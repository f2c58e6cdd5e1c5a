//! All that the files say of one type of node.

use std::cell::LazyCell;
use std::path::PathBuf;

use nhop_graph::{Features, LabelKind, Labels, NodeId, Split, Splits};

use super::features::{assemble, hash_words};
use super::given::{Given, Positions};
use super::ids::Ids;
use super::join::{Joined, Marks};
use super::labels::with_one_class;
use super::overlay::{Source, overlay};
use super::splits::split_rule;
use super::warnings;
use crate::container::array::{Reals, Table, numpy};
use crate::container::files;
use crate::container::sheet::{Role, Row};
use crate::encoder::{Encoder, TOKENS, TypeEncoding};
use crate::error::excerpt;
use crate::roles::edges::EdgeSheet;
use crate::roles::keyed::{Filter, Keyed, Subject};
use crate::roles::kinds::fit;
use crate::{FormatError, Import, Result};

#[derive(Default)]
pub struct Nodes {
    pub name: String,
    pub ids: Ids,
    /// The node table, and the feature table.
    pub tables: [Option<Joined>; 2],
    pub given: Option<Given>,
    pub marks: Marks,
    label_array: Option<Table<f32>>,
    /// The nodes of the labels' rows, if those go by position.
    label_positions: Option<Positions>,
    pub has_split_column: bool,
    /// What an earlier import fitted.
    pub earlier: Option<TypeEncoding>,
}

impl Nodes {
    pub fn new(import: &Import, name: &str) -> Result<Self> {
        let earlier =
            import.fitted.iter().flat_map(|all| &all.types).find(|nodes| nodes.name == name);
        let ids = import.stored_nodes(name).map(Ids::of_stored).transpose()?.unwrap_or_default();
        Ok(Self { name: name.into(), ids, earlier: earlier.cloned(), ..Self::default() })
    }

    /// Gives `open` what is known of these nodes.
    pub fn as_subject<T>(&self, import: &Import, open: impl FnOnce(&Subject) -> T) -> T {
        let mentioned = LazyCell::new(|| EdgeSheet::mentioned(import));
        let is_known = |id: &str| self.ids.find(id).is_some();
        open(&Subject {
            node_type: &self.name,
            is_known: (self.ids.new_count() > 0).then_some(&is_known),
            is_mentioned: &|id| mentioned.contains(id),
        })
    }

    pub fn open(&self, import: &Import, role: Role, paths: &[PathBuf]) -> Result<Keyed> {
        self.as_subject(import, |subject| Keyed::open(import, role, paths, subject))
    }

    /// Reads the ids of `table`, and with `has_labels` its labels.
    pub fn join(&mut self, import: &Import, table: Keyed, has_labels: bool) -> Result<Joined> {
        let sheet = &table.sheet;
        if has_labels {
            let mut needed = import.label.iter().filter(|name| !import.may_lack(name));
            needed.try_for_each(|name| sheet.column(name, "--label").map(drop))?;
            self.marks.labels.columns =
                table.labels.iter().map(|&at| (at + 1, sheet.names[at].clone())).collect();
        }
        self.has_split_column |= !table.split.is_empty();
        table.report(import, &self.name);
        table.keep_headings(import, &self.name);
        Joined::read(import, table, &mut self.ids, &mut self.marks, has_labels)
    }

    pub fn add_nodes(&mut self, import: &Import, table: Keyed, has_labels: bool) -> Result<()> {
        self.tables[0] = Some(self.join(import, table, has_labels)?);
        Ok(())
    }

    /// If the files are `shared` by several types, only their ids of the form `TYPE:ID` count.
    pub fn add_features(
        &mut self,
        import: &Import,
        paths: &[PathBuf],
        has_labels: bool,
        shared: bool,
    ) -> Result<()> {
        if paths.is_empty() {
            return Ok(());
        }
        let prefix = shared.then(|| format!("{}:", self.name));
        let width =
            self.earlier.as_ref().map(|earlier| earlier.given_width).filter(|&width| width > 0);
        let (known, has_listed) = (self.ids.count(), self.ids.new_count() > 0);
        if let Some(given) = Given::read(paths, &mut self.ids, width, prefix.as_deref())? {
            if has_listed && given.positions.nodes.iter().all(|&node| node as usize >= known) {
                return Err(FormatError::table(
                    &paths[0],
                    "none of its ids is that of a node",
                    "check that the files belong together",
                ));
            }
            self.given = Some(given).filter(|given| !given.positions.nodes.is_empty());
            return Ok(());
        }
        let mut table = self.open(import, Role::Features, paths)?;
        table.filter = prefix.map_or(table.filter, Filter::Prefixed);
        self.tables[1] =
            Some(self.join(import, table, has_labels)?).filter(|joined| joined.has_rows);
        Ok(())
    }

    /// Whether a file of features has had a row for any of them.
    pub fn has_joined_features(&self) -> bool {
        self.given.is_some() || self.tables[1].is_some()
    }

    pub fn add_labels(&mut self, import: &Import, paths: &[PathBuf]) -> Result<()> {
        let Some(path) = paths.first() else { return Ok(()) };
        if files::ending(path) == "npy" {
            let table = numpy::read(path, Reals { blanks: true })?;
            self.label_positions = Some(Positions::find(path, &mut self.ids, 0, table.rows)?);
            self.label_array = Some(table);
            return Ok(());
        }
        let table = self.open(import, Role::Labels, paths)?;
        // A column of the label's name in another table is the label again.
        if let [label] = table.labels[..]
            && import.label.is_empty()
            && table.sheet.has_header()
        {
            for Joined { table: other, .. } in self.tables.iter_mut().flatten() {
                if let Some(again) = other.sheet.finder()(&table.sheet.names[label]) {
                    other.labels.push(again);
                    import.remark(format!(
                        "column {} of the {}: left out: it repeats the label",
                        other.sheet.name(again),
                        other.role.name()
                    ));
                }
            }
        }
        self.label_positions = self.join(import, table, true)?.positions;
        Ok(())
    }

    /// The split that columns or arrays give these nodes, the first of which is `first`.
    pub fn splits(&self, import: &Import, first: usize, labels: &Labels) -> Result<Splits> {
        let (mut marked, count) = (self.marks.splits.clone(), self.ids.count());
        for (path, split) in import.split_files.iter().zip(Split::ALL) {
            let Some(path) = path else { continue };
            let (rule, is_mask) = split_rule(&files::plain_name(path), count);
            let (rows, nodes) = (
                import.rows_in(numpy::read(path, rule)?, is_mask, count)?,
                self.ids.by_position(0),
            );
            marked.extend(rows.into_iter().flatten().map(|row| (nodes[row as usize], split)));
        }
        let mut parts = <[Vec<NodeId>; 3]>::default();
        marked
            .into_iter()
            .for_each(|(node, split)| parts[split as usize].push(NodeId::new(first as u32 + node)));
        Ok(import.labelled_splits(parts, labels))
    }

    /// Checks that arrays, whose rows go by number, have a row for every node.
    pub fn check_arrays(&self) -> Result<()> {
        let tables = self.tables.iter().flatten().filter_map(|joined| joined.positions.as_ref());
        let arrays = self
            .given
            .iter()
            .map(|given| &given.positions)
            .chain(&self.label_positions)
            .chain(tables);
        let Some(short) =
            arrays.filter(|rows| rows.must_cover).find(|rows| rows.nodes.len() < self.ids.count())
        else {
            return Ok(());
        };
        let (rows, id) = (short.nodes.len(), self.ids.text(short.nodes.len() as u32));
        let problem = format!("has {rows} rows, and none for the node `{id}`");
        Err(FormatError::table(
            &short.path,
            problem,
            "number the nodes as its rows are (from 0, or in .mtx from 1), or list their ids in row order with --nodes",
        ))
    }

    /// The labels of a graph of `nodes` nodes, in which this type starts at `first`.
    pub fn labels(&self, import: &Import, first: usize, nodes: usize) -> Result<Option<Labels>> {
        let Some((table, positions)) = self.label_array.as_ref().zip(self.label_positions.as_ref())
        else {
            let labels = self.marks.labels.labels(import, first, nodes)?;
            labels.iter().for_each(|labels| warnings::of_classes(import, labels));
            return Ok(labels);
        };
        let missing = Vec::from_iter(
            import.missing_label.iter().filter_map(|label| label.parse::<f32>().ok()),
        );
        let mut values = vec![f32::NAN; nodes * table.columns];
        for (row, &node) in table.values.chunks(table.columns.max(1)).zip(&positions.nodes) {
            let labels =
                row.iter().map(|value| if missing.contains(value) { f32::NAN } else { *value });
            values[(first + node as usize) * table.columns..]
                .iter_mut()
                .zip(labels)
                .for_each(|(slot, label)| *slot = label);
        }
        let spread = Table {
            path: table.path.clone(),
            values: values.into(),
            rows: nodes,
            columns: table.columns,
        };
        let kind = import.label_kind.filter(|&kind| kind != LabelKind::Class || table.columns == 1);
        with_one_class(import, spread.labels_of_kind(nodes, kind)?, &table.path).map(Some)
    }

    /// Fits an encoder to each column that is to be a feature, on the rows of `training`, or on all
    /// rows if that is empty.
    pub fn fit(&self, import: &Import, training: &[NodeId]) -> Result<TypeEncoding> {
        let mut trains = vec![training.is_empty() || import.fits_on_all_rows; self.ids.count()];
        training.iter().for_each(|node| trains[node.index()] = true);
        let mut encoding = TypeEncoding { name: self.name.clone(), ..TypeEncoding::default() };
        for (joined, fitted) in self.tables.iter().zip(&mut encoding.tables) {
            let Some(joined) = joined else { continue };
            let is_training =
                |row: &Row| joined.node(&self.ids, row).is_ok_and(|node| trains[node as usize]);
            *fitted = fit(import, &joined.table, is_training)?;
        }
        encoding.given_width = self.given.as_ref().map_or(0, |given| given.features.width());
        Ok(encoding)
    }

    /// The words in the columns that `encoding` takes for text, if there are any.
    pub fn tokens(&self, import: &Import, encoding: &TypeEncoding) -> Result<Option<Features>> {
        let tables = self.tables.iter().zip(&encoding.tables).filter_map(|(table, encoders)| {
            let texts = encoders.iter().filter(|column| column.1 == Encoder::Text);
            let table = table.as_ref()?;
            Some((
                table,
                Vec::from_iter(
                    texts.filter_map(|(name, _)| Some((table.table.sheet.find(name)?, &**name))),
                ),
            ))
        });
        let tables = Vec::from_iter(tables.filter(|table| !table.1.is_empty()));
        let rows = hash_words(&self.ids, &tables)?;
        let Some(stored) = import.stored_nodes(&self.name) else { return Ok(rows) };
        let has_row = tables
            .first()
            .map(|(table, _)| table.has_row(&self.ids))
            .transpose()?
            .unwrap_or_default();
        overlay(stored.tokens(), &[Source { columns: 0..TOKENS, has_row, rows }], self.ids.count())
    }

    /// The features, and how they were made. `training` counts from this type's first node.
    pub fn features(
        &self,
        import: &Import,
        training: &[NodeId],
    ) -> Result<(Option<Features>, TypeEncoding)> {
        let encoding = self.earlier.clone().map_or_else(|| self.fit(import, training), Ok)?;
        let (mut tables, stored) = (Vec::new(), import.stored_nodes(&self.name));
        // Stored nodes keep what a file that is not given once gave them.
        let needs_all_files = stored.is_none() || self.has_new_rows()?;
        for ((table, encoders), flag) in
            self.tables.iter().zip(&encoding.tables).zip(["--nodes", "--features"])
        {
            let used =
                encoders.iter().filter(|(_, encoder)| !matches!(encoder, Encoder::Ignored(_)));
            let Some(table) = table else {
                let Some((name, _)) = used.clone().find(|_| needs_all_files) else { continue };
                return Err(FormatError::Options(format!(
                    "the model needs the column `{name}`; give its table with {flag}"
                )));
            };
            let (sheet, find) = (&table.table.sheet, table.table.sheet.finder());
            let mut columns = Vec::new();
            for (name, encoder) in used {
                let column = find(name).ok_or_else(|| sheet.lacks(name, "the model's features"))?;
                columns.push((column, encoder));
            }
            if self.earlier.is_some() {
                warnings::of_categories(import, &table.table, &columns)?;
            }
            tables.push((table, columns));
        }
        let features = match stored {
            None => assemble(&self.ids, &tables, self.given.as_ref())?,
            Some(stored) => {
                let given = self.given.as_ref().map(|given| given.features.width());
                if given
                    .or(needs_all_files.then_some(0))
                    .is_some_and(|width| width != encoding.given_width)
                {
                    return Err(FormatError::Options(format!(
                        "each {} has {} features from an array or JSON file, but the new ones have {}; give them with --features",
                        excerpt(&self.name),
                        encoding.given_width,
                        given.unwrap_or(0)
                    )));
                }
                overlay(stored.features(), &self.sources(&encoding, tables)?, self.ids.count())?
            }
        };
        Ok((features, encoding))
    }

    /// Whether a file of features has a row for a node that is not stored.
    fn has_new_rows(&self) -> Result<bool> {
        let stored = self.ids.stored();
        let mut given = self.given.iter().flat_map(|given| &given.positions.nodes);
        let mut has_any = given.any(|&node| node as usize >= stored);
        for table in self.tables.iter().flatten() {
            has_any |= table.has_row(&self.ids)?[stored..].contains(&true);
        }
        Ok(has_any)
    }

    /// What each file of `encoding` gives. `tables` has the columns of those tables that are given.
    fn sources(
        &self,
        encoding: &TypeEncoding,
        tables: Vec<(&Joined, Vec<(usize, &Encoder)>)>,
    ) -> Result<Vec<Source>> {
        let (mut tables, mut sources, mut end) = (tables.into_iter(), Vec::new(), 0);
        for (table, encoders) in self.tables.iter().zip(&encoding.tables) {
            let (start, table) = (end, table.as_ref().and_then(|_| tables.next()));
            end += encoders.iter().map(|(_, encoder)| encoder.width()).sum::<usize>();
            let has_row = table.as_ref().map(|(table, _)| table.has_row(&self.ids)).transpose()?;
            let rows = assemble(&self.ids, table.as_slice(), None)?;
            sources.push(Source {
                columns: start..end,
                has_row: has_row.unwrap_or_default(),
                rows,
            });
        }
        let (mut has_row, rows) =
            (vec![false; self.ids.count()], assemble(&self.ids, &[], self.given.as_ref())?);
        self.given
            .iter()
            .flat_map(|given| &given.positions.nodes)
            .for_each(|&node| has_row[node as usize] = true);
        sources.push(Source { columns: end..end + encoding.given_width, has_row, rows });
        Ok(sources)
    }

    /// Tells of the nodes from number `listed` on, which only the edges have named.
    pub fn tell_of_unlisted(&self, import: &Import, listed: usize) {
        let (count, id) = (self.ids.count() - listed, excerpt(self.ids.text(listed as u32)));
        let of_type = if self.name == "node" {
            String::new()
        } else {
            format!(" of type {}", excerpt(&self.name))
        };
        let remark = format!("{count} nodes{of_type}, such as `{id}`, appear only in edges");
        let has_features = self.earlier.as_ref().is_some_and(|earlier| earlier.width() > 0);
        import.remark(match (has_features, &import.base) {
            (false, _) => remark,
            (true, Some(_)) => format!("warning: {remark}, so their features are zeros; give their rows too"),
            (true, None) => format!(
                "warning: {remark}, so their features are zeros; to predict from files that hold only what is new, pass --add"
            ),
        });
    }
}
