//! The `nhop` binary, run as a user runs it, with an empty environment.

mod commands;
mod failures;
mod real_data;
mod reproducibility;
mod support;

use libtest_mimic::Arguments;

fn main() {
    let groups =
        [commands::trials(), failures::trials(), real_data::trials(), reproducibility::trials()];
    libtest_mimic::run(&Arguments::from_args(), groups.into_iter().flatten().collect()).exit();
}
