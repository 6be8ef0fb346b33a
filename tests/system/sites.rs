//! The set-ups that real sites run: from `sbatch` to `gpuacct job` on each.

use serde_json::{Value, json};

use crate::support::*;

/// Runs a job of alice's that works for `seconds`, and checks its figures and its summary.
#[track_caller]
fn assert_measured(cluster: &Cluster, seconds: u32) -> Value {
    let job = cluster.sbatch(
        "alice",
        "-w n1 --gres=gpu:2",
        &format!("srun gpusim load {seconds} --on 1 --busy 70"),
    );
    let run = cluster.ended(&job);
    cluster.assert_true(&run, 1, "n1", 1);
    assert!(number(&run["gpus"][1]["gpu_util_percent"]) > 40.0, "{run:#}");
    assert_eq!(json!([run["user"], run["state"], run["notes"]]), json!(["alice", "COMPLETED", []]));
    assert_says(&cluster.output_of(&job), "gpuacct: efficiency");
    assert_eq!(cluster.log_of("n1"), [""; 0]);
    run
}

#[test]
fn a_dynamic_node() {
    let cluster = cluster!["--setup", "dynamic"];
    assert_measured(&cluster, 3);
    cluster.on("n1", "gpuacct doctor --local").ok();
}

#[test]
fn a_node_that_cannot_look_users_up() {
    assert_measured(&cluster!["--setup", "no-directory", "--prolog-flags", "Alloc"], 3);
}

#[test]
fn a_job_in_a_pid_namespace() {
    assert_measured(&cluster!["--setup", "pid-namespace"], 20);
}

#[test]
fn a_configless_node_whose_sampler_starts_before_slurmd_under_the_host_name() {
    let cluster = cluster!["--setup", "configless", "--nodes", "1"];
    Ran::of(cluster.script("stop-slurmd").arg("n1")).ok();
    cluster.sh(
        "root",
        "rm -r ../run/n1/slurm
        env -u SLURM_CONF setsid -f unshare -mu sh -c 'mount --bind ../run/n1 /run; hostname host-n1
            exec gpuacct-sampler daemon' </dev/null >../log/unit.log 2>&1",
    );
    wait_until("the sampler", || cluster.path("nodes/host-n1/run/socket").exists());
    Ran::of(cluster.script("start-slurmd").arg("n1")).ok();
    cluster.await_inventory();
    assert_eq!(cluster.sql::<String>("SELECT group_concat(DISTINCT node) FROM gpus"), "n1");
    let pid = cluster.sampler_pid("n1");
    assert_measured(&cluster, 3);
    assert!(pid.is_some() && cluster.sampler_pid("n1") == pid, "the same sampler serves the jobs");
}

#[test]
fn a_slurmd_that_prints_its_table_only_in_the_foreground_or_not_at_all() {
    let cluster = cluster!["--prolog-flags", "Alloc"];
    // As 24.11.0 to 24.11.2 do.
    cluster.wrap_program("slurmd", "[[ $* != *-D* || -e silent ]] || exec $real \"$@\"");
    cluster.open_gate("silent");
    cluster.start_sampler("n1", "");
    let run = cluster.ended(&cluster.sbatch("alice", "-w n1 --gres=gpu:1", "sleep 1"));
    assert_says(&run["notes"].to_string(), "slurmd -G lists no GPUs");
    assert_says(&cluster.log_of("n1").concat(), "slurmd -G lists no GPUs");
    assert_says(&cluster.output_of("1"), "could not be measured: slurmd -G lists no GPUs");

    cluster.sh("root", "rm silent");
    let run =
        cluster.ended(&cluster.sbatch("alice", "-w n1 --gres=gpu:1", "gpusim load 2 --busy 50"));
    cluster.assert_true(&run, 0, "n1", 0);
}

#[test]
fn where_gres_conf_has_changed_under_slurmd_the_kernel_keeps_another_jobs_card_out() {
    let cluster = cluster!["--prolog-flags", "Contain"];
    let line = cluster.read("etc/gres.conf");
    cluster.write(
        "etc/gres.conf",
        &(line.replace("[0-3]", "[2-3]") + &line.replace("[0-3]", "[0-1]")),
    );
    let run = cluster.ended(&cluster.sbatch(
        "alice",
        "-w n1 --gres=gpu:1",
        "gpusim load 3 --on 2 --busy 50",
    ));
    assert!(run["energy_joules"].is_null() && run["gpu_util_percent"].is_null(), "{run:#}");
    assert_eq!(run["gpu_seconds"], run["elapsed_seconds"]);
    let cause = "Slurm gave the job GPU 0, but the kernel lets it use 2";
    assert_says(&run["notes"].to_string(), cause);
    assert_says(&cluster.read("nodes/n1/sampler.log"), cause);
}

#[test]
fn a_sluid_names_its_job() {
    let cluster = cluster![];
    if slurm_release().as_str() < "26.05" {
        return skip("SLUIDs need a newer Slurm; scripts/slurm-matrix runs it");
    }
    let job = cluster.sbatch("alice", "--gres=gpu:1", "true");
    cluster.ended(&job);
    assert_eq!(
        cluster
            .sh("alice", &format!("gpuacct job {} -n -P -o job_id", cluster.squeue(&job, "SLUID"))),
        "1\n"
    );
}
