//! The main path: a job under Slurm, and its true figures in the reports.

use serde_json::json;

use crate::support::*;

#[test]
fn two_users_on_one_node_each_get_their_own_cards_whatever_they_forge() {
    // Slurm's numbers 0..3 are minors 3, 1, 0, 2, which are NVML's 1, 3, 2, 0.
    let cluster = cluster![
        "--cards",
        "a100:2,a100:3,a100:0,a100:1",
        "--gres-conf",
        "Name=gpu File=@DEV@/nvidia3",
        "--gres-conf",
        "Name=gpu File=@DEV@/nvidia1",
        "--gres-conf",
        "Name=gpu File=@DEV@/nvidia0",
        "--gres-conf",
        "Name=gpu File=@DEV@/nvidia2",
    ];
    let flags = |gpus| {
        format!("-w n1 --gres=gpu:2 --export=ALL,SLURM_JOB_GPUS={gpus},CUDA_VISIBLE_DEVICES={gpus}")
    };
    let alice = cluster.sbatch("alice", &format!("-A physics {}", flags(3)), "
        touch started
        gpusim load 29 --on 3,1 --busy 90 --memory-mib 1000
        gpusim load 2 --on 3 --busy 100 --memory-mib 50000
        SLURM_JOB_GPUS=2,3 CUDA_VISIBLE_DEVICES=2,3 srun gpusim load 28 --on 3,1 --busy 60 --memory-mib 1000
        sleep 1");
    cluster.await_file("started");
    let bob = cluster.sbatch("bob", &format!("-A other {}", flags(0)), "
        for burst in $(seq 20); do gpusim load 0.3 --on 0 --busy 100 --watts 430 --memory-mib 300; sleep 2.7; done &
        gpusim load 59 --on 2 --busy 40 --memory-mib 700; wait");

    let mut joules = vec![];
    for (job, minors, peak_mib) in [(&alice, [3, 1], 50_000.0), (&bob, [0, 2], 700.0)] {
        let run = cluster.ended(job);
        let truths = minors.map(|minor| cluster.truth(&run, "n1", minor));
        assert_eq!(column(&run["gpus"], "uuid"), json!([truths[0].uuid, truths[1].uuid]));
        for (gpu, truth) in truths.iter().enumerate() {
            assert!(truth.seconds > 59.0);
            assert_near(&run["gpus"][gpu]["gpu_util_percent"], truth.busy_percent, 1.0);
        }
        let true_joules = truths[0].joules + truths[1].joules;
        assert_near(&run["energy_joules"], true_joules, true_joules / 1000.0);
        assert_near(&run["peak_memory_bytes"], peak_mib * MIB, 0.0);
        assert_near(&run["coverage_percent"], 100.0, 0.05);
        let slurm_s =
            ["StartTime", "EndTime"].map(|edge| cluster.squeue(job, edge).parse::<f64>().unwrap());
        assert_near(&run["gpu_seconds"], 2.0 * (slurm_s[1] - slurm_s[0]), 0.0);
        assert_eq!(column(&run["gpus"], "energy_method"), json!(["counter", "counter"]));
        joules.push(run["energy_joules"].clone());
    }
    let report = cluster.gpuacct("report --by user,account -S now-1hour --sort user --json").json();
    assert_eq!(column(&report["rows"], "user"), json!(["alice", "bob"]));
    assert_eq!(column(&report["rows"], "account"), json!(["physics", "other"]));
    assert_eq!(column(&report["rows"], "energy_joules"), json!(joules));
    assert_eq!(cluster.log_of("n1"), [""; 0]);
}

#[test]
fn a_two_node_job_is_one_job_and_a_job_without_gpus_leaves_no_record() {
    let cluster = cluster![];
    let plain = cluster.sbatch("bob", "--export=ALL,SLURM_JOB_GPUS=0", "srun echo hello");
    cluster.await_state(&plain, "COMPLETED");
    let job = cluster.sbatch(
        "alice",
        "-N2 --gres=gpu:1 -J pair -t 10",
        "srun gpusim load 3 --busy 70; exit 3",
    );
    let run = cluster.ended(&job);
    cluster.assert_true(&run, 0, "n1", 0);
    cluster.assert_true(&run, 1, "n2", 0);
    let told = ["name", "user", "state", "exit_code", "nodes", "attempt", "time_limit_seconds"]
        .map(|f| &run[f]);
    assert_eq!(json!(told), json!(["pair", "alice", "FAILED", "3:0", "n[1-2]", 1, 600.0]));

    assert_eq!(cluster.gpuacct("report -S now-1hour --json").json()["total"]["jobs"], 1);
    cluster.gpuacct(&format!("job {plain}")).fails(1, "may have had no GPUs");
    assert_eq!(cluster.output_of(&plain), "hello\n");
    let output = cluster.output_of(&job);
    let first = output.lines().find(|line| line.starts_with("gpuacct: ")).unwrap();
    assert_says(first, "on n1; these figures are one node's, of 2");
    assert_says(&output, &format!("for all 2 nodes, run: gpuacct job {job}"));
}

#[test]
fn srun_and_salloc_are_accounted_and_a_one_second_job_gets_its_energy() {
    let cluster = cluster![];
    let load = "gpusim load 1 --busy 100 --watts 400 --memory-mib 500";
    assert_eq!(cluster.run("alice", &format!("srun -w n1 --gres=gpu:1 {load} 2>&1"), &[]).ok(), "");
    cluster.sh("bob", &format!("salloc -w n2 --gpus=1 srun {load}"));
    for (job, node) in [("1", "n1"), ("2", "n2")] {
        let run = cluster.ended(job);
        cluster.assert_true(&run, 0, node, 0);
        assert!(number(&run["energy_joules"]) > 400.0, "{run:#}");
        assert_near(&run["peak_memory_bytes"], 500.0 * MIB, 0.0);
    }
}

#[test]
fn the_summary_ends_the_output_unless_the_user_or_the_site_turns_it_off() {
    let cluster = cluster![];
    let output = |flags: &str| {
        let job = cluster.sbatch(
            "alice",
            &format!("--gres=gpu:2 {flags}"),
            "echo hi; gpusim load 2 --busy 50 --memory-mib 2048",
        );
        assert!(
            cluster.ended(&job)["energy_joules"].is_number(),
            "a quiet job is accounted all the same"
        );
        cluster.output_of(&job)
    };
    let usual = output("");
    assert!(usual.starts_with("hi\ngpuacct: job 1 held 2 GPUs for 00:00:0"), "{usual}");
    assert_says(&usual, "peak GPU memory 2.0 GiB");
    assert_eq!(output("--gpuacct=quiet"), "hi\n");
    assert_says(
        &cluster.run("alice", "sbatch --gpuacct=off --wrap true", &[]).stderr,
        "the values of --gpuacct",
    );
    cluster.edit("etc/gpuacct.toml", "[sampler]", "[sampler]\njob_summary = false");
    assert_eq!(output(""), "hi\n");
}

#[test]
fn ordinary_users_read_the_database_while_no_writer_has_it_open() {
    let cluster = cluster![];
    for user in ["alice", "bob"] {
        cluster.ended(&cluster.sbatch(user, "-w n1 --gres=gpu:1", "sleep 1"));
    }
    cluster.kill_sampler("n1");
    let users =
        |flags| cluster.sh("alice", &format!("gpuacct jobs -S now-1hour -n -o user {flags}"));
    assert_eq!([users(""), users("-a"), users("-u bob")], ["alice\n", "alice\nbob\n", "bob\n"]);

    // An admin's sqlite3 removes the side files that readers normally need.
    let mut sqlite3 = std::process::Command::new("sqlite3");
    assert_eq!(
        Ran::of(sqlite3.arg(cluster.path("data/gpuacct.db")).arg("SELECT count(*) FROM jobs")).ok(),
        "2\n"
    );
    assert_eq!(cluster.files_in("data"), ["gpuacct.db"]);
    assert_eq!(users("-a"), "alice\nbob\n");
}

#[test]
fn the_sampler_has_let_go_of_nvml_before_the_sites_epilog_runs() {
    let cluster = cluster![];
    let job = cluster.sbatch("alice", "-w n1 --gres=gpu:1", "touch started; await done");
    cluster.await_file("started");
    wait_until("NVML to be attached", || cluster.simulator("n1").1.clients.len() == 1);
    cluster.open_gate("done");
    cluster.await_state(&job, "COMPLETED");
    assert_eq!(cluster.simulator("n1").1.clients, [0; 0]);
    assert!(cluster.sampler_pid("n1").is_some(), "the sampler itself stays");
}
