//! How a node shares a job's work out among its steps and programs.

use serde_json::{Value, json};

use crate::support::*;

/// A card is read once a second, so this much of a load can count for the step or program beside it.
const EDGE_SECONDS: f64 = 1.0;

/// The rows of a run's steps that are for something, which leaves out the remainder.
fn steps_of(run: &Value) -> Value {
    let is_named = |step: &&Value| step["name"].is_string() || step["program"].is_string();
    run["steps"].as_array().unwrap().iter().filter(is_named).cloned().collect()
}

#[track_caller]
fn assert_adds_up(run: &Value) {
    let steps = run["steps"].as_array().unwrap();
    let joules: f64 = steps.iter().filter_map(|step| step["energy_joules"].as_f64()).sum();
    assert_near(&run["energy_joules"], joules, 0.01);
}

/// Runs jobs that use steps in each of the usual ways, side by side. Steps that overlap on a card share
/// its work equally, unless the driver's process ids are those that the node knows.
fn assert_attributed(cluster: &Cluster, knows_process_ids: bool) {
    cluster.write("work/prep.py", "import time\ntime.sleep(4)\n");
    let in_turn = cluster.sbatch(
        "alice",
        "-N2 --gres=gpu:2",
        "srun -J preprocess python3 prep.py --key=secret
         srun gpusim load 6 --busy 90 --memory-mib 4096
         srun -N1 -n1 -w n2 --gres=gpu:1 gpusim load 4 --busy 40 --memory-mib 1024",
    );
    let without_srun = cluster.sbatch(
        "bob",
        "-w n1 --gres=gpu:1",
        "cp $(command -v gpusim) gmx; python3 prep.py --key=secret; ./gmx load 5 --busy 80",
    );
    let overlapping = cluster.sbatch(
        "carol",
        "-w n2 --gres=gpu:1",
        "srun --overlap -J big gpusim load 12 --busy 70 --memory-mib 512 &
         srun --overlap -J small gpusim load 12 --busy 10 --memory-mib 512; wait",
    );

    let run = cluster.ended(&in_turn);
    let steps = steps_of(&run);
    assert_eq!(column(&steps, "step"), json!(["0", "1", "2"]), "{steps:#}");
    assert_eq!([&steps[0]["name"], &steps[1]["name"]], ["preprocess", "gpusim"]);
    assert_ne!(steps[2]["name"], run["name"]);
    assert_eq!(column(&steps, "program"), json!(["prep.py", "gpusim", "gpusim"]));
    let gpus_busy = 4.0 * 0.9;
    assert_near(&steps[0]["busy_gpu_seconds"], 0.0, EDGE_SECONDS * gpus_busy);
    assert_near(&steps[1]["busy_gpu_seconds"], 6.0 * gpus_busy, EDGE_SECONDS * gpus_busy);
    assert_near(&steps[2]["busy_gpu_seconds"], 4.0 * 0.4, EDGE_SECONDS * 0.9);
    assert_eq!(column(&steps, "peak_memory_bytes"), json!([0, 4u64 << 30, 1 << 30]));
    assert_adds_up(&run);

    let run = cluster.ended(&without_srun);
    let steps = steps_of(&run);
    let busy_of = |program: &str| {
        let step = steps.as_array().unwrap().iter().find(|step| step["program"] == program);
        step.unwrap_or_else(|| panic!("no {program} in {steps:#}"))["busy_gpu_seconds"].clone()
    };
    assert_near(&busy_of("prep.py"), 0.0, EDGE_SECONDS * 0.8);
    assert_near(&busy_of("gmx"), 5.0 * 0.8, EDGE_SECONDS * 0.8);
    assert_adds_up(&run);

    let run = cluster.ended(&overlapping);
    let steps = steps_of(&run);
    assert_eq!(column(&steps, "estimated"), json!([true, true]), "{steps:#}");
    let big = usize::from(steps[1]["name"] == "big");
    let [big_percent, small_percent] = if knows_process_ids { [70.0, 10.0] } else { [40.0, 40.0] };
    assert_near(&steps[big]["busy_gpu_seconds"], 12.0 * big_percent / 100.0, 2.0);
    assert_near(&steps[1 - big]["gpu_util_percent"], small_percent, 15.0);
    assert_adds_up(&run);

    let stored = cluster.run("root", "grep -rl key=secret ../data ../nodes", &[]);
    assert_eq!(stored.stdout, "");
}

#[test]
fn steps_and_programs_get_their_own_work_without_cgroups() {
    assert_attributed(&cluster![], true);
}

#[test]
fn steps_and_programs_get_their_own_work_in_cgroups() {
    let cluster = cluster!["--prolog-flags", "Contain"];
    assert_attributed(&cluster, true);

    // A process that has left its parents is still in its step's cgroup.
    let detached = "setsid -f gpusim load 4 --busy 50; sleep 5";
    let steps = steps_of(&cluster.ended(&cluster.sbatch("alice", "--gres=gpu:1", detached)));
    let gpusim = steps.as_array().unwrap().iter().find(|step| step["program"] == "gpusim");
    assert_near(&gpusim.unwrap()["busy_gpu_seconds"], 2.0, 0.5);
}

#[test]
fn steps_and_programs_get_their_own_work_in_a_pid_namespace() {
    // The simulated driver gives the ids that processes have inside the namespace.
    assert_attributed(&cluster!["--setup", "pid-namespace"], false);
}

#[test]
fn the_collectors_config_turns_the_names_off_on_every_node() {
    let cluster = cluster![
        "--collector",
        "--setup",
        "no-config",
        "--toml",
        "[sampler]",
        "--toml",
        "name_programs = false"
    ];
    let job = cluster.sbatch("alice", "--gres=gpu:1", "srun -J secret gpusim load 4 --busy 50");
    let run = cluster.ended(&job);
    assert_eq!(steps_of(&run), json!([]));
    assert_eq!(run["steps"][0]["step"], "0");
    assert_near(&run["steps"][0]["busy_gpu_seconds"], 2.0, 0.5);
}
