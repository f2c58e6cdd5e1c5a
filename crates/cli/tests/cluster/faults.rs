//! The rows of the table of faults in `docs/hosts.md`.

use std::env;

use libtest_mimic::Trial;
use nhop_graph::Communities;
use rustix::process::Signal;

use crate::hosts::{Cluster, NHOP, Started, TRAIN};
use crate::program::SCENARIO;
use crate::support::{assert_same_losses, signal, trials};

pub fn trials() -> Vec<Trial> {
    trials![
        a_rank_is_killed,
        rank_0_is_killed,
        a_launcher_is_killed,
        a_rank_is_stopped,
        all_ranks_of_a_host_are_stopped,
        an_interrupt_ends_every_host_with_status_1,
        the_link_is_cut,
        a_host_never_arrives,
        the_port_is_in_use,
        two_jobs_run_at_once,
        dev_shm_is_small,
        the_disk_fills_during_a_save,
        the_checkpoint_is_damaged,
        a_sampling_thread_panics,
        a_restart_goes_on_with_fewer_hosts,
    ]
}

const ENDLESS: &str = "--epochs 1000000 --timeout 4";

/// Has `fault` strike a running job, after which each host must name its one of `causes`.
fn assert_named(fault: impl FnOnce(&Cluster, &[Started; 2]), causes: [Option<&str>; 2]) {
    let cluster = Cluster::new();
    let hosts = cluster.both(&format!("{TRAIN} {ENDLESS}"));
    hosts[0].wait_for("epoch   1");
    fault(&cluster, &hosts);
    hosts
        .into_iter()
        .zip(causes)
        .for_each(|(host, cause)| cause.map_or((), |cause| host.fails(cause)));
    cluster.assert_clean();
}

fn a_rank_is_killed() {
    assert_named(
        |_, hosts| signal(hosts[1].rank(3).unwrap(), Signal::KILL),
        [Some("3 on host 1"), Some("rank 3 failed: it was killed by SIGKILL")],
    );
}

fn rank_0_is_killed() {
    assert_named(
        |_, hosts| signal(hosts[0].rank(0).unwrap(), Signal::KILL),
        [Some("rank 0 failed: it was killed by SIGKILL"), Some("rank 0 on host 0")],
    );
}

fn a_launcher_is_killed() {
    assert_named(
        |_, hosts| signal(hosts[1].child.id(), Signal::KILL),
        [Some("lost contact with ranks 2, 3 on host 1"), None],
    );
}

fn a_rank_is_stopped() {
    assert_named(
        |_, hosts| signal(hosts[1].rank(2).unwrap(), Signal::STOP),
        [Some("rank 2 on host 1"); 2],
    );
}

fn all_ranks_of_a_host_are_stopped() {
    assert_named(
        |_, hosts| (2..4).for_each(|rank| signal(hosts[1].rank(rank).unwrap(), Signal::STOP)),
        [Some("ranks 2, 3 on host 1"), Some("rank 2 failed: it was stopped")],
    );
}

fn an_interrupt_ends_every_host_with_status_1() {
    let cluster = Cluster::new();
    let hosts = cluster.both(&format!("{TRAIN} {ENDLESS} --out run"));
    hosts[0].wait_for("epoch   1");
    signal(hosts[0].child.id(), Signal::TERM);
    hosts.into_iter().for_each(|host| host.fails("the run is saved"));
    cluster.assert_clean();
}

fn the_link_is_cut() {
    let causes =
        ["no sign of life from ranks 2, 3 on host 1", "no sign of life from rank 0 on host 0"];
    assert_named(|cluster, _| drop(cluster.run(1, "ip link set wire down")), causes.map(Some));
}

fn a_host_never_arrives() {
    let cluster = Cluster::new();
    let absent = cluster.join(1, &format!("{TRAIN} {ENDLESS} --rendezvous host0:29501"));
    cluster
        .join(0, &format!("{TRAIN} {ENDLESS}"))
        .fails("ranks 2, 3 did not arrive at host0:29500");
    absent.fails("nothing answers at host0:29501");
    cluster.assert_clean();
}

fn the_port_is_in_use() {
    let cluster = Cluster::new();
    let running = cluster.both(&format!("{TRAIN} {ENDLESS}"));
    running[0].wait_for("epoch   1");
    let [first, second] = cluster.both(&format!("{TRAIN} {ENDLESS}"));
    first.fails("cannot listen at host0:29500: Address already in use");
    second.fails("it is of another job, or has begun");
    // Only the private address is listened on.
    assert!(
        cluster
            .run(0, "ss --no-header --listening --tcp --numeric")
            .lines()
            .all(|line| line.contains("10.77.0.1:"))
    );
    assert!(
        running
            .iter()
            .all(|host| host.rank(1).or(host.rank(3)).is_some() && !host.log().contains("error"))
    );
    drop(running);
    cluster.assert_clean();
}

fn two_jobs_run_at_once() {
    let (cluster, train) = (Cluster::new(), format!("{TRAIN} --epochs 3 --timeout 20"));
    let stray = cluster.join(1, &format!("{train} --job-id other --timeout 6"));
    let jobs = ["--seed 1", "--seed 2 --rendezvous host0:29501"]
        .map(|flags| cluster.both(&format!("{train} {flags}")));
    for (seed, [first, second]) in (1..).zip(jobs) {
        assert_same_losses(&first.succeeds(), &cluster.alone(&format!("{train} --seed {seed}")));
        second.succeeds();
    }
    stray.fails("host0:29500");
    cluster.assert_clean();
}

fn dev_shm_is_small() {
    // In f16 the features are a copy of 80 MB, which the ranks of a host share.
    let cluster = Cluster::with(&Communities::new(4000).features(10_000).generate(0).unwrap());
    let [first, second] = cluster
        .both(&format!("{TRAIN} --feature-type f16 --epochs 1 --fanouts 1 --batch-size 1000"));
    assert!(first.succeeds()["test"].is_f64() && second.succeeds().is_null());
    cluster.assert_clean();
}

fn the_disk_fills_during_a_save() {
    let (cluster, train) = (Cluster::new(), format!("{TRAIN} --out disk/run --resume --timeout 6"));
    cluster.run(0, "mkdir disk; mount -t tmpfs -o size=1m disk disk");
    let hosts = cluster.both(&format!("{train} --epochs 100000"));
    hosts[0].wait_for("epoch   2");
    cluster.run(0, "for round in $(seq 200); do cat /dev/zero >> disk/filler || true; done");
    hosts.into_iter().for_each(|host| host.fails("No space left on device"));
    cluster.assert_clean();
    cluster.run(0, "rm disk/filler");
    cluster.start(0, &format!("{NHOP} {train}")).wait_for("resuming after");
}

fn the_checkpoint_is_damaged() {
    let (cluster, train) = (Cluster::new(), format!("{TRAIN} --out run --resume --timeout 6"));
    cluster.alone(&format!("{train} --epochs 1"));
    cluster.run(0, "truncate --size -100 run/checkpoint.safetensors");
    cluster
        .both(&format!("{train} --epochs 2 --max-restarts 2"))
        .into_iter()
        .for_each(|host| host.fails("rank 0 failed: run/checkpoint.safetensors: cannot be read"));
    cluster.assert_clean();
}

fn a_sampling_thread_panics() {
    let (cluster, program) = (Cluster::new(), env::current_exe().unwrap());
    let hosts = [0, 1]
        .map(|host| cluster.start(host, &format!("env {SCENARIO}={host} {}", program.display())));
    hosts
        .into_iter()
        .for_each(|host| host.fails("rank 3 failed: a sampling thread panicked: out of luck"));
    cluster.assert_clean();
}

fn a_restart_goes_on_with_fewer_hosts() {
    let (cluster, train) = (Cluster::new(), format!("{TRAIN} --epochs 150 --lr 0.0001"));
    let [first, second] = cluster.both(&format!("{train} --out run --max-restarts 2 --timeout 8"));
    first.wait_for("epoch   2");
    signal(second.rank(3).unwrap(), Signal::KILL);
    first.wait_for("resuming after");
    assert_eq!(first.log().matches("--ranks 4").count(), 2);
    drop(second);
    first.wait_for("--ranks 2");
    assert_same_losses(&first.succeeds(), &cluster.alone(&train));
    cluster.assert_clean();
}
