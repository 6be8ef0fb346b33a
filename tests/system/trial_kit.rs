//! The trial kit, in a root file system that holds nothing but a shell.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

use crate::support::*;

/// Where the kit is unpacked. Neither Slurm's config nor a library path could hold this name.
const PLACE: &str = "my kits:1";

/// Mounts what any container has, and runs `$0` in it without the right to make namespaces or devices.
const ENTER: &str = r#"
    mount -t proc proc proc
    mount --bind /dev/null dev/null
    [ -n "$NO_LOOPBACK" ] || ip link set lo up
    hostname secret-host
    exec setpriv --bounding-set -sys_admin,-mknod,-net_admin chroot . /bin/sh -c "$0"
"#;
/// Waits until the kit, which runs in the background, has a job at work.
const AWAIT_LOAD: &str = "until [ -e /tmp/*/job*/busy ] || ! kill -0 $!; do sleep 0.2; done";
/// Prints the processes and the temporary files that remain. The shell itself is process 1.
const LIST_REMAINS: &str = "cd /proc; echo remains: [0-9]* /tmp/*";
const NOTHING_REMAINS: &str = "remains: 1 /tmp/*\n";

static ARCHIVE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let dir = scratch_dir();
    let archive = dir.path().join("kit.tar.xz");
    let mut build = Command::new(repository().join("scripts/trial-kit"));
    Ran::of(build.arg("--bin").arg(bin_dir()).arg("--output").arg(&archive)).ok();
    fs::read(archive).unwrap()
});

struct BareRoot(tempfile::TempDir);

impl BareRoot {
    fn new() -> Result<Self, String> {
        let shell = program("busybox")?;
        program("patchelf")?;
        if !rustix::process::geteuid().is_root() {
            assert!(std::env::var_os("CI").is_none(), "in CI this test must run");
            return Err("it needs root; run scripts/test".into());
        } else if !cfg!(target_arch = "x86_64") {
            return Err("the kit is for x86-64".into());
        }
        let root = Self(scratch_dir());
        for dir in ["bin", "dev", "proc", "tmp", PLACE] {
            fs::create_dir(root.path(dir)).unwrap();
        }
        fs::copy(shell, root.path("bin/sh")).unwrap();
        fs::write(root.path("dev/null"), "").unwrap();
        fs::write(root.path("kit.tar.xz"), &*ARCHIVE).unwrap();
        Ran::of(Command::new("tar").args(["xf", "../kit.tar.xz"]).current_dir(root.path(PLACE)))
            .ok();
        Ok(root)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// In `script`, `$RUN` is the kit's program.
    fn command(&self, script: &str) -> Command {
        let mut command = Command::new("unshare");
        command.args(["--mount", "--net", "--uts", "--pid", "--fork", "--kill-child"]);
        command.args(["sh", "-ec", ENTER, script]).current_dir(&self.0);
        command.env("RUN", format!("/{PLACE}/trial-kit/run")).env_remove("CUDA_VISIBLE_DEVICES");
        command
    }

    fn report(&self) -> Value {
        let text = fs::read_to_string(self.path("report.json")).unwrap();
        for private in ["GPU-", "MIG-", "root", "/tmp", "secret-host", PLACE] {
            assert!(!text.contains(private), "the report names `{private}`:\n{text}");
        }
        serde_json::from_str(&text).unwrap()
    }
}

#[test]
fn the_kit_runs_jobs_on_simulated_cards_and_replays_the_h200() {
    let root = need!(BareRoot::new());
    let script = format!(
        r#""$RUN" --report report.json --simulate h100:2,h100:0:3+1 --power-limit 300; echo status $?; {LIST_REMAINS}"#
    );
    // As if it were run from a job of the host's Slurm.
    let of_a_job = [
        ("SLURM_CONF", "/no/slurm.conf"),
        ("SLURM_JOB_ID", "7"),
        ("SLURM_JOB_GPUS", "5"),
        ("SBATCH_PARTITION", "elsewhere"),
    ];
    let page = Ran::of(root.command(&script).envs(of_a_job)).ok();
    for line in [
        "status 0\n",
        NOTHING_REMAINS,
        "PASS  slurm: a private slurm",
        "PASS  cold start",
        "PASS  steady load: card 0 against pynvml, energy",
        "PASS  pulsed load: card 0, time not in the ring",
        "PASS  idle start: after 6 s of sleep",
        "PASS  jobs at once: 3 jobs ran side by side",
        "PASS  jobs at once: card 1 instance 1 (1g.10gb) against the load",
        "% of a core",
        "ms to the start of a job with 3 GPUs",
        "PASS  power limit: only card 0 was capped, at 300 W",
        "PASS  power limit: every card has its old limit after the job",
        "PASS  sampler descriptors",
        "the ring holds 71 samples",
        "GPM from several threads at once: killed by signal 6",
        "PASS  replay: training against its log, energy",
        "PASS  replay: starved, gpuacct finds ['input-bound', 'low-utilization']",
    ] {
        assert_says(&page, line);
    }

    let report = root.report();
    assert_eq!((&report["simulated"], &report["failed"]), (&true.into(), &0.into()));
    let energy_codes = |device: &str| {
        let is_wanted = |call: &&Value| {
            call["function"] == "nvmlDeviceGetTotalEnergyConsumption" && call["device"] == device
        };
        report["calls"].as_array().unwrap().iter().find(is_wanted).unwrap()["return_codes"].clone()
    };
    assert_eq!(energy_codes("card 0"), serde_json::json!([0]));
    assert_eq!(energy_codes("card 1 instance 0 (3g.40gb)"), serde_json::json!([3]));
}

/// The simulator stands in for the host's driver. The host has no CUDA, nvidia-smi or loopback.
#[test]
fn the_kit_refuses_a_card_in_use_and_goes_on_without_slurm_or_a_load() {
    let root = need!(BareRoot::new());
    let driver = root.path("driver");
    let gpusim = |words: &str| {
        let mut command = Command::new(bin_dir().join("gpusim"));
        command.arg("--dir").arg(&driver).args(words.split(' '));
        command
    };
    Ran::of(&mut gpusim("init a100,a100")).ok();
    fs::copy(bin_dir().join("libnvml_sim.so"), driver.join("libnvidia-ml.so.1")).unwrap();
    // The host's C library lies beside its driver, and the kit must not load it.
    for name in ["libc.so.6", "libpthread.so.0", "libgcc_s.so.1"] {
        fs::write(driver.join(name), "another glibc").unwrap();
    }
    let mut other_user = gpusim("load 900 --on 0 --memory-mib 900").spawn().unwrap();

    let script = format!(
        r#"LD_LIBRARY_PATH=/driver "$RUN" --report report.json --seconds 1 --idle-seconds 1
        echo status $?; {LIST_REMAINS}"#
    );
    let ran = Ran::of(root.command(&script).env("NO_LOOPBACK", "1"));
    other_user.kill().unwrap();
    other_user.wait().unwrap();
    assert!(!ran.stderr.contains("Traceback"), "{ran:#?}");
    for line in [
        "status 1\n",
        NOTHING_REMAINS,
        "SKIP  start: card 0 is refused, because something else is using it",
        "FAIL  start: nvidia-smi is missing",
        "PASS  cold start: GPUs measured: gpuacct 1,",
        "FAIL  slurm: Slurm cannot start, so the loads run under `gpuacct run`: loopback",
        "FAIL  steady load: the load failed: libcuda.so.1",
        "NOTE  calls when idle: card 1",
        "the energy counter gained",
    ] {
        assert_says(&ran.stdout, line);
    }
    assert!(!ran.stdout.contains("power limit"), "that step needs its flag");
    assert_eq!(root.report()["simulated"], false);
}

#[test]
fn a_signal_in_the_middle_of_a_job_leaves_the_report_and_nothing_else() {
    // After SIGKILL, the kit's other process has to clear up, and the shell has to wait for that.
    for (signal, why) in [("TERM", "it got SIGTERM"), ("KILL", "it was killed")] {
        let root = need!(BareRoot::new());
        let script = format!(
            r#""$RUN" --report report.json --simulate h100 --seconds 120 &
            {AWAIT_LOAD}
            kill -{signal} $!; wait
            for _ in $(seq 300); do set -- /proc/[0-9]*; [ $# = 1 ] && break; sleep 0.2; done
            {LIST_REMAINS}"#
        );
        assert_says(&Ran::of(&mut root.command(&script)).ok(), NOTHING_REMAINS);
        let lines = root.report()["lines"].to_string();
        assert_says(&lines, "a private slurm");
        assert_says(&lines, &format!("the trial was cut short, because {why}"));
    }
}

#[test]
fn the_kit_neither_runs_nor_ends_the_hosts_slurm() {
    let root = need!(BareRoot::new());
    // A sampler takes notice of a slurmd that is 10 s old, and looks for Slurm's programs beside it.
    let script = format!(
        r#"printf '#!/bin/sh\n[ "$1" = -D ] || exec touch /touched\nsleep 900\n' >/bin/slurmd
        chmod +x /bin/slurmd; ln /bin/slurmd /bin/squeue; ln /bin/slurmd /bin/scontrol
        /bin/slurmd -D >/dev/null 2>&1 & host=$!
        sleep 10
        "$RUN" --report report.json --simulate h100 --seconds 120 &
        {AWAIT_LOAD}
        kill $!; wait $!
        kill -0 $host"#
    );
    assert_says(&Ran::of(&mut root.command(&script)).ok(), "PASS  slurm");
    assert!(!root.path("touched").exists());
}

#[test]
fn the_kits_pure_parts_pass_their_own_tests() {
    let mut python = Command::new(need!(program("python3")));
    python.args(["-B", "tests/check_trial_kit.py"]).env("PYTHONPATH", "packaging/trial-kit");
    Ran::of(python.current_dir(repository())).succeeds_saying("OK");
}
