//! Nothing that gpuacct does on a node changes Slurm, a job's data, or the site's own scripts.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::*;

const TWO_TYPES: [&str; 6] = [
    "--gres",
    "gpu:a:2,gpu:b:2",
    "--gres-conf",
    "Name=gpu Type=a File=@DEV@/nvidia[0-1]",
    "--gres-conf",
    "Name=gpu Type=b File=@DEV@/nvidia[2-3]",
];

/// Every socket, file and cgroup of Slurm's that n1 can see, with what a change would alter.
fn slurms_state(cluster: &Cluster) -> String {
    let find = "find /run /sys/fs/cgroup ../etc ../spool ../log/slurmd-n1.log -path '*/cred_state*' -prune \
                -o -type d -printf '%p %i\n' -o -printf '%p %i %s %C@\n' | sort; cat /proc/[0-9]*/cgroup | sort -u";
    cluster.on("n1", find).ok()
}

fn assert_changes_nothing(cluster: &Cluster) {
    // The running slurmd has read the real one. This one would make a scope and move into it.
    cluster.edit("etc/cgroup.conf", "cgroup/v1", "cgroup/v2");
    let mut before = String::new();
    wait_until("slurmd to settle", || {
        std::mem::replace(&mut before, slurms_state(cluster)) == before
    });
    let found = cluster.on("n1", "gpuacct doctor --local --node n1 --json").json();
    assert_eq!(column(&found["gpus"], "number"), json!([0, 1, 2, 3]));
    cluster.on("n1", "setsid -f gpuacct-sampler daemon --node n1 </dev/null >/dev/null 2>&1").ok();
    cluster.await_inventory();
    assert_eq!(slurms_state(cluster), before);
    assert_eq!(cluster.files_in("nodes/n1/run").len(), 2, "the lock and the socket");

    cluster.edit("etc/cgroup.conf", "cgroup/v2", "cgroup/v1");
    let job = cluster.sbatch("alice", "-w n1 --gres=gpu:1", "srun gpusim load 2 --busy 50");
    let run = cluster.ended(&job);
    assert_eq!(run["state"], "COMPLETED");
    cluster.assert_true(&run, 0, "n1", 0);
}

#[test]
fn doctor_and_the_sampler_change_no_socket_file_or_cgroup_of_slurms() {
    assert_changes_nothing(&cluster!["--setup", "configless"]);
}

#[test]
fn nor_the_socket_of_auth_slurm() {
    let cluster = cluster!["--setup", "auth-slurm"];
    assert_says(&slurms_state(&cluster), "sack.socket");
    assert_changes_nothing(&cluster);
}

#[test]
fn the_summary_goes_only_to_a_log_and_starts_on_a_new_line() {
    let cluster = cluster![];
    let run = |flags: &str| {
        let job = cluster.sbatch("alice", &format!("--gres=gpu:1 {flags}"), "printf '{}'");
        cluster.await_state(&job, "COMPLETED");
    };
    let has_summary = |name: &str| cluster.read(&format!("work/{name}")).contains("gpuacct: job");
    for flags in [
        "-o a.json",
        "-o b.json -e b.json",
        "-o c.json -e c.txt",
        "-o d.log",
        "-o e.txt --gpuacct=summary",
    ] {
        run(flags);
    }
    for data in ["a.json", "b.json", "c.json"] {
        assert_eq!(cluster.read(&format!("work/{data}")), "{}");
    }
    assert!(cluster.read("work/c.txt").starts_with("gpuacct: job 3"));
    assert!(cluster.read("work/d.log").starts_with("{}\ngpuacct: job 4"));
    assert!(has_summary("e.txt"));
    cluster.edit("etc/gpuacct.toml", "[sampler]", "[sampler]\nsummary_in_any_file = true");
    run("-o f.txt");
    assert!(has_summary("f.txt"));
}

#[test]
fn a_full_pipe_does_not_hold_the_job_even_if_the_summary_is_asked_for() {
    let cluster = cluster![];
    cluster.sh(
        "alice",
        "mkfifo pipe.out; setsid -f sh -c 'exec sleep 600 <pipe.out' </dev/null >/dev/null 2>&1",
    );
    let job = cluster.sbatch(
        "alice",
        "--gres=gpu:1 -o pipe.out --gpuacct=summary",
        "head -c 65536 /dev/zero",
    );
    assert_eq!(cluster.ended(&job)["state"], "COMPLETED");
    cluster.assert_no_node_drained();
}

/// A cluster whose Prolog and Epilog each run `script`.
fn with_scripts(script: &str, options: &[&str]) -> Result<Cluster, String> {
    let cluster = Cluster::start(
        &[&["--conf", "Prolog=@DIR@/bin/site", "--conf", "Epilog=@DIR@/bin/site"], options]
            .concat(),
    )?;
    let (bin, sim) = (cluster.path("bin"), cluster.path("sim"));
    cluster.write(
        "bin/site",
        &format!(
            "#!/bin/sh -e\nexport PATH={}:/usr/bin GPUSIM_DIR={}\n{script}\n",
            bin.display(),
            sim.display()
        ),
    );
    std::fs::set_permissions(cluster.path("bin/site"), PermissionsExt::from_mode(0o755)).unwrap();
    Ok(cluster)
}

const RESETS: &str = "gpusim reset 3; gpusim load 2 --on 3 --busy 100; gpusim reset 3";

#[test]
fn a_prolog_and_an_epilog_can_reset_cards_and_a_node_without_steps_is_measured_after_them() {
    let cluster = need!(with_scripts(RESETS, &["--prolog-flags", "Alloc"]));
    for _ in 0..2 {
        let job = cluster.sbatch("alice", "-N2 --gres=gpu:4", "gpusim load 4 --on 0 --busy 80");
        let run = cluster.ended(&job);
        cluster.assert_no_node_drained();
        cluster.assert_true(&run, 0, "n1", 0);
        cluster.assert_true(&run, 7, "n2", 3);
        assert_near(&run["gpus"][7]["gpu_util_percent"], 0.0, 0.0);
    }
}

#[test]
fn scripts_inside_the_job_can_too() {
    let cluster = need!(with_scripts(RESETS, &["--prolog-flags", "RunInJob"]));
    let long = cluster.sbatch("bob", "-w n1 --gres=gpu:1", "await go");
    cluster.measured(&long);
    let run = cluster.ended(&cluster.sbatch(
        "alice",
        "-w n1 --gres=gpu:1",
        "gpusim load 4 --on 1 --busy 80",
    ));
    cluster.open_gate("go");
    cluster.assert_true(&cluster.ended(&long), 0, "n1", 0);
    cluster.assert_true(&run, 0, "n1", 1);
    cluster.assert_no_node_drained();
}

#[test]
fn by_default_they_can_while_other_jobs_run_and_those_lose_not_even_an_xid() {
    let xid = "echo '4,1,1,-;NVRM: Xid (PCI:0000:00:00): 31, pid=1' >>$GPUSIM_DIR/../work/kmsg";
    let cluster = need!(with_scripts(&format!("{RESETS}; {xid}"), &["--prolog-flags", "Alloc"]));
    cluster.on("n1", "touch kmsg; mount --bind kmsg /dev/kmsg").ok();
    let long = cluster.sbatch(
        "alice",
        "-w n1 --gres=gpu:1",
        "gpusim load 600 --busy 50 & await go; kill $!; wait",
    );
    cluster.measured(&long);
    let short =
        cluster.ended(&cluster.sbatch("bob", "-w n1 --gres=gpu:1", "gpusim load 3 --busy 100"));
    cluster.assert_true(&short, 0, "n1", 1);
    cluster.open_gate("go");
    let long = cluster.ended(&long);
    cluster.assert_true(&long, 0, "n1", 0);
    assert_eq!(column(&long["gpus"][0]["xids"], "code"), json!([31, 31]));
    cluster.assert_no_node_drained();
}

#[test]
fn they_can_when_the_driver_is_slow_to_let_go_or_another_card_hangs() {
    let cluster = need!(with_scripts("gpusim reset 3", &["--prolog-flags", "Alloc"]));
    cluster.set_quirks("n1", "--shutdown-ms 3000");
    let long = ["n1", "n2"]
        .map(|node| cluster.sbatch("alice", &format!("-w {node} --gres=gpu:1"), "await go"));
    long.iter().for_each(|job| drop(cluster.measured(job)));
    cluster.on("n2", "gpusim fault 0 hang").ok();
    cluster.await_state(&cluster.sbatch("bob", "-N2 --gres=gpu:1", "true"), "COMPLETED");
    cluster.open_gate("go");
    long.iter().for_each(|job| assert_eq!(cluster.ended(job)["state"], "COMPLETED"));
    cluster.assert_no_node_drained();
}

#[test]
fn they_can_while_doctor_runs_as_a_health_check() {
    let cluster = need!(with_scripts(
        "gpusim reset 3; sleep 0.3; gpusim reset 3",
        &["--prolog-flags", "Alloc"]
    ));
    let job = || cluster.ended(&cluster.sbatch("alice", "-w n1 --gres=gpu:1", "true"));
    job();
    let checks = "while [ ! -e enough ]; do gpuacct doctor --local --node n1; done >checks 2>&1";
    cluster.on("n1", &format!("setsid -f sh -c '{checks}' </dev/null >/dev/null 2>&1")).ok();
    for _ in 0..3 {
        assert_eq!(job()["state"], "COMPLETED");
    }
    cluster.open_gate("enough");
    cluster.assert_no_node_drained();
    assert_says(&cluster.read("work/checks"), "the cards were not checked");
}

#[test]
fn a_job_with_a_ten_second_epilog_costs_slurmctld_few_questions() {
    let cluster = need!(with_scripts("[ $SLURM_SCRIPT_CONTEXT = prolog_slurmd ] || sleep 10", &[]));
    let before = cluster.job_questions();
    let job = cluster.sbatch("alice", "-w n1 --gres=gpu:1 --array=1-4", "sleep 2");
    cluster.ended_runs(&job, 4);
    let asked = cluster.job_questions() - before;
    assert!(asked <= 4 * 4, "{asked} for four jobs");
}

#[test]
fn shard_jobs_that_start_together_have_one_question_under_way_and_share_the_queues_listing() {
    let cluster = cluster![
        "--gres",
        "gpu:1,shard:16",
        "--gres-conf",
        "Name=gpu File=@DEV@/nvidia0",
        "--gres-conf",
        "Name=shard Count=16"
    ];
    let logged = "[ -z $SLURM_CONF -o -n \"$USER\" ] && exec $real \"$@\"
        mkdir asking || echo overlap >>asked; [ $1 != --json ] || sleep 1
        $real \"$@\"; status=$?; echo ${0##*/} $1 >>asked; rmdir asking; exit $status";
    ["squeue", "scontrol"].iter().for_each(|name| cluster.wrap_program(name, logged));
    cluster.start_sampler("n1", "");
    let job = cluster.sbatch("alice", "-w n1 --gres=shard:1 --array=1-16", "await go");
    cluster.rows_when(&job, |rows| {
        rows.len() == 16 && rows.iter().all(|row| row["gpus"][0]["share"] == 0.0625)
    });
    let asked = cluster.read("work/asked");
    assert!(!asked.contains("overlap") && asked.matches("squeue --json").count() <= 4, "{asked}");
}

/// Returns how many questions a job with both types of GPU on six nodes cost while it ran.
fn questions_of_a_mixed_job(cluster: &Cluster) -> u32 {
    let before = cluster.job_questions();
    let job = cluster.sbatch(
        "alice",
        "-N6 --gres=gpu:a:1,gpu:b:1",
        "gpusim load 4 --on 0,2 --busy 50; await go",
    );
    let is_measured = |gpu: &serde_json::Value| gpu["gpu_util_percent"].is_number();
    cluster.rows_when(&job, |rows| {
        rows[0]["gpus"].as_array().unwrap().iter().filter(|gpu| is_measured(gpu)).count() == 12
    });
    let asked = cluster.job_questions() - before;
    cluster.open_gate("go");
    let run = cluster.ended(&job);
    cluster.assert_true(&run, 1, "n1", 2);
    cluster.assert_true(&run, 11, "n6", 2);
    asked
}

#[test]
fn each_node_of_a_job_with_two_types_asks_once_and_loses_nothing_by_waiting_its_turn() {
    let cluster = need!(Cluster::start(
        &[&TWO_TYPES[..], &["--nodes", "6", "--prolog-flags", "Alloc"]].concat()
    ));
    assert_eq!(questions_of_a_mixed_job(&cluster), 2 * 2 + 4);
}

#[test]
fn with_constrained_devices_the_kernel_answers_in_slurms_place() {
    let cluster = need!(Cluster::start(
        &[&TWO_TYPES[..], &["--nodes", "6", "--prolog-flags", "Contain"]].concat()
    ));
    let asked = questions_of_a_mixed_job(&cluster);
    assert!(asked < 8, "{asked}");
}
