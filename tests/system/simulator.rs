//! The simulator is checked by NVIDIA's own client, so that it is not judged only by our code.

use crate::support::*;

fn python() -> Result<String, String> {
    let python = std::env::var("GPUACCT_PYTHON");
    assert!(python.is_ok() || std::env::var_os("CI").is_none(), "in CI this test must run");
    python
        .map_err(|_| "it needs GPUACCT_PYTHON, a Python with nvidia-ml-py; run scripts/test".into())
}

#[test]
fn pynvml_reads_what_was_scripted() {
    let script = repository().join("tests/check_simulator.py");
    let ran =
        Machine::new("h100:1,a100:0:3+1").sh(&format!("{} {}", need!(python()), script.display()));
    assert_says(&ran.ok(), "all as scripted");
}

fn hardware_check(machine: &Machine, python: &str, flags: &str) -> Ran {
    let check = repository().join("scripts/hardware-check");
    let (check, bin) = (check.display(), bin_dir());
    machine.sh(&format!(
        "{python} {check} --bin {} --seconds 12 --idle-seconds 1 {flags}",
        bin.display()
    ))
}

#[test]
fn the_hardware_check_passes_on_simulated_cards_and_writes_a_report_without_names() {
    let machine = Machine::new("h100,h100 --unsafe-call-ms 1");
    let load = "--load 'gpusim load {seconds} --on {gpus} --busy 100 --sm 97 --memory-mib {mib}'";
    let page = hardware_check(&machine, &need!(python()), &format!("{load} --without-smi")).ok();
    for line in [
        "PASS  cold start",
        "PASS  card 1: energy against pynvml",
        "PASS  card 1: efficiency of a pulsed load",
        "the ring holds 71 samples",
        "GPM from several threads at once: killed by signal 6",
    ] {
        assert_says(&page, line);
    }
    let report = std::fs::read_to_string(machine.path("hardware-check.json")).unwrap();
    assert_says(&report, "NVIDIA H100");
    assert!(
        ["GPU-", "root", "/tmp/", "gpusim"].iter().all(|private| !report.contains(private)),
        "{report}"
    );
}

#[test]
fn a_load_that_fails_and_a_missing_nvidia_smi_fail_the_hardware_check_but_do_not_end_it() {
    let ran = hardware_check(
        &Machine::new("a100"),
        &need!(python()),
        "--load false --smi no-such-program",
    );
    assert_eq!((ran.status, ran.stderr.contains("Traceback")), (Some(1), false), "{ran:#?}");
    for line in ["FAIL  steady load: the load failed", "FAIL  nvidia-smi", "across a detach"] {
        assert_says(&ran.stdout, line);
    }
}
