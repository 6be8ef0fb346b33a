//! The watch on cards between jobs, and the manual's health check under real Slurm.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::*;

const DOCTOR: &str = "gpuacct doctor --local --quiet";

fn uuid(cluster: &Cluster, minor: u32) -> String {
    cluster.simulator("n1").0.card(minor).unwrap().uuid.clone()
}

#[track_caller]
fn problems(cluster: &Cluster) -> String {
    let ran = cluster.on("n1", DOCTOR);
    assert_eq!(ran.status, Some(1), "{ran:#?}");
    ran.stdout
}

/// The faults in n1's last heartbeat, as JSON.
fn shown_faults(cluster: &Cluster) -> String {
    let sql = "SELECT coalesce(group_concat(card.value ->> 'faults', ''), '') FROM pulse, json_each(cards) AS card";
    cluster.sql::<String>(sql).replace("[]", "")
}

/// Installs the manual's script as `bin/health`, with the paths of the test's cluster.
fn install_health_check(cluster: &Cluster) {
    let manual = fs::read_to_string(repository().join("docs/health.md")).unwrap();
    let script = manual.split_once("```sh\n").unwrap().1.split_once("```").unwrap().0;
    let (bin, etc) = (cluster.path("bin"), cluster.path("etc"));
    let (bin, etc) = (bin.display(), etc.display());
    let own = format!("{bin}/gpuacct --config {etc}/gpuacct.toml");
    let exports = format!("#!/bin/sh\nexport SLURM_CONF={etc}/slurm.conf\n");
    cluster.write(
        "bin/new",
        &script.replace("/usr/bin/gpuacct", &own).replace("#!/bin/sh\n", &exports),
    );
    fs::set_permissions(cluster.path("bin/new"), PermissionsExt::from_mode(0o755)).unwrap();
    fs::rename(cluster.path("bin/new"), cluster.path("bin/health")).unwrap();
}

#[test]
fn the_manuals_health_check_keeps_jobs_off_a_failed_card_until_it_is_repaired() {
    let cluster = cluster![
        "--nodes",
        "1",
        "--collector",
        "--conf",
        "Epilog=@DIR@/bin/health",
        "--conf",
        "HealthCheckProgram=@DIR@/bin/health",
        "--conf",
        "HealthCheckInterval=3"
    ];
    install_health_check(&cluster);
    let reason = || cluster.sh("root", "sinfo -h -t drain -o %E");
    let all = "--gres=gpu:4";
    cluster.ended(&cluster.sbatch("alice", all, "gpusim fault 0 xid 31; gpusim fault 0 xid 43"));
    let failed = cluster.sbatch("alice", all, "await go; gpusim fault 2 xid 48");
    let next = cluster.sbatch("bob", all, "true");
    cluster.await_state(&failed, "RUNNING");
    cluster.open_gate("go");
    cluster.ended(&failed);
    assert_says(&reason(), &format!("gpuacct: GPU 2 ({}) had Xid 48", uuid(&cluster, 2)));
    assert_eq!(cluster.squeue(&next, "State"), "PENDING");

    cluster.sh("root", "gpuacct nodes --repaired n1:2");
    cluster.on("n1", DOCTOR).ok();
    cluster.sh("root", "scontrol update nodename=n1 state=resume");
    assert_eq!(cluster.ended(&next)["state"], "COMPLETED");
    assert_eq!(reason(), "");
    cluster.fault("n1", "1 xid 79");
    wait_until("the idle node to be drained", || reason().contains("Xid 79"));

    // A diskless node forgets everything at a reboot, and the database reminds it.
    wait_until("the database", || cluster.gpuacct("nodes").ok().contains("Xid 79"));
    cluster.kill_sampler("n1");
    cluster.sh("root", "rm ../nodes/n1/checkpoint*; : >../sim/kmsg");
    cluster.start_sampler("n1", "");
    wait_until("the fault to be back", || cluster.on("n1", DOCTOR).stdout.contains("Xid 79"));
}

#[test]
fn idle_cards_are_watched_and_a_repair_on_the_node_needs_no_collector() {
    let cluster = cluster!["--nodes", "1", "--collector"];
    // No job has started a sampler yet.
    cluster.fault("n1", "0 xid 79");
    assert_says(&problems(&cluster), &format!("nodes --repaired {}", uuid(&cluster, 0)));
    cluster.start_sampler("n1", "");
    wait_until("the Xid", || shown_faults(&cluster) == r#"[{"xid":79}]"#);

    cluster.fault("n1", "1 errors 0 5 0 0");
    cluster.fault("n1", "3 lost");
    // Its Xid brings the next look forward.
    cluster.fault("n1", "2 remap-pending");
    let all = r#"[{"xid":79}]["uncorrected_ecc"]["remap_pending"]["lost"]"#;
    wait_until("all faults", || shown_faults(&cluster) == all);
    wait_until("a reset", || cluster.on("n1", "gpusim reset 2; gpusim reset 1").status == Some(0));
    cluster.kill_sampler("n1");
    cluster.stop_collector("TERM");
    let found = problems(&cluster);
    assert_says(&found, &format!("GPU 1 ({}) had an uncorrectable ECC error", uuid(&cluster, 1)));
    assert_says(&found, &format!("GPU 3 ({}) has fallen off the bus", uuid(&cluster, 3)));
    assert!(!found.contains("remap"), "{found}");

    cluster.fault("n1", "3 heal");
    cluster.on("n1", "gpuacct nodes --repaired n1:0 --dry-run").succeeds_saying("would be");
    assert_says(&problems(&cluster), "Xid 79");
    for card in ["n1:0".into(), uuid(&cluster, 1)] {
        let ran = cluster.on("n1", &format!("gpuacct nodes --repaired {card}"));
        ran.succeeds_saying("will tell the database when it can");
    }
    cluster.on("n1", DOCTOR).ok();
    Ran::of(&mut cluster.script("start-collector")).ok();
    wait_until("the database to agree", || {
        cluster.sql::<i64>("SELECT count(DISTINCT uuid) FROM repair") == 2
            && shown_faults(&cluster).is_empty()
    });
}

#[test]
fn a_reset_and_a_process_outside_jobs_are_only_warnings() {
    let cluster = cluster!["--nodes", "1"];
    let job = cluster.sbatch("alice", "--gres=gpu:1", "gpusim load 600 --busy 50");
    cluster.measured(&job);
    cluster
        .sh("bob", "setsid -f gpusim --dir ../sim/n1 load 600 --on 2 --memory-mib 2048 >&- 2>&-");
    let named = format!("GPU 2 ({}) is held outside any job by process", uuid(&cluster, 2));
    let found = wait_for("the process", || {
        Some(cluster.on("n1", DOCTOR).ok()).filter(|found| found.contains(&named))
    });
    assert_says(&found, "(gpusim) of bob, with 2");
    assert_eq!(found.matches("outside any job").count(), 1, "{found}");

    cluster.write("bin/nvidia-smi", "#!/bin/sh\ntouch resetting; sleep 600\n");
    cluster.sh("root", "chmod +x ../bin/nvidia-smi; setsid -f nvidia-smi -r -i 3 >&- 2>&-");
    cluster.await_file("resetting");
    cluster.fault("n1", "3 lost");
    assert_says(&cluster.on("n1", DOCTOR).ok(), "one is being reset");
}
