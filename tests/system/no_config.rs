//! A cluster without a config file: nodes and users find the collector from Slurm's own config.

use serde_json::json;

use crate::support::*;

/// Runs a command as alice, in the namespaces of a node and without `$SLURM_CONF`.
const AS_ALICE: &str = "env -u SLURM_CONF setpriv --reuid alice --regid alice --clear-groups";

/// Runs a job of alice's on both nodes, and checks that each node's measurements arrive.
#[track_caller]
fn measured_job(cluster: &Cluster) -> String {
    let job = cluster.sbatch("alice", "-N2 --gres=gpu:1", "srun gpusim load 3 --busy 70");
    assert_both_nodes_arrive(cluster, &job);
    job
}

#[track_caller]
fn assert_both_nodes_arrive(cluster: &Cluster, job: &str) {
    let run = cluster.ended(job);
    assert_eq!(column(&run["gpus"], "node"), json!(["n1", "n2"]));
    assert!((0..2).all(|gpu| number(&run["gpus"][gpu]["gpu_util_percent"]) > 10.0), "{run:#}");
    assert_no_database_of_its_own(cluster);
}

#[track_caller]
fn assert_no_database_of_its_own(cluster: &Cluster) {
    let files = cluster.files_in("nodes");
    assert!(!files.iter().any(|name| name.contains(".db")), "{files:?}");
}

#[test]
fn records_wait_for_the_collector_and_then_only_the_owner_sees_the_job() {
    let cluster = cluster!["--setup", "no-config"];
    let job = cluster.sbatch("alice", "-N2 --gres=gpu:1", "srun gpusim load 3 --busy 70");
    cluster.await_state(&job, "COMPLETED");
    for node in ["n1", "n2"] {
        wait_until("the spool", || !cluster.files_in(&format!("nodes/{node}/spool")).is_empty());
    }
    assert_says(&cluster.output_of(&job), "gpuacct: efficiency");
    cluster.run("alice", "gpuacct jobs", &[]).fails(1, "`gpuacct setup`");
    assert_no_database_of_its_own(&cluster);
    // Measuring one command needs no collector.
    let run = "GPUSIM_DIR=../sim/n1 gpuacct run -- gpusim load 1 --on 0";
    cluster.on("n1", &format!("{AS_ALICE} env {run}")).succeeds_saying("Efficiency");

    Ran::of(&mut cluster.script("start-collector")).ok();
    assert_says(&cluster.read("log/collector.log"), "/var/lib/gpuacct-collector/gpuacct.db");
    assert_says(&cluster.read("log/collector.log"), "0.0.0.0:6840");
    assert_both_nodes_arrive(&cluster, &job);
    assert_says(&cluster.sh("alice", &format!("gpuacct job {job}")), "alice");
    assert_eq!(cluster.sh("bob", "gpuacct jobs -a -P -n"), "");
    cluster.run("bob", "cat /var/lib/gpuacct-collector/gpuacct.db", &[]).fails(1, "denied");
    cluster.sh("root", "gpuacct db backup copy.db; gpuacct --db copy.db db check");
}

#[test]
fn under_configless_slurm_each_kind_of_host_finds_the_collector() {
    let cluster = cluster!["--setup", "no-config", "--setup", "configless", "--collector"];
    let job = measured_job(&cluster);
    // slurmd keeps its copy of slurm.conf where sackd does.
    assert_says(&cluster.on("n2", &format!("{AS_ALICE} gpuacct job {job}")).ok(), "alice");
    // A login host without sackd has no copy.
    let login = format!("env -u SLURM_CONF SLURM_CONF_SERVER=ctl gpuacct job {job}");
    assert_says(&cluster.sh("alice", &login), "alice");
    let on_login =
        "env -u SLURM_CONF SLURM_CONF_SERVER=ctl gpuacct nodes -P -n -o node,slurm_state";
    assert_says(&cluster.sh("root", on_login), "n2|");
}

#[test]
fn the_collector_stays_on_the_primary_when_the_backup_controller_takes_over() {
    let cluster = cluster!["--setup", "no-config", "--setup", "backup-controller", "--collector"];
    wait_until("the backup", || cluster.sh("root", "scontrol ping").matches("is UP").count() == 2);
    let job = measured_job(&cluster);
    cluster.sh("root", "scontrol takeover");
    wait_until("the takeover", || cluster.read("log/standby.log").contains("Running as primary"));
    assert_says(&cluster.sh("alice", &format!("gpuacct job {job}")), "alice");
    // Until the nodes have registered again, Slurm starts jobs without their prolog.
    let registered = "sdiag | grep -q 'MESSAGE_NODE_REGISTRATION_STATUS.*count:[2-9]'";
    wait_until("the nodes", || cluster.run("root", registered, &[]).status == Some(0));
    measured_job(&cluster);

    let on_standby = "unshare -u sh -c 'hostname standby; gpuacct serve'";
    cluster.run("root", on_standby, &[]).fails(1, "nodes look for the collector on ctl");
}

#[test]
fn only_a_host_without_slurm_uses_the_default_file() {
    let cluster = cluster!["--setup", "no-config", "--nodes", "1"];
    let dump = "JobID|User|Start|End|State|AllocTRES\n\
                7|alice|2026-01-01T00:00:00|2026-01-01T01:00:00|COMPLETED|gres/gpu=1\n";
    cluster.write("work/dump.txt", dump);
    let import =
        |before: &str| cluster.run("root", &format!("{before} gpuacct import dump.txt"), &[]);

    import("SLURM_CONF=/none/slurm.conf").fails(1, "/none/slurm.conf cannot be read");
    cluster.write("work/slurm.conf", "Include missing.conf\n");
    import("SLURM_CONF=slurm.conf").fails(1, "`gpuacct setup`");
    import("env -u SLURM_CONF SLURM_CONF_SERVER=ctl:1").fails(1, "this host has no slurm.conf");
    assert_no_database_of_its_own(&cluster);

    import("mount --bind /dev/null $(command -v scontrol); env -u SLURM_CONF").ok();
    assert!(cluster.path("nodes/gpuacct.db").exists());
}

/// Only the collector has this file.
const SITE: &str = r#"
[billing]
currency = "JPY"
[[billing.rate]]
per_gpu_hour = 360000
[findings]
min_runtime = "1s"
url.never-used = "https://example.org/unused"
"#;

#[test]
fn commands_pages_mail_and_summaries_go_by_the_collectors_settings() {
    let cluster =
        cluster!["--setup", "no-config", "--collector", "--timezone", "Asia/Tokyo", "--toml", SITE];
    cluster.start_sampler("n1", "");
    wait_until("the node's copy", || cluster.path("nodes/n1/site-settings").exists());
    // The node's copy holds while the collector is down.
    cluster.stop_collector("TERM");
    let job = cluster.sbatch("alice", "-w n1 --gres=gpu:1", "sleep 3");
    cluster.await_state(&job, "COMPLETED");
    assert_says(&cluster.output_of(&job), "https://example.org/unused");
    let waiting = format!("setsid -f gpuacct job {job} --wait=10m >waited 2>&1 </dev/null");
    cluster.sh("alice", &waiting);
    Ran::of(&mut cluster.script("start-collector")).ok();
    let run = cluster.ended(&job);

    let start = cluster.sh("root", &format!("TZ=Asia/Tokyo date -d @{} '+%F %T'", run["start"]));
    let assert_is_the_sites = |text: &str| {
        assert_says(text, " JPY");
        assert_says(text, start.trim());
    };
    assert_is_the_sites(&cluster.sh("alice", &format!("gpuacct job {job}")));
    wait_until("the waiting command", || cluster.read("work/waited").contains("JPY"));
    assert_says(&cluster.sh("alice", "gpuacct jobs -S now-1hour"), "(Asia/Tokyo)");
    let web = format!("REQUEST_METHOD=GET PATH_INFO=/job/{job} gpuacct web");
    assert_is_the_sites(&cluster.sh("alice", &web));

    cluster.write("work/mail.toml", "notify.command = ['sh', '-c', 'cat >mail']");
    let variables = "SLURM_JOB_MAIL_TYPE=Ended SLURM_JOB_UID=61001 SLURM_CLUSTER_NAME=lab";
    let send = "gpuacct --config mail.toml mail-prog -s Ended alice; cat mail";
    assert_says(&cluster.sh("root", &format!("{variables} SLURM_JOB_ID={job} {send}")), " JPY");

    cluster.edit("etc/plugstack.conf", "gpuacct-sampler", "gpuacct-sampler timeout_ms=30000");
    cluster
        .run("alice", "srun --gpuacct=summary --gres=gpu:1 sleep 1", &[])
        .succeeds_saying(" JPY");

    // A host's own settings would not match the collector's sums.
    cluster.write("work/own.toml", "timezone = 'UTC'\nbilling.currency = 'EUR'");
    assert_is_the_sites(&cluster.sh("alice", &format!("gpuacct --config own.toml job {job}")));
}
