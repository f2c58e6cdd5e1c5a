//! The `nhop` binary, run as a user runs it, with an empty environment.

mod blocks;
mod bystanders;
mod chance;
mod commands;
mod completing;
mod conventions;
mod costs;
mod defaults;
mod downloads;
mod edges;
mod embeddings;
mod encoders;
mod explaining;
mod failures;
mod future;
mod graph_sets;
mod learning;
mod link_data;
mod links;
mod manual;
mod next_day;
mod outputs;
mod outside_tools;
mod own_data;
mod predictions;
mod probabilities;
mod real_data;
mod recommending;
mod reports;
mod reproducibility;
mod request_data;
mod runs;
mod served;
mod served_answers;
mod serving;
mod settings;
mod shortcuts;
mod stalls;
mod support;
mod time;
mod timed_data;
mod true_scores;
mod tune;
mod typed;

use libtest_mimic::Arguments;

fn main() {
    let groups = [
        blocks::trials(),
        bystanders::trials(),
        chance::trials(),
        commands::trials(),
        conventions::trials(),
        costs::trials(),
        next_day::trials(),
        outputs::trials(),
        probabilities::trials(),
        true_scores::trials(),
        downloads::trials(),
        defaults::trials(),
        edges::trials(),
        encoders::trials(),
        tune::trials(),
        failures::trials(),
        future::trials(),
        time::trials(),
        embeddings::trials(),
        own_data::trials(),
        manual::trials(),
        outside_tools::trials(),
        reports::trials(),
        graph_sets::trials(),
        links::trials(),
        recommending::trials(),
        completing::trials(),
        learning::trials(),
        predictions::trials(),
        real_data::trials(),
        runs::trials(),
        served_answers::trials(),
        serving::trials(),
        explaining::trials(),
        settings::trials(),
        shortcuts::trials(),
        stalls::trials(),
        typed::trials(),
        reproducibility::trials(),
    ];
    libtest_mimic::run(&Arguments::from_args(), groups.into_iter().flatten().collect()).exit();
}
