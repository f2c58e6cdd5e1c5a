//! Reading the stand-ins' logs, and cutting out of them what one step or one inference does.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

/// A run must have this many steps for its middle to count as steady.
const FEWEST_STEPS: usize = 24;

/// A line, as `xtask/stand-ins/log.h` describes it.
pub struct Call {
    kind: String,
    is_replayed: bool,
    amount: f64,
    name: String,
}

/// One process's calls. Those that a capture records appear where they are replayed.
pub struct Log(Vec<Call>);

/// The kernel that ends a step, and how often each step launches it.
pub type Mark = (&'static str, usize);

/// The part of a run that a budget is for.
#[derive(Clone, Copy)]
pub enum Part {
    /// The mean of the middle steps.
    Step(Mark),
    /// In a run of three epochs that validates after the second: what the pause after the second
    /// has more than that after the first.
    Validation(Mark),
    Whole,
}

/// What the host asks of the GPU.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Figures {
    pub waits: f64,
    pub paces: f64,
    /// Kernels, products, fills, copies within the device and graphs, queued one by one.
    pub launches: f64,
    pub graphs: f64,
    /// Kernels and products, with those in graphs.
    pub kernels: f64,
    pub bytes_to_device: f64,
    pub bytes_to_host: f64,
    pub allocations: f64,
    /// Products of 16-bit values that cuBLAS may split, and add up in 16 bits.
    pub narrow_sums: f64,
    /// The calls that wait, with how often.
    pub waiters: BTreeMap<String, f64>,
    /// By kind: how many, and their bytes in all.
    pub collectives: BTreeMap<String, [f64; 2]>,
}

impl Figures {
    pub fn bytes(&self) -> f64 {
        self.bytes_to_device + self.bytes_to_host
    }

    fn add(&mut self, calls: &[Call], weight: f64) {
        for Call { kind, is_replayed, amount, name } in calls {
            let is_launch = match (&kind[..], &name[..]) {
                ("copy", name) => name == "on device",
                (kind, _) => matches!(kind, "kernel" | "product" | "fill" | "graph"),
            };
            if is_launch && !is_replayed {
                self.launches += weight;
            }
            match (&kind[..], &name[..]) {
                ("wait", _) => {
                    self.waits += weight;
                    *self.waiters.entry(name.clone()).or_default() += weight;
                }
                ("pace", _) => self.paces += weight,
                ("graph", _) => self.graphs += weight,
                ("allocate", _) => self.allocations += weight,
                ("copy", "to device") => self.bytes_to_device += weight * amount,
                ("copy", "to host") => self.bytes_to_host += weight * amount,
                ("kernel", _) => self.kernels += weight,
                ("product", _) => {
                    self.kernels += weight;
                    self.narrow_sums += if name.ends_with("summed so") { weight } else { 0.0 };
                }
                ("collective", _) => {
                    let [count, bytes] = self.collectives.entry(name.clone()).or_default();
                    (*count, *bytes) = (*count + weight, *bytes + weight * amount);
                }
                _ => {}
            }
        }
    }

    /// Each figure over `count`. A difference may have left one below zero, which becomes zero.
    fn per(mut self, count: usize) -> Self {
        let counts = [
            &mut self.waits,
            &mut self.paces,
            &mut self.launches,
            &mut self.graphs,
            &mut self.kernels,
            &mut self.allocations,
            &mut self.narrow_sums,
        ];
        let bytes = [&mut self.bytes_to_device, &mut self.bytes_to_host];
        let named = self.waiters.values_mut().chain(self.collectives.values_mut().flatten());
        for figure in counts.into_iter().chain(bytes).chain(named) {
            *figure = figure.max(0.0) / count as f64;
        }
        self.waiters.retain(|_, count| *count > 0.0);
        self.collectives.retain(|_, [count, _]| *count > 0.0);
        self
    }
}

/// The logs in `folder`, each of which is named by its process's number, in that order.
pub fn files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = BTreeMap::<u32, _>::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let number =
            path.file_name().and_then(|name| name.to_str()?.strip_suffix(".log")?.parse().ok());
        paths.extend(number.map(|number| (number, path)));
    }
    Ok(paths.into_values().collect())
}

impl Log {
    fn parse(text: &str) -> Result<Self> {
        let mut calls = Vec::new();
        for line in text.lines() {
            let fields = <[&str; 5]>::try_from(Vec::from_iter(line.splitn(5, '\t')));
            let [kind, how, _stream, amount, name] =
                fields.ok().with_context(|| format!("a log has the line `{line}`"))?;
            if how != "captured" {
                let (kind, name, is_replayed) = (kind.into(), name.into(), how == "replayed");
                calls.push(Call { kind, is_replayed, amount: amount.parse()?, name });
            }
        }
        Ok(Self(calls))
    }

    pub fn read_all(folder: &Path) -> Result<Vec<Self>> {
        files(folder)?.iter().map(|path| Self::parse(&fs::read_to_string(path)?)).collect()
    }

    pub fn broken_rule(&self) -> Option<&str> {
        self.0.iter().find(|call| call.kind == "broken").map(|call| &call.name[..])
    }

    /// Whether the process gave a GPU anything to do, as one that only starts ranks does not.
    pub fn has_work(&self) -> bool {
        self.0.iter().any(|call| matches!(&call.kind[..], "kernel" | "product" | "copy" | "fill"))
    }

    fn steps(&self, (kernel, times): Mark) -> Result<Vec<usize>> {
        let ends_step = |&at: &usize| self.0[at].kind == "kernel" && self.0[at].name == kernel;
        let steps =
            Vec::from_iter((0..self.0.len()).filter(ends_step).skip(times - 1).step_by(times));
        ensure!(
            steps.len() >= FEWEST_STEPS,
            "the run has {} steps that launch `{kernel}`, too few to find its steady ones",
            steps.len()
        );
        Ok(steps)
    }

    pub fn figures(&self, part: Part) -> Result<Figures> {
        let mut figures = Figures::default();
        let count = match part {
            Part::Whole => {
                figures.add(&self.0, 1.0);
                1
            }
            // Early steps warm up, and in late ones a loader has nothing left to fetch ahead.
            Part::Step(mark) => {
                let steps = self.steps(mark)?;
                let (first, last) = (steps.len() / 3, steps.len() * 3 / 4);
                figures.add(&self.0[steps[first]..steps[last]], 1.0);
                last - first
            }
            Part::Validation(mark) => {
                let steps = self.steps(mark)?;
                ensure!(steps.len() % 3 == 0, "{} steps are not three epochs", steps.len());
                for (epoch, weight) in [(1, -1.0), (2, 1.0)] {
                    let next = epoch * steps.len() / 3;
                    figures.add(&self.0[steps[next - 1]..steps[next]], weight);
                }
                ensure!(figures.kernels > 0.0, "the validation launched nothing");
                1
            }
        };
        Ok(figures.per(count))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STEP: &str = "copy\tcalled\t1\t100\tto device\ngraph\tcalled\t1\t1\tlaunch\n\
                        kernel\treplayed\t1\t1\tdraw\nkernel\tcalled\t1\t1\tadam\n";
    const WAIT: &str = "wait\tcalled\t0\t0\tcudaStreamSynchronize\n";

    #[test]
    fn a_step_is_counted_without_the_start_and_the_end() {
        let start = format!("{WAIT}kernel\tcaptured\t1\t1\tadam\n");
        let log = Log::parse(&[&start, &STEP.repeat(30), WAIT].concat()).unwrap();
        let (launches, graphs, kernels, bytes_to_device) = (2.0, 1.0, 2.0, 100.0);
        let step = Figures { launches, graphs, kernels, bytes_to_device, ..Figures::default() };
        assert_eq!(log.figures(Part::Step(("adam", 1))).unwrap(), step);
        assert_eq!(log.figures(Part::Whole).unwrap().waits, 2.0);
        assert!(log.figures(Part::Step(("another", 1))).is_err());
    }

    #[test]
    fn a_validation_is_counted_without_the_end_of_an_epoch() {
        let (epoch, scoring) = (STEP.repeat(8) + WAIT, "kernel\tcalled\t1\t1\tsum\n");
        let log = Log::parse(&[&epoch, &epoch, scoring, WAIT, WAIT, &epoch].concat()).unwrap();
        let found = log.figures(Part::Validation(("adam", 1))).unwrap();
        assert_eq!((found.waits, found.launches, found.bytes()), (2.0, 1.0, 0.0));
        assert!(
            Log::parse(&epoch.repeat(3)).unwrap().figures(Part::Validation(("adam", 1))).is_err()
        );
    }
}
