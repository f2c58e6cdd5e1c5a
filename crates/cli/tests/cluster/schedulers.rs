//! Two hosts of two ranks compute what one process does, however they are started.

use std::{env, fs};

use libtest_mimic::Trial;
use rustix::process::Signal;
use serde_json::Value;

use crate::hosts::{Cluster, NHOP, Started, TRAIN, wait_until};
use crate::needing;
use crate::support::{assert_close, assert_same_losses, signal, trials};

const SHARDED: &str = "--sparse-input --shard embeddings,features";

fn torchrun() -> String {
    env::var("NHOP_TORCHRUN").unwrap_or("torchrun".into())
}

pub fn trials() -> Vec<Trial> {
    let mut trials = trials![
        hosts_started_by_hand_train_resume_predict_and_embed,
        hosts_that_differ_are_refused
    ];
    trials.extend(needing(
        "torchrun, or NHOP_TORCHRUN",
        &["which", &torchrun()],
        trials![torchrun_starts_and_restarts_a_job],
    ));
    trials.extend(needing(
        "slurmctld, slurmd and slurm-client",
        &["which", "slurmctld", "slurmd", "srun"],
        trials![srun_starts_a_job],
    ));
    trials
}

/// `start` runs `nhop ARGUMENTS` on both hosts.
fn assert_like_one_process(cluster: &Cluster, start: impl Fn(&str) -> Value) {
    for flags in ["", SHARDED] {
        let arguments = format!("{TRAIN} --epochs 4 {flags}");
        assert_same_losses(&start(&arguments), &cluster.alone(&arguments));
    }
}

/// The result, which only host 0 prints.
fn result([first, second]: [Started; 2]) -> Value {
    assert_eq!(second.succeeds(), Value::Null);
    first.succeeds()
}

fn hosts_started_by_hand_train_resume_predict_and_embed() {
    let cluster = Cluster::new();
    assert_like_one_process(&cluster, |arguments| result(cluster.both(arguments)));

    let train = format!("{TRAIN} {SHARDED} --out run --resume");
    result(cluster.both(&format!("{train} --epochs 2")));
    let resumed = cluster.both(&format!("{train} --epochs 4"));
    resumed[0].wait_for("[rank 0] resuming after step 8");
    assert_same_losses(
        &result(resumed),
        &cluster.alone(&format!("{TRAIN} --sparse-input --epochs 4")),
    );
    assert!(!cluster.sandbox.path("1/run").exists());

    cluster.run(1, "mkdir run; cp ../0/run/run.json ../0/run/config.toml run");
    result(cluster.both("predict run --data data --out two.csv --shard embeddings"));
    cluster.alone("predict run --out one.csv");
    assert_close(&cluster.sandbox.rows("0/two.csv").1, &cluster.sandbox.rows("0/one.csv").1);
    assert!(
        result(cluster.both("embed data --json --dim 20 --walks 10 --out v.npy"))["micro_f1"]
            .as_f64()
            > Some(0.5)
    );
    cluster.assert_clean();
}

fn hosts_that_differ_are_refused() {
    let cluster = Cluster::new();
    cluster.run(1, &format!("{NHOP} import data --feature-type f16 --out other"));
    for (arguments, cause) in [
        (format!("{TRAIN} --lr 0.5"), "--lr is 0.5 on the host of rank 2"),
        (TRAIN.replace("data", "other"), "the data's `features`"),
        (format!("{TRAIN} --hosts 3"), "counts 6 ranks in all"),
        (format!("{TRAIN} --ranks 4"), "counts 8 ranks in all"),
        (format!("{TRAIN} --out run"), "--out is true on the host of rank 2"),
    ] {
        [
            cluster.join(0, &format!("{TRAIN} --timeout 6")),
            cluster.join(1, &format!("{arguments} --timeout 6")),
        ]
        .into_iter()
        .for_each(|host| host.fails(cause));
    }
    cluster.assert_clean();
}

fn torchrun_starts_and_restarts_a_job() {
    let cluster = Cluster::new();
    let start = |arguments: &str| {
        let place = "--nnodes 2 --nproc-per-node 2 --master-addr host0 --master-port 29500 --max-restarts 3";
        [0, 1].map(|host| {
            cluster.start(
                host,
                &format!(
                    "{} {place} --node-rank {host} --no-python {NHOP} {arguments}",
                    torchrun()
                ),
            )
        })
    };
    assert_like_one_process(&cluster, |arguments| result(start(arguments)));

    let long = format!("{TRAIN} --epochs 100 --lr 0.0001 --timeout 10");
    let hosts = start(&format!("{long} --out run --resume"));
    hosts[0].wait_for("epoch   2");
    signal(hosts[1].rank(3).unwrap(), Signal::KILL);
    hosts[0].wait_for("resuming after");
    assert_same_losses(&result(hosts), &cluster.alone(&long));
    cluster.assert_clean();
}

fn srun_starts_a_job() {
    let cluster = Cluster::new();
    let folder = cluster.sandbox.path("slurm").display().to_string();
    fs::create_dir(&folder).unwrap();
    let settings = format!(
        "ClusterName=test\nSlurmctldHost=host0\nSlurmUser=root\nAuthType=auth/none\nCredType=cred/none\nMpiDefault=none\n\
         ProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\nSlurmdParameters=config_overrides\n\
         StateSaveLocation={folder}\nSlurmdSpoolDir={folder}/%n\nSlurmctldPidFile={folder}/pid\nSlurmdPidFile={folder}/%n.pid\n\
         NodeName=host[0-1] CPUs=2\nPartitionName=all Nodes=ALL Default=YES\n"
    );
    fs::write(format!("{folder}/slurm.conf"), settings).unwrap();
    let slurm = format!("env SLURM_CONF={folder}/slurm.conf");
    let daemons = [(0, "slurmctld"), (0, "slurmd"), (1, "slurmd")]
        .map(|(host, daemon)| cluster.start(host, &format!("{slurm} {daemon} -D")));
    let is_up = || {
        cluster.run(0, &format!("{slurm} sinfo --noheader --format '%D %t' || true")) == "2 idle\n"
    };
    wait_until(|| daemons.iter().map(Started::log).collect(), is_up);
    assert_like_one_process(&cluster, |arguments| {
        cluster
            .start(0, &format!("{slurm} srun --nodes 2 --ntasks-per-node 2 {NHOP} {arguments}"))
            .succeeds()
    });
}
