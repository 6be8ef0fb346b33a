//! Every way that a job can live and end.

use serde_json::{Value, json};

use crate::support::*;

fn fields(rows: &[Value], field: &str) -> Value {
    column(&json!(rows), field)
}

#[test]
fn an_array_has_a_row_a_task_and_a_summary_with_its_worst_tasks() {
    let cluster = cluster![];
    let job = cluster.sbatch(
        "alice",
        "--gres=gpu:1 --array=9,1,5%2",
        "gpusim load 3 --busy ${SLURM_ARRAY_TASK_ID}0",
    );
    let ids: Vec<_> = ["1", "5", "9"].iter().map(|task| format!("{job}_{task}")).collect();
    cluster.ended_runs(&job, 3);
    let answer = cluster.gpuacct(&format!("job {job} --json")).json();
    assert_eq!(answer["arrays"][0]["worst_tasks"], json!(ids));
    assert_eq!(
        answer["arrays"][0]["gpu_util_percent"]["median"],
        cluster.ended(&ids[1])["gpu_util_percent"]
    );
    assert_eq!(cluster.ended(&format!("slurm-{}.out", ids[2]))["job_id"], ids[2]);
    let page = cluster.gpuacct(&format!("job {job}")).ok();
    assert_says(&page, "3 COMPLETED");
    assert_says(&page, "Worst tasks");
}

#[test]
fn a_heterogeneous_job_has_a_row_a_component() {
    let cluster = cluster![];
    cluster.sh("alice", "srun -w n1 --gres=gpu:1 gpusim load 2 --on 0 --busy 80 : -w n2 --gres=gpu:2 gpusim load 2 --on 0,1 --busy 30");
    cluster.ended_runs("1", 2);
    cluster.assert_true(&cluster.ended("1+0"), 0, "n1", 0);
    cluster.assert_true(&cluster.ended("1+1"), 1, "n2", 1);
    assert_says(&cluster.gpuacct("job 1").ok(), "All 2 components together");
}

#[test]
fn a_requeued_job_keeps_each_attempt_and_their_sum() {
    let cluster = cluster![];
    let script = "n=${SLURM_RESTART_COUNT:-0}; gpusim load 2 --busy 50 --memory-mib 100$n; touch ran$n; [ $n = 2 ] || await never";
    let job = cluster.sbatch("alice", "-w n1 --gres=gpu:1 --requeue", script);
    for attempt in 0..2 {
        cluster.await_file(&format!("ran{attempt}"));
        cluster.sh("root", &format!("scontrol requeue {job}"));
        cluster.await_state(&job, "PENDING");
        // Released this soon, Slurm often skips the second prolog. Sooner, it fails the job.
        cluster.sh("root", &format!("scontrol update job={job} StartTime=now+2"));
    }
    let runs = cluster.ended_runs(&job, 3);
    assert_eq!(fields(&runs, "attempt"), json!([1, 2, 3]));
    assert_eq!(fields(&runs, "state"), json!(["REQUEUED", "REQUEUED", "COMPLETED"]));
    assert_eq!(fields(&runs, "peak_memory_bytes"), json!([1000 << 20, 1001 << 20, 1002 << 20]));
    let total = &cluster.gpuacct(&format!("job {job} --json")).json()["total"];
    assert_near(
        &total["energy_joules"],
        runs.iter().map(|run| number(&run["energy_joules"])).sum(),
        0.001,
    );
    assert_says(&cluster.gpuacct(&format!("job {job}")).ok(), "All 3 attempts together");
}

#[test]
fn suspended_time_is_neither_allocated_nor_idle() {
    let cluster = cluster![];
    let job = cluster.sbatch(
        "alice",
        "-w n1 --gres=gpu:1",
        "gpusim load 6 --busy 100; touch worked; await go",
    );
    cluster.await_file("worked");
    cluster.sh("root", &format!("scontrol suspend {job}"));
    cluster.rows_when(&job, |rows| rows[0]["state"] == "SUSPENDED");
    cluster.open_gate("go");
    cluster.sh("root", &format!("scontrol resume {job}"));
    let run = cluster.ended(&job);
    let used_s = gpuacct_slurm::tres::duration_s(&cluster.squeue(&job, "TimeUsed")).unwrap() as f64;
    assert!(number(&run["suspended_seconds"]) >= 5.0, "{run:#}");
    assert_near(&run["gpu_seconds"], used_s, 0.0);
    assert_near(&run["idle_gpu_seconds"], used_s - 6.0, 2.5);
}

#[test]
fn a_user_who_stops_their_own_processes_is_still_idle() {
    let cluster = cluster![];
    let job = cluster.sbatch("alice", "-w n1 --gres=gpu:1", "echo $$ >pid; kill -STOP $$");
    cluster.rows_when(&job, |rows| rows[0]["idle_gpu_seconds"].as_f64() > Some(11.0));
    cluster.sh("alice", "kill -CONT $(cat pid)");
    let run = cluster.ended(&job);
    assert_eq!(
        (&run["suspended_seconds"], &run["gpu_seconds"]),
        (&json!(0.0), &run["elapsed_seconds"])
    );
    assert_near(&run["idle_gpu_seconds"], number(&run["gpu_seconds"]), 1.5);
}

#[test]
fn cancelled_and_timed_out_jobs_get_slurms_state() {
    let cluster = cluster![];
    let [cancelled, timed_out] = ["n1", "n2"].map(|node| {
        let job = cluster.sbatch(
            "alice",
            &format!("-w {node} -t 5 --gres=gpu:1"),
            "exec gpusim load 300 --busy 50",
        );
        let running = cluster.measured(&job);
        assert!(running["state"] == "RUNNING" && running["end"].is_null(), "{running:#}");
        job
    });
    assert_eq!(
        cluster.gpuacct("jobs -S now-1hour -s R -n -o job_id").ok(),
        format!("{cancelled}\n{timed_out}\n")
    );
    cluster
        .sh("root", &format!("scancel {cancelled}; scontrol update job={timed_out} EndTime=now+1"));
    for (job, node, state) in [(cancelled, "n1", "CANCELLED"), (timed_out, "n2", "TIMEOUT")] {
        let run = cluster.ended(&job);
        assert_eq!(run["state"], state);
        cluster.assert_true(&run, 0, node, 0);
    }
}

#[test]
fn the_state_is_unknown_until_slurm_gives_it() {
    let cluster = cluster![];
    // Slurm says only COMPLETING for as long as the other node's slurmd is away.
    let job = cluster.sbatch("alice", "-N2 --gres=gpu:1", "touch started; await go");
    cluster.await_file("started");
    cluster.rows_when(&job, |rows| rows[0]["gpus"].as_array().unwrap().len() == 2);
    Ran::of(cluster.script("stop-slurmd").arg("n2")).ok();
    cluster.open_gate("go");
    let run = &cluster.rows_when(&job, |rows| rows[0]["end"].is_number())[0];
    assert!(run["state"].is_null(), "{run:#}");
    Ran::of(cluster.script("start-slurmd").arg("n2")).ok();
    assert_eq!(cluster.ended(&job)["state"], "COMPLETED");
}

#[test]
fn an_allocation_is_measured_on_nodes_that_run_no_step() {
    let cluster = cluster![];
    cluster.sh("alice", "salloc -N2 --gres=gpu:1 sleep 3");
    let batch = cluster.sbatch("bob", "-N2 --gres=gpu:1", "gpusim load 3 --busy 100");
    for job in ["1", &batch] {
        let run = cluster.ended(job);
        cluster.assert_true(&run, 0, "n1", 0);
        cluster.assert_true(&run, 1, "n2", 0);
        // Either node can be the batch host, where one of them is dynamic.
        assert!((0..2).any(|gpu| run["gpus"][gpu]["gpu_util_percent"] == 0.0), "{run:#}");
    }
}

#[test]
fn a_node_that_never_reports_counts_as_unmeasured() {
    let cluster = cluster![];
    // Even if it is the job's first node.
    cluster.sh("root", "mkdir ../nodes; touch ../nodes/n1");
    let run = cluster.ended(&cluster.sbatch(
        "alice",
        "-N2 --gres=gpu:2",
        "srun gpusim load 4 --busy 100",
    ));
    assert_near(&run["gpu_seconds"], 4.0 * number(&run["elapsed_seconds"]), 0.0);
    assert_near(&run["coverage_percent"], 50.0, 8.0);
    assert_eq!(run["unreported_nodes"], json!(["n1"]));
    assert_near(&run["gpu_util_percent"], cluster.truth(&run, "n2", 0).busy_percent, 8.0);
}

#[test]
fn a_reused_id_is_another_job() {
    let cluster = cluster![];
    let submit = |mib| {
        cluster.sbatch("alice", "-w n1 --gres=gpu:1", &format!("gpusim load 2 --memory-mib {mib}"))
    };
    cluster.ended(&submit(1000));
    for node in ["n1", "n2"] {
        Ran::of(cluster.script("stop-slurmd").arg(node)).ok();
    }
    cluster.sh(
        "root",
        "pid=$(cat ../run/slurmctld.pid); kill $pid; while [ -e /proc/$pid ]; do sleep 0.1; done
        rm -r ../state/* ../spool/*; slurmctld -c",
    );
    for node in ["n1", "n2"] {
        Ran::of(cluster.script("start-slurmd").arg(node)).ok();
    }
    assert_eq!(submit(2000), "1");
    assert_eq!(
        fields(&cluster.ended_runs("1", 2), "peak_memory_bytes"),
        json!([1000 << 20, 2000_u64 << 20])
    );
    assert_says(&cluster.gpuacct("job 1").ok(), "share an id");
}

#[test]
fn a_running_job_is_cut_at_the_sites_midnight() {
    assert_cut_at_midnight(&cluster!["--timezone", "Europe/Oslo"], |cluster| {
        cluster.start_sampler("n1", "");
    });
}

/// The job itself starts the sampler, which only then hears of the zone.
#[test]
fn a_node_without_a_config_cuts_its_first_job_at_the_collectors_midnight() {
    assert_cut_at_midnight(
        &cluster!["--setup", "no-config", "--timezone", "Europe/Oslo"],
        |cluster| {
            Ran::of(&mut cluster.script("start-collector")).ok();
        },
    );
}

/// `start` starts whatever reads the zone.
fn assert_cut_at_midnight(cluster: &Cluster, start: fn(&Cluster)) {
    // A zone of that name in which midnight is near.
    let midnight_s = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64 + 15;
    let behind_s = midnight_s % 86_400;
    let rule = format!(
        "Zone Europe/Oslo -{}:{}:{} - TEST\n",
        behind_s / 3600,
        behind_s / 60 % 60,
        behind_s % 60
    );
    cluster.write("work/rule", &rule);
    Ran::of(
        std::process::Command::new("zic")
            .args(["-d", "zones", "rule"])
            .current_dir(cluster.path("work")),
    )
    .ok();
    cluster.sh("root", "mount --bind zones/Europe/Oslo /usr/share/zoneinfo/Europe/Oslo");
    start(cluster);

    let job = cluster.sbatch(
        "alice",
        "-w n1 --gres=gpu:1",
        "exec gpusim load 300 --busy 100 --watts 333",
    );
    let days = || cluster.run("root", "gpuacct report -S now-1hour --by day --json", &[]).json();
    cluster.measured(&job);
    let first_day = wait_for("the second day", || {
        Some(days()["rows"].take()).filter(|rows| rows[1].is_object())
    })[0]
        .take();
    cluster.sh("alice", &format!("scancel {job}"));
    let run = cluster.ended(&job);

    let report = days();
    assert_eq!(report["rows"][0], first_day, "the first day was complete while the job still ran");
    assert_near(&first_day["gpu_seconds"], midnight_s as f64 - number(&run["start"]), 0.0);
    assert_eq!(
        cluster.sql::<i64>("SELECT start_ms FROM segment WHERE position = 1"),
        midnight_s * 1000
    );
    assert_eq!(report["total"]["energy_joules"], run["energy_joules"]);
    cluster.assert_true(&run, 0, "n1", 0);
}
