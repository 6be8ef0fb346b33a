//! Resized jobs under real Slurm, and imports that are previewed, corrected and undone.

use serde_json::json;

use crate::support::records::Site;
use crate::support::*;

#[test]
fn a_job_that_gives_a_node_back_pays_for_both_allocations_however_often_it_is_reconciled() {
    let cluster = cluster!["--dbd"];
    let script = "sleep 3; scontrol update job=$SLURM_JOB_ID NumNodes=1; sleep 8";
    let job = cluster.sbatch("alice", "-N2 --gres=gpu:2", script);
    cluster.await_state(&job, "COMPLETED");
    let sacct = "sacct -a -X -D -P -S now-1hour";
    let times: Vec<f64> = wait_for("slurmdbd", || {
        let rows = cluster.sh("root", &format!("SLURM_TIME_FORMAT=%s {sacct} -n -o Start,End"));
        let times: Vec<_> = rows.split(['|', '\n']).filter_map(|time| time.parse().ok()).collect();
        (times.len() == 4).then_some(times)
    });
    let expected = json!([4.0 * (times[1] - times[0]) + 2.0 * (times[3] - times[1])]);
    let assert_billed = |flags: &str| {
        let jobs = cluster
            .run("root", &format!("gpuacct {flags} jobs -a -S now-1hour --json"), &[])
            .json();
        assert_eq!(
            column(&jobs["rows"], "gpu_seconds")[0].as_f64(),
            expected[0].as_f64(),
            "{jobs}"
        );
        assert_eq!(column(&jobs["rows"], "state"), json!(["COMPLETED"]));
    };

    cluster.sh("root", "gpuacct reconcile");
    assert_billed("");
    cluster
        .run("root", "gpuacct reconcile", &[])
        .succeeds_saying("0 differences; 0 runs added, 0 updated");
    assert_billed("");
    cluster.sh("root", "gpuacct db check");
    for (name, format) in [
        ("text", "-o JobID,Cluster,User,State,Submit,Start,End,ElapsedRaw,AllocTRES"),
        ("json", "--json"),
    ] {
        let said =
            cluster.sh("root", &format!("{sacct} {format} | gpuacct --db {name}.db import -"));
        assert_says(&said, "1 run added, 0 updated");
        assert_billed(&format!("--db {name}.db"));
    }
}

fn site_with_dumps() -> Site {
    let site = Site::new(&[]);
    for (name, account, gpus) in [("wrong", "typo", 80), ("right", "physics", 8)] {
        let header = "JobID|User|Account|State|Start|End|AllocTRES";
        let row = format!(
            "1|al|{account}|COMPLETED|2026-03-31T20:00:00|2026-03-31T23:00:00|gres/gpu={gpus}"
        );
        std::fs::write(site.path(name), format!("{header}\n{row}\n")).unwrap();
    }
    site
}

const USAGE: &str = "gpuacct report -a -S 2026-01-01 -E 2026-12-01 --by cluster,month,account -P -n -o cluster,month,account,gpu_seconds";

#[test]
fn a_dry_run_says_what_a_corrected_dump_would_change_and_stores_nothing() {
    let site = site_with_dumps();
    let said = site.sh("gpuacct --db new.db import --dry-run wrong && test ! -e new.db").ok();
    assert_says(&said, "1 run added, 0 updated, 0 unchanged (nothing was changed)");
    site.sh("gpuacct import wrong -M lab").ok();
    let before = site.sh(USAGE).ok();
    let changes = "job 1: gpu_seconds 864000 -> 86400, account typo -> physics";
    site.sh("gpuacct import --dry-run right").succeeds_saying(changes);
    assert_eq!(site.sh(USAGE).ok(), before);
    site.sh("gpuacct import right").succeeds_saying(changes);
    assert_eq!(site.sh(USAGE).ok(), "lab|2026-03|physics|86400\n");
    assert_eq!(
        site.sh("gpuacct import --list -P -n -o import,files,added,updated").ok(),
        "1|wrong|1|0\n2|right|0|1\n"
    );
}

#[test]
fn a_wrong_zone_and_a_wrong_cluster_are_undone() {
    let site = site_with_dumps();
    site.sh("gpuacct import right -M lab --timezone America/Chicago")
        .succeeds_saying("gpuacct import --undo 1");
    site.sh("gpuacct import right -M lab").fails(1, "run `gpuacct import --undo 1`");
    assert_says(&site.sh("gpuacct import --undo 1").ok(), "1 run removed");
    site.sh("gpuacct import right -M lba").ok();
    site.sh("gpuacct import right -M LAB").succeeds_saying("run `gpuacct import --undo 3`");
    site.sh("gpuacct import --undo 3").ok();
    assert_eq!(site.sh(USAGE).ok(), "lab|2026-03|physics|86400\n");

    site.sh("gpuacct import --undo 3").fails(1, "undone already");
    site.sh("gpuacct import --undo 9").fails(1, "there is no import 9");
    let imports = site.sh("gpuacct import --list --json").json()["rows"].take();
    assert_eq!(column(&imports, "timezone")[0], "America/Chicago");
    let is_undone = imports.as_array().unwrap().iter().map(|row| !row["undone"].is_null());
    assert_eq!(Vec::from_iter(is_undone), [true, false, true, false]);
}
