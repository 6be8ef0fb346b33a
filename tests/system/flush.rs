//! A cloud node's disk goes with the node, so its records must have left by then.

use crate::support::*;

/// A cluster whose collector has missed a whole job, and is still down.
fn with_undelivered_job() -> Result<Cluster, String> {
    let cluster = Cluster::start(&["--nodes", "1", "--collector"])?;
    cluster.stop_collector("TERM");
    cluster.sbatch("alice", "--gres=gpu:1", "gpusim load 2 --busy 50");
    wait_until("the job's last record", || {
        cluster.files_in("nodes/n1/spool").iter().any(|name| name.ends_with("segment0.rec"))
    });
    Ok(cluster)
}

fn start_collector(cluster: &Cluster) {
    Ran::of(&mut cluster.script("start-collector")).ok();
}

#[test]
fn a_sampler_that_is_stopped_delivers_first_with_the_latest_figures_of_running_jobs() {
    let cluster = need!(with_undelivered_job());
    cluster.sbatch("alice", "--gres=gpu:1", "touch began; await go");
    cluster.await_file("began");
    let pid = cluster.sampler_pid("n1").unwrap();
    // So that it makes no try of its own accord in between.
    cluster.sh("root", &format!("kill -STOP {pid}"));
    start_collector(&cluster);
    let stopped_ms = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    cluster.sh("root", &format!("kill -TERM {pid}; kill -CONT {pid}"));
    wait_until("the sampler to end", || cluster.sampler_pid("n1").is_none());
    assert_eq!(cluster.files_in("nodes/n1/spool"), [""; 0]);
    assert!(cluster.gpuacct("job 1 --json").json()["rows"][0]["energy_joules"].is_number());
    let latest = "SELECT max(start_ms + length_ms) FROM segment";
    assert!(cluster.sql::<i64>(latest) >= stopped_ms);
}

#[test]
fn flush_waits_for_an_empty_spool_or_says_why_not() {
    let cluster = need!(with_undelivered_job());
    let flush = |flags: &str| cluster.on("n1", &format!("gpuacct flush {flags}"));
    flush("--node n1 --timeout 2s").fails(1, "collector");
    flush("--node n7").fails(1, "no sampler has run as node n7");
    cluster.run("alice", "gpuacct flush", &[]).fails(1, "run it as root");

    cluster.kill_sampler("n1");
    start_collector(&cluster);
    for _ in 0..2 {
        flush("--node n1").ok();
        assert_eq!(cluster.files_in("nodes/n1/spool"), [""; 0]);
        assert_eq!(cluster.gpuacct("job 1 --json").json()["rows"][0]["state"], "COMPLETED");
    }
}

#[test]
fn flush_finishes_the_jobs_that_only_a_dead_samplers_checkpoint_has() {
    let cluster = cluster!["--nodes", "1", "--collector"];
    let job = cluster.sbatch("alice", "--gres=gpu:1", "await go");
    cluster.measured(&job);
    cluster.kill_sampler("n1");
    // As if it had died in the Epilog, after which no hook would start another.
    std::fs::rename(cluster.path("etc/gpuacct.toml"), cluster.path("etc/aside")).unwrap();
    cluster.open_gate("go");
    cluster.await_state(&job, "COMPLETED");
    std::fs::rename(cluster.path("etc/aside"), cluster.path("etc/gpuacct.toml")).unwrap();
    assert_eq!(cluster.sampler_pid("n1"), None);
    cluster.on("n1", "gpuacct flush --node n1").ok();
    assert_eq!(cluster.gpuacct("job 1 --json").json()["rows"][0]["state"], "COMPLETED");
}
