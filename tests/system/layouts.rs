//! Every way that a site can cut up its GPUs.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn a_job_of_two_types_gets_both_and_its_name_forges_nothing() {
    let cluster = cluster![
        "--cards",
        "t4:1,a100:2,t4:3,a100:0",
        "--gres",
        "gpu:big:2,gpu:small:2",
        "--gres-conf",
        "Name=gpu Type=small File=@DEV@/nvidia3",
        "--gres-conf",
        "Name=gpu Type=small File=@DEV@/nvidia1",
        "--gres-conf",
        "Name=gpu Type=big File=@DEV@/nvidia[0,2]",
    ];
    let name = "x\n     Nodes=n1 CPU_IDs=0 Mem=1 GRES=gpu:big:1(IDX:1)\n1|lab|COMPLETED|\u{1b}[2J";
    let script = "gpusim load 4 --on 0 --busy 80 & gpusim load 4 --on 3 --busy 20; wait";
    cluster
        .run(
            "alice",
            "sbatch -w n1 --gres=gpu:big:1,gpu:small:1 -J \"$1\" --wrap \"$2\"",
            &[name, script],
        )
        .ok();
    let run = cluster.ended("1");
    assert_eq!(column(&run["gpus"], "gpu_type"), json!(["big", "small"]));
    cluster.assert_true(&run, 0, "n1", 0);
    cluster.assert_true(&run, 1, "n1", 3);
    assert_eq!(run["name"], name);
}

#[test]
fn gres_conf_can_name_a_subset_of_the_cards_and_the_inventory_has_them_all() {
    let cluster = cluster!["--gres", "gpu:2", "--gres-conf", "Name=gpu File=@DEV@/nvidia[2-3]"];
    let run = cluster.ended(&cluster.sbatch(
        "alice",
        "-w n1 --gres=gpu:1",
        "gpusim load 2 --on 2 --busy 60",
    ));
    cluster.assert_true(&run, 0, "n1", 2);
    let inventory = "SELECT group_concat(coalesce(number, '-') || gpu_type, ' ' ORDER BY uuid) FROM gpus WHERE node = 'n1'";
    assert_eq!(cluster.sql::<String>(inventory), "-a100 -a100 0a100 1a100");
}

#[test]
fn a_uuid_in_the_prologs_cuda_visible_devices_names_the_card() {
    // The device file would lead to another card.
    let uuid = &nvml_sim::machine::Machine::new("n1", &["a100:3".into()]).unwrap().cards[0].uuid;
    let fake = format!("a100|16|0-15|(null)|@DEV@/nvidia0|{uuid}|nvidia_gpu_env");
    let cluster =
        cluster!["--gres", "gpu:a100:1", "--gres-conf", "# detected", "--fake-gpu", &fake];
    if std::env::var("GPUACCT_PROLOG_FLAGS").is_ok_and(|flags| flags.contains("RunInJob")) {
        return skip("there is no prolog to name the card under RunInJob");
    }
    let run = cluster.ended(&cluster.sbatch(
        "alice",
        "-w n1 --gres=gpu:1",
        "gpusim load 2 --on 3 --busy 60",
    ));
    cluster.assert_true(&run, 0, "n1", 3);
}

/// What AutoDetect finds for GPU instance `gi` of a card, but without its UUID.
pub fn mig_line(gpu_type: &str, minor: u32, gi: u32) -> String {
    let cap = 3 + 135 * minor + 9 * gi;
    let files = format!("@DEV@/nvidia{minor},@DEV@/nvidia-cap{cap},@DEV@/nvidia-cap{}", cap + 1);
    format!("{gpu_type}|16|0-15|(null)|{files}|(null)|nvidia_gpu_env")
}

/// Starts a job for each of `jobs` (its GRES and its load), all at once, and returns their rows.
fn side_by_side<const N: usize>(cluster: &Cluster, jobs: [(&str, &str); N]) -> [Value; N] {
    let ids = jobs.map(|(gres, load)| {
        let script = format!("touch ready$SLURM_JOB_ID; await go; gpusim load 12 {load}");
        let job = cluster.sbatch("alice", &format!("-w n1 --gres={gres}"), &script);
        cluster.await_file(&format!("ready{job}"));
        job
    });
    cluster.open_gate("go");
    ids.map(|job| cluster.ended(&job))
}

/// The efficiency of a job that did `busy_percent` for twelve seconds of its stay.
fn diluted(cluster: &Cluster, run: &Value, busy_percent: f64) -> f64 {
    busy_percent * 12.0 / cluster.truth(run, "n1", 0).seconds
}

#[test]
fn mig_instances_are_measured_apart_beside_a_whole_card() {
    let lines =
        [mig_line("3g.40gb", 0, 1), mig_line("1g.10gb", 0, 2), mig_line("old_2g.20gb", 1, 1)];
    let cluster = cluster![
        "--cards",
        "h100:2,a100:1:2,h100:0:3+1",
        "--gres",
        "gpu:3g.40gb:1,gpu:1g.10gb:1,gpu:old_2g.20gb:1,gpu:h100:1",
        "--gres-conf",
        "# detected",
        "--fake-gpu",
        &lines[0],
        "--fake-gpu",
        &lines[1],
        "--fake-gpu",
        &lines[2],
        "--fake-gpu",
        "h100|16|0-15|(null)|@DEV@/nvidia2|(null)|nvidia_gpu_env",
    ];
    let [big, small, old, whole] = side_by_side(
        &cluster,
        [
            ("gpu:3g.40gb:1", "--on 0 --instance 0 --busy 90 --memory-mib 30000"),
            ("gpu:1g.10gb:1", "--on 0 --instance 1 --busy 30 --memory-mib 4000"),
            ("gpu:old_2g.20gb:1", "--on 1 --instance 0 --busy 50 --memory-mib 9000"),
            ("gpu:h100:1", "--on 2 --busy 70"),
        ],
    );
    cluster.assert_true(&whole, 0, "n1", 2);
    for (run, mib) in [(&big, 30_000.0), (&small, 4000.0), (&old, 9000.0)] {
        assert!(run["gpus"][0]["uuid"].as_str().unwrap().starts_with("MIG-"), "{run:#}");
        assert_near(&run["peak_memory_bytes"], mib * MIB, 0.0);
        assert_eq!(
            (&run["gpu_seconds"], &run["energy_estimated"]),
            (&run["elapsed_seconds"], &json!(true))
        );
    }
    assert_near(&big["gpu_util_percent"], diluted(&cluster, &big, 90.0), 2.0);
    assert_near(&small["sm_activity_percent"], diluted(&cluster, &small, 27.0), 2.0);
    // The card's idle power goes by size, and each instance pays for its own work.
    for (run, slices, sm_percent) in [(&big, 3.0, 81.0), (&small, 1.0, 27.0)] {
        let joules = slices / 4.0 * 70.0 * cluster.truth(run, "n1", 0).seconds
            + slices * 0.9 * sm_percent * 12.0;
        assert_near(&run["energy_joules"], joules, joules / 20.0);
    }

    // Before Hopper, utilisation is unknown and energy goes by size, so a card's only instance has it all.
    assert!(old["gpu_util_percent"].is_null() && old["idle_gpu_seconds"].is_null(), "{old:#}");
    let card = cluster.truth(&old, "n1", 1);
    assert_near(&old["energy_joules"], card.joules, card.counter_step_joules);
    assert_says(&old["notes"].to_string(), "no utilisation for MIG instances before Hopper");
}

fn assert_card_is_shared(cluster: &Cluster, gres: [&str; 2]) {
    let [small, big] = side_by_side(
        cluster,
        [
            (gres[0], "--on 1 --busy 60 --memory-mib 3000"),
            (gres[1], "--on 1 --busy 20 --memory-mib 8000"),
        ],
    );
    for (run, share, busy_percent, mib) in
        [(&small, 0.25, 60.0, 3000.0), (&big, 0.75, 20.0, 8000.0)]
    {
        assert_eq!(run["gpus"][0]["uuid"], cluster.truth(run, "n1", 1).uuid);
        assert_near(&run["gpu_seconds"], share * number(&run["elapsed_seconds"]), 0.002);
        // The small share uses more of the card than it holds.
        assert_near(
            &run["gpu_util_percent"],
            (diluted(cluster, run, busy_percent) / share).min(100.0),
            4.0,
        );
        let busy = format!(
            "SELECT sum(busy_gpu_seconds) FROM usage WHERE job_id = {}",
            run["job_id"].to_string().replace('"', "'")
        );
        assert_near(&cluster.sql::<f64>(&busy).into(), busy_percent * 0.12, 0.5);
        let joules =
            share * 67.0 * cluster.truth(run, "n1", 1).seconds + 4.33 * 0.9 * busy_percent * 12.0;
        assert_near(&run["energy_joules"], joules, joules / 12.0);
        assert_near(&run["peak_memory_bytes"], mib * MIB, 0.0);
        assert_says(
            &cluster.output_of(run["job_id"].as_str().unwrap()),
            &format!("held {share} GPU"),
        );
    }
}

#[test]
fn shards_follow_their_own_processes_and_their_energy_adds_up() {
    let cluster = cluster![
        "--gres",
        "gpu:1,shard:4",
        "--gres-conf",
        "Name=gpu File=@DEV@/nvidia1",
        "--gres-conf",
        "Name=shard Count=4",
    ];
    assert_card_is_shared(&cluster, ["shard:1", "shard:3"]);
    let whole = cluster.ended(&cluster.sbatch(
        "bob",
        "-w n1 --gres=gpu:1",
        "gpusim load 2 --on 1 --busy 50",
    ));
    cluster.assert_true(&whole, 0, "n1", 1);
    assert_eq!(
        (&whole["gpus"][0]["share"], &whole["energy_estimated"]),
        (&json!(1.0), &json!(false))
    );
}

#[test]
fn eight_shards_that_keep_a_card_busy_add_up_to_it_in_every_report() {
    let cluster = cluster![
        "--gres",
        "gpu:1,shard:8",
        "--gres-conf",
        "Name=gpu File=@DEV@/nvidia0",
        "--gres-conf",
        "Name=shard Count=8"
    ];
    let script = "touch ready$SLURM_ARRAY_TASK_ID; await go; gpusim load 20 --on 0 --busy 12.5";
    let job = cluster.sbatch("alice", "-w n1 --gres=shard:1 --array=1-8", script);
    (1..=8).for_each(|task| cluster.await_file(&format!("ready{task}")));
    cluster.open_gate("go");
    cluster.ended_runs(&job, 8);

    assert_near(&cluster.sql::<f64>("SELECT sum(busy_gpu_seconds) FROM usage").into(), 20.0, 0.6);
    let total = cluster.gpuacct("report -S now-1hour --json").json()["total"].take();
    let measured_s: f64 = cluster.sql("SELECT sum(measured_gpu_seconds) FROM usage");
    assert_near(&total["gpu_util_percent"], (2000.0 / measured_s).min(100.0), 3.0);
    assert_near(&total["idle_gpu_seconds"], measured_s - 20.0, 0.8);
    let fleet = cluster.gpuacct("fleet -S now-1hour --json").json();
    assert_near(&fleet["total"]["busy_gpu_seconds"], 20.0, 0.6);
}

#[test]
fn mps_shares_do_too() {
    let cluster = cluster![
        "--gres",
        "gpu:1,mps:100",
        "--gres-conf",
        "Name=gpu File=@DEV@/nvidia1",
        "--gres-conf",
        "Name=mps Count=100 File=@DEV@/nvidia1",
    ];
    assert_card_is_shared(&cluster, ["mps:25", "mps:75"]);
}

#[test]
fn tasks_that_share_a_card_count_it_once_and_a_card_that_no_step_uses_counts_too() {
    let cluster = cluster![];
    let job = cluster.sbatch(
        "alice",
        "-w n1 -n4 --gres=gpu:2",
        "srun -n4 --gres=gpu:1 gpusim load 3 --on 0 --busy 20",
    );
    let run = cluster.ended(&job);
    cluster.assert_true(&run, 0, "n1", 0);
    assert_near(&run["gpu_seconds"], 2.0 * number(&run["elapsed_seconds"]), 0.0);
    assert_eq!(run["gpus"][1]["gpu_util_percent"], 0.0, "unused is zero, and not unknown");
}

#[test]
fn compute_instances_of_one_gpu_instance_never_get_each_others_work() {
    let line = |ci: u32| {
        let files = format!("@DEV@/nvidia0,@DEV@/nvidia-cap12,@DEV@/nvidia-cap{}", 13 + ci);
        format!("2c|16|0-15|(null)|{files}|(null)|nvidia_gpu_env")
    };
    let lines = [0, 1].map(line);
    let cluster = cluster![
        "--cards",
        "h100:0:2+2",
        "--gres",
        "gpu:2c:2",
        "--gres-conf",
        "# detected",
        "--fake-gpu",
        &lines[0],
        "--fake-gpu",
        &lines[1],
    ];
    for (quirk, is_known) in [("", true), ("--no-gpm-by-handle", false)] {
        cluster.set_quirks("n1", &format!("--one-gpu-instance {quirk}"));
        cluster.sh("root", "rm -f go");
        let loads = ["--on 0 --instance 0 --busy 90 --memory-mib 9000", "--on 0 --instance 1"];
        let [busy, unused] = side_by_side(&cluster, loads.map(|load| ("gpu:1", load)));
        assert_eq!(unused["gpu_util_percent"], if is_known { json!(0.0) } else { Value::Null });
        assert_eq!(busy["gpu_util_percent"].as_f64().is_some_and(|it| it > 50.0), is_known);
        assert_near(&busy["peak_memory_bytes"], 9000.0 * MIB, 0.0);
        assert_near(&unused["peak_memory_bytes"], 0.0, 0.0);
    }
}

#[test]
fn two_instances_that_fill_a_card_leave_none_of_it_free() {
    let lines = [1, 2].map(|gi| mig_line("3g.40gb", 0, gi));
    let cluster = cluster![
        "--nodes",
        "1",
        "--cards",
        "h100:0:3+3",
        "--gres",
        "gpu:3g.40gb:2",
        "--gres-conf",
        "# detected",
        "--fake-gpu",
        &lines[0],
        "--fake-gpu",
        &lines[1],
    ];
    let run = cluster.ended(&cluster.sbatch("alice", "--gres=gpu:2", "sleep 6"));
    let truth = cluster.truth(&run, "n1", 0);
    assert_near(&run["energy_joules"], truth.joules, truth.counter_step_joules);
    let card = cluster.gpuacct("fleet --json").json()["rows"][0].take();
    assert_near(&card["gpu_seconds"], truth.seconds, 0.1);
}

/// Stands in for CUDA, whose device N is the Nth card on the bus.
const ON_CUDAS_CARD: &str = "--on $(echo 1 0 3 2 | cut -d' ' -f$((CUDA_VISIBLE_DEVICES + 1)))";

#[test]
fn where_minors_are_not_in_bus_order_a_job_is_measured_on_the_card_that_cuda_gives_it() {
    let cluster = cluster!["--prolog-flags", "Alloc", "--cards", "a100:1,a100:0,a100:3,a100:2"];
    let loads = [95, 20].map(|busy| format!("{ON_CUDAS_CARD} --busy {busy}"));
    let [first, second] = side_by_side(&cluster, [("gpu:1", &loads[0]), ("gpu:1", &loads[1])]);
    cluster.assert_true(&first, 0, "n1", 1);
    cluster.assert_true(&second, 0, "n1", 0);
    let page = cluster.on("n1", "gpuacct doctor --local --node n1").ok();
    assert_says(&page.split_whitespace().collect::<Vec<_>>().join(" "), "but /dev/nvidia1 to CUDA");
}

#[test]
fn a_job_that_picks_anothers_card_is_flagged_and_neither_gets_a_wrong_efficiency() {
    let cluster = cluster!["--prolog-flags", "Alloc"];
    let [stray, victim] =
        side_by_side(&cluster, [("gpu:1", "--on 1 --busy 90"), ("gpu:1", "--on 1")]);
    assert_says(&stray["notes"].to_string(), "it ran on /dev/nvidia1, which it was not given");
    assert!(number(&stray["coverage_percent"]) < 50.0, "{stray:#}");
    assert_says(&victim["notes"].to_string(), "another job's process was on its GPU 1");
    assert!(victim["gpu_util_percent"].as_f64().is_none_or(|it| it < 5.0), "{victim:#}");
}

#[test]
fn so_is_one_whose_process_has_left_its_parents() {
    let cluster = cluster!["--prolog-flags", "Alloc"];
    let script = "setsid -f gpusim load 30 --on 2 --busy 90; await go";
    let job = cluster.sbatch("alice", "-w n1 --gres=gpu:1", script);
    cluster.rows_when(&job, |rows| rows[0]["notes"].to_string().contains("it ran on /dev/nvidia2"));
}
