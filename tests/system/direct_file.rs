//! A config that names a database file and no collector: who can read it, and who is missing from it.

use std::os::unix::fs::PermissionsExt;

use crate::support::*;

fn mode(cluster: &Cluster, name: &str) -> u32 {
    cluster.path(name).metadata().unwrap().permissions().mode() & 0o777
}

fn run_job(cluster: &Cluster, node: &str) -> String {
    let job = cluster.sbatch("alice", &format!("-w {node} --gres=gpu:1"), "true");
    cluster.ended(&job);
    job
}

/// Asserts that bob can read no file that holds anything of a job.
#[track_caller]
fn assert_closed(cluster: &Cluster) {
    let readable = "find ../data ../nodes -type f -readable 2>/dev/null || true";
    assert_eq!(cluster.sh("bob", readable), "");
    cluster.run("bob", "gpuacct jobs -a", &[]).fails(1, "if Slurm has PrivateData");
}

#[test]
fn the_file_is_open_to_users_until_slurm_hides_their_jobs() {
    let cluster = cluster!["--nodes", "1", "--conf", "PrivateData=reservations"];
    run_job(&cluster, "n1");
    assert_says(&cluster.sh("bob", "gpuacct jobs -a"), "alice");
    cluster.sh("root", "gpuacct db backup ../data/copy");
    assert_eq!(mode(&cluster, "data/copy"), 0o600);

    cluster.sh("root", "install -m 644 ../data/copy ../data/gpuacct.db.format3.backup");
    cluster.edit("etc/slurm.conf", "=reservations", "=reservations,jobs");
    let found = cluster.on("n1", "gpuacct doctor");
    assert_eq!(found.status, Some(1));
    assert_says(&found.stdout, "other users can read");
    cluster.on("n1", "gpuacct doctor --local").ok();

    run_job(&cluster, "n1");
    assert_closed(&cluster);
    cluster.on("n1", "gpuacct doctor").ok();
}

#[test]
fn a_released_file_is_closed_and_a_new_one_starts_closed_if_only_slurmdbd_hides_jobs() {
    let cluster = cluster!["--nodes", "1", "--dbd", "--conf", "FirstJobId=100"];
    let dump = "JobID|User|Start|End|State|AllocTRES\n\
                7|alice|2026-01-01T00:00:00|2026-01-01T01:00:00|COMPLETED|gres/gpu=1\n";
    cluster.write("work/dump", dump);
    let import = |file: &str| {
        cluster.sh("root", &format!("gpuacct --db {file} import dump -M lab"));
        mode(&cluster, &format!("work/{file}"))
    };
    assert_eq!(import("open.db"), 0o644);

    cluster.sh(
        "root",
        "pid=$(cat ../run/slurmdbd.pid); kill $pid; while [ -e /proc/$pid ]; do sleep 0.1; done",
    );
    assert_eq!([import("open.db"), import("unsure.db")], [0o644, 0o600], "while slurmdbd is down");

    cluster.sh("root", "echo PrivateData=jobs >>../etc/slurmdbd.conf; slurmdbd");
    wait_until("slurmdbd", || cluster.run("root", "sacctmgr list cluster", &[]).status == Some(0));
    assert_eq!([import("open.db"), import("new.db")], [0o600, 0o600]);

    std::fs::create_dir(cluster.path("data")).unwrap();
    let released = repository().join("tests/formats/3/gpuacct.db.gz");
    std::fs::copy(released, cluster.path("data/gpuacct.db.gz")).unwrap();
    cluster.sh("root", "gunzip ../data/*.gz; chmod 755 ../data; chmod 644 ../data/gpuacct.db");
    run_job(&cluster, "n1");
    assert!(cluster.files_in("data").iter().any(|name| name.ends_with(".backup")));
    assert_closed(&cluster);
}

#[test]
fn every_report_names_the_gpu_nodes_that_never_wrote_to_the_file() {
    const MISSING: &str = "has no records from 1 of Slurm's 2 GPU nodes (n2)";
    let cluster = cluster![];
    let job = run_job(&cluster, "n1");
    let month = cluster.sh("root", "date -u +%Y-%m");
    let chargeback = format!("chargeback --month {}", month.trim());
    let gpuacct = |words: &str| cluster.run("root", &format!("gpuacct {words}"), &[]);
    for report in [&job, "jobs --json", "report", "underused", "fleet", "top", &chargeback] {
        gpuacct(report).succeeds_saying(MISSING);
    }
    for page in ["dashboard --html page".into(), format!("{chargeback} --html page")] {
        gpuacct(&page).ok();
        assert_says(&cluster.read("work/page"), "2 GPU nodes (n2)");
    }
    let found = cluster.on("n1", "gpuacct doctor --node n1");
    assert_eq!(found.status, Some(1));
    assert_says(&found.stdout, MISSING);
    cluster.on("n1", "gpuacct doctor --local --node n1").ok();
    assert_eq!(gpuacct("--db ../data/gpuacct.db jobs").stderr, "", "it may be anyone's copy");

    run_job(&cluster, "n2");
    assert_eq!(gpuacct("jobs").stderr, "");
}
