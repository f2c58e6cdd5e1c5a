//! Reading a source: fetching or unpacking it, running its layout's reader, and making the data set.

use std::path::Path;

use nhop_graph::output::Staging;
use nhop_graph::{Clock, Dataset, History, Split, Splits};

use crate::build::held_out::HeldOut;
use crate::build::raw::{Membership, RawDataset};
use crate::build::{self, additions};
use crate::container::archive::{Progress, Watch, is_archive, unpack};
use crate::container::files::{self, split_name, with_name};
use crate::error::listed;
use crate::layout::{self, Layout};
use crate::{FormatError, Import, Notes, Result, database, download, report};

/// A temporary folder with the files of `archive`. Those that a data set maps stay readable once it is removed.
fn unpacked(archive: &Path, watch: Watch) -> Result<Staging> {
    let temporary = std::env::temp_dir();
    let staging = Staging::new_in(&temporary).map_err(FormatError::io(&temporary))?;
    std::fs::create_dir(staging.path()).map_err(FormatError::io(&temporary))?;
    unpack(archive, &staging.path(), watch).map(|()| staging)
}

impl Import {
    /// Reads and checks everything. A data set in nhop's own layout is only opened.
    pub fn read(&self) -> Result<Dataset> {
        self.read_with(|_| {})
    }

    /// As [`read`](Self::read), telling `progress` how a download goes.
    pub fn read_with(&self, mut progress: impl FnMut(Progress)) -> Result<Dataset> {
        let (mut import, mut folders) =
            (Self { remarks: Default::default(), ..self.clone() }, Vec::new());
        match (&self.source, self.edges.is_empty()) {
            (Some(source), true) if !source.exists() => {
                import = download::resolve(source, &import, &mut progress)?
            }
            (Some(source), true) if is_archive(source) => {
                folders.push((unpacked(source, &mut progress)?, source.clone()));
                import.source = Some(folders[0].0.path());
            }
            (Some(_), true) | (None, false) => {}
            (None, true) if self.base.is_some() => {}
            _ => return Err(FormatError::Options("give either a source or --edges".into())),
        }
        if self.decimal.is_some_and(|mark| !".,".contains(mark)) {
            return Err(FormatError::Options("--decimal must be a point or a comma".into()));
        }
        let mut whole = None;
        for path in
            import.tables_mut().into_iter().flatten().filter(|path| is_archive(split_name(path).1))
        {
            let (name, archive) = split_name(path);
            let folder = unpacked(archive, &mut progress)?;
            let mut entries = files::data_entries(&folder.path())?;
            while let [only] = &entries[..]
                && only.is_dir()
                && !files::name(only).contains('=')
            {
                entries = files::data_entries(only)?;
            }
            let inside = match &entries[..] {
                [only] if only.is_file() => only.clone(),
                _ => entries
                    .first()
                    .and_then(|first| first.parent())
                    .map_or(folder.path(), Path::to_path_buf),
            };
            // Files that are no parts of one table have roles of their own.
            whole = whole.or((self.edges == [path.clone()]
                && name.is_none()
                && !files::are_parts(&entries))
            .then(|| inside.clone()));
            folders.push((folder, archive.into()));
            *path = with_name(name, &inside);
        }
        if whole.is_some() {
            (import.source, import.edges) = (whole, Vec::new());
        }
        let in_archive = |error: FormatError, (folder, archive): &(Staging, std::path::PathBuf)| {
            error.moved(&folder.path(), archive)
        };
        import.read_local().map_err(|error| folders.iter().fold(error, in_archive))
    }

    fn read_local(&self) -> Result<Dataset> {
        let (layout, mut import) = layout::find(self)?;
        if matches!(layout, Layout::Tables) {
            import = import.with_edge_encoders()?;
        }
        if import.schema.is_some() && !matches!(layout, Layout::Database(_)) {
            return Err(FormatError::Options(
                "--schema is for a SQLite file or a folder of tables".into(),
            ));
        }
        // With tables of examples, the labels are theirs alone.
        let unlabelled = Import { label: Vec::new(), finds_label: false, ..import.clone() };
        let reading = if import.examples.is_empty() { &import } else { &unlabelled };
        let read = match layout {
            Layout::Tables => build::read,
            Layout::Database(is_guess) => {
                let (data, notes) = database::read(&import, is_guess)?;
                return import.complete(data, notes, &layout);
            }
            Layout::Stored => {
                return reading.refuse_table_settings(true).and_then(|()| import.reopen());
            }
            Layout::Arrays(_, read) => reading.refuse_table_settings(false).map(|()| read)?,
        };
        let (raw, opened) = files::recording(|| read(reading));
        let raw = raw?;
        if let Some(name) =
            import.named_edge_features().first().filter(|_| raw.graph.edge_features().is_none())
        {
            return Err(FormatError::NoEdgeFeature {
                path: self.path().into(),
                name: name.clone(),
                flag: "--edge-features",
            });
        }
        report::files(self, &import, &layout, &opened);
        import.assemble(raw, &layout)
    }

    /// For a source that holds no tables, refuses the flags that would change its result, and warns of the idle ones.
    fn refuse_table_settings(&self, is_stored: bool) -> Result<()> {
        report::idle_flags(self, is_stored);
        let given = [
            ("--nodes", !self.nodes.is_empty()),
            ("--labels", !self.labels.is_empty()),
            ("--valid-edges", !self.valid_edges.is_empty()),
            ("--test-edges", !self.test_edges.is_empty()),
            ("--label", !self.label.is_empty()),
            ("--label-kind", self.label_kind.is_some() && self.examples.is_empty()),
            ("--time", !self.time.is_empty() && self.examples.is_empty() && !self.is_repeat),
            ("--edge-label", self.edge_label.is_some() && !self.is_repeat),
            ("--split-column", self.split_column.is_some()),
            ("--columns", !self.columns.is_empty()),
            ("--ignore", !self.ignore.is_empty()),
            ("--list", !self.list.is_empty()),
        ];
        given.iter().find(|(_, given)| *given).map_or(Ok(()), |(flag, _)| {
            let source = self.path().display();
            Err(FormatError::Options(format!("{flag} is for tables, which {source} does not hold")))
        })
    }

    fn assemble(&self, raw: RawDataset, layout: &Layout) -> Result<Dataset> {
        let RawDataset {
            graph,
            node_types,
            labels,
            splits,
            notes,
            membership,
            history,
            held_out: HeldOut { links: [valid, test], non_links, is_published, unread },
            standardised,
        } = raw;
        let mut data = Dataset::new(graph)
            .with_node_types(node_types)?
            .with_history(history)?
            .with_held_out_links(&valid, &test)?
            .with_non_links(&non_links[0], &non_links[1])?;
        if let Some(Membership { homes, count, ids }) = membership {
            data = data
                .with_graph_set(&homes, count, ids)
                .map_err(FormatError::content(self.path()))?;
            data = if data.features().is_none() { data.with_degree_features()? } else { data };
        }
        if let Some(labels) = labels {
            data = data.with_labels(labels)?;
        }
        let (splits, path) = splits.unwrap_or_else(|| (Splits::default(), self.path().into()));
        let mut data = data.with_splits(splits).map_err(FormatError::content(&path))?;
        let notes = match notes {
            Some(notes) => notes,
            None => {
                let mut notes = Notes::new(self);
                let splits = self.final_splits(data.labels(), data.splits().clone(), &mut notes)?;
                data = data.with_splits(splits)?;
                notes
            }
        };
        let is_published = is_published && valid.len() + test.len() > 0;
        self.complete(
            data,
            Notes { is_published, unread_split: unread, standardised, ..notes },
            layout,
        )
    }

    /// Gives a history the examples that its reader has not, and refuses what would need one or show it the future.
    fn complete_history(
        &self,
        mut data: Dataset,
        notes: &mut Notes,
        layout: &Layout,
    ) -> Result<Dataset> {
        let problem = match data.history() {
            None if self.until.is_some() => {
                Some("--until needs data with times; name their column with --time")
            }
            None if self.entity.is_some() && self.examples.is_empty() => {
                Some("--entity is for a database, or for --examples")
            }
            Some(_) if self.mean_features == Some(true) => {
                Some("--mean-features would tell of later edges; leave it out")
            }
            _ => None,
        };
        problem.map_or(Ok(()), |problem| Err(FormatError::Options(problem.into())))?;
        if !self.examples.is_empty() && !matches!(layout, Layout::Database(_)) {
            self.remarks.all().retain(|remark| !remark.starts_with("split by time"));
            data = self.with_examples(data, notes)?;
        }
        let has_timed_rows = || {
            data.history().is_some_and(|history| {
                history.events().features().is_some()
                    || data.graph().nodes().any(|node| history.node_time(node) != Clock::ALWAYS)
            })
        };
        if notes.fitted_until.zip(data.end_of_training()).is_some_and(|(fitted, end)| fitted > end)
            && !self.is_repeat
            && has_timed_rows()
        {
            self.remark("warning: the columns were scaled and their categories listed on rows that come after this training ends; to keep to the past, train on the source itself with these flags");
        }
        Ok(data)
    }

    /// The stored `data`, which has a history, frozen and split as this import says.
    fn reopen_in_time(
        &self,
        data: Dataset,
        history: History,
        notes: &mut Notes,
    ) -> Result<Dataset> {
        if self.undirected && !notes.import.undirected {
            return Err(FormatError::Options(
                "--undirected cannot change a data set that has times; import its source again"
                    .into(),
            ));
        }
        let (labels, splits) = (data.labels().cloned(), data.splits().clone());
        let data = labels
            .into_iter()
            .try_fold(data.with_history(self.frozen(history)?)?, Dataset::with_labels)?;
        match self.split.is_some() || self.no_validation {
            true => self.split_in_time(data, Splits::default(), notes),
            false => Ok(data.with_splits(splits)?),
        }
    }

    /// Adds to `data` what the settings ask for and it lacks.
    fn complete(&self, mut data: Dataset, mut notes: Notes, layout: &Layout) -> Result<Dataset> {
        data = self.complete_history(data, &mut notes, layout)?;
        let has_columns = notes
            .encoding
            .iter()
            .flat_map(|all| &all.types)
            .any(|nodes| nodes.tables.iter().any(|table| !table.is_empty()));
        let has_tables = matches!(layout, Layout::Tables) && !self.nodes.is_empty();
        if !(self.categorical.is_empty() && self.fitted_codes.is_empty()) && notes.codes.is_empty()
        {
            if !has_columns && !has_tables && notes.database.is_none() {
                (data, notes.codes) = additions::with_one_hot_codes(self, data)?;
            } else if matches!(layout, Layout::Stored) {
                return Err(FormatError::Options(
                    "--categorical is for tables, whose data set this is; import them again".into(),
                ));
            }
        }
        if !self.features.is_empty() && !matches!(layout, Layout::Tables) {
            data = additions::with_further_features(self, data)?;
        }
        let (graph, done) = (data.graph(), &mut notes.import);
        if self.reverse_relations == Some(false) && graph.has_reverse_relations() {
            let problem = "--reverse-relations=false cannot take them out of a data set; import its source again";
            return Err(FormatError::Options(problem.into()));
        }
        let is_usual = self.prefers_reverse
            && graph.relations().is_some()
            && !done.undirected
            && data.history().is_none();
        if self.reverse_relations.or(done.reverse_relations).unwrap_or(is_usual)
            && !graph.has_reverse_relations()
        {
            let graph = graph.with_reverse_relations()?;
            self.remark(format!(
                "added the reverse of each relation, as {}; where messages must only flow forward, as from the \
                 past, pass --reverse-relations=false",
                listed(&graph.relation_names()[graph.forward_relations()..]),
            ));
            (data, done.reverse_relations) = (data.with_graph(graph)?, Some(true));
        }
        let folder = self.scratch.clone().unwrap_or_else(std::env::temp_dir);
        if let Some(storage) = self.feature_type {
            data =
                data.with_storage(storage, &folder).map_err(FormatError::content(self.path()))?;
            done.feature_type = Some(storage);
        }
        if self.mean_features == Some(true) {
            (data, done.mean_features) = (data.with_mean_features(&folder)?, Some(true));
        }
        notes.remarks.append(&mut self.remarks.all());
        notes.headings.complete(&self.remarks.headings());
        notes.attach_to(data)
    }

    fn reopen(&self) -> Result<Dataset> {
        self.choose_split(self.path(), Vec::new())?;
        let mut data = Dataset::open(self.path())?;
        let mut notes = Notes::of(&data)?;
        (notes.reported, notes.has_drawn_split) = (Some(notes.remarks.len()), false);
        if let Some(history) = data.history().cloned() {
            let data = self.reopen_in_time(data, history, &mut notes)?;
            return self.complete(data, notes, &Layout::Stored);
        }
        if self.undirected && !std::mem::replace(&mut notes.import.undirected, true) {
            data = data.clone().with_graph(data.graph().undirected()?)?;
        }
        let is_unsplit = Split::ALL.iter().all(|&split| data.splits().nodes(split).is_empty());
        if self.split.is_some() || (is_unsplit && data.labels().is_some()) {
            notes.is_held_out = false;
            let splits = self.final_splits(data.labels(), Splits::default(), &mut notes)?;
            data = data.with_splits(splits)?;
        } else if self.no_validation && std::mem::take(&mut notes.is_held_out) {
            let [mut train, valid, test] =
                Split::ALL.map(|split| data.splits().nodes(split).to_vec());
            train.extend(valid);
            train.sort_unstable();
            data = data.with_splits(Splits::new(train, Vec::new(), test))?;
        }
        self.complete(data, notes, &Layout::Stored)
    }
}
