//! The summary at the end of `srun` and `salloc`.

use crate::support::*;

const WORK: &str = "sh -c 'echo out; gpusim load 2 --busy 50 --memory-mib 2048; exit 3'";

/// Lets the plugin wait as long as a busy test machine can need.
fn set_timeout(cluster: &Cluster, timeout_ms: u32) {
    let line = cluster.read("etc/plugstack.conf");
    cluster.write("etc/plugstack.conf", &format!("{} timeout_ms={timeout_ms}\n", line.trim()));
}

#[track_caller]
fn summaries(cluster: &Cluster, script: &str) -> usize {
    let ran = cluster.run("alice", script, &[]);
    let count = [&ran.stdout, &ran.stderr].map(|text| text.matches("run: gpuacct job").count());
    ran.ok();
    count.iter().sum()
}

#[test]
fn srun_and_salloc_end_with_the_whole_jobs_summary_if_asked() {
    let cluster = cluster!["--collector", "--toml", "[[billing.rate]]\nper_gpu_hour = 3600"];
    set_timeout(&cluster, 30_000);
    let asked = "--gpuacct=summary -N2 --gres=gpu:1";
    for (job, start) in [(1, format!("srun {asked}")), (2, format!("salloc {asked} srun"))] {
        let ran = cluster.run("alice", &format!("{start} {WORK}"), &[]);
        assert_eq!(ran.stdout, "out\nout\n");
        assert_eq!(ran.stderr.matches(" held ").count(), 1, "{ran:#?}");
        assert_says(&ran.stderr, &format!("gpuacct: job {job} held 2 GPUs for 00:00:"));
        assert_says(&ran.stderr, "on 2 nodes, which cost");
        assert!(ran.stderr.ends_with(&format!("for more, run: gpuacct job {job}\n")), "{ran:#?}");
        ran.fails(3, "peak GPU memory 2.0 GiB");
    }
    let both = "srun --gpuacct=summary --gres=gpu:1 true : --gres=gpu:2 true";
    assert_says(&cluster.run("alice", both, &[]).stderr, "job 3+1 held 2 GPUs");
    assert_eq!(summaries(&cluster, "srun --gres=gpu:1 true"), 0);
}

#[test]
fn the_sites_setting_is_only_for_the_command_that_made_an_allocation_of_gpus() {
    let cluster = cluster!["--toml", "session_summary = true"];
    set_timeout(&cluster, 30_000);
    assert_eq!(summaries(&cluster, "salloc --no-shell --gres=gpu:1"), 0);
    for (expected, script) in [
        (0, "srun --jobid=1 --gpuacct=summary true"),
        (1, "srun --gres=gpu:1 true --jobid=1"),
        (1, "salloc --gpus=1 true"),
        (1, "salloc --gres=gpu:1 sh -c 'srun true; srun true'"),
        (2, "salloc --gres=gpu:1 salloc --gres=gpu:1 true"),
        (1, "! salloc --gres=gpu:1 /etc/passwd"),
        (0, "srun --gres=gpu:1 --gpuacct=quiet true"),
        (0, "srun --gres=gpu:1 true 2>&1"),
        (1, "srun --gres=gpu:1 --gpuacct=summary true 2>&1"),
        (0, "srun --gpuacct=summary true"),
        (0, "salloc --gpuacct=summary true"),
        (0, "sbatch --wait --gres=gpu:1 --gpuacct=summary --wrap true"),
        (0, "! srun --gres=gpu:99 --gpuacct=summary true"),
    ] {
        assert_eq!(summaries(&cluster, script), expected, "{script}");
    }
    need!(program("script"));
    assert_eq!(summaries(&cluster, "script -qec 'srun --pty --gres=gpu:1 true' /dev/null"), 1);
}

#[test]
fn no_fault_of_the_summary_changes_how_srun_ends() {
    let cluster = cluster!["--collector"];
    let srun = "srun -Q --gpuacct=summary --gres=gpu:1";
    let unread = format!("mkfifo pipe; exec 3<>pipe 4>pipe 3<&-; {srun} echo out 2>&4");
    assert_eq!(cluster.sh("alice", &unread), "out\n");
    cluster.ended("1");

    let is_silent = || {
        let ran = cluster.run("alice", &format!("{srun} echo out"), &[]);
        assert_eq!(ran.stderr, "");
        assert_eq!(ran.ok(), "out\n");
    };
    for signal in ["STOP", "KILL"] {
        cluster.sh("root", &format!("kill -{signal} $(cat ../run/collector.pid)"));
        is_silent();
    }
    cluster.sh("root", "rm ../bin/gpuacct");
    is_silent();
}
