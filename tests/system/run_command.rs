//! `gpuacct run`, without Slurm.

use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::support::*;

#[test]
fn a_command_keeps_its_output_and_its_exit_status() {
    let machine = Machine::new("a100");
    let ran = machine.sh("echo in | gpuacct run -- sh -c 'cat; gpusim load 1 --on 0 --busy 50 --memory-mib 4096; exit 7'");
    assert_eq!(ran.stdout, "in\n");
    assert_says(&ran.stderr, "4.0 GiB of 79.2 GiB");
    ran.fails(7, "FAILED (exit code 7)");
    machine.sh("gpuacct run -- no-such-program").fails(127, "cannot run no-such-program");
    machine.sh("gpuacct run -- sh -c 'kill -KILL $$'").fails(137, "signal 9");
}

#[test]
fn signals_are_passed_on() {
    let machine = Machine::new("a100");
    let script = "exec gpuacct run -- sh -c 'trap \"exit 42\" TERM; sleep 0.5; touch ready; while :; do sleep 0.1; done'";
    let child = machine.command(script).stderr(Stdio::piped()).spawn().unwrap();
    wait_until("the command", || machine.path("ready").exists());
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    Ran::from(child.wait_with_output().unwrap()).fails(42, "Energy");
}

#[test]
fn only_visible_gpus_are_measured_unless_their_numbers_are_ambiguous() {
    let numbers = |machine: &Machine, visible: &str| {
        let answer = machine
            .sh(&format!("CUDA_VISIBLE_DEVICES={visible} gpuacct run --json -- true"))
            .json();
        column(&answer["rows"][0]["gpus"], "number")
    };
    assert_eq!(numbers(&Machine::new("a100,a100,a100"), "2,0"), json!([0, 2]));
    let mixed = Machine::new("t4,a100");
    assert_eq!(numbers(&mixed, "0"), json!([0, 1]));
    assert_eq!(numbers(&mixed, "1 CUDA_DEVICE_ORDER=PCI_BUS_ID"), json!([1]));
    assert_eq!(
        numbers(&mixed, mixed.measure("true")["gpus"][1]["uuid"].as_str().unwrap()),
        json!([1])
    );
}

#[test]
fn without_a_driver_the_command_still_runs() {
    let machine = Machine::new("a100");
    let ran = machine.sh("printf '[sampler]\\nnvml_library = \"/no/such.so\"' >gpuacct.toml; gpuacct run -- echo ran");
    assert_eq!(ran.stdout, "ran\n");
    ran.succeeds_saying("runs unmeasured: cannot load NVML");
}

#[test]
fn whatever_is_wrong_with_the_config_the_command_runs_and_keeps_its_status() {
    let machine = Machine::new("a100");
    for (spoil, is_measured) in [
        ("printf '[billing]\\ncurency = 1' >gpuacct.toml", true),
        ("echo 'timezone = \"Mars\"' >gpuacct.toml", true),
        ("echo 'database = \"/dev/null\"' >gpuacct.toml", true),
        ("echo 'not toml' >gpuacct.toml", true),
        ("rm gpuacct.toml", false),
    ] {
        let ran = machine.sh(&format!("{spoil}; gpuacct run -- sh -c 'echo ran; exit 7'"));
        assert_eq!(ran.stdout, "ran\n", "{spoil}");
        ran.fails(7, if is_measured { "FAILED (exit code 7)" } else { "runs unmeasured" });
    }
}

#[test]
fn the_timeline_is_a_table_in_real_units() {
    let machine = Machine::new("h100,h100");
    let load = "gpusim load 11 --on 0 --busy 80 --memory-mib 20000 --throttle 32";
    let ran = machine.sh(&format!("gpuacct run --timeline --json -- {load}")).json();
    let rows = ran["rows"].as_array().unwrap();
    let (busy, idle): (Vec<_>, Vec<_>) = rows.iter().partition(|row| row["gpu"] == 0);
    assert!(busy.len() >= 3 && busy.len() == idle.len(), "{ran:#}");
    assert_eq!(number(&busy[1]["time"]) - number(&busy[0]["time"]), 5.0);
    assert_near(&busy[1]["gpu_util_percent"], 80.0, 5.0);
    assert_near(&busy[1]["memory_bytes"], 20_000.0 * 1024.0 * 1024.0, 1e9);
    assert_near(&busy[1]["power_watts"], number(&busy[1]["peak_power_watts"]), 20.0);
    assert!(number(&busy[1]["power_watts"]) > 2.0 * number(&idle[1]["power_watts"]), "{ran:#}");
    assert_eq!(json!([busy[1]["too_hot"], idle[1]["too_hot"]]), json!([true, false]));
}
