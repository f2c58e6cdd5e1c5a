//! Tables of examples: rows of an entity or a pair, a time, and perhaps a label.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use nhop_graph::{Clock, Dataset, Events, History, Link, NodeId, NodeType, Split, Subject};

use super::order::place_in_order;
use crate::build::edges::EdgeSource;
use crate::build::labels::{LabelCells, label_text};
use crate::container::sheet::names::{
    is_id_name, is_index_name, is_time_name, simplified, singular,
};
use crate::container::sheet::{Role, Row, Sheet, time};
use crate::error::{excerpt, listed};
use crate::lookup::has_end;
use crate::roles::edge_files::EdgeFiles;
use crate::roles::key_of;
use crate::roles::times::{Stamp, Survey, TimeColumn, on_clock, time_text};
use crate::{FormatError, Import, Notes, Result};

/// Examples as their tables have them.
#[derive(Default)]
struct Rows {
    /// For each, the id of its entity, or those of its two ends.
    ids: Vec<String>,
    relations: Vec<String>,
    stamps: Vec<Stamp>,
    survey: Survey,
    features: Vec<f32>,
    labels: Vec<Vec<String>>,
    places: Vec<(Arc<Path>, u64)>,
}

/// Which of a table's columns are what.
struct EntityColumns {
    key: Vec<usize>,
    time: Option<TimeColumn>,
    labels: Vec<usize>,
}

impl EntityColumns {
    /// Those of `sheet`, for an `entity` whose own table calls its key `key`. It need not have labels to be `scored`.
    fn find(
        import: &Import,
        sheet: &Sheet,
        (entity, key): (&str, &[String]),
        scored: bool,
    ) -> Result<Self> {
        let labels = match scored {
            true => import.label.iter().filter_map(|name| sheet.find(name)).collect(),
            false => import
                .label
                .iter()
                .map(|name| sheet.column(name, "--label"))
                .collect::<Result<Vec<_>>>()?,
        };
        let mut free = Vec::from_iter(
            (0..sheet.names.len())
                .filter(|at| !labels.contains(at) && !is_index_name(&sheet.names[*at])),
        );
        let only = |free: &[usize], test: &dyn Fn(usize) -> bool| {
            let mut fitting = free.iter().copied().filter(|&at| test(at));
            fitting.next().filter(|_| fitting.next().is_none())
        };
        let own: Option<Vec<_>> = key.iter().map(|name| sheet.finder()(name)).collect();
        let names = [entity, &singular(entity)].map(simplified);
        let is_called_so = |at: usize| {
            let name = simplified(&sheet.names[at]);
            is_id_name(&name)
                || names.iter().any(|entity| {
                    [&*name, name.strip_suffix("id").unwrap_or("")].contains(&&**entity)
                })
        };
        let named = import.id.as_ref().and_then(|name| sheet.find(name)).map(|at| vec![at]);
        let named = named
            .or(own.filter(|own| !own.is_empty()))
            .or(only(&free, &is_called_so).map(|at| vec![at]));
        free.retain(|at| !named.iter().flatten().any(|key| key == at));

        let is_date = |at| {
            sheet.sampled(at).take(50).filter(|cell| !cell.is_empty()).map(time::is_date).max()
                == Some(true)
        };
        let flagged = TimeColumn::named(import, sheet, false)?.map(|column| column.at);
        let time =
            flagged.or(only(&free, &is_date)).or(only(&free, &|at| is_time_name(&sheet.names[at])));
        let time = time.or(only(&free, &|_| named.is_some() && !scored));
        if time.is_none() && free.iter().any(|&at| is_date(at) || is_time_name(&sheet.names[at])) {
            return Err(FormatError::table(
                sheet.path(),
                "has several columns that could be the examples' time",
                "name one with --time",
            ));
        }
        free.retain(|&at| Some(at) != time);
        let key = named.or(only(&free, &|_| true).map(|at| vec![at])).ok_or_else(|| {
            sheet.lacks(
                key.first().map_or("id", |name| name),
                "the entities' ids, which --id can name",
            )
        })?;
        free.retain(|at| !key.contains(at));
        if !free.is_empty() {
            let names = listed(&Vec::from_iter(free.iter().map(|&at| sheet.name(at))));
            import.remark(format!("examples: not used: {names}"));
        }
        Ok(Self {
            key,
            time: time.map(|at| TimeColumn::new(import, sheet, at)).transpose()?,
            labels,
        })
    }
}

impl Rows {
    fn count(&self) -> usize {
        self.places.len()
    }

    fn append(&mut self, more: Self) {
        self.ids.extend(more.ids);
        self.stamps.extend(more.stamps);
        self.survey.merge(more.survey);
        self.labels.extend(more.labels);
        self.places.extend(more.places);
    }

    /// Adds the rows of `path`, and returns the number and the name of each column of labels.
    fn add_entities(
        &mut self,
        import: &Import,
        path: &Path,
        entity: (&str, &[String]),
        scored: bool,
    ) -> Result<Vec<(usize, String)>> {
        let named = import.label.iter().chain(entity.1).chain(&import.id).chain(&import.time);
        let sheet = Sheet::open(&[path.into()], &import.reading(Role::Labels, named)?)?;
        if sheet.sample.is_empty() {
            return Err(FormatError::table(path, "has no examples", "check the file"));
        }
        let EntityColumns { key, time, labels } =
            EntityColumns::find(import, &sheet, entity, scored)?;
        let only_key = key.first().filter(|_| key.len() == 1).map(|&at| &sheet.names[at]);
        import.remarks.headings().examples.add(only_key, time.map(|time| &sheet.names[time.at]));
        let read = |rows: &mut Self, row: &Row| {
            let id = key_of(row, &key)
                .ok_or_else(|| row.refuse(key[0], "an id", "fill it in, or remove the row"))?;
            rows.ids.push(id.into());
            rows.stamps
                .push(time.map_or(Ok(Stamp::Always), |time| time.require(row, &mut rows.survey))?);
            rows.labels.push(labels.iter().map(|&at| label_text(import, row, at)).collect());
            rows.places.push((Arc::clone(row.path()), row.line));
            Ok(())
        };
        sheet.scan(Self::default, read, |blocks| {
            blocks.into_iter().for_each(|block| self.append(block));
            Ok(())
        })?;
        Ok(labels.iter().map(|&at| (at + 1, sheet.names[at].clone())).collect())
    }

    /// The pairs in `path`, which is read as the edges of `import` were.
    fn of_pairs(import: &Import, path: &Path) -> Result<Self> {
        let import = &Import {
            edges: vec![path.into()],
            edge_split_column: None,
            weight: None,
            ..import.clone()
        };
        let (files, mut rows) = (EdgeFiles::all(import).swap_remove(0), Self::default());
        let source = EdgeSource::open(import, &files, &Default::default())?;
        let EdgeSource::Table(table) = &source else {
            return Err(FormatError::table(
                path,
                "is no table",
                "give the pairs as CSV or Parquet",
            ));
        };
        if let Some((name, _)) =
            import.edge_encoders.iter().find(|(name, _)| table.sheet.find(name).is_none())
        {
            return Err(table.sheet.lacks(name, "the edges' features"));
        }
        source.scan(import, &files, true, &mut |blocks| {
            for block in blocks {
                let Some((path, lines)) = &block.places else { continue };
                rows.ids.extend((0..block.keys.count()).map(|at| block.keys.text(at).into_owned()));
                rows.relations.extend(
                    (0..block.relations.count()).map(|at| block.relations.text(at).into_owned()),
                );
                rows.places.extend(lines.iter().map(|&line| (Arc::clone(path), line)));
                rows.stamps.extend(block.stamps);
                rows.stamps.resize(rows.count(), Stamp::Always);
                rows.features.extend(block.features);
                rows.survey.merge(block.survey);
            }
            Ok(())
        })?;
        Ok(rows)
    }

    /// Their times, for data with this `history`. If that has none, they are on a clock of their own.
    fn times(&self, import: &Import, history: &History) -> Result<Vec<i64>> {
        let own = self.survey.clock(import)?;
        if history.clock() == Clock::Order {
            return Ok(on_clock(&self.stamps, own.unwrap_or(Clock::Whole)));
        }
        let on = |stamp: &Stamp| {
            stamp.on(history.clock()).ok_or_else(|| self.survey.mismatch(history.clock()))
        };
        let times = self.stamps.iter().map(on).collect::<Result<Vec<_>>>()?;
        let is_far = |&time: &i64| {
            let age = |now, then| history.clock().age(now, then);
            history.span().is_some_and(|[first, last]| {
                time != Clock::ALWAYS
                    && age(time, last).max(age(first, time)) > 10.0 * age(last, first)
                    && first < last
            })
        };
        if let Some((path, line)) = self.places.first().filter(|_| times.iter().all(is_far)) {
            import.remark(format!(
                "warning: {}:{line}: its time, like that of every example, is far from all of the data's; if their units differ, the examples see the future, or nothing",
                path.display()
            ));
        }
        Ok(times)
    }

    /// The node of each of `ids`, from the first of the `types` that `fits(position, type)` and has it.
    fn nodes(
        &self,
        import: &Import,
        types: &[NodeType],
        fits: impl Fn(usize, &str) -> bool,
    ) -> Result<Vec<NodeId>> {
        let (mut nodes, each) =
            (vec![History::UNKNOWN; self.ids.len()], self.ids.len() / self.count().max(1));
        for node_type in types.iter().rev() {
            let found = node_type.find(&self.ids)?.into_iter().enumerate();
            found
                .filter(|(at, _)| fits(*at, node_type.name()))
                .for_each(|(at, node)| nodes[at] = node.unwrap_or(nodes[at]));
        }
        let mut unknown = (0..nodes.len()).filter(|&at| nodes[at] == History::UNKNOWN);
        let Some(first) = unknown.next() else { return Ok(nodes) };
        let ((path, line), id, count) =
            (&self.places[first / each], excerpt(&self.ids[first]), 1 + unknown.count());
        let home = if let [only] = types {
            format!("`{}`", excerpt(only.name()))
        } else {
            "the data".into()
        };
        if count == nodes.len() && !import.is_repeat {
            let problem = format!(
                "{home} has no row `{id}`, nor that of any other example, so there is nothing to learn from"
            );
            return Err(FormatError::line(
                path,
                *line,
                problem,
                "check --entity, and name the ids' column with --id",
            ));
        }
        import.remark(format!(
            "warning: {}:{line}: {home} has no row `{id}`; {count} ids are unknown in all, and are predicted without features or a past",
            path.display()
        ));
        Ok(nodes)
    }
}

/// The type that `--entity` names, or the only one.
pub fn entity<'a>(import: &Import, types: &'a [NodeType]) -> Result<&'a NodeType> {
    let names = || listed(&Vec::from_iter(types.iter().map(NodeType::name)));
    let Some(wanted) = &import.entity else {
        let only = types.first().filter(|_| types.len() == 1);
        return only.ok_or_else(|| {
            FormatError::Options(format!(
                "say what the examples are of with --entity: one of {}",
                names()
            ))
        });
    };
    let called =
        |test: fn(&str, &str) -> bool| types.iter().find(|nodes| test(nodes.name(), wanted));
    called(str::eq).or(called(str::eq_ignore_ascii_case)).ok_or_else(|| {
        FormatError::Options(format!(
            "--entity is `{}`, but must be one of {}",
            excerpt(wanted),
            names()
        ))
    })
}

impl Import {
    fn entity_rows(
        &self,
        data: &Dataset,
        notes: &Notes,
        (paths, scored): (&[PathBuf], bool),
    ) -> Result<(Rows, LabelCells, Vec<usize>, Vec<Link>)> {
        let node_type = entity(self, data.node_types())?;
        let key =
            notes.database.as_ref().and_then(|database| database.schema.key_of(node_type.name()));
        let (mut rows, mut labels, mut ends) = (Rows::default(), LabelCells::default(), Vec::new());
        for path in paths {
            labels.columns =
                rows.add_entities(self, path, (node_type.name(), key.unwrap_or_default()), scored)?;
            ends.push(rows.count());
        }
        let nodes = rows.nodes(self, std::slice::from_ref(node_type), |_, _| true)?;
        let links = nodes.into_iter().map(|node| Link::new(node.get(), node.get(), 0)).collect();
        Ok((rows, labels, ends, links))
    }

    /// `data` with the examples that this import names, their labels and their split.
    pub(crate) fn with_examples(&self, data: Dataset, notes: &mut Notes) -> Result<Dataset> {
        let options = |problem: &str| Err(FormatError::Options(problem.into()));
        let Some(history) = data
            .history()
            .filter(|all| all.clock() != Clock::Order || !all.events().are_timed())
            .cloned()
        else {
            return options("--examples is for a database, or for tables with --time");
        };
        if self.examples.len() > 3 {
            return options(
                "--examples takes the tables that train, validate and test; or those that train and test; or one, which is split by time",
            );
        }
        if self.label.is_empty() {
            return options("name the examples' column of labels with --label");
        }
        let (mut rows, mut cells, ends, links) =
            self.entity_rows(&data, notes, (&self.examples, false))?;
        for (number, (labels, (path, line))) in
            (0..).zip(std::mem::take(&mut rows.labels).into_iter().zip(&rows.places))
        {
            cells.add(number, labels, (path, *line));
        }
        let Some(labels) = cells.labels(self, 0, rows.count())? else {
            return options("no example has a label; check --label");
        };
        let homes: &[_] = [&[][..], &[Split::Train, Split::Test], &Split::ALL][ends.len() - 1];
        let (mut parts, mut start) = (<[Vec<NodeId>; 3]>::default(), 0);
        for (&split, end) in homes.iter().zip(ends) {
            parts[split as usize]
                .extend((std::mem::replace(&mut start, end) as u32..end as u32).map(NodeId::new));
        }
        let (mut given, times) =
            (self.labelled_splits(parts, &labels), rows.times(self, &history)?);
        let mut examples = Events::new(links)?;
        if history.clock() != Clock::Order {
            examples = examples.with_times(times)?;
        } else if !rows.stamps.contains(&Stamp::Always) {
            self.remark("warning: the examples have times and the data has none, so each sees all of it, also what came later; name the tables' times in --schema or with --time");
            given = self.by_time(
                labels.labelled().map(|one| (times[one.index()], one)).collect(),
                given,
                notes,
            );
        }
        notes.import.entity = Some(entity(self, data.node_types())?.name().into());
        (notes.import.label, notes.import.id) = (self.label.clone(), self.id.clone());
        notes.import.time.retain(|name| !self.time.contains(name));
        notes.import.time.splice(..0, self.time.clone());
        let data = data
            .with_history(history.with_examples(Subject::Node, examples)?)?
            .with_labels(labels)?;
        self.split_in_time(data, given, notes)
    }
}

/// The examples of a table that are to be scored.
#[derive(Debug)]
pub struct NewExamples {
    data: Dataset,
    ids: Vec<String>,
    warnings: Vec<String>,
}

/// The relation of `data` that a table calls `name`; without one, the only relation.
fn relation_called(data: &Dataset, name: Option<&String>) -> Option<usize> {
    let (count, names) = (data.graph().forward_relations(), data.graph().relation_names());
    let is_it = |known: &String| {
        name.is_some_and(|name| known == name || known.split(':').nth(1) == Some(name))
    };
    names.iter().take(count).position(is_it).or((count == 1).then_some(0))
}

impl NewExamples {
    /// Reads `path`, whose rows are about `subject`, for `data`, which has a history. It is read as the tables were
    /// that left `notes`, and needs no labels. A row without a time comes after all that the data has.
    pub fn read(path: &Path, subject: Subject, data: Dataset, notes: &Notes) -> Result<Self> {
        let history = data.history().cloned().ok_or_else(|| {
            FormatError::Options(
                "--examples is for a run on a database, on timed rows or on labelled edges".into(),
            )
        })?;
        let mut import = Import::default().like(notes).label(&notes.import.label);
        import.edge_encoders = notes.encoding.iter().flat_map(|all| all.edges.clone()).collect();
        let (rows, examples) = if subject == Subject::Node {
            let (rows, .., links) = import.entity_rows(&data, notes, (&[path.into()], true))?;
            (rows, Events::new(links)?)
        } else {
            let mut rows = Rows::of_pairs(&import, path)?;
            let relation = |(at, (path, line)): (usize, &(Arc<Path>, u64))| {
                relation_called(&data, rows.relations.get(at)).ok_or_else(|| {
                    FormatError::line(
                        path,
                        *line,
                        "names none of the graph's relations",
                        "give it a column with one of those that `nhop info` lists",
                    )
                })
            };
            let relations =
                rows.places.iter().enumerate().map(relation).collect::<Result<Vec<_>>>()?;
            let (types, names) = (data.node_types(), data.graph().relation_names());
            let fits = |at: usize, name: &str| {
                types.len() == 1 || has_end(&names[relations[at / 2]], at % 2, name)
            };
            let nodes = rows.nodes(&import, types, fits)?;
            let link = |(ends, relation): (&[NodeId], usize)| {
                Link::new(ends[0].get(), ends[1].get(), relation as u32)
            };
            let examples = Events::new(nodes.chunks(2).zip(relations).map(link).collect())?;
            let examples =
                examples.with_features(std::mem::take(&mut rows.features), import.edge_width())?;
            (rows, examples)
        };
        let examples = match history.clock() {
            // An edge that the data has is put where that is, so that it does not see its own label.
            Clock::Order if history.events().are_timed() => {
                let place = |link: &Link| place_in_order(&history, &data, *link);
                let times = examples.links().iter().map(place).collect();
                examples.with_times(times)?
            }
            Clock::Order => examples,
            _ => examples.with_times(rows.times(&import, &history)?)?,
        };
        let mut warnings = import.remarks.all().clone();
        warnings.retain(|remark| remark.starts_with("warning"));
        if history.clock() != Clock::Order && rows.stamps.contains(&Stamp::Always) {
            warnings.push(format!(
                "{}: has no column of times, so its rows come after all that the data has",
                path.display()
            ));
        }
        Ok(Self {
            data: data.with_history(history.with_examples(subject, examples)?)?,
            ids: rows.ids,
            warnings,
        })
    }

    /// What the user should know of them, a sentence each.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The data with these as its examples; and for each of those the id of its entity, or those of its two ends.
    pub fn into_parts(self) -> (Dataset, Vec<String>) {
        (self.data, self.ids)
    }
}

/// The time of each of the `examples` of `history` as a user would write it, and empty where it has none; `None` if
/// none has one.
pub fn example_times(history: &History, examples: &[NodeId]) -> Option<Vec<String>> {
    let text = |&number: &NodeId| {
        let example = history.example(number).ok().filter(|example| example.is_timed);
        example.map(|example| time_text(history.clock(), example.time)).unwrap_or_default()
    };
    let all = (history.clock() != Clock::Order).then(|| Vec::from_iter(examples.iter().map(text)));
    all.filter(|all| all.iter().any(|time| !time.is_empty()))
}
