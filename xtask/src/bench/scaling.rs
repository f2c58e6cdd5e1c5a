//! nhop against itself, with more ranks, cores or nodes.

use std::thread;

use anyhow::Result;

use super::programs::{Figures, ON_ONE_CORE, Programs, median};

/// These ratios are near 1, and fewer rounds would show little but a machine's noise.
const MIN_ROUNDS: u32 = 5;

impl Programs {
    /// The medians of two measurements that take turns.
    fn in_turn(&self, measure: impl Fn(usize) -> Result<Figures>) -> Result<[Figures; 2]> {
        let mut runs = [Vec::new(), Vec::new()];
        (0..2 * self.rounds.max(MIN_ROUNDS) as usize)
            .try_for_each(|turn| measure(turn % 2).map(|run| runs[turn % 2].push(run)))?;
        Ok(runs.map(median))
    }

    /// Two ranks of one thread, against two unrelated runs at once with a rank's batch each.
    pub fn two_ranks(&self, graph: &str) -> Result<String> {
        self.generate(graph)?;
        let run =
            |flags: &str| self.measure("nhop", graph, &format!("--threads 1 --steps 25 {flags}"));
        let [ranks, apart] = self.in_turn(|which| {
            if which == 0 {
                return run("--ranks 2 --batch-size 2048");
            }
            let (first, second) = thread::scope(|scope| {
                let other = scope.spawn(|| run("--seed 1"));
                (run(""), other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            });
            Ok(Figures { ms: (first?.ms + second?.ms) / 2.0, ..Figures::default() })
        })?;
        Ok(format!(
            "| Two ranks | `{graph}` | Two unrelated runs: {:.0} ms | {:.0} ms | {:.2}x the speed | 0.97x |\n",
            apart.ms,
            ranks.ms,
            apart.ms / ranks.ms
        ))
    }

    /// The share of a step that gains nothing from more cores (Karp and Flatt, 1990). Waiting for memory counts too.
    pub fn serial_share(&self, graph: &str) -> Result<String> {
        self.generate(graph)?;
        let [all, one] =
            self.in_turn(|which| self.measure(["nhop", ON_ONE_CORE][which], graph, "--steps 25"))?;
        let even = (self.cores as f64).recip();
        let share = 100.0 * (all.ms / one.ms - even) / (1.0 - even);
        Ok(format!(
            "| Serial share of a SAGE step | `{graph}` | One core: {:.0} ms | {:.0} ms | {share:.0} % | |\n",
            one.ms, all.ms
        ))
    }

    /// The time for each sampled edge on `products`, against a tenth of it.
    pub fn ten_times(&self, name: &str, flags: &str, goal: f64) -> Result<String> {
        let graphs = ["tenth", "products"];
        graphs.iter().try_for_each(|graph| self.generate(graph))?;
        let [small, large] = self
            .in_turn(|which| self.measure("nhop", graphs[which], flags))?
            .map(|run| 1e6 * run.ms / run.sampled_edges);
        Ok(format!(
            "| {name} | `products` | A tenth of it: {small:.1} ns an edge | {large:.1} ns | {:.2}x the time | {goal}x |\n",
            large / small
        ))
    }
}
