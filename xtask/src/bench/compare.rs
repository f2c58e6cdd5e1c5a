//! nhop against the faster peer.

use anyhow::{Context, Result};

use super::programs::{Figures, Programs, median};
use super::work::Work;

/// A peer's settings that take this many times as long as the fastest peer's sit out the later rounds.
const OUTCLASSED: f64 = 1.5;

impl Programs {
    /// The row for `work`, at which the contenders take turns, and for a SAGE step that of its memory.
    pub fn compare(&self, work: &Work, graph: &str, is_charted: bool) -> Result<String> {
        self.generate(graph)?;
        let mut runs = vec![Vec::<Figures>::new(); work.contenders.len()];
        for _ in 0..self.rounds {
            let best = runs[1..]
                .iter()
                .flat_map(|runs| runs.first())
                .fold(f64::MAX, |best, run| run.ms.min(best));
            for (&(program, flags), runs) in work.contenders.iter().zip(&mut runs) {
                let limits = if program == "nhop" { "--limits" } else { "" };
                if program == "nhop"
                    || runs.first().is_none_or(|first| first.ms / OUTCLASSED < best)
                {
                    runs.push(self.measure(
                        program,
                        graph,
                        &format!("{} {flags} {limits}", work.flags),
                    )?);
                }
            }
        }
        let medians = Vec::from_iter(runs.into_iter().map(median));
        let fastest = |programs: &[&str]| {
            let ours = work
                .contenders
                .iter()
                .zip(&medians)
                .filter(|((program, _), _)| programs.contains(program));
            ours.map(|(_, figures)| figures).min_by(|a, b| a.ms.total_cmp(&b.ms))
        };
        let (ours, peer) = (medians[0], fastest(&["dgl", "pyg"]).context("no peer ran")?);
        let [dgl, pyg] = ["dgl", "pyg"]
            .map(|peer| fastest(&[peer]).map_or("-".into(), |timed| format!("{:.0}", timed.ms)));
        let [arithmetic, gathers] = [0, 1].map(|kind| match ours.rates.map(|rates| rates[kind]) {
            [0.0, _] => "-".into(),
            [done, limit] => format!("{:.0} % of {:.1}", 100.0 * done / limit, limit / 1e9),
        });
        let (bold, goal) = (
            if is_charted { "**" } else { "" },
            if work.goal > 0.0 { format!("{}x", work.goal) } else { String::new() },
        );
        let memory =
            (work.name == "SAGE step").then(|| self.memory(graph, [ours, *peer])).transpose()?;
        Ok(format!(
            "| {} | `{graph}` | {:.1} | {dgl} | {pyg} | {bold}{:.2}x{bold} | {goal} | {:.0} / {:.0} = {:.2} | {arithmetic} | {gathers} |\n{}",
            work.name,
            ours.ms,
            peer.ms / ours.ms,
            ours.peak_mib,
            peer.peak_mib,
            ours.peak_mib / peer.peak_mib,
            memory.unwrap_or_default(),
        ))
    }

    /// What each side takes beyond the features and the edges' sources.
    fn memory(&self, graph: &str, sides: [Figures; 2]) -> Result<String> {
        let mib = |name| {
            self.peers
                .join(graph)
                .join(name)
                .metadata()
                .map(|file| file.len() as f64 / f64::from(1 << 20))
        };
        let data = mib("feat.npy")? + mib("edges.npy")? / 2.0;
        let [ours, peer] = sides.map(|side| side.peak_mib - data);
        Ok(format!(
            "| Memory above the data | `{graph}` | The faster peer: {peer:.0} MiB | {ours:.0} MiB | {:.2} of it | 0.25 |\n",
            ours / peer
        ))
    }
}
