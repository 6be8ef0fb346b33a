//! Drivers that are slow, or that answer in ways that their header does not lead one to expect.

use serde_json::json;

use crate::support::*;

const EIGHT: &str = "h100,h100,h100,h100,h100,h100,h100,h100";
const EIGHT_IN_SLURM: [&str; 6] =
    ["--cards", EIGHT, "--gres", "gpu:8", "--gres-conf", "Name=gpu File=@DEV@/nvidia[0-7]"];

#[test]
fn cards_that_wake_and_answer_one_at_a_time_are_all_measured_and_no_unsafe_calls_overlap() {
    let machine = Machine::new(&format!("{EIGHT} --wake-ms 1000 --read-ms 120 --unsafe-call-ms 3"));
    let run = machine.measure("gpusim load 7 --on 0,1,2,3,4,5,6,7 --busy 80 --nvlink-mib 10");
    assert_eq!(run["gpus"].as_array().unwrap().len(), 8);
    for gpu in run["gpus"].as_array().unwrap() {
        assert_near(&gpu["coverage_percent"], 100.0, 0.5);
        // The first card is read a second before the last, and the command waits for that.
        assert_near(&gpu["gpu_util_percent"], 68.0, 13.0);
        assert!(gpu["sm_activity_percent"].is_number() && gpu["nvlink_errors"] == 0, "{gpu:#}");
    }
}

#[test]
fn under_slurm_too_and_the_inventory_has_them_all() {
    let cluster = need!(Cluster::start(&EIGHT_IN_SLURM));
    cluster.set_quirks("n1", "--wake-ms 400 --read-ms 200 --unsafe-call-ms 3");
    let job = cluster.sbatch("alice", "-w n1 --gres=gpu:8", "gpusim load 25 --busy 80");
    let run = cluster.ended(&job);
    for gpu in run["gpus"].as_array().unwrap() {
        // The job starts after a hook's timeout, which is before the last cards have woken.
        assert!(number(&gpu["coverage_percent"]) > 80.0, "{gpu:#}");
        assert_near(&gpu["gpu_util_percent"], 78.0, 6.0);
    }
    assert_eq!(cluster.sql::<i64>("SELECT count(number) FROM gpus WHERE node = 'n1'"), 8);
    assert!(!cluster.log_of("n1").concat().contains("gres.conf"));
}

#[test]
fn doctor_advises_persistence_mode_and_passes_a_driver_that_is_only_slow() {
    let cluster = need!(Cluster::start(&EIGHT_IN_SLURM));
    cluster.set_quirks("n1", "--no-persistence --init-ms 16000 --wake-ms 1500 --read-ms 200");
    let page = cluster.on("n1", "gpuacct doctor --local --node n1").ok();
    assert_says(&page, "with 8 cards");
    assert_says(&page, "persistence mode is off");
}

#[test]
fn a_cold_start_is_named_as_the_cause_and_spares_the_next_job() {
    let cluster = cluster![];
    cluster.set_quirks("n1", "--no-persistence --init-ms 9000");
    let first =
        cluster.ended(&cluster.sbatch("alice", "-w n1 --gres=gpu:1", "gpusim load 12 --busy 50"));
    assert_says(&first["notes"].to_string(), "check that persistence mode is on");
    let next =
        cluster.ended(&cluster.sbatch("alice", "-w n1 --gres=gpu:1", "gpusim load 2 --busy 50"));
    cluster.assert_true(&next, 0, "n1", 0);
}

#[test]
fn a_slow_shutdown_is_no_hang() {
    let cluster = cluster![];
    cluster.set_quirks("n1", "--shutdown-ms 3000");
    cluster.ended(&cluster.sbatch("alice", "-w n1 --gres=gpu:1", "sleep 1"));
    let pid = cluster.sampler_pid("n1");
    wait_until("NVML to be let go of", || cluster.simulator("n1").1.clients.is_empty());
    let next =
        cluster.ended(&cluster.sbatch("alice", "-w n1 --gres=gpu:1", "gpusim load 2 --busy 50"));
    cluster.assert_true(&next, 0, "n1", 0);
    assert_eq!((cluster.sampler_pid("n1"), cluster.log_of("n1")), (pid, vec![]));
}

#[test]
fn clearing_memory_at_a_cold_start_is_not_the_jobs_work() {
    let run = Machine::new("a100 --no-persistence --scrub-ms 2000").measure("sleep 4");
    assert_eq!(run["gpu_util_percent"], 0.0);
}

#[test]
fn a_ring_that_stops_or_keeps_another_clock_gives_the_true_efficiency() {
    let pulses = "for pulse in 1 2 3; do gpusim load 2 --on 0 --busy 100; sleep 3; done";
    for (quirk, spot_s) in [("--ring-skips-idle", 9.0), ("--ring-on-boot-clock", 0.0)] {
        let gpu = Machine::new(&format!("a100 {quirk}")).measure(pulses)["gpus"][0].take();
        assert_near(&gpu["gpu_util_percent"], 40.0, 4.0);
        assert_near(&gpu["coverage_percent"], 100.0, 0.5);
        assert_near(&gpu["spot_sampled_seconds"], spot_s, 1.5);
    }
}

#[test]
fn nvlink_is_added_up_link_by_link_on_every_generation() {
    let machine = Machine::new("a100,h100,b200 --no-link-sums");
    let run = machine.measure("gpusim load 2 --on 0,1,2 --nvlink-mib 900; for m in 0 1 2; do gpusim fault $m errors 0 0 0 4; done");
    assert_eq!(column(&run["gpus"], "nvlink_errors"), json!([4, 4, 4]));
    for gpu in run["gpus"].as_array().unwrap() {
        assert_near(&gpu["nvlink_tx_bytes"], 1800.0 * MIB, MIB);
    }
}

#[test]
fn video_work_is_work_and_is_neither_stuck_nor_shallow() {
    let machine = Machine::new("h100");
    std::fs::write(machine.path("gpuacct.toml"), "[findings]\nmin_runtime = '1s'").unwrap();
    let run = machine.measure("gpusim load 8 --on 0 --busy 8 --encoder 100 --watts 30");
    assert_near(&run["gpu_util_percent"], 98.0, 5.0);
    assert_near(&run["gpus"][0]["video_busy_seconds"], 8.0, 0.6);
    assert_eq!(run["findings"], json!([]));
}

#[test]
fn page_cache_in_gpu_memory_a_library_that_prints_and_thresholds_that_have_moved() {
    let machine = Machine::new(
        "h100 --page-cache-mib 60000 --prints --unsupported nvmlDeviceGetTemperatureThreshold",
    );
    let gpu = machine.measure("gpusim load 1 --on 0 --memory-mib 2000")["gpus"][0].take();
    assert_near(&gpu["peak_memory_bytes"], 2000.0 * MIB, 0.0);
    assert_eq!(gpu["slowdown_temperature_celsius"], 89);
}

#[test]
fn memory_that_only_processes_tell_of_is_a_lower_bound() {
    for (quirk, is_bound) in [("--page-cache-mib 1", true), ("--unified-memory", true), ("", false)]
    {
        let machine = Machine::new(&format!("h100 {quirk}"));
        let run = machine.measure("gpusim load 1 --on 0 --memory-mib 5000 --managed-mib 55000");
        let gpu = &run["gpus"][0];
        assert_near(&gpu["peak_memory_bytes"], if is_bound { 5000.0 } else { 60_000.0 } * MIB, 0.0);
        assert_eq!(gpu["peak_memory_is_lower_bound"], is_bound);
        assert_eq!(run["notes"].to_string().contains("at least this much"), is_bound);
    }
}

#[test]
fn video_work_that_begins_late_is_counted_in_full() {
    let run = Machine::new("h100").measure("sleep 7; gpusim load 7 --on 0 --decoder 100");
    assert_near(&run["gpus"][0]["video_busy_seconds"], 7.0, 0.6);
}

#[test]
fn with_calls_as_slow_as_an_h200s_a_job_of_several_snapshots_is_measured_truly() {
    let cluster = need!(Cluster::start(&EIGHT_IN_SLURM));
    cluster.set_quirks("n1", "--slow");
    let script =
        "for _ in 1 2 3 4 5 6 7; do gpusim load 6 --busy 90 --memory-mib 900; sleep 3; done
        gpusim load 1.5 --on 5 --memory-mib 7000; gpusim fault 5 errors 3 0 2 4; sleep 2";
    let run = cluster.ended(&cluster.sbatch("alice", "-w n1 --gres=gpu:8", script));
    for gpu in 0..8 {
        cluster.assert_true(&run, gpu, "n1", gpu as u32);
    }
    let gpu = &run["gpus"][5];
    assert_near(&gpu["peak_memory_bytes"], 7000.0 * MIB, 0.0);
    let errors = ["ecc_corrected_errors", "pcie_replays", "nvlink_errors"].map(|it| &gpu[it]);
    assert_eq!(
        (errors, &gpu["energy_method"]),
        ([&json!(3), &json!(2), &json!(4)], &json!("counter"))
    );
}

fn open_files(cluster: &Cluster) -> usize {
    let pid = cluster.sampler_pid("n1").unwrap();
    cluster.sh("root", &format!("ls /proc/{pid}/fd")).lines().count()
}

fn assert_measures_a_job(cluster: &Cluster) {
    let job = cluster.sbatch("alice", "-w n1 --gres=gpu:1", "gpusim load 3 --busy 50");
    assert_near(&cluster.ended(&job)["gpu_util_percent"], 45.0, 15.0);
    wait_until("NVML to be let go of", || cluster.simulator("n1").1.clients.is_empty());
}

#[test]
fn a_driver_that_leaks_descriptors_never_uses_them_up() {
    let cluster = cluster![];
    cluster.set_quirks("n1", "--leaks-at-load");
    assert_measures_a_job(&cluster);
    let maps =
        cluster.sh("root", &format!("cat /proc/{}/maps", cluster.sampler_pid("n1").unwrap()));
    assert_says(&maps, "libnvidia-ml");
    cluster.set_quirks("n1", "--leaks-at-init 300");
    for _ in 0..2 {
        assert_measures_a_job(&cluster);
    }
    wait_until("the sampler to start again", || {
        cluster.read("nodes/n1/sampler.log").matches("starts on n1").count() > 1
    });
    assert!(open_files(&cluster) < 400);
    assert_measures_a_job(&cluster);
}

#[test]
fn after_an_upgrade_of_the_driver_the_next_job_is_measured() {
    let cluster = cluster![];
    assert_measures_a_job(&cluster);
    cluster.edit("sim/n1/machine.json", "590.48.01", "595.45.04");
    assert_measures_a_job(&cluster);
}

#[test]
fn a_sampler_that_cannot_measure_store_or_answer_fails_the_health_check() {
    let cluster = cluster![];
    assert_measures_a_job(&cluster);
    let pid = cluster.sampler_pid("n1").unwrap();
    let doctor = || cluster.on("n1", "gpuacct doctor --local --quiet --node n1");
    let assert_fails = |saying: &str| {
        wait_until(saying, || {
            let ran = doctor();
            ran.status == Some(1) && ran.stdout.contains(saying)
        });
    };
    doctor().ok();
    cluster.sh("root", &format!("kill -STOP {pid}"));
    assert_fails("it does not answer");
    cluster.sh("root", &format!("kill -CONT {pid}; mkdir ../nodes/n1/checkpoint.tmp"));
    let job = cluster.sbatch("alice", "-w n1 --gres=gpu:1", "true");
    assert_fails("records wait in memory");
    cluster.sh("root", "rmdir ../nodes/n1/checkpoint.tmp");
    cluster.ended(&job);
    wait_until("the sampler to recover", || doctor().status == Some(0));

    // Only this sampler cannot load the library.
    cluster.kill_sampler("n1");
    let hide = "unshare -m sh -c 'mount --bind /dev/null ../sim/libnvidia-ml.so.1; exec \"$@\"' sh";
    cluster.start_sampler("n1", hide);
    cluster.ended(&cluster.sbatch("alice", "-w n1 --gres=gpu:1", "sleep 1"));
    assert_fails("it cannot measure, though the driver works");
}
