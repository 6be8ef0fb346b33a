//! Whatever goes wrong, no job fails, no node drains, and nothing is counted twice.

use serde_json::{Value, json};

use crate::support::*;

/// A job that works at 50% on n1's first `gpus` cards until the gate `go` opens.
fn steady_job(cluster: &Cluster, gpus: u32) -> String {
    let script = "gpusim load 600 --busy 50 --memory-mib 1000 & await go; kill $!; wait; sleep 0.3";
    let job = cluster.sbatch("alice", &format!("-w n1 --gres=gpu:{gpus} --no-requeue"), script);
    cluster.measured(&job);
    job
}

#[track_caller]
fn finish(cluster: &Cluster, job: &str) -> Value {
    cluster.open_gate("go");
    let run = cluster.ended(job);
    assert_eq!(run["state"], "COMPLETED");
    cluster.assert_no_node_drained();
    run
}

/// Waits until the job has run this much longer, by Slurm's clock.
fn let_run(cluster: &Cluster, job: &str, seconds: u64) {
    let used_s = || gpuacct_slurm::tres::duration_s(&cluster.squeue(job, "TimeUsed")).unwrap();
    let until_s = used_s() + seconds;
    wait_until("the job to run on", || used_s() > until_s);
}

#[test]
fn after_sigkill_the_counter_bridges_the_gap_and_coverage_shows_it() {
    let cluster = cluster![];
    let job = steady_job(&cluster, 1);
    cluster.kill_sampler("n1");
    // The driver's ring reaches twelve seconds back.
    let_run(&cluster, &job, 12 + 6);
    let run = finish(&cluster, &job);
    let truth = cluster.truth(&run, "n1", 0);
    assert!(truth.seconds >= number(&run["elapsed_seconds"]) - 1.5);
    assert_near(&run["energy_joules"], truth.joules, truth.counter_step_joules);
    assert_eq!(run["energy_estimated"], true);
    assert_says(&run["notes"].to_string(), "readings are missing: the sampler was not running");
    assert!(number(&run["coverage_percent"]) < 100.0 * (1.0 - 6.0 / truth.seconds), "{run:#}");
    assert_near(&run["gpu_util_percent"], 50.0, 12.0);
}

#[test]
fn events_that_a_frozen_sampler_missed_are_handled_once() {
    let cluster = cluster![];
    let first = steady_job(&cluster, 1);
    let pid = cluster.sampler_pid("n1").unwrap();
    cluster.sh("root", &format!("kill -STOP {pid}"));
    let second = cluster.sbatch("bob", "-w n1 --gres=gpu:2", "sleep 1");
    cluster.await_state(&second, "COMPLETED");
    cluster.sh("root", &format!("kill -CONT {pid}"));
    let run = cluster.ended(&second);
    assert_near(&run["gpu_seconds"], 2.0 * number(&run["elapsed_seconds"]), 0.0);
    assert!(run["gpu_util_percent"].is_null(), "{run:#}");
    finish(&cluster, &first);
    assert_eq!(cluster.sql::<i64>("SELECT count(*) FROM jobs"), 2);
}

#[test]
fn a_prolog_waits_for_no_sampler_and_outlives_one_that_dies() {
    let cluster = cluster![];
    cluster.start_sampler("n1", "");
    cluster.sh("root", &format!("kill -STOP {}", cluster.sampler_pid("n1").unwrap()));
    // salloc returns once the prolog has, and this job has no step to tell of it again.
    cluster.sh("alice", "salloc --no-shell -w n1 --gres=gpu:1");
    wait_until("the prolog's event", || !cluster.files_in("nodes/n1/inbox").is_empty());
    cluster.kill_sampler("n1");
    cluster.start_sampler("n1", "");
    cluster.measured("1");
    assert_eq!(cluster.log_of("n1"), [""; 0]);
    assert_eq!(cluster.files_in("nodes/n1/inbox"), [""; 0]);
}

#[test]
fn a_snapshot_that_cannot_be_delivered_is_spooled_and_does_not_undo_the_end() {
    let cluster = cluster![];
    let job = steady_job(&cluster, 1);
    let is_spooled =
        |kind: &str| cluster.files_in("nodes/n1/spool").iter().any(|name| name.contains(kind));
    cluster.sh("root", "chmod -x ../bin/gpuacct");
    wait_until("a snapshot in the spool", || is_spooled("snapshot"));
    cluster.open_gate("go");
    wait_until("the last segment in the spool", || is_spooled("segment"));
    cluster.sh("root", "chmod +x ../bin/gpuacct");
    cluster.assert_true(&finish(&cluster, &job), 0, "n1", 0);
}

#[test]
fn a_restart_of_slurmd_goes_unnoticed() {
    let cluster = cluster![];
    let job = steady_job(&cluster, 1);
    let pid = cluster.sampler_pid("n1");
    for signal in ["TERM", "KILL"] {
        Ran::of(cluster.script("stop-slurmd").args(["n1", signal])).ok();
        Ran::of(cluster.script("start-slurmd").arg("n1")).ok();
    }
    let_run(&cluster, &job, 6);
    cluster.assert_true(&finish(&cluster, &job), 0, "n1", 0);
    assert_eq!(cluster.sampler_pid("n1"), pid);
}

#[test]
fn after_a_reboot_the_run_is_closed_at_its_last_checkpoint() {
    let cluster = cluster![];
    let job = steady_job(&cluster, 1);
    cluster.kill_sampler("n1");
    let before = cluster.measured(&job);
    Ran::of(cluster.script("stop-slurmd").args(["n1", "KILL"])).ok();
    cluster.sh(
        "root",
        "pkill -KILL -x slurmstepd; pkill -KILL -u alice
        echo another >boot_id; mount --bind boot_id /proc/sys/kernel/random/boot_id",
    );
    cluster.fault("n1", "0 reset");
    Ran::of(cluster.script("start-slurmd").arg("n1")).ok();
    cluster.start_sampler("n1", "");

    let run = &cluster.rows_when(&job, |rows| rows[0]["end"].is_number())[0];
    assert_says(&run["notes"].to_string(), "did not see the job end");
    let at_most = number(&before["energy_joules"]) + 5.5 * 262.0;
    assert!(
        (number(&before["energy_joules"])..at_most).contains(&number(&run["energy_joules"])),
        "{run:#}"
    );
    assert_ne!(run["state"], "COMPLETED");
}

#[test]
fn runs_are_closed_when_their_epilog_never_comes() {
    let cluster = cluster![];
    let batch = steady_job(&cluster, 1);
    cluster.sh("bob", "salloc -w n1 --gres=gpu:1 --no-shell");
    cluster.measured("2");
    let plugstack = cluster.edit("etc/plugstack.conf", "optional", "# optional");
    cluster.sh("bob", "scancel 2");
    cluster.await_state("2", "CANCELLED");
    cluster.assert_true(&finish(&cluster, &batch), 0, "n1", 0);

    // The allocation had no process to miss, so it is found out when its card is given out again.
    cluster.write("etc/plugstack.conf", &plugstack);
    let next =
        cluster.ended(&cluster.sbatch("carol", "-w n1 --gres=gpu:2", "gpusim load 3 --busy 100"));
    cluster.assert_true(&next, 1, "n1", 1);
    let allocation = cluster.ended("2");
    assert_eq!(
        (&allocation["state"], &allocation["gpu_util_percent"]),
        (&json!("CANCELLED"), &json!(0.0))
    );
    assert_eq!(allocation["gpu_seconds"], allocation["elapsed_seconds"]);
}

#[test]
fn a_job_that_ends_while_slurmd_is_away_is_closed_when_it_returns() {
    let cluster = cluster![];
    cluster.sh("bob", "salloc -w n1 --gres=gpu:1 --no-shell");
    cluster.measured("1");
    Ran::of(cluster.script("stop-slurmd").arg("n1")).ok();
    let_run(&cluster, "1", 6);
    cluster.sh("root", "scancel 1; scontrol update node=n1 state=down reason=test");
    cluster.await_state("1", "CANCELLED");
    let elapsed_s = number(&cluster.measured("1")["elapsed_seconds"]);
    cluster.rows_when("1", |rows| number(&rows[0]["elapsed_seconds"]) > elapsed_s + 12.0);
    Ran::of(cluster.script("start-slurmd").arg("n1")).ok();
    let run = cluster.ended("1");
    assert_near(&run["energy_joules"], 67.0 * number(&run["gpu_seconds"]), 100.0);
}

#[test]
fn a_failed_question_for_the_jobs_gpus_is_asked_again() {
    let cluster = cluster![
        "--gres",
        "gpu:a:1,gpu:b:1",
        "--gres-conf",
        "Name=gpu Type=a File=@DEV@/nvidia0",
        "--gres-conf",
        "Name=gpu Type=b File=@DEV@/nvidia1",
    ];
    cluster.sh("root", r#"for name in squeue scontrol; do
        cp $(command -v $name) real-$name
        printf '#!/bin/sh\n[ "$1" != --json -o -e %s/mended ] && exec %s/real-%s "$@"\n' $PWD $PWD $name >$name
        chmod +x $name; mount --bind $name $(command -v $name)
    done"#);
    cluster.start_sampler("n1", "");
    let job = cluster.sbatch("alice", "-w n1 --gres=gpu:a:1,gpu:b:1", "await go");
    wait_until("the failure", || {
        cluster.read("log/sampler-n1.log").contains("measured only in part")
    });
    cluster.open_gate("mended");
    cluster.rows_when(&job, |rows| {
        rows[0]["gpus"][1]["gpu_util_percent"].is_number()
            && rows[0]["gpus"][0]["gpu_util_percent"].is_number()
    });
    assert_eq!(column(&finish(&cluster, &job)["gpus"], "gpu_type"), json!(["a", "b"]));
}

#[test]
fn a_card_that_hangs_for_ever_costs_only_its_own_readings() {
    let cluster = cluster![];
    let job = steady_job(&cluster, 2);
    let pid = cluster.sampler_pid("n1");
    cluster.fault("n1", "1 hang");
    cluster.fault("n1", "1 xid 119");
    let_run(&cluster, &job, 11);
    let run = finish(&cluster, &job);
    cluster.assert_true(&run, 0, "n1", 0);
    assert!(number(&run["gpus"][1]["coverage_percent"]) < 70.0, "{run:#}");
    assert_eq!(column(&run["gpus"][1]["xids"], "code"), json!([119]));
    assert_says(&run["notes"].to_string(), "a card did not answer in time");
    assert!(
        cluster
            .log_of("n1")
            .iter()
            .all(|line| !line.contains("finish in time") && !line.contains("inbox")),
        "no hook ran into its deadline"
    );

    wait_until("a new sampler", || cluster.sampler_pid("n1").is_some_and(|new| Some(new) != pid));
    let next =
        cluster.ended(&cluster.sbatch("bob", "-w n1 --gres=gpu:2", "gpusim load 3 --busy 100"));
    cluster.assert_true(&next, 0, "n1", 0);
    assert!(next["gpus"][1]["energy_joules"].is_null(), "{next:#}");
}

#[test]
fn a_driver_that_never_starts_leaves_the_job_unmeasured_but_counted() {
    let cluster = cluster![];
    cluster.fault("n1", "0 hang-init");
    let run = cluster.ended(&cluster.sbatch("alice", "-w n1 --gres=gpu:2", "sleep 2"));
    assert_eq!((&run["state"], &run["coverage_percent"]), (&json!("COMPLETED"), &json!(0.0)));
    assert_near(&run["gpu_seconds"], 2.0 * number(&run["elapsed_seconds"]), 0.0);
    assert_says(&run["notes"].to_string(), "NVML was still starting");
    cluster.assert_no_node_drained();

    cluster.fault("n1", "0 heal");
    let next =
        cluster.ended(&cluster.sbatch("bob", "-w n1 --gres=gpu:1", "gpusim load 3 --busy 100"));
    cluster.assert_true(&next, 0, "n1", 0);
}

#[test]
fn a_lost_card_a_reset_counter_and_absurd_readings_give_no_wrong_number() {
    let cluster = cluster![];
    let job = steady_job(&cluster, 4);
    for fault in ["1 xid 79", "1 lost", "2 reset", "3 absurd"] {
        cluster.fault("n1", fault);
    }
    let_run(&cluster, &job, 7);
    cluster.fault("n1", "3 heal");
    let_run(&cluster, &job, 11);
    let run = finish(&cluster, &job);
    cluster.assert_true(&run, 0, "n1", 0);
    let [_, lost, reset, absurd] = &run["gpus"].as_array().unwrap()[..] else { panic!("{run:#}") };

    assert_eq!((&lost["lost"], &lost["xids"][0]["class"]), (&json!(true), &json!("hardware")));
    assert!(
        number(&lost["coverage_percent"]) < 60.0 && number(&lost["energy_joules"]) > 0.0,
        "{lost:#}"
    );

    let truth = cluster.truth(&run, "n1", 2);
    assert_near(&reset["energy_joules"], truth.joules, truth.joules / 50.0);
    assert_eq!(
        (&reset["energy_method"], &reset["ecc_corrected_errors"]),
        (&json!("mixed"), &json!(0))
    );

    assert!(
        number(&absurd["coverage_percent"]) < 90.0
            && number(&absurd["energy_joules"]) < truth.joules,
        "{absurd:#}"
    );
    assert_near(&absurd["gpu_util_percent"], 50.0, 8.0);
    for field in [
        "peak_memory_bytes",
        "peak_power_watts",
        "peak_temperature_celsius",
        "ecc_uncorrected_errors",
    ] {
        assert_eq!(absurd[field], run["gpus"][0][field], "{field}");
    }
}

#[test]
fn a_stepped_clock_changes_no_duration() {
    let mut libraries = std::fs::read_dir("/usr/lib")
        .unwrap()
        .map(|dir| dir.unwrap().path().join("faketime/libfaketimeMT.so.1"));
    let library =
        need!(libraries.find(|path| path.exists()).ok_or("it needs libfaketime".to_owned()));
    let cluster = cluster![];
    cluster.write("work/clock", "+0");
    cluster.start_sampler("n1", &format!(
        "LD_PRELOAD={} FAKETIME_TIMESTAMP_FILE=$PWD/clock FAKETIME_NO_CACHE=1 DONT_FAKE_MONOTONIC=1",
        library.display()
    ));
    let job = steady_job(&cluster, 1);
    for offset in ["+2d", "-3h"] {
        cluster.write("work/clock", offset);
        let_run(&cluster, &job, 6);
    }
    let run = finish(&cluster, &job);
    cluster.assert_true(&run, 0, "n1", 0);
    assert_near(&run["gpu_seconds"], cluster.truth(&run, "n1", 0).seconds, 2.0);
}

#[test]
fn with_a_full_disk_records_wait_in_memory() {
    let cluster = cluster![];
    // slurmd copies the mounts when it starts.
    Ran::of(cluster.script("stop-slurmd").arg("n1")).ok();
    cluster
        .sh("root", "mkdir -p ../nodes/n1; mount -t tmpfs -o size=256k,mode=755 small ../nodes/n1");
    Ran::of(cluster.script("start-slurmd").arg("n1")).ok();
    let first = steady_job(&cluster, 1);
    cluster.sh("root", "(while :; do cat /dev/zero >>../nodes/n1/filler || sleep 0.01; done) >/dev/null 2>&1 & echo $! >filling");
    let second = cluster.sbatch("bob", "-w n1 --gres=gpu:1", "gpusim load 6 --busy 100");
    cluster.await_state(&second, "COMPLETED");
    cluster.open_gate("go");
    cluster.await_state(&first, "COMPLETED");
    assert_says(&cluster.log_of("n1").concat(), "No space left on device");

    cluster.sh("root", "pid=$(cat filling); kill $pid; while [ -e /proc/$pid ]; do sleep 0.1; done; rm ../nodes/n1/filler");
    cluster.assert_true(&finish(&cluster, &first), 0, "n1", 0);
    cluster.assert_true(&cluster.ended(&second), 0, "n1", 1);
}

#[test]
fn damaged_files_are_set_aside_and_reported_while_the_rest_flows() {
    let cluster = cluster![];
    let good = records::Job::new(77, "carol", "other", 0, 1).records()[0].encode();
    let flipped = String::from_utf8(good.clone()).unwrap().replace("lab", "lac");
    cluster.sh("root", "mkdir -p ../nodes/n1; cd ../nodes/n1; mkdir -m 700 spool; mkfifo spool/0-pipe; echo torn >checkpoint");
    for (name, bytes) in [
        ("1-torn", &good[..200]),
        ("2-flipped", flipped.as_bytes()),
        ("3-empty", b""),
        ("4-good", &good),
    ] {
        std::fs::write(cluster.path(&format!("nodes/n1/spool/{name}.rec")), bytes).unwrap();
    }
    let job = cluster.sbatch("alice", "-w n1 --gres=gpu:1", "gpusim load 2 --busy 50");
    cluster.assert_true(&cluster.ended(&job), 0, "n1", 0);
    assert_eq!(cluster.gpuacct("job 77 -n -o gpu_seconds --csv").ok(), "3600\n");
    assert_eq!(
        cluster.files_in("nodes/n1/rejected").iter().filter(|name| name.ends_with(".why")).count(),
        5
    );
    assert_says(
        &cluster.log_of("n1").concat(),
        "1-torn.rec is set aside, because its checksum is wrong",
    );
}
