//! The full picture of a job, and nulls where a card has no such sensor.

use serde_json::json;

use crate::support::*;

#[test]
fn everything_that_explains_a_job_is_measured() {
    let cluster = cluster!["--cards", "h100,a100,rtx3090,t4"];
    let job = cluster.sbatch(
        "alice",
        "-w n1 --gres=gpu:3",
        "
        sleep 4
        gpusim load 11 --busy 100 --sm 60 --tensor 30 --dram 40 --watts 200 --memory-mib 9000 \
            --pcie-mib 100 --nvlink-mib 1000 --celsius 84 --throttle 36
        for minor in 0 1 2; do gpusim fault $minor errors 5 1 2 3; gpusim fault $minor xid 31; done
        gpusim load 7 --memory-mib 9000",
    );
    let run = cluster.ended(&job);
    let [h100, a100, rtx] = &run["gpus"].as_array().unwrap()[..] else { panic!("{run:#}") };
    let seconds = cluster.truth(&run, "n1", 0).seconds;
    let working = 11.0 / seconds;

    for (field, percent) in [
        ("sm_activity", 60.0),
        ("sm_occupancy", 30.0),
        ("tensor_activity", 30.0),
        ("memory_bandwidth", 40.0),
    ] {
        assert_near(&h100[format!("{field}_percent")], percent * working, 0.5);
        assert!(a100[format!("{field}_percent")].is_null(), "there is no {field} before Hopper");
    }
    assert_near(&a100["memory_busy_percent"], 40.0 * working, 4.0);
    assert_near(&h100["pcie_rx_bytes"], 2200.0 * MIB, 30.0 * MIB);
    assert_near(&a100["pcie_tx_bytes"], 1100.0 * MIB, 500.0 * MIB);
    for gpu in [h100, a100] {
        assert_near(&gpu["nvlink_tx_bytes"], 11_000.0 * MIB, MIB);
        assert_near(&gpu["nvlink_rx_bytes"], 22_000.0 * MIB, MIB);
        let counts =
            ["ecc_corrected_errors", "ecc_uncorrected_errors", "pcie_replays", "nvlink_errors"];
        assert_eq!(json!(counts.map(|field| &gpu[field])), json!([5, 1, 2, 3]));
        assert_eq!(gpu["peak_memory_temperature_celsius"], 89);
    }
    for field in [
        "nvlink_tx_bytes",
        "nvlink_errors",
        "ecc_uncorrected_errors",
        "peak_memory_temperature_celsius",
    ] {
        assert!(rtx[field].is_null(), "an RTX 3090 has no {field}");
    }

    let context = [
        "model",
        "driver",
        "power_limit_watts",
        "slowdown_temperature_celsius",
        "peak_temperature_celsius",
    ];
    assert_eq!(
        json!(context.map(|field| &h100[field])),
        json!(["NVIDIA H100 80GB HBM3", "590.48.01", 700, 89, 84])
    );
    assert_near(&h100["peak_power_watts"], 270.0, 0.0);
    assert_near(&h100["mean_power_watts"], 70.0 + 200.0 * working, 2.0);
    assert_near(&h100["integrated_power_joules"], number(&h100["energy_joules"]), 300.0);
    assert_near(&h100["mean_sm_clock_mhz"], 1980.0 * (1.0 - 0.4 * working), 200.0);
    for (reason, expected_s) in
        [("power_cap", 11.0), ("sw_thermal", 11.0), ("hw_thermal", 0.0), ("power_brake", 0.0)]
    {
        assert_near(&h100[format!("throttled_{reason}_seconds")], expected_s, 0.01);
    }
    assert_eq!(
        (column(&h100["xids"], "code"), column(&h100["xids"], "class")),
        (json!([31]), json!(["application"]))
    );

    let spare_s = seconds - 22.0;
    assert_near(&h100["leading_idle_seconds"], 4.0, 0.5 + spare_s);
    assert_near(&h100["trailing_idle_seconds"], 7.0, 0.5 + spare_s);
    assert_near(&h100["longest_idle_seconds"], 7.0, 0.5 + spare_s);
    assert_near(&h100["idle_with_memory_seconds"], 7.0, 2.0);
    assert!(
        h100["timeline"]["gpu_util_percent"].as_array().unwrap().contains(&json!(100)),
        "{h100:#}"
    );
    assert!(run["queue_wait_seconds"].is_number());

    let page = cluster.gpuacct(&format!("job {job} -v")).ok();
    assert!(page.lines().all(|line| line.chars().count() <= 80), "{page}");
    for note in
        ["uncorrectable ECC", "slowed down by heat", "Xid 31 (1 time), usually the application"]
    {
        assert_says(&page.split_whitespace().collect::<Vec<_>>().join(" "), note);
    }
}

#[test]
fn cpu_time_and_host_memory_come_from_the_jobs_cgroup() {
    let cluster = cluster!["--prolog-flags", "Contain"];
    // The test cluster has no cpuacct or memory controller, so the job writes their files itself,
    // under the path that Slurm really gave it.
    let job = cluster.sbatch(
        "root",
        "-w n1 -c 2 --mem=4G --gres=gpu:1",
        r#"
        job=$(sed -n 's/.*:freezer:\(.*\)\/step_.*/\1/p' /proc/self/cgroup)
        cd /sys/fs/cgroup; mkdir -p cpuacct$job memory$job
        echo 1500000000 >cpuacct$job/cpuacct.usage; cd memory$job
        printf 'total_rss %s\ntotal_shmem %s\n' $((3 << 28)) $((1 << 28)) >memory.stat
        echo $((4 << 30)) >memory.max_usage_in_bytes
        sleep 1"#,
    );
    let run = cluster.ended(&job);
    let told = [
        "cpu_seconds",
        "cpus",
        "peak_host_memory_without_cache_bytes",
        "peak_host_memory_bytes",
        "host_memory_bytes",
    ]
    .map(|field| &run[field]);
    assert_eq!(json!(told), json!([1.5, 2, 1 << 30, 4_u64 << 30, 4_u64 << 30]));
    assert_says(&cluster.gpuacct(&format!("job {job}")).ok(), "25.0%  1.0 GiB of 4.0 GiB");
}

#[test]
fn a_missing_symbol_or_an_unsupported_call_costs_that_metric_only() {
    let load = "gpusim load 6 --on 0 --busy 50 --watts 100 --memory-mib 2000 --throttle 32";
    let machine = Machine::new(
        "h100 --driver 470.82 --unsupported nvmlDeviceGetSamples,nvmlDeviceGetTemperature",
    );
    for symbol in [
        "nvmlDeviceGetTotalEnergyConsumption",
        "nvmlDeviceGetMemoryInfo_v2",
        "nvmlGpmSampleFree",
        "nvmlEventSetCreate",
    ] {
        machine.remove_symbol(symbol);
    }
    let gpu = &machine.measure(load)["gpus"][0];
    assert_eq!(gpu["energy_method"], "power");
    assert_near(&gpu["mean_power_watts"], 170.0, 15.0);
    assert_near(&gpu["gpu_util_percent"], 50.0, 10.0);
    assert_near(&gpu["peak_memory_bytes"], 2000.0 * MIB, 0.0);
    assert_near(&gpu["throttled_sw_thermal_seconds"], 6.0, 0.01);
    assert!(
        gpu["peak_temperature_celsius"].is_null() && gpu["sm_activity_percent"].is_null(),
        "{gpu:#}"
    );

    let blind =
        Machine::new("a100 --unsupported nvmlDeviceGetSamples,nvmlDeviceGetUtilizationRates")
            .measure(load);
    assert!(
        blind["gpu_util_percent"].is_null() && blind["idle_gpu_seconds"].is_null(),
        "{blind:#}"
    );
    assert!(blind["energy_joules"].is_number() && blind["coverage_percent"] == 100.0, "{blind:#}");
}
