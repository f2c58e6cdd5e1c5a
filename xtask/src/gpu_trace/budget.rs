//! The table of `budgets.txt`: which modes each work is traced in, and the most that it may ask.

use std::fmt::Write;

use anyhow::{Context, Result, bail};

use super::log::Figures;
use super::work::{WORK, Work};

pub const PATH: &str = "xtask/src/gpu_trace/budgets.txt";
const MODES: [&str; 3] = ["cuda-cuda", "pinned-cuda", "cpu-cuda"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Budget {
    pub waits: u64,
    /// Copied between the host and the device, both ways.
    pub bytes: u64,
    pub launches: u64,
    /// Whether every step must launch a graph.
    pub replays: bool,
}

/// A row of the table.
pub struct Case {
    pub work: &'static Work,
    pub mode: &'static str,
    pub budget: Budget,
}

impl Budget {
    /// What `found` breaks of it.
    pub fn breaches(&self, found: &Figures) -> Vec<String> {
        let limits = [
            ("waits", found.waits, self.waits),
            ("bytes copied", found.bytes(), self.bytes),
            ("launches", found.launches, self.launches),
        ];
        let over = limits.into_iter().filter(|&(_, found, most)| found > most as f64);
        let over = over.map(|(what, found, most)| format!("{found:.1} {what}, of at most {most}"));
        let is_eager = self.replays && found.graphs < 1.0;
        over.chain(is_eager.then(|| "it is not replayed as a graph".into())).collect()
    }

    /// The budget that `found` just keeps. The margins are for loading threads, which run a varying
    /// number of batches ahead.
    pub fn around(found: &Figures) -> Self {
        let rounded = |figure: f64| {
            let unit = 10u64.pow((figure.max(10.0) as u64).ilog10() - 1);
            (figure.ceil() as u64).next_multiple_of(unit)
        };
        Self {
            waits: if found.waits > 0.0 { found.waits.ceil() as u64 + 1 } else { 0 },
            bytes: rounded(1.5 * found.bytes() + 4096.0),
            launches: rounded(1.1 * found.launches),
            replays: found.graphs >= 1.0,
        }
    }
}

impl Case {
    pub fn name(&self) -> String {
        format!("{}, {}", self.work.name, self.mode)
    }

    fn parse(line: &str) -> Result<Self> {
        let cells = Vec::from_iter(line.split('|').map(str::trim));
        let [name, mode, waits, bytes, launches, replays @ ("replays" | "-")] = cells[..] else {
            bail!("it needs a work, a mode, three numbers, and `replays` or `-`")
        };
        Ok(Self {
            work: WORK.iter().find(|work| work.name == name).context("there is no such work")?,
            mode: MODES
                .into_iter()
                .find(|known| *known == mode)
                .context("there is no such mode")?,
            budget: Budget {
                waits: waits.parse()?,
                bytes: bytes.parse()?,
                launches: launches.parse()?,
                replays: replays == "replays",
            },
        })
    }
}

pub fn parse(table: &str) -> Result<Vec<Case>> {
    let rows = table.lines().filter(|line| !line.starts_with('#') && !line.is_empty());
    let cases = rows.map(|line| Case::parse(line).with_context(|| format!("{PATH}: `{line}`")));
    let cases = cases.collect::<Result<Vec<_>>>()?;
    match WORK.iter().find(|work| cases.iter().all(|case| case.work.name != work.name)) {
        Some(work) => bail!("{PATH} has no row for `{}`", work.name),
        None => Ok(cases),
    }
}

/// `table` with the rows of `cases` in place of its own.
pub fn rewrite(table: &str, cases: &[Case]) -> String {
    let heading = table.lines().filter(|line| line.starts_with('#'));
    let mut text = String::from_iter(heading.flat_map(|line| [line, "\n"]));
    for Case { work, mode, budget: Budget { waits, bytes, launches, replays } } in cases {
        let (name, replays) = (work.name, if *replays { "replays" } else { "-" });
        let _ = writeln!(
            text,
            "{name:40} | {mode:11} | {waits:5} | {bytes:9} | {launches:8} | {replays}"
        );
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_covers_all_work_and_a_bad_row_is_refused() {
        let table = include_str!("budgets.txt");
        assert_eq!(rewrite(table, &parse(table).unwrap()), table);
        for row in
            ["sage step | gpu | 0 | 0 | 0 | -", "sage | cpu-cuda | 0 | 0 | 0 | -", "sage step"]
        {
            assert!(parse(&format!("{table}{row}")).is_err(), "{row}");
        }
        assert!(parse("sage step | cpu-cuda | 0 | 0 | 0 | -").is_err());
    }

    #[test]
    fn one_wait_in_many_steps_breaks_a_budget_of_none() {
        let found =
            Figures { launches: 9.0, bytes_to_host: 700.0, graphs: 1.0, ..Figures::default() };
        let budget = Budget::around(&found);
        assert_eq!(budget, Budget { waits: 0, bytes: 5200, launches: 10, replays: true });
        assert!(budget.breaches(&found).is_empty());
        assert_eq!(budget.breaches(&Figures { waits: 0.1, ..found }), ["0.1 waits, of at most 0"]);
    }
}
