//! `gpuacct progress UNIT -- COMMAND`, which must change nothing about the command.

use std::fs;
use std::io::Write;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::json;

use crate::support::*;

/// `gpuacct progress` in a job whose sampler is not there.
const WRAP: &str = "SLURM_JOB_ID=1 SLURMD_NODENAME=n1 exec gpuacct progress steps --";

fn machine() -> Machine {
    let machine = Machine::new("a100");
    fs::write(machine.path("gpuacct.toml"), "[sampler]\nstate_dir = 'no-sampler'").unwrap();
    machine
}

fn read(machine: &Machine, name: &str) -> String {
    fs::read_to_string(machine.path(name)).unwrap_or_default()
}

#[test]
fn every_byte_passes_through_to_its_own_stream_and_in_order() {
    let machine = machine();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut bytes: Vec<u8> = (0..1 << 20).map(|_| rng.u8(..)).collect();
    bytes.extend(b"\n0.9731\n7000000000\n 10%\r 20%\r");
    bytes.resize(4 << 20, b'1');
    fs::write(machine.path("data"), bytes).unwrap();
    machine.sh(&format!("{WRAP} sh -c 'cat; cat data data >&2' <data >out 2>err")).ok();
    machine.sh("cmp data out && cat data data | cmp - err").ok();

    let turns = "for n in $(seq 500); do echo out $n; echo err $n >&2; done";
    let merged = machine.sh(&format!("{WRAP} sh -c '{turns}' 2>&1")).ok();
    assert_eq!(merged, machine.sh(&format!("({turns}) 2>&1")).ok());
}

#[test]
fn an_unfinished_line_shows_at_once_and_a_terminal_stays_one() {
    let machine = machine();
    let script = format!("{WRAP} sh -c 'printf \"10%%\\r\"; read line; true' >out");
    let mut child = machine.command(&script).stdin(Stdio::piped()).spawn().unwrap();
    wait_until("the progress bar", || read(&machine, "out") == "10%\r");
    assert!(child.wait().unwrap().success());

    need!(program("script"));
    let probe = "test -t 1 && test -t 2 && stty size <&2; seq 20000";
    fs::write(machine.path("probe"), probe).unwrap();
    let shown = |prefix: &str| {
        machine.sh(&format!("script -qec 'stty rows 30 cols 99; {prefix} sh probe' /dev/null")).ok()
    };
    assert!(shown("").starts_with("30 99\r\n1\r\n"));
    assert_eq!(shown(WRAP), shown(""));
}

#[test]
fn the_status_is_the_commands_whatever_becomes_of_the_counts() {
    let machine = machine();
    let command = "sh -c 'echo gpuacct-progress: 5; exit 7'";
    for (start, warning) in [
        (WRAP, "the last count was not recorded"),
        ("gpuacct progress steps --", "not inside a Slurm job"),
        (&WRAP.replace("gpuacct", "gpuacct --config nope.toml"), "cannot read nope.toml"),
    ] {
        let ran = machine.sh(&format!("{start} {command}"));
        assert_eq!(ran.stdout, "gpuacct-progress: 5\n");
        ran.fails(7, warning);
    }
    machine.sh(&format!("{WRAP} no-such-program")).fails(127, "cannot run no-such-program");
    machine.sh(&format!("{WRAP} echo x >/dev/full")).fails(1, "could not be written");
    for signal in [9, 11, 15] {
        let status = machine.command(&format!("{WRAP} sh -c 'kill -{signal} $$'")).status();
        assert_eq!(status.unwrap().signal(), Some(signal));
    }
    assert_eq!(machine.sh(&format!("(({WRAP} yes); echo $? >status) | head -1")).ok(), "y\n");
    assert_eq!(read(&machine, "status"), "141\n");

    machine.sh("gpuacct progress steps").fails(2, "UNIT -- COMMAND");
    machine.sh("gpuacct progress 5 steps --marker x").fails(2, "needs a command");
    machine.sh("gpuacct progress -- 5 steps").fails(1, "not inside a Slurm job");
}

#[test]
fn in_a_pipe_every_byte_passes_through_whatever_becomes_of_the_counts() {
    let machine = machine();
    let mut rng = fastrand::Rng::with_seed(2);
    let mut bytes = b"0.931\n1000\nloss 2\r\n".to_vec();
    bytes.extend((0..1 << 20).map(|_| rng.u8(..)).chain(*b"\n12"));
    fs::write(machine.path("data"), bytes).unwrap();
    for job in ["", "SLURM_JOB_ID=1 SLURMD_NODENAME=n1"] {
        let pipe = format!("cat data | {job} gpuacct progress - steps >out && cmp data out");
        machine.sh(&pipe).succeeds_saying("recorded");
    }
    machine
        .sh("seq 99999 | gpuacct progress - steps >/dev/full")
        .fails(1, "could not be passed on");
    assert_eq!(machine.sh("yes | gpuacct progress - steps | head -1").ok(), "y\n");
}

#[test]
fn in_a_pipe_an_unfinished_line_shows_at_once_and_a_signal_loses_no_line() {
    let machine = machine();
    let mut command = machine.command("exec gpuacct progress - steps >out 2>/dev/null");
    let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
    let mut input = child.stdin.take().unwrap();
    input.write_all(b"10%\r").unwrap();
    wait_until("the progress bar", || read(&machine, "out") == "10%\r");
    for signal in [Signal::USR1, Signal::TERM] {
        kill_process(Pid::from_child(&child), signal).unwrap();
    }
    input.write_all(b"saved\n").unwrap();
    drop(input);
    assert!(child.wait().unwrap().success());
    assert_eq!(read(&machine, "out"), "10%\rsaved\n");
}

#[test]
fn a_process_in_the_background_is_not_waited_for_and_keeps_its_output() {
    let machine = machine();
    let daemon = "(until [ -e go ]; do sleep 0.1; done; echo late) & echo early";
    machine.sh(&format!("{WRAP} sh -c '{daemon}' >out 2>&1")).ok();
    assert_eq!(read(&machine, "out"), "early\n");
    fs::write(machine.path("go"), "").unwrap();
    wait_until("the late line", || read(&machine, "out") == "early\nlate\n");
}

/// Prints a line for each signal, and ends at SIGTERM.
const LISTENER: &str =
    "trap 'echo usr1' USR1; trap 'echo usr2' USR2; trap 'echo term; exit 42' TERM
    echo ready; exec 2>/dev/null; while :; do sleep 0.02; done";

#[test]
fn a_signal_reaches_the_command_once() {
    let machine = machine();
    let mut command = machine.command(&format!("{WRAP} sh -c \"$0\" >out"));
    let mut child = command.arg(LISTENER).process_group(0).spawn().unwrap();
    let pid = Pid::from_child(&child);
    let await_line = |line: &str| wait_until(line, || read(&machine, "out").contains(line));
    await_line("ready");
    kill_process(pid, Signal::USR1).unwrap();
    await_line("usr1");
    kill_process_group(pid, Signal::USR2).unwrap();
    await_line("usr2");
    kill_process(pid, Signal::TERM).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(42));
    assert_eq!(read(&machine, "out"), "ready\nusr1\nusr2\nterm\n");

    let ignores = format!("trap '' HUP; {WRAP} sh -c 'kill -HUP $$; echo alive'");
    assert_eq!(machine.sh(&ignores).ok(), "alive\n");
}

#[test]
fn under_slurm_marked_lines_count_and_a_crash_fails_the_job() {
    let cluster = cluster![];
    let output = "0.9731\ngpuacct-progress: 500\n7000000000\ngpuacct-progress: 1000\n12\n";
    cluster.write("work/printed", output);
    let script =
        "gpuacct progress steps --add --marker step -- sh -c 'echo step 2/9 >&2; printf step\\ 3'
        gpuacct progress tokens -- sh -c 'cat printed; exit 3'";
    let job = cluster.sbatch("alice", "--gres=gpu:1 --gpuacct=quiet", script);
    let run = cluster.ended(&job);
    assert_eq!(run["state"], "FAILED");
    assert_eq!(column(&run["progress"], "count"), json!([5, 1000]));
    assert_eq!(cluster.output_of(&job), format!("step 2/9\nstep 3{output}"));

    cluster.write("work/listener", LISTENER);
    let script = "srun gpuacct progress steps -- sh listener";
    let job = cluster.sbatch("alice", "--gres=gpu:1 --gpuacct=quiet", script);
    for (seen, signal) in [("ready", "USR1"), ("usr1", "USR2"), ("usr2", "TERM")] {
        wait_until(seen, || cluster.output_of(&job).contains(seen));
        cluster.sh("alice", &format!("scancel -s {signal} {job}.0"));
    }
    assert_eq!(cluster.ended(&job)["exit_code"], "42:0");
    let output = cluster.output_of(&job);
    let own: Vec<_> = output.lines().filter(|line| !line.contains(':')).collect();
    assert_eq!(own, ["ready", "usr1", "usr2", "term"]);
}

#[test]
fn counts_from_sallocs_own_shell_reach_the_job() {
    let cluster = cluster![];
    let shell = "gpuacct progress 1 epochs; gpuacct progress 2 epochs
        gpuacct progress tokens -- srun echo gpuacct-progress: 70";
    let salloc = "salloc -Q -N2 --ntasks-per-node=2 --gpus-per-task=1 sh -ec \"$1\"";
    let ran = cluster.run("alice", salloc, &[shell]);
    assert_eq!(ran.stderr, "");
    assert_eq!(ran.ok(), "gpuacct-progress: 70\n".repeat(4));
    assert_eq!(column(&cluster.ended("1")["progress"], "count"), json!([2, 70]));

    let without_gpus = cluster.run("alice", "salloc gpuacct progress 1 epochs", &[]);
    without_gpus.succeeds_saying("the last count was not recorded: on n");
}
