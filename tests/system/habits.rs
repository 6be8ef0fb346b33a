//! The short ways of asking that users bring from seff and sacct.

use serde_json::json;

use crate::support::*;

#[test]
fn wait_returns_the_final_figures_of_a_job_on_two_nodes_and_of_an_array() {
    let cluster = cluster!["--collector"];
    let wait = |job: &str, time: &str| {
        cluster.run("alice", &format!("gpuacct job {job} --wait={time} --json"), &[])
    };
    let job = cluster.sbatch("alice", "-N2 --gres=gpu:1", "await go; exit 3");
    cluster.measured(&job);
    let early = wait(&job, "1s");
    assert_says(&early.stdout, r#""state":"RUNNING""#);
    early.succeeds_saying("are not final yet");

    cluster.open_gate("go");
    let ended = wait(&job, "2m");
    assert_eq!(ended.stderr, "");
    let row = ended.json()["rows"][0].take();
    assert_eq!(json!([row["state"], row["exit_code"]]), json!(["FAILED", "3:0"]));
    assert_eq!(column(&row["gpus"], "node"), json!(["n1", "n2"]));
    assert_eq!(row["gpus"], cluster.ended(&job)["gpus"]);

    let array = cluster.sbatch("alice", "--array=1-3%1 --gres=gpu:1", "true");
    let tasks = wait(&array, "2m");
    assert_eq!(tasks.stderr, "");
    assert_eq!(column(&tasks.json()["rows"], "state"), json!(vec!["COMPLETED"; 3]));

    let without_gpus = cluster.sbatch("alice", "", "await never");
    wait(&without_gpus, "1h").fails(1, "Slurm lists no GPUs for it");
}

#[test]
fn slurm_is_asked_why_a_job_was_not_found() {
    let cluster = cluster!["--collector", "--dbd", "--conf", "MinJobAge=2"];
    let job = |user, ids: &str| cluster.run(user, &format!("gpuacct job {ids}"), &[]);
    let own = cluster.sbatch("alice", "--gres=gpu:1", "await never");
    let without_gpus = cluster.sbatch("alice", "", "true");
    let held = cluster.sbatch("alice", "--hold --gres=gpu:1", "true");
    cluster.measured(&own);
    job("bob", &own).fails(1, "it belongs to another user");
    job("alice", &held).fails(1, "it has not started yet");
    job("alice", "999 998").fails(1, "no such job either; check the id (the same goes for 998)");
    job("alice", "999 -M elsewhere").fails(1, "it may have had no GPUs");
    cluster.sh("alice", &format!("scancel {held}"));
    wait_until("the cancellation", || job("alice", &held).stderr.contains("ended before"));

    wait_until("slurmctld to forget", || {
        cluster.sh("root", "squeue -h -t all -o %i").trim() == own
    });
    job("alice", &held).fails(1, "it ended before it was given any nodes");
    job("alice", &without_gpus).fails(1, "Slurm lists no GPUs for it");
    job("alice", &format!("slurm-{own}.out slurm-{without_gpus}.out")).succeeds_saying("no GPUs");
}
