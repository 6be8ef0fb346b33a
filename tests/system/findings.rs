//! Each finding has a scenario that raises it, and a near miss that does not.

use gpuacct_record::{IdleStretches, Record};
use serde_json::{Value, json};

use crate::support::records::{Job, Site};
use crate::support::*;

const JUDGE_ALL: &str = "[findings]\nmin_runtime = '1s'";

fn ids(row: &Value) -> Vec<&str> {
    let mut ids: Vec<_> =
        row["findings"].as_array().unwrap().iter().map(|f| f["id"].as_str().unwrap()).collect();
    ids.sort_unstable();
    ids
}

#[track_caller]
fn finding<'a>(row: &'a Value, id: &str) -> &'a Value {
    let found = row["findings"].as_array().unwrap().iter().find(|finding| finding["id"] == id);
    found.unwrap_or_else(|| panic!("no {id} in {:#}", row["findings"]))
}

/// Each is cards, a script, and all that must be found. `on N` loads card N for 12 s.
fn assert_scenarios(scenarios: &[(&str, &str, &[&str])]) {
    std::thread::scope(|threads| {
        for &(cards, script, expected) in scenarios {
            threads.spawn(move || {
                let machine = Machine::new(cards);
                std::fs::write(machine.path("gpuacct.toml"), JUDGE_ALL).unwrap();
                let run = machine
                    .measure(&format!("on() {{ gpusim load 12 --on \"$@\"; }}\n{script}\nwait"));
                assert_eq!(ids(&run), expected, "{script}: {:#}", run["findings"]);
                let waste =
                    run["findings"].as_array().unwrap().iter().filter(|f| f["is_waste"] == true);
                let wasted_s: f64 = waste.map(|finding| number(&finding["gpu_seconds"])).sum();
                assert!(wasted_s <= number(&run["gpu_seconds"]) + 0.01, "{script}: {run:#}");
            });
        }
    });
}

#[test]
fn idle_gpus() {
    assert_scenarios(&[
        ("a100", "on 0 --busy 90 --dram 40 --memory-mib 40000", &[]),
        ("a100,a100", "sleep 12", &["never-used"]),
        ("a100", "on 0 --memory-mib 500", &["never-used"]),
        ("a100 --unsupported nvmlDeviceGetSamples,nvmlDeviceGetUtilizationRates", "sleep 12", &[]),
        ("a100,a100", "on 0 --busy 90", &["unused-gpus"]),
        ("a100,a100", "on 0 --busy 40 & on 1 --busy 30", &[]),
        ("a100", "on 0 --busy 1 --memory-mib 30000", &["idle-loaded"]),
        ("a100", "on 0 --busy 6 --memory-mib 30000", &["low-utilization"]),
        ("a100", "sleep 8; on 0 --busy 90", &["idle-start"]),
        ("a100", "on 0 --busy 90; sleep 8", &["idle-tail"]),
        ("a100", "sleep 1; on 0 --busy 90; sleep 1", &[]),
        ("a100", "on 0 --busy 20", &["low-utilization"]),
        ("a100", "on 0 --busy 33", &[]),
    ]);
}

#[test]
fn busy_gpus_that_do_little() {
    let sawtooth = "for _ in 1 2 3 4 5 6 7; do gpusim load 0.8 --on 0 --busy 95; sleep 1; done";
    assert_scenarios(&[
        ("h100", "on 0 --busy 98 --sm 85 --tensor 50 --dram 70 --nvlink-mib 30000", &[]),
        ("h100", "on 0 --busy 98 --sm 12 --dram 10", &["shallow"]),
        ("h100", "on 0 --busy 98 --sm 45 --tensor 1 --dram 10", &["shallow"]),
        ("h100", "on 0 --busy 98 --sm 45 --tensor 30 --dram 10", &[]),
        ("a100", "on 0 --busy 98 --sm 12 --dram 10", &[]),
        ("a100", "on 0 --busy 100 --watts 15", &["possibly-stuck"]),
        (
            "h100",
            "gpusim load 9 --on 0 --busy 95 --dram 40; on 0 --busy 100 --sm 2 --watts 45",
            &["possibly-stuck"],
        ),
        ("a100", "on 0 --busy 100 --watts 15 --dram 20", &[]),
        ("a100", "on 0 --busy 100 --watts 250", &[]),
        ("h100", "on 0 --busy 98 --sm 25 --dram 85", &["memory-bound"]),
        ("h100", "on 0 --busy 98 --sm 60 --dram 85", &[]),
        ("h100", "on 0 --busy 98 --sm 15 --dram 8 --nvlink-mib 40000", &["communication-bound"]),
        ("h100", "on 0 --busy 98 --sm 15 --dram 8 --pcie-mib 5000", &["communication-bound"]),
        ("h100", "on 0 --busy 98 --sm 15 --dram 8 --pcie-mib 500", &["shallow"]),
        ("a100", sawtooth, &["input-bound"]),
        ("a100", "on 0 --busy 45", &[]),
        ("h100", "on 0 --busy 15 --dram 5", &["input-bound", "low-utilization"]),
    ]);
}

#[test]
fn uneven_full_hot_and_broken_gpus() {
    let four = "a100,a100,a100,a100";
    assert_scenarios(&[
        (four, "on 0,1,3 --busy 92 & on 2 --busy 50", &["straggler"]),
        (four, "on 0,1,3 --busy 92 & on 2 --busy 80", &[]),
        ("a100", "on 0 --busy 90 --memory-mib 77000", &["memory-risk"]),
        ("a100", "on 0 --busy 90 --memory-mib 62000", &[]),
        ("a100", "on 0 --busy 90 --celsius 90 --throttle 32", &["thermal"]),
        ("a100", "on 0 --busy 90 --celsius 86", &[]),
        ("a100", "on 0 --busy 90 --throttle 4", &["power-capped"]),
        ("a100", "on 0 --busy 90 --dram 40 --watts 100 --throttle 4", &[]),
        ("a100", "gpusim load 1 --on 0 --busy 90 --throttle 4; on 0 --busy 90", &[]),
        ("a100", "gpusim fault 0 xid 79; on 0 --busy 90", &["hardware-fault"]),
        ("a100", "gpusim fault 0 errors 0 1 0 0; on 0 --busy 90", &["hardware-fault"]),
        ("a100", "on 0 --busy 90; gpusim fault 0 lost", &["hardware-fault"]),
        ("a100", "gpusim fault 0 xid 13; gpusim fault 0 errors 9 0 0 0; on 0 --busy 90", &[]),
    ]);
}

#[test]
fn memory_that_grows_is_a_warning_and_memory_taken_at_once_a_note() {
    let machine = Machine::new("a100");
    std::fs::write(machine.path("gpuacct.toml"), JUDGE_ALL).unwrap();
    let load =
        |seconds, mib| format!("gpusim load {seconds} --on 0 --busy 90 --memory-mib {mib}\n");
    for (script, severity) in
        [(load(11, 40000) + &load(2, 77000), "warning"), (load(6, 77000), "note")]
    {
        assert_eq!(finding(&machine.measure(&script), "memory-risk")["severity"], severity);
    }
}

#[test]
fn findings_that_need_slurm_come_with_their_sbatch_lines() {
    let url = "url.unused-gpus = 'https://example.org/gpus'\nexempt.users = ['carol']";
    let cluster = cluster![
        "--cards",
        "a100,a100,a100,t4",
        "--gres",
        "gpu:a100:3,gpu:t4:1",
        "--gres-conf",
        "Name=gpu Type=a100 File=@DEV@/nvidia[0-2]",
        "--gres-conf",
        "Name=gpu Type=t4 File=@DEV@/nvidia3",
        "--toml",
        JUDGE_ALL,
        "--toml",
        url,
        "--toml",
        "[[billing.rate]]\nper_gpu_hour = '3600'",
    ];
    let load = |busy, mib| format!("gpusim load 10 --busy {busy} --memory-mib {mib}");
    let half = cluster.sbatch(
        "alice",
        "-w n1 --gres=gpu:a100:2 -t 1",
        "gpusim load 13 --on ${SLURM_JOB_GPUS%,*} --busy 90",
    );
    let small = cluster.sbatch("bob", "-w n1 --gres=gpu:a100:1 -t 60", &load(28, 4000));
    let large = cluster.sbatch("bob", "-w n2 --gres=gpu:a100:1", &load(28, 14000));
    let failed =
        cluster.sbatch("bob", "-w n2 --gres=gpu:a100:1 -t 60", &(load(90, 4000) + "; exit 1"));
    let exempt = cluster.sbatch("carol", "-w n2 --gres=gpu:a100:1", "sleep 5");

    let run = cluster.ended(&half);
    let unused = finding(&run, "unused-gpus");
    assert_eq!(ids(&run), ["unused-gpus"]);
    assert_eq!(
        (&unused["sbatch"], &unused["url"]),
        (&json!("#SBATCH --gres=gpu:a100:1"), &json!("https://example.org/gpus"))
    );
    assert_near(
        &unused["cost"].as_str().unwrap().parse::<f64>().unwrap().into(),
        number(&unused["gpu_seconds"]),
        0.01,
    );
    let summary = cluster.output_of(&half);
    assert_says(&summary, "unused-gpus: 1 of 2 GPUs never did any work: n1 GPU");
    assert!(!summary.contains("wasted"), "{summary}");
    assert_says(&cluster.gpuacct(&format!("job {half}")).ok(), "      #SBATCH --gres=gpu:a100:1\n");

    let run = cluster.ended(&small);
    assert_eq!(ids(&run), ["oversized", "time-limit"]);
    assert_eq!(finding(&run, "oversized")["sbatch"], "#SBATCH --gres=gpu:t4:1");
    assert_eq!(finding(&run, "time-limit")["sbatch"], "#SBATCH --time=00:01:00");
    for job in [large, failed, exempt] {
        assert_eq!(cluster.ended(&job)["findings"], json!([]), "job {job}");
    }
    assert_eq!(
        cluster.gpuacct("underused -S now-1hour -P -n -o job_id,cause").ok(),
        format!("{half}|unused-gpus\n")
    );
}

#[test]
fn an_eight_node_job_with_one_node_throttled_names_that_node_and_the_cause() {
    let cluster = cluster!["--nodes", "8", "--toml", JUDGE_ALL];
    let load = "gpusim load 20 --busy 98 --dram 40 $([ $SLURMD_NODENAME != n6 ] || echo --throttle 32 --celsius 90)";
    let job = cluster.sbatch("alice", "-N8 --gres=gpu:2", &format!("srun sh -c '{load}'"));
    let run = cluster.ended(&job);
    let straggler = finding(&run, "straggler");
    assert_eq!((&straggler["places"], &straggler["actor"]), (&json!(["n6"]), &json!("facilities")));
    assert_says(
        straggler["message"].as_str().unwrap(),
        "n6 was out of line with the job's other 14 GPUs: slowed by heat",
    );
    assert_eq!(finding(&run, "thermal")["places"], json!(["n6"]));

    let fleet = cluster.gpuacct("fleet --json").json();
    assert_eq!(column(&fleet["remarks"], "place"), json!(["n6 GPU 0", "n6 GPU 1"]));
    assert_eq!(column(&fleet["rows"], "cards"), json!(vec![4; 8]));
}

#[test]
fn underused_ranks_filters_and_adds_up_without_counting_an_hour_twice() {
    let job = |id, user, hours, gpus, busy_percent| {
        Job::new(id, user, "physics", 0, hours)
            .with(|job| (job.gpus, job.busy_percent) = (gpus, busy_percent))
    };
    let site = Site::new(&[
        job(1, "alice", 10, 2, Some(0)),
        job(2, "bob", 10, 1, Some(20)).with(|job| job.gpu_type = "h100"),
        job(3, "bob", 4, 1, Some(5)),
        job(4, "carol", 10, 8, Some(70)),
        job(5, "carol", 10, 8, None),
    ]);
    let rates = "timezone = 'UTC'\n[[billing.rate]]\nper_gpu_hour = 1\n[[billing.rate]]\ngpu_type = 'h100'\nper_gpu_hour = 5";
    site.configure(rates);
    let list =
        |flags: &str| site.sh(&format!("gpuacct underused -a -S 2026-03-01 -P -n {flags}")).ok();
    let by_job = "-o job_id,cause,wasted_gpu_hours,wasted_cost";
    for _ in ["from the ledger", "from rollups"] {
        assert_eq!(
            list(by_job),
            "1|never-used|20|20.00\n2|low-utilization|8|40.00\n3|low-utilization|3.8|3.80\n"
        );
        assert_eq!(list("--rank money --limit 1 -o job_id"), "2\n");
        assert_eq!(list("--cause low-utilization --below 10 -o job_id"), "3\n");
        assert_eq!(list("--min-hours 5 -o job_id"), "1\n2\n");
        assert_eq!(
            list("--by user --rank money -o user,jobs,wasted_cost"),
            "bob|2|43.80\nalice|1|20.00\n"
        );
        assert_eq!(
            list(&format!("-E 2026-03-01T05:00 -u alice {by_job}")),
            "1|never-used|10|10.00\n"
        );
        let table = site.sh("gpuacct underused -a -S 2026-03-01").ok().replace('\n', " ");
        assert_says(
            &table,
            "31.80 GPU-hours, 63.80, amounts to 3.18 GPUs doing nothing from 2026-03-01 00:00 to 2026-03-01 10:00",
        );
        site.sh("gpuacct db rebuild && gpuacct db check").ok();
    }
    site.add(&[job(6, "carol", 20, 1, None)]);
    let total = site.sh("gpuacct underused -a -S 2026-03-01 --json").json()["total"].take();
    assert_eq!(total["wasted_gpus"], 1.59, "the same waste, in twice as long");
    site.configure(&format!(
        "{rates}\n[findings]\nlow_utilization_percent = 75\nexempt.users = ['alice']"
    ));
    assert_eq!(list("-o job_id"), "4\n2\n3\n");
    site.configure("[findings]\nmin_runtime = '11h'");
    assert_eq!(list(""), "");
    site.sh("gpuacct underused --cause thermal").fails(2, "the causes of waste are never-used");
}

#[test]
fn an_idle_start_is_booked_when_it_happened() {
    let mut records = Job::new(1, "alice", "physics", 12, 240).records();
    let Record::Segment(segment) = &mut records[0] else { panic!() };
    let wait_ms = 10 * 3_600_000;
    segment.gpus[0].idle =
        Some(IdleStretches { leading_ms: wait_ms, trailing_ms: 0, longest_ms: wait_ms });
    let site = Site::new(&[]);
    site.ingest(&records);
    for _ in ["from the ledger", "from rollups"] {
        let days =
            "gpuacct underused -a -S 2026-03-01 -E 2026-03-04 --by day -P -n -o wasted_gpu_hours";
        assert_eq!(site.sh(days).ok(), "10\n0\n0\n");
        site.sh("gpuacct db rebuild && gpuacct db check").ok();
    }
}
