//! A site whose nodes each wrote a database of their own is mended by upgrading.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::*;

const NODES: [&str; 2] = ["n1", "n2"];
const OLD: &str = "/var/lib/gpuacct/gpuacct.db";
const SETTINGS: &str = "billing = { currency = 'EUR', rate = [{ per_gpu_hour = '1' }] }";

/// Runs `gpuacct` on a node, with the config under which it writes its own database.
fn on_own(cluster: &Cluster, node: &str, words: &str) -> Ran {
    cluster.on(node, &format!("gpuacct --config ../etc/own.toml {words}"))
}

fn log_of(cluster: &Cluster, node: &str) -> String {
    cluster.read(&format!("work/disk-{node}/{node}/sampler.log"))
}

/// Gives each node a disk, and has it store a job of both nodes there. Each also closes a month
/// with a job of its own. It returns the first job's id, and leaves no sampler running.
fn split_site(cluster: &Cluster) -> String {
    cluster.write("etc/own.toml", &format!("database = '{OLD}'\n{SETTINGS}"));
    let config = format!(" config={}\n", cluster.path("etc/own.toml").display());
    let plugstack = cluster.edit("etc/plugstack.conf", "\n", &config);
    for node in NODES {
        cluster
            .on(node, &format!("mkdir disk-{node}; mount --bind disk-{node} /var/lib/gpuacct"))
            .ok();
    }
    let job = cluster.sbatch("alice", "-N2 --gres=gpu:1", "srun gpusim load 3 --busy 70");
    cluster.await_state(&job, "COMPLETED");
    for (node, number) in NODES.into_iter().zip(1..) {
        wait_until("the node's part", || {
            on_own(cluster, node, &format!("job {job} -P -n -o end")).stdout.starts_with("20")
        });
        on_own(cluster, node, &format!("flush --node {node}")).ok();
        cluster.kill_sampler(node);
        let dump = format!(
            "JobID|Cluster|User|Account|Start|End|State|AllocTRES\n\
             90{number}|lab|bob|physics|2026-03-02T00:00:00|2026-03-02T05:00:00|COMPLETED|gres/gpu=1\n"
        );
        cluster.write("work/dump.txt", &dump);
        on_own(cluster, node, "import dump.txt").ok();
        on_own(cluster, node, "chargeback --month 2026-03 --close --force").ok();
    }
    cluster.write("etc/plugstack.conf", &plugstack);
    job
}

#[track_caller]
fn assert_is_one_run_of_both_nodes(cluster: &Cluster, job: &str) {
    let run = cluster.ended(job);
    assert_eq!(column(&run["gpus"], "node"), json!(NODES));
    cluster.assert_true(&run, 0, "n1", 0);
    cluster.assert_true(&run, 1, "n2", 0);
}

#[test]
fn each_node_sends_its_own_database_once_the_collector_is_there() {
    let cluster = cluster!["--setup", "no-config", "--toml", SETTINGS];
    let old_job = split_site(&cluster);
    let checksums = || cluster.sh("root", "sha256sum disk-*/gpuacct.db disk-*/gpuacct.db-*");
    let before = checksums();

    // n2's file is not trusted at first.
    cluster.sh("root", "chown alice disk-n2/gpuacct.db");
    let new_job = cluster.sbatch("alice", "-N2 --gres=gpu:1", "srun gpusim load 3 --busy 70");
    cluster.await_state(&new_job, "COMPLETED");
    let doctor = |node| cluster.on(node, "gpuacct doctor").stdout.replace("\n", " ");
    assert_says(&doctor("n1"), "is this host's old database");

    Ran::of(&mut cluster.script("start-collector")).ok();
    let is_taken =
        |node| log_of(&cluster, node).contains(&format!("the collector has taken {OLD}"));
    wait_until("n1's database", || is_taken("n1"));
    wait_until("n2's complaint", || log_of(&cluster, "n2").contains("users other than root"));
    cluster.rows_when(&new_job, |rows| column(&rows[0]["gpus"], "node") == json!(NODES));
    cluster.sh("root", "chown root disk-n2/gpuacct.db");
    wait_until("n2's database", || is_taken("n2"));
    assert_is_one_run_of_both_nodes(&cluster, &old_job);
    assert_eq!(checksums(), before);
    let mode = cluster.path("work/disk-n1/gpuacct.db").metadata().unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);

    // n1's statement of March was taken over, so n2's could not be.
    assert_says(&log_of(&cluster, "n1"), "1 closed month taken over (2026-03)");
    let left = format!("the statement of 2026-03 (5.00 EUR) in n2:{OLD} was left behind");
    wait_until("the remark", || log_of(&cluster, "n2").contains(&left));
    assert_says(&cluster.run("root", "gpuacct doctor --json", &[]).stdout, &left);
    cluster.run("root", "gpuacct chargeback --month 2026-04 --close", &[]).fails(1, &left);
    assert!(!doctor("n1").contains("old database"));
    assert_eq!(cluster.on("n1", &format!("gpuacct send-database {OLD}")).ok(), "");

    // An earlier release writes to it again, as after a rollback.
    cluster.write("work/dump.txt", &cluster.read("work/dump.txt").replace("902", "903"));
    on_own(&cluster, "n1", "import dump.txt").ok();
    assert_says(&cluster.on("n1", &format!("gpuacct send-database {OLD}")).ok(), "1 run added");
    cluster.sh("root", "gpuacct db check");
    cluster.assert_no_node_drained();
}

#[test]
fn an_admin_merges_the_nodes_files_through_the_collector() {
    let cluster = cluster!["--setup", "no-config", "--toml", SETTINGS, "--collector"];
    let job = split_site(&cluster);
    let merge =
        |user, flag| cluster.run(user, &format!("gpuacct db merge {flag} disk-*/gpuacct.db"), &[]);
    cluster.sh("root", "chmod a+r disk-*/gpuacct.db*");
    merge("alice", "").fails(1, "this needs an admin");
    merge("root", "--dry-run").succeeds_saying("an earlier file has closed 2026-03 too");
    let count = "SELECT (SELECT count(*) FROM run) + (SELECT count(*) FROM statement)";
    assert_eq!(cluster.sql::<i64>(count), 0);

    merge("root", "").succeeds_saying("was left behind");
    assert_is_one_run_of_both_nodes(&cluster, &job);
    assert_eq!(merge("root", "").ok().matches("0 runs added, 0 updated, 2 unchanged").count(), 2);
    // The collector's own file, while it runs.
    let itself = cluster.sh("root", "gpuacct db merge /var/lib/gpuacct-collector/gpuacct.db");
    assert_says(&itself, "0 runs added, 0 updated, 3 unchanged\n");
    cluster.sh("root", "gpuacct db check");
}
