//! Power limits under real Slurm, on simulated A100s: 500 W by default, and 100 W at the least.

use nvml_sim::model::Gpu;
use serde_json::{Value, json};

use crate::support::*;

const OPEN: &str = "[power]\nusers_may_set = true";
const ECO: &str = "[[power.limit]]\npartition = 'eco'\nwatts = 300";
/// Prints the limit of each of the job's cards, as its first act.
const SHOW: &str = "for n in $(echo $SLURM_JOB_GPUS | tr , ' '); do gpusim limit $n; done";

fn limits(cluster: &Cluster, node: &str) -> Vec<f64> {
    let (machine, script) = cluster.simulator(node);
    let watts =
        |card| Gpu { card, instance: None, script: &script }.set_limit_watts(nvml_sim::now_us());
    machine.cards.iter().map(watts).collect()
}

fn are_all_back(cluster: &Cluster) -> bool {
    ["n1", "n2"].iter().all(|node| limits(cluster, node).iter().all(|&watts| watts == 500.0))
}

/// Runs a job on n1 to its end, and returns its row and its output.
fn run(cluster: &Cluster, flags: &str, script: &str) -> (Value, String) {
    let job = cluster.sbatch("alice", &format!("-w n1 {flags}"), script);
    (cluster.ended(&job), cluster.output_of(&job))
}

/// Starts a job that holds n1's first card at 200 W until the gate `name` opens.
fn start_capped(cluster: &Cluster, name: &str) -> String {
    let script = format!("touch {name}.began; await {name}");
    let job = cluster.sbatch("alice", "-w n1 --gres=gpu:1 --gpu-power=200", &script);
    cluster.await_file(&format!("{name}.began"));
    assert_eq!(limits(cluster, "n1"), [200.0, 500.0, 500.0, 500.0]);
    job
}

#[test]
fn a_job_gets_the_lower_limit_from_its_start_and_its_record_says_so() {
    let cluster = cluster!["--toml", OPEN, "--toml", ECO];
    cluster.sh("root", "scontrol create PartitionName=eco Nodes=n1,n2");
    let script = format!("{SHOW}; gpusim load 3 --busy 100; sbatch -w n2 --gres=gpu:1 child");
    cluster.write("work/child", &format!("#!/bin/sh\n{SHOW}\n"));
    let (row, output) = run(&cluster, "--gres=gpu:2 --gpu-power=250W", &script);
    assert!(output.starts_with("250\n250\n"), "{output}");
    assert_says(&output, "capped at 250 W by --gpu-power; its usual limit is 500 W");
    let gpu = &row["gpus"][1];
    let fields = ["power_limit_watts", "asked_power_limit_watts", "usual_power_limit_watts"];
    assert_eq!(json!(fields.map(|name| &gpu[name])), json!([250, 250, 500]));
    assert_near(&gpu["peak_power_watts"], 250.0, 0.1);
    cluster.assert_true(&row, 1, "n1", 1);
    assert_says(&cluster.gpuacct("job 1").ok(), "capped at 250 W");
    cluster.ended("2");
    assert!(cluster.output_of("2").starts_with("500\n"), "a job that it submits is not capped");

    for (flags, watts) in
        [("", 300), ("--gpu-power=400", 300), ("--gpu-power=150 --export=NONE", 150)]
    {
        let show = format!("{} --dir ../sim/n1 limit 0", cluster.path("bin/gpusim").display());
        let (row, output) = run(&cluster, &format!("-p eco --gres=gpu:1 {flags}"), &show);
        assert!(output.starts_with(&format!("{watts}\n")), "{flags}: {output}");
        assert_eq!(row["gpus"][0]["power_limit_watts"], watts);
    }
    let on_both = "srun -N2 --gres=gpu:4 --gpu-power=180 gpusim limit 3";
    assert_eq!(cluster.sh("alice", on_both), "180\n180\n");
    let session = "salloc -Q --gres=gpu:4 --gpu-power=220 sh -c \
        'srun --gpu-power=150 gpusim limit 0; sbatch -Q -o later --gres=gpu:1 child'";
    let session = cluster.run("alice", session, &[]);
    assert_eq!(session.stdout, "220\n");
    assert_says(&session.stderr, "--gpu-power is for a whole job");
    cluster.ended("8");
    assert!(cluster.read("work/later").starts_with("500\n"));
    wait_until("the old limits", || are_all_back(&cluster));
    cluster.assert_no_node_drained();
}

#[test]
fn a_limit_that_cannot_be_set_is_refused_or_explained() {
    let cluster = cluster![
        "--gres",
        "gpu:4,shard:8",
        "--gres-conf",
        "Name=gpu File=@DEV@/nvidia[0-3]",
        "--gres-conf",
        "Name=shard Count=8"
    ];
    for command in ["sbatch --wrap true", "srun true", "salloc true"] {
        let (program, rest) = command.split_once(' ').unwrap();
        let refused = cluster.run("alice", &format!("{program} --gpu-power=0.3kW {rest}"), &[]);
        assert_ne!(refused.status, Some(0));
        assert_says(&refused.stderr, "such as 250 or 250W");
    }
    let explained = |flags: &str, why: &str| {
        let (row, output) = run(&cluster, flags, "true");
        assert_eq!(row["state"], "COMPLETED");
        assert_says(&output, &format!("--gpu-power has no effect, because {why}"));
        assert_says(&row["notes"].to_string(), why);
    };
    explained("--gres=gpu:1 --gpu-power=250", "the site does not let users set a power limit");
    cluster.write("etc/gpuacct.toml", &(cluster.read("etc/gpuacct.toml") + OPEN + "\n"));
    explained("--gres=gpu:1 --gpu-power=50", "the card's minimum is 100 W");
    explained("--gres=gpu:1 --gpu-power=600", "the card's own limit is lower");
    explained("--gres=shard:1 --gpu-power=250", "a limit is for a whole card");
    let mistake = ECO.replace("partition", "partiton");
    cluster.write("etc/gpuacct.toml", &(cluster.read("etc/gpuacct.toml") + &mistake));
    let job = cluster.run("alice", "srun -w n1 --gres=gpu:1 --gpu-power=250 true", &[]);
    assert_says(&job.stderr, "[power] in the node's config has a mistake");
    assert!(cluster.simulator("n1").1.limits.is_empty());
}

#[test]
fn the_old_limit_comes_back_however_a_job_or_the_sampler_ends() {
    let cluster = cluster!["--toml", OPEN];
    let next_job_sees = || run(&cluster, "--gres=gpu:4", "gpusim limit 0").1;
    let doctor = || cluster.on("n1", "gpuacct doctor --local --node n1").stdout;

    let job = start_capped(&cluster, "cancelled");
    cluster.kill_sampler("n1");
    assert_says(&doctor(), &format!("is capped at 200 W for job {job}"));
    assert_says(&doctor(), "left capped while no sampler runs");
    cluster.sh("alice", &format!("scancel {job}"));
    assert!(next_job_sees().starts_with("500\n"));

    let job = start_capped(&cluster, "upgraded");
    cluster.sh("root", &format!("kill {}", cluster.sampler_pid("n1").unwrap()));
    wait_until("the sampler to stop", || cluster.sampler_pid("n1").is_none());
    assert!(are_all_back(&cluster));
    cluster.start_sampler("n1", "");
    wait_until("the cap", || limits(&cluster, "n1")[0] == 200.0);
    Ran::of(cluster.script("stop-slurmd").arg("n1")).ok();
    Ran::of(cluster.script("start-slurmd").arg("n1")).ok();
    cluster.open_gate("upgraded");
    assert!(next_job_sees().starts_with("500\n"));
    assert_eq!(cluster.sql::<i64>("SELECT min(power_limit_watts) = 500 FROM gpus"), 1);
    assert_eq!(cluster.ended(&job)["gpus"][0]["power_limit_watts"], 200);

    for (gate, is_killed) in [("removed", false), ("removed-without-sampler", true)] {
        let job = start_capped(&cluster, gate);
        if is_killed {
            cluster.kill_sampler("n1");
        }
        let plan = cluster.on("n1", "gpuacct setup --remove --dry-run").ok();
        assert_says(&plan, "gpuacct-sampler restore-power");
        assert_says(&cluster.on("n1", "gpuacct-sampler restore-power").ok(), "are back");
        assert!(are_all_back(&cluster));
        cluster.open_gate(gate);
        cluster.ended(&job);
    }

    let job = start_capped(&cluster, "overridden");
    cluster.on("n1", "gpusim --dir ../sim/n1 limit 0 350").ok();
    cluster.open_gate("overridden");
    assert!(next_job_sees().starts_with("350\n"));
    assert_says(&cluster.ended(&job)["notes"].to_string(), "an admin changed the limit");
    cluster.assert_no_node_drained();
}

#[test]
fn a_cap_outlasts_a_prolog_that_resets_cards_without_persistence_mode() {
    let cluster = cluster![
        "--toml",
        OPEN,
        "--conf",
        "Prolog=@DIR@/work/reset",
        "--conf",
        "Epilog=@DIR@/work/note"
    ];
    let gpusim = format!(
        "{} --dir {}",
        cluster.path("bin/gpusim").display(),
        cluster.path("sim/n1").display()
    );
    cluster.write("work/reset", &format!("#!/bin/sh\n{gpusim} reset $SLURM_JOB_GPUS\n"));
    let seen = cluster.path("work/seen").display().to_string();
    cluster.write("work/note", &format!("#!/bin/sh\n{gpusim} limit $SLURM_JOB_GPUS >>{seen}\n"));
    cluster.sh("root", "chmod +x reset note");
    cluster.set_quirks("n1", "--no-persistence");
    let job = start_capped(&cluster, "first");
    // The driver unloads during this job's Prolog, and forgets the first job's cap.
    let (_, output) = run(&cluster, "--gres=gpu:1 --gpu-power=150", SHOW);
    assert!(output.starts_with("150\n"), "{output}");
    assert!(cluster.simulator("n1").1.limits.iter().any(|it| (it.minor, it.watts) == (0, 500.0)));
    wait_until("the first cap", || limits(&cluster, "n1") == [200.0, 500.0, 500.0, 500.0]);
    cluster.open_gate("first");
    cluster.ended(&job);
    assert_eq!(cluster.read("work/seen"), "500\n500\n", "each Epilog finds the old limit");
    cluster.assert_no_node_drained();
}

/// The jobs have one node, since Slurm 24.11 cannot start a GPU step on a second under this flag.
#[test]
fn under_run_in_job_the_limit_comes_with_the_first_step() {
    let cluster = cluster!["--prolog-flags", "RunInJob", "--toml", OPEN];
    let show = format!("{} --dir ../sim/n1 limit 0", cluster.path("bin/gpusim").display());
    let (row, output) = run(&cluster, "--gres=gpu:1 --gpu-power=250 --export=NONE", &show);
    assert!(output.starts_with("250\n"), "{output}");
    assert_eq!(row["gpus"][0]["power_limit_watts"], 250);
    let srun =
        |flags: &str| cluster.sh("alice", &format!("srun -Q -w n1 --gres=gpu:4 {flags} {show}"));
    assert_eq!([srun("--gpu-power=150 --export=NONE"), srun("")], ["150\n", "500\n"]);
}

#[test]
fn doctor_says_where_the_collectors_table_is_not_in_force() {
    let cluster = cluster!["--collector", "--toml", &ECO.replace("eco", "mian")];
    run(&cluster, "--gres=gpu:1", "true");
    let doctor =
        |config: &str| cluster.run("root", &format!("gpuacct doctor {config}"), &[]).stdout;
    wait_until("n1's heartbeat", || doctor("").contains("[power] is in force on 1 GPU node: n1"));
    assert_says(&doctor(""), "[[power.limit]] names the partition `mian`");
    cluster.write("etc/other.toml", &cluster.read("etc/gpuacct.toml").replace("300", "250"));
    assert_says(&doctor("--config ../etc/other.toml"), "another [power] than this host's");
}

#[test]
fn a_job_is_told_of_a_cap_that_a_frozen_sampler_has_left() {
    let cluster = cluster!["--toml", OPEN];
    start_capped(&cluster, "first");
    let pid = cluster.sampler_pid("n1").unwrap();
    cluster.sh("root", &format!("kill -STOP {pid}"));
    cluster.open_gate("first");
    let job = cluster.sbatch("bob", "-w n1 --gres=gpu:4", "true");
    cluster.await_state(&job, "COMPLETED");
    assert_says(&cluster.output_of(&job), "may still have an earlier job's power limit");
    cluster.sh("root", &format!("kill -CONT {pid}"));
    wait_until("the old limit", || are_all_back(&cluster));
}
