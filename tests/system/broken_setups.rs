//! A broken installation never fails a job or drains a node, and says what is wrong in the log.

use std::os::unix::fs::PermissionsExt;

use crate::support::*;

/// Runs a job that must succeed, and returns what it added to slurmd's log.
fn complaints(cluster: &Cluster) -> Vec<String> {
    let before = cluster.log_of("n1").len();
    let job = cluster.sbatch("alice", "-w n1 --gres=gpu:1", "gpusim load 1 --busy 50; echo done");
    cluster.await_state(&job, "COMPLETED");
    cluster.assert_no_node_drained();
    let output = cluster.output_of(&job);
    assert!(output.starts_with("done\n") && !output.contains("error"), "{output}");
    cluster.log_of("n1").split_off(before)
}

/// The prolog and the epilog each fail by themselves, and each says so once.
#[track_caller]
fn assert_each_hook_says(lines: &[String], cause: &str) {
    assert!(
        matches!(lines.len(), 1 | 2) && lines.iter().all(|line| line.contains(cause)),
        "{lines:#?}"
    );
}

#[test]
fn a_broken_config() {
    let cluster = cluster![];
    let good = cluster.edit("etc/gpuacct.toml", "[sampler]", "[sampler");
    assert_each_hook_says(&complaints(&cluster), "gpuacct.toml, line 3");

    cluster.write("etc/gpuacct.toml", &format!("{good}[billing]\ncurency = EUR\n"));
    assert_each_hook_says(&complaints(&cluster), "measuring all the same");
    cluster.gpuacct("job 2").fails(1, "line 8");
    cluster.write("etc/gpuacct.toml", &good);
    cluster.assert_true(&cluster.ended("2"), 0, "n1", 0);

    cluster.edit("etc/gpuacct.toml", "[sampler]", "[sampler]\nsession_summary = True");
    assert_each_hook_says(&complaints(&cluster), "measuring all the same");
    cluster.write("etc/gpuacct.toml", &good);
    cluster.assert_true(&cluster.ended("3"), 0, "n1", 0);
}

#[test]
fn a_missing_driver() {
    let cluster = cluster![];
    let good = cluster.edit("etc/gpuacct.toml", "libnvidia-ml.so.1", "missing.so");
    let lines = complaints(&cluster);
    assert!(lines.len() == 1 && lines[0].contains("install the NVIDIA driver"), "{lines:#?}");
    let run = cluster.ended("1");
    assert!(run["energy_joules"].is_null() && run["gpu_util_percent"].is_null(), "{run:#}");
    assert_eq!(
        (&run["coverage_percent"], &run["gpu_seconds"]),
        (&0.0.into(), &run["elapsed_seconds"])
    );

    cluster.write("etc/gpuacct.toml", &good);
    assert_eq!(complaints(&cluster), [""; 0]);
    cluster.assert_true(&cluster.ended("2"), 0, "n1", 0);
}

#[test]
fn a_sampler_program_that_is_missing_or_crashes_or_hangs() {
    let cluster = cluster![];
    cluster.edit("etc/plugstack.conf", "bin/gpuacct-sampler", "bin/other timeout_ms=300");
    assert_each_hook_says(&complaints(&cluster), "bin/other failed: No such file");
    for (script, cause) in
        [("kill -SEGV $$", "SIGSEGV"), ("/bin/sleep 900", "did not finish in time")]
    {
        cluster.write("bin/other", &format!("#!/bin/sh\n{script}\n"));
        std::fs::set_permissions(cluster.path("bin/other"), PermissionsExt::from_mode(0o755))
            .unwrap();
        assert_each_hook_says(&complaints(&cluster), cause);
    }
    assert_eq!(cluster.run("root", "pgrep -f '^/bin/sleep 900'", &[]).stdout, "");
}

#[test]
fn records_wait_in_the_spool_while_the_database_cannot_be_written() {
    let cluster = cluster![];
    std::fs::create_dir(cluster.path("data")).unwrap();
    cluster.write("data/gpuacct.db", "somebody's notes");
    let lines = complaints(&cluster);
    assert!(lines.len() == 1 && lines[0].contains("is not a gpuacct database"), "{lines:#?}");
    assert_eq!(cluster.read("data/gpuacct.db"), "somebody's notes");
    assert!(!cluster.files_in("nodes/n1/spool").is_empty());

    std::fs::remove_file(cluster.path("data/gpuacct.db")).unwrap();
    cluster.assert_true(&cluster.ended("1"), 0, "n1", 0);
}

#[test]
fn the_sampler_takes_orders_from_root_alone() {
    let cluster = cluster![];
    assert_eq!(complaints(&cluster), [""; 0]);
    for private in ["run/socket", "spool/.", "inbox/.", "checkpoint"] {
        assert_eq!(
            cluster
                .run("alice", "test -r $1 -o -w $1", &[&format!("../nodes/n1/{private}")])
                .status,
            Some(1)
        );
    }
    let forge =
        "SLURMD_NODENAME=n1 SLURM_JOB_GPUS=0 gpuacct-sampler hook prolog --job 99 --timeout-ms 100";
    cluster.run("alice", forge, &[]).fails(1, "Permission denied");

    // With the directory opened up by mistake, the socket still checks who is calling.
    cluster.sh("root", "chmod 755 ../nodes/n1/run; chmod 777 ../nodes/n1/run/socket");
    cluster.run("alice", &forge.replace("100", "1000"), &[]);
    assert_says(&cluster.read("nodes/n1/sampler.log"), "refused: it came from uid 61001");
    cluster.gpuacct("job 99").fails(1, "not found");
}

#[test]
fn the_sampler_follows_no_path_that_a_user_controls() {
    let cluster = cluster![];
    cluster.sh("alice", "ln -s ../etc link; mkdir -p own/n1");
    let good = cluster.edit("etc/gpuacct.toml", "/nodes/%n", "/work/link/%n");
    assert_each_hook_says(&complaints(&cluster), "a symbolic link that root does not own");
    assert!(!cluster.path("etc/n1").exists());

    cluster.edit("etc/gpuacct.toml", "/work/link/", "/work/own/");
    assert_each_hook_says(&complaints(&cluster), "own/n1 can be changed by users other than root");
    assert_eq!(cluster.files_in("work/own/n1"), [""; 0]);

    cluster.write("etc/gpuacct.toml", &good);
    cluster.sh("root", "chown alice ../etc/gpuacct.toml");
    assert_each_hook_says(
        &complaints(&cluster),
        "gpuacct.toml can be changed by users other than root",
    );
}
