//! The checkpoint: one safetensors file with all that a run needs to go on, so one rename saves it.
//!
//! Tensors pass to and from the file a piece at a time. So a table that the ranks share out is never
//! whole in any of them, and is stored as if it had been: any number of ranks can load it.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use nhop_dist::Group;
use nhop_graph::{Array, GraphError};
use nhop_torch::tch::{Device, Kind, Tensor};
use safetensors::tensor::{Dtype, Metadata, SafeTensors, TensorInfo};
use serde::{Deserialize, Serialize};

use crate::progress::Tally;
use crate::runtime::{Shard, share, stalls};
use crate::{EpochRecord, Result, Timings, TrainError};

const FORMAT: &str = "nhop-checkpoint";
const VERSION: u32 = 1;
/// About how many values pass at a time. Every value has four bytes.
const PIECE: usize = 1 << 20;

/// The start of the checksum's entry in the header. Its value is eight hexadecimal digits.
const CHECKSUM: &[u8] = br#""checksum":""#;

/// The checksum of a `state` and of `tensors`, each with the CRC-32C of its values, in any order.
fn checksum(state: &str, mut tensors: Vec<(String, TensorInfo, u32)>) -> String {
    tensors.sort_by(|a, b| a.0.cmp(&b.0));
    let line =
        |(name, info, sum): (String, TensorInfo, u32)| format!("\n{name} {:?} {sum}", info.shape);
    let text = tensors.into_iter().map(line).fold(state.to_string(), |text, line| text + &line);
    format!("{:08x}", crc32c::crc32c(text.as_bytes()))
}

/// How far a run has come. With the settings, it decides every later batch and random number.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct TrainingState {
    pub steps: usize,
    pub history: Vec<EpochRecord>,
    /// From 1; 0 before the first epoch has ended.
    pub best_epoch: usize,
    /// These three are of the epoch under way.
    pub tally: Tally,
    pub seconds: f64,
    pub time: Timings,
    /// The digest of the run that saved it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<String>,
    /// Set in a refit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub choice: Option<Choice>,
}

/// The epoch that a model on a cut of the training links has chosen, `among` so many.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Choice {
    pub epoch: usize,
    pub valid: Option<f64>,
    pub among: usize,
    pub history: Vec<EpochRecord>,
}

impl TrainingState {
    /// The epochs as the logs have them, where those of a refit follow those that chose.
    pub fn log(&self) -> Cow<'_, [EpochRecord]> {
        let Some(choice) = &self.choice else { return Cow::from(&self.history) };
        let all = choice.history.iter().chain(&self.history).zip(1..);
        all.map(|(record, epoch)| EpochRecord { epoch, ..record.clone() }).collect()
    }

    pub fn best_score(&self) -> Option<f64> {
        self.history.get(self.best_epoch.checked_sub(1)?)?.valid
    }
}

/// A tensor of a checkpoint, and the part of it that this rank has.
#[derive(Debug)]
pub(crate) struct NamedTensor {
    name: String,
    values: Tensor,
    shard: Shard,
    /// It follows from the data, so loading only checks it.
    is_fixed: bool,
}

impl NamedTensor {
    pub fn whole(name: String, values: Tensor) -> Self {
        let rows = values.size().first().map_or(1, |&rows| rows as usize);
        Self::rows(name, values, Shard { rows, held: 0..rows, is_sharded: false })
    }

    pub fn rows(name: String, values: Tensor, shard: Shard) -> Self {
        Self { name, values, shard, is_fixed: false }
    }

    pub fn fixed(self) -> Self {
        Self { is_fixed: true, ..self }
    }

    fn shape(&self) -> Vec<usize> {
        let mut shape = Vec::from_iter(self.values.size().into_iter().map(|len| len as usize));
        shape.iter_mut().take(1).for_each(|rows| *rows = self.shard.rows);
        shape
    }

    fn width(&self) -> usize {
        self.shape().iter().skip(1).product()
    }

    fn types(&self) -> (Kind, Dtype) {
        if self.values.kind() == Kind::Int {
            (Kind::Int, Dtype::I32)
        } else {
            (Kind::Float, Dtype::F32)
        }
    }

    fn pieces(&self, rows: Range<usize>) -> impl Iterator<Item = Range<usize>> + use<> {
        let step = PIECE.div_ceil(self.width().max(1));
        rows.clone().step_by(step).map(move |first| first..rows.end.min(first + step))
    }

    /// A view of `rows`, which this rank holds.
    fn view(&self, rows: &Range<usize>) -> Result<Tensor> {
        let all = self.values.f_detach()?.f_atleast_1d()?;
        Ok(all.f_narrow(0, (rows.start - self.shard.held.start) as i64, rows.len() as i64)?)
    }

    /// Gives `put` all the tensor's bytes in order. If it is sharded, all ranks must call this.
    fn stream(&self, group: &Group, mut put: impl FnMut(&[u8])) -> Result<()> {
        let (kind, owners) = (self.types().0, if self.shard.is_sharded { group.size() } else { 1 });
        for owner in 0..owners {
            for rows in self.pieces(share(self.shard.rows, owner, owners)) {
                let mut piece = match owners == 1 || owner == group.rank() {
                    true => self
                        .view(&rows)?
                        .f_to_device(Device::Cpu)?
                        .f_to_kind(kind)?
                        .f_contiguous()?,
                    false => Tensor::f_empty(
                        [rows.len() as i64, self.width() as i64],
                        (kind, Device::Cpu),
                    )?,
                };
                if owners > 1 {
                    group.broadcast(&mut piece, owner)?;
                }
                let mut bytes = vec![0; 4 * piece.numel()];
                piece.f_copy_data_u8(&mut bytes, piece.numel())?;
                put(&bytes);
                group.advance();
            }
        }
        Ok(())
    }
}

/// Saves `tensors` and `state`. All ranks call it, and the first one has `put` write the file.
pub(crate) fn write(
    put: impl FnOnce(Fill) -> Result<(), GraphError>,
    group: &Group,
    state: &TrainingState,
    tensors: &[NamedTensor],
) -> Result<()> {
    let _stage = group.timed(stalls::SAVING);
    if group.rank() > 0 {
        return tensors
            .iter()
            .filter(|stored| stored.shard.is_sharded)
            .try_for_each(|stored| stored.stream(group, |_| {}));
    }
    let mut end = 0;
    let describe = |stored: &NamedTensor| {
        let (start, shape) = (end, stored.shape());
        end += 4 * shape.iter().product::<usize>();
        (
            stored.name.clone(),
            TensorInfo { dtype: stored.types().1, shape, data_offsets: (start, end) },
        )
    };
    let (infos, state) =
        (Vec::from_iter(tensors.iter().map(describe)), serde_json::to_string(state)?);
    let entries = [
        ("format", FORMAT),
        ("version", &VERSION.to_string()),
        ("position", &state),
        ("checksum", "00000000"),
    ];
    let entries =
        HashMap::from_iter(entries.map(|(key, value)| (key.to_string(), value.to_string())));

    let mut streamed = Ok(());
    let written = put(&mut |file| {
        let mut header = serde_json::to_vec(
            &Metadata::new(Some(entries.clone()), infos.clone()).map_err(io::Error::other)?,
        )?;
        header.resize(header.len().next_multiple_of(8), b' ');
        let mut written =
            file.write_all(&[&(header.len() as u64).to_le_bytes()[..], &header].concat());
        let mut summed = Vec::from_iter(infos.iter().cloned().map(|(name, info)| (name, info, 0)));
        streamed = tensors.iter().zip(&mut summed).try_for_each(|(stored, (.., sum))| {
            stored.stream(group, |bytes| {
                *sum = crc32c::crc32c_append(*sum, bytes);
                if written.is_ok() {
                    written = file.write_all(bytes);
                }
            })
        });
        if streamed.is_err() {
            return Err(io::ErrorKind::Interrupted.into());
        }
        written?;
        let entry = header.windows(CHECKSUM.len()).position(|part| part == CHECKSUM);
        file.seek(SeekFrom::Start(
            (8 + entry.ok_or(io::ErrorKind::InvalidData)? + CHECKSUM.len()) as u64,
        ))?;
        file.write_all(checksum(&state, summed).as_bytes())
    });
    streamed.and(written.map_err(TrainError::from))
}

/// An open checkpoint. With several hosts only rank 0 has the file, and all ranks must make the same calls.
#[derive(Debug)]
pub(crate) struct Checkpoint {
    pub path: PathBuf,
    pub state: TrainingState,
    /// With where the tensors start in it.
    file: Option<(File, usize)>,
    tensors: BTreeMap<String, TensorInfo>,
    group: Group,
    /// Whether what is read is passed on to the other ranks.
    is_relayed: bool,
}

fn damaged(path: &Path, cause: impl std::fmt::Display) -> TrainError {
    TrainError::run(
        path,
        format!("cannot be read ({cause}); restore it from a copy, or train again with --force"),
    )
}

impl Checkpoint {
    /// The checkpoint at `path` on the host of rank 0, if there is one. All ranks must call it.
    pub fn find(path: &Path, group: &Group) -> Result<Option<Self>> {
        let _stage = group.timed(stalls::LOADING);
        let is_one_host = group.local_size() == group.size();
        let opened = ((is_one_host || group.rank() == 0) && path.exists())
            .then(|| Self::open(path, group))
            .transpose()?;
        if is_one_host {
            // No rank may use it before the first has verified it.
            group.any(false)?;
            return Ok(opened);
        }
        let outline = group
            .gather(&opened.as_ref().map(|opened| (opened.state.clone(), opened.tensors.clone())))?
            .swap_remove(0);
        let file = opened.and_then(|opened| opened.file);
        Ok(outline.map(|(state, tensors)| Self {
            path: path.into(),
            state,
            file,
            tensors,
            group: group.clone(),
            is_relayed: true,
        }))
    }

    fn open(path: &Path, group: &Group) -> Result<Self> {
        let open = || -> Result<_, Box<dyn std::error::Error>> {
            let file = File::open(path)?;
            let bytes =
                Array::<u8>::map(file.try_clone()?, path, 0, file.metadata()?.len() as usize)?;
            Ok((file, SafeTensors::read_metadata(&bytes)?))
        };
        let (file, (length, header)) = open().map_err(|error| damaged(path, error))?;
        let entry = |key: &str| header.metadata().as_ref()?.get(key).map(String::as_str);
        check_format(
            path,
            entry("format"),
            FORMAT,
            entry("version").and_then(|text| text.parse().ok()),
            VERSION,
        )?;
        let state: TrainingState = serde_json::from_str(entry("position").unwrap_or_default())
            .map_err(|error| damaged(path, error))?;
        if state.best_epoch > state.history.len() {
            return Err(damaged(path, "its best epoch has not happened"));
        }
        let tensors =
            header.tensors().into_iter().map(|(name, info)| (name, info.clone())).collect();
        let checkpoint = Self {
            path: path.into(),
            state,
            file: Some((file, 8 + length)),
            tensors,
            group: group.clone(),
            is_relayed: false,
        };
        // Those of release 0.1.0 have none.
        if let Some(saved) = entry("checksum").filter(|_| group.rank() == 0)
            && checksum(entry("position").unwrap_or_default(), checkpoint.sums()?) != saved
        {
            return Err(damaged(
                path,
                "its contents do not have the checksum that they were saved with",
            ));
        }
        Ok(checkpoint)
    }

    /// Each tensor with the CRC-32C of its values.
    fn sums(&self) -> Result<Vec<(String, TensorInfo, u32)>> {
        let summed = |(name, info): (&String, &TensorInfo)| {
            let (words, mut sum) = ((info.data_offsets.1 - info.data_offsets.0) / 4, 0);
            for first in (0..words).step_by(PIECE) {
                let piece = self.read(info, first..words.min(first + PIECE))?;
                sum = crc32c::crc32c_append(sum, bytemuck::cast_slice(&piece));
            }
            Ok((name.clone(), info.clone(), sum))
        };
        self.tensors.iter().map(summed).collect()
    }

    fn read(&self, info: &TensorInfo, values: Range<usize>) -> Result<Vec<u32>> {
        let _stage = self.group.timed(stalls::LOADING);
        let mut words = vec![0i32; values.len()];
        if let Some((file, start)) = &self.file {
            let offset = start + info.data_offsets.0 + 4 * values.start;
            file.read_exact_at(bytemuck::cast_slice_mut(&mut words), offset as u64)
                .map_err(|error| damaged(&self.path, error))?;
        }
        if self.is_relayed && !words.is_empty() {
            let mut piece = Tensor::f_from_slice(&words)?;
            self.group.broadcast(&mut piece, 0)?;
            piece.f_copy_data(&mut words, values.len())?;
        }
        Ok(bytemuck::cast_vec(words))
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.tensors.keys()
    }

    /// The whole f32 tensor called `name`.
    pub fn tensor(&self, name: &str) -> Result<Tensor> {
        let shape = self
            .tensors
            .get(name)
            .map_or(Vec::new(), |info| info.shape.iter().map(|&len| len as i64).collect());
        let values = Tensor::f_zeros(shape, (Kind::Float, Device::Cpu))?;
        self.load(&[NamedTensor::whole(name.into(), values.shallow_clone())]).map(|()| values)
    }

    /// The vector of whole numbers called `name`.
    pub fn words(&self, name: &str) -> Result<Vec<u32>> {
        let info = self.tensors.get(name).filter(|info| info.dtype == Dtype::I32);
        let info = info.ok_or_else(|| {
            TrainError::run(&self.path, format!("has no {name}, so it is of another model"))
        })?;
        self.read(info, 0..info.shape.iter().product())
    }

    /// Likewise, of ascending ids.
    pub fn ids(&self, name: &str) -> Result<Vec<u32>> {
        Some(self.words(name)?)
            .filter(|ids| ids.is_sorted_by(|a, b| a < b))
            .ok_or_else(|| damaged(&self.path, format!("{name} is out of order")))
    }

    /// Sets this rank's part of each of `targets`.
    pub fn load(&self, targets: &[NamedTensor]) -> Result<()> {
        let _stage = self.group.timed(stalls::LOADING);
        // Ranks that are passed the values must ask in the same order.
        let mut targets = Vec::from_iter(targets);
        targets.sort_by_key(|target| &target.name);
        for target in targets {
            let (name, shape, width, (kind, dtype)) =
                (&target.name, target.shape(), target.width(), target.types());
            let other = || {
                TrainError::run(
                    &self.path,
                    format!(
                        "has no such {name} of shape {shape:?}, so it is of another model or other data"
                    ),
                )
            };
            let info = self
                .tensors
                .get(name)
                .filter(|info| info.shape == shape && info.dtype == dtype)
                .ok_or_else(other)?;
            let held = &target.shard.held;
            for all in
                target.pieces(if self.is_relayed { 0..target.shard.rows } else { held.clone() })
            {
                let (words, rows) = (
                    self.read(info, all.start * width..all.end * width)?,
                    all.start.max(held.start)..all.end.min(held.end),
                );
                if rows.is_empty() {
                    continue;
                }
                let (words, mut view) = (
                    &words[(rows.start - all.start) * width..][..rows.len() * width],
                    target.view(&rows)?,
                );
                let piece =
                    Tensor::f_from_data_size(bytemuck::cast_slice(words), &view.size(), kind)?;
                if target.is_fixed && !view.f_equal(&piece)? {
                    return Err(other());
                }
                view.f_copy_(&piece)?;
            }
        }
        Ok(())
    }
}

/// Writes the contents of a file.
pub(crate) type Fill<'a> = &'a mut dyn FnMut(&mut BufWriter<&File>) -> io::Result<()>;

pub(crate) fn check_format(
    file: &Path,
    format: Option<&str>,
    wanted: &str,
    version: Option<u64>,
    newest: u32,
) -> Result<()> {
    match version {
        Some(version) if format == Some(wanted) && version <= newest.into() => Ok(()),
        Some(version) if format == Some(wanted) => Err(TrainError::run(
            file,
            format!("has format version {version}, which is newer than this nhop; upgrade nhop"),
        )),
        _ => Err(TrainError::run(file, format!("is not in the format {wanted}"))),
    }
}
