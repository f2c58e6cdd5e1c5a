//! The checkpoint: one safetensors file with all that a run needs to go on, so one rename saves it.

use std::collections::HashMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use nhop_graph::atomic;
use nhop_torch::tch::{Device, Kind, Tensor};
use safetensors::tensor::{Dtype, SafeTensors, TensorView};
use serde::{Deserialize, Serialize};

use super::check_format;
use crate::progress::Tally;
use crate::{EpochRecord, Result, Run, Timings, TrainError, Trainer};

const FORMAT: &str = "nhop-checkpoint";
const VERSION: u32 = 1;

/// How far a run has come. With the settings, it decides every later batch and random number.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Position {
    pub steps: usize,
    pub history: Vec<EpochRecord>,
    /// From 1; 0 before the first epoch has ended.
    pub best_epoch: usize,
    /// These three are of the epoch under way.
    pub tally: Tally,
    pub seconds: f64,
    pub time: Timings,
}

impl Position {
    pub fn best_score(&self) -> Option<f64> {
        self.history.get(self.best_epoch.checked_sub(1)?)?.valid
    }
}

#[derive(Debug)]
pub(crate) struct Checkpoint {
    path: PathBuf,
    pub position: Position,
    tensors: HashMap<String, Tensor>,
}

impl Checkpoint {
    pub fn read(path: &Path) -> Result<Self> {
        let damaged = |cause: &dyn std::fmt::Display| {
            TrainError::run(
                path,
                format!(
                    "cannot be read ({cause}); restore it from a copy, or train again with --force"
                ),
            )
        };
        let bytes = fs::read(path).map_err(|error| damaged(&error))?;
        let (_, header) = SafeTensors::read_metadata(&bytes).map_err(|error| damaged(&error))?;
        let entry = |key: &str| header.metadata().as_ref()?.get(key).map(String::as_str);
        check_format(
            path,
            entry("format"),
            FORMAT,
            entry("version").and_then(|text| text.parse().ok()),
            VERSION,
        )?;
        let position: Position = serde_json::from_str(entry("position").unwrap_or_default())
            .map_err(|error| damaged(&error))?;
        if position.best_epoch > position.history.len() {
            return Err(damaged(&"its best epoch has not happened"));
        }

        let mut tensors = HashMap::new();
        for (name, view) in
            SafeTensors::deserialize(&bytes).map_err(|error| damaged(&error))?.iter()
        {
            if view.dtype() != Dtype::F32 {
                return Err(damaged(&format!("{name} is not f32")));
            }
            let shape: Vec<_> = view.shape().iter().map(|&len| len as i64).collect();
            tensors.insert(
                name.to_string(),
                Tensor::f_from_data_size(view.data(), &shape, Kind::Float)?,
            );
        }
        Ok(Self { path: path.into(), position, tensors })
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        let failed = |error| TrainError::run(path, error);
        let mut arrays = Vec::new();
        for (name, tensor) in &self.tensors {
            let values = Vec::<f32>::try_from(
                tensor.f_to_device(Device::Cpu)?.f_to_kind(Kind::Float)?.f_reshape([-1])?,
            )?;
            arrays.push((
                name,
                tensor.size().into_iter().map(|len| len as usize).collect::<Vec<_>>(),
                values,
            ));
        }
        let views = arrays.iter().map(|(name, shape, values)| {
            Ok((name, TensorView::new(Dtype::F32, shape.clone(), bytemuck::cast_slice(values))?))
        });
        let entries = [
            ("format", FORMAT.into()),
            ("version", VERSION.to_string()),
            ("position", serde_json::to_string(&self.position)?),
        ];
        let metadata = entries.into_iter().map(|(key, value)| (key.to_string(), value)).collect();
        let bytes = safetensors::serialize(
            views.collect::<Result<Vec<_>, _>>().map_err(failed)?,
            Some(metadata),
        )
        .map_err(failed)?;
        Ok(atomic::write(path, |file| file.write_all(&bytes))?)
    }

    /// Copies the stored tensors into `targets`, which go by the same names.
    pub fn load(&self, targets: impl IntoIterator<Item = (String, Tensor)>) -> Result<()> {
        for (name, target) in targets {
            let stored = self.tensors.get(&name).filter(|stored| stored.size() == target.size());
            let unfit = || {
                TrainError::run(
                    &self.path,
                    format!(
                        "has no {name} of shape {:?}, so it is of another model",
                        target.size()
                    ),
                )
            };
            target.f_detach()?.f_copy_(stored.ok_or_else(unfit)?)?;
        }
        Ok(())
    }
}

impl Trainer<'_> {
    pub(crate) fn checkpoint(&self, run: &Run) -> Result<()> {
        let tensors = self.optimizer.named_state()?.into_iter().collect();
        run.save(&Checkpoint { path: run.path().into(), position: self.position.clone(), tensors })
    }

    pub(crate) fn resume(&mut self, run: &Run) -> Result<()> {
        if let Some(checkpoint) = run.checkpoint()? {
            let (steps, epochs) = (checkpoint.position.steps, checkpoint.position.history.len());
            if !(epochs * self.steps_per_epoch..=(epochs + 1) * self.steps_per_epoch)
                .contains(&steps)
            {
                return Err(TrainError::run(
                    &checkpoint.path,
                    "is at a step that these data and settings do not have",
                ));
            }
            if self.config.epochs * self.steps_per_epoch < steps {
                let begun = steps.div_ceil(self.steps_per_epoch);
                return Err(TrainError::setting(
                    "--epochs",
                    self.config.epochs,
                    format!("at least the {begun} that the run has begun"),
                ));
            }
            checkpoint.load(self.optimizer.named_state()?)?;
            self.position = checkpoint.position;
        }
        // Nothing may be replaced before every rank has read the checkpoint and is ready to train.
        self.worker.group().any(false)?;
        if self.worker.group().rank() == 0 { run.begin(&self.position.history) } else { Ok(()) }
    }
}
