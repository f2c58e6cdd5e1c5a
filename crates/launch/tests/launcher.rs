//! The launcher, with shell scripts as ranks.

use std::fs;
use std::path::Path;
use std::process::Command;

use nhop_launch::{LaunchError, Launcher};
use serde_json::{Value, json};

fn run(launcher: Launcher, script: &str) -> Result<Vec<Value>, LaunchError> {
    launcher.run(|_| {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        command
    })
}

#[test]
fn ranks_get_their_place_and_input_and_return_results() {
    let script = r#"echo "{\"Done\": [$RANK, $WORLD_SIZE, $OMP_NUM_THREADS, $(cat $NHOP_INPUT)]}" >$NHOP_REPORT"#;
    let results = run(Launcher::new(2).threads(3).input(json!(7)), script).unwrap();
    assert_eq!(results, [json!([0, 2, 3, 7]), json!([1, 2, 3, 7])]);
}

#[test]
fn the_cause_is_named_although_its_echo_came_first() {
    let script = r#"
        [ $RANK = 0 ] && { echo '{"LostPeer": "connection reset"}' >$NHOP_REPORT; exit 1; }
        sleep 0.2; echo '{"Failed": "disk full"}' >$NHOP_REPORT; exit 1"#;
    assert_eq!(run(Launcher::new(2), script).unwrap_err().to_string(), "rank 1 failed: disk full");
}

#[test]
fn a_rank_that_reports_a_failure_need_not_exit() {
    let script = r#"[ $RANK = 1 ] && echo '{"Crashed": "it hangs"}' >$NHOP_REPORT; exec sleep 600"#;
    assert_eq!(run(Launcher::new(2), script).unwrap_err().to_string(), "rank 1 failed: it hangs");
}

#[test]
fn a_failure_leaves_no_rank_running() {
    let folder = tempfile::tempdir().unwrap();
    let pid = folder.path().join("pid");
    let script = format!(
        "[ $RANK = 0 ] && {{ trap '' TERM; echo $$ >{0}; exec sleep 600; }}
         until [ -s {0} ]; do sleep 0.01; done; kill -SEGV $$",
        pid.display()
    );
    let error = run(Launcher::new(2), &script).unwrap_err();
    assert_eq!(error.to_string(), "rank 1 failed: it was killed by SIGSEGV");
    assert!(!Path::new("/proc").join(fs::read_to_string(pid).unwrap().trim()).exists());
}

#[test]
fn a_missing_program_and_a_wrong_count_are_refused() {
    let missing = Launcher::new(2).run(|_| Command::new("/no/such/program")).unwrap_err();
    assert!(missing.to_string().starts_with("cannot start /no/such/program"));
    assert!(matches!(run(Launcher::new(0), "true"), Err(LaunchError::RankCount(0))));
}
