//! Idle jobs under real Slurm: which are warned and cancelled, and which are spared.

use serde_json::{Value, json};

use crate::support::*;

const MAIL: &str = "[notify]\ncommand = ['sh', '-c', 'test ! -e broken && cat >>mail']";
const LIMITS: &str = "[reclaim]\nwarn_after = '4s'\ncancel_after = '10s'";

const WARNING: &str = "is idle, and will be cancelled in 00:00:06";
const CANCELLATION: &str = "was cancelled, because its GPUs were idle";

/// Runs `gpuacct` beside Slurm's commands, as root.
fn admin(cluster: &Cluster, words: &str) -> Ran {
    cluster.run("root", &format!("gpuacct {words}"), &[])
}

/// The rows of one pass.
fn pass(cluster: &Cluster, flags: &str) -> Vec<Value> {
    cluster.await_inventory();
    admin(cluster, &format!("reclaim --json {flags}")).json()["rows"].as_array().unwrap().clone()
}

/// A job's action and reason in a pass.
fn outcome(rows: &[Value], job: &str) -> String {
    let row = rows.iter().find(|row| row["job_id"] == job);
    row.map_or(String::new(), |row| format!("{} {}", row["action"], row["reason"]).replace('"', ""))
}

fn enforce_until(cluster: &Cluster, job: &str, action: &str) -> Vec<Value> {
    wait_for(&format!("{action} for job {job}"), || {
        Some(pass(cluster, "--enforce")).filter(|rows| outcome(rows, job).starts_with(action))
    })
}

fn history(cluster: &Cluster, job: &str) -> Vec<String> {
    let rows = pass(cluster, "--history").into_iter().filter(|row| row["job_id"] == job);
    rows.map(|row| row["action"].as_str().unwrap().into()).collect()
}

/// The subjects of the mails about a job, without its id.
fn subjects(cluster: &Cluster, job: &str) -> Vec<String> {
    let (mail, start) = (cluster.read("work/mail"), format!("Subject: Job {job} "));
    mail.lines().filter_map(|line| line.strip_prefix(&start)).map(String::from).collect()
}

/// Waits until a pass would do `action` to all these jobs.
fn await_due(cluster: &Cluster, jobs: &[&str], action: &str) {
    wait_until(&format!("{action} to be due for {jobs:?}"), || {
        let rows = pass(cluster, "");
        jobs.iter().all(|job| outcome(&rows, job).starts_with(action))
    });
}

/// One pass of `--enforce`, on a host whose clock is off by `skew`.
fn enforce_with_skew(cluster: &Cluster, skew: &str) -> Vec<Value> {
    let faked = with_clock(skew);
    let ran = cluster.run("root", &format!("{faked} gpuacct reclaim --enforce --json"), &[]);
    assert!(!ran.stderr.contains("LD_PRELOAD"), "it needs libfaketime: {}", ran.stderr);
    ran.json()["rows"].as_array().unwrap().clone()
}

#[test]
fn an_idle_job_is_warned_both_ways_and_cancelled_after_the_whole_time() {
    let cluster =
        cluster!["--cards", "h200,h200,h200,h200", "--collector", "--toml", MAIL, "--toml", LIMITS];
    // The last task has the array's own id, which to scancel would mean the working task too.
    let script = "[ $SLURM_ARRAY_TASK_ID = 2 ] || gpusim load 600 --busy 90; sleep 600";
    let array = cluster.sbatch("alice", "--array=1-2 --gres=gpu:1 -t 60 -o %a.log", script);
    let [working, idle] = [1, 2].map(|task| format!("{array}_{task}"));
    wait_until("a warning to be due", || outcome(&pass(&cluster, ""), &idle).starts_with("warn"));
    cluster.run("alice", "gpuacct reclaim --enforce", &[]).fails(1, "this needs an admin");
    cluster.run("root", "touch broken; gpuacct reclaim --enforce", &[]).fails(1, "1 action failed");
    assert_eq!((cluster.read("work/mail"), history(&cluster, &idle)), (String::new(), vec![]));

    cluster.sh("root", "rm broken; gpuacct reclaim --enforce & gpuacct reclaim --enforce; wait");
    wait_until("the line in its log", || cluster.read("work/2.log").contains("will be cancelled"));
    wait_until("a cancellation to be due", || {
        outcome(&pass(&cluster, ""), &idle).starts_with("cancel")
    });
    assert!(outcome(&pass(&cluster, "--enforce --dry-run"), &idle).starts_with("cancel"));
    assert_eq!(history(&cluster, &idle), ["warned"]);
    assert_eq!(cluster.squeue(&idle, "State"), "RUNNING");
    enforce_until(&cluster, &idle, "cancel");
    for (filter, events) in [("-u alice", 2), ("-u bob", 0), (&format!("-j {working}"), 0)] {
        assert_eq!(pass(&cluster, &format!("--history {filter}")).len(), events, "{filter}");
    }

    let run = cluster.ended(&idle);
    assert_eq!(column(&run["reclaims"], "action"), json!(["warned", "cancelled"]));
    let idle_s = |at: usize| number(&run["reclaims"][at]["idle_seconds"]);
    assert!(idle_s(0) >= 4.0 && idle_s(1) - idle_s(0) >= 6.0, "{:#}", run["reclaims"]);
    assert_says(&cluster.sh("alice", &format!("gpuacct job {idle}")), "it was cancelled");
    assert_eq!(subjects(&cluster, &idle), [WARNING, CANCELLATION]);
    assert_eq!(cluster.read("work/mail").matches("To: alice\n").count(), 2);
    assert!(cluster.sh("root", "squeue -h -r -t R -o %i").lines().eq([&*working]));
    assert_near(
        &cluster.gpuacct("reclaim --history --json").json()["won_back_gpu_hours"],
        0.97,
        0.03,
    );
}

#[test]
fn every_job_that_is_not_surely_idle_is_spared() {
    let limits = format!("{LIMITS}\nexempt.users = ['carol']\nmax_cancels = 1");
    let cluster = cluster!["--nodes", "4", "--toml", MAIL, "--toml", &limits];
    (0..4).for_each(|minor| cluster.fault("n3", &format!("{minor} absurd")));
    let on =
        |user, flags: &str, script| cluster.sbatch(user, &format!("--gres=gpu:1 {flags}"), script);
    let spared = [
        (on("alice", "-w n1", "gpusim load 600 --busy 1"), ""),
        (
            on("alice", "-w n1", "gpusim load 600 --busy 0 --watts 350"),
            "spare it reads 0% busy, but",
        ),
        (on("alice", "-N2 -w n1,n2", "gpusim load 600 --busy 90"), ""),
        (on("carol", "-w n2", "sleep 600"), "spare it is exempt"),
        (on("bob", "-w n2 --comment=x,gpuacct:idle=3h", "sleep 600"), "excuse"),
        (on("bob", "-w n2", "sleep 600"), "spare Slurm does not have it as running"),
        (on("bob", "-w n3", "sleep 600"), "spare the utilisation or power of a GPU is unknown"),
    ];
    cluster.await_state(&spared[5].0, "RUNNING");
    cluster.sh("root", &format!("scontrol suspend {}", spared[5].0));
    let idle = [(); 2].map(|()| on("bob", "-w n4", "sleep 600"));

    idle.iter().for_each(|job| drop(enforce_until(&cluster, job, "wa")));
    wait_until("both cancellations to be due", || {
        let rows = pass(&cluster, "");
        idle.iter().any(|job| outcome(&rows, job).contains("max_cancels"))
    });
    let rows = pass(&cluster, "--enforce");
    assert_eq!(rows.iter().filter(|row| row["action"] == "cancel").count(), 1, "{rows:#?}");
    for (job, expected) in &spared {
        let found = outcome(&rows, job);
        assert!(
            found.starts_with(expected) && found.is_empty() == expected.is_empty(),
            "{job}: {found}"
        );
        assert_eq!(
            history(&cluster, job),
            Vec::from_iter((*expected == "excuse").then_some("excused"))
        );
    }
    assert_eq!(cluster.sh("root", "squeue -h -t R,S").lines().count(), spared.len() + 1);
}

#[test]
fn work_after_a_warning_begins_everything_anew() {
    let cluster = cluster!["--toml", MAIL, "--toml", LIMITS];
    let script =
        "until [ -e work ]; do sleep 0.1; done; gpusim load 3 --busy 50; touch worked; sleep 600";
    let job = cluster.sbatch("alice", "--gres=gpu:1", script);
    enforce_until(&cluster, &job, "warn");
    wait_until("a cancellation to be due", || {
        outcome(&pass(&cluster, ""), &job).starts_with("cancel")
    });
    cluster.write("work/work", "");
    cluster.await_file("worked");
    enforce_until(&cluster, &job, "warn");
    assert_eq!(history(&cluster, &job), ["warned", "warned"]);

    cluster.sh("root", &format!("scancel {job}"));
    cluster.ended(&job);
    let what_if = "reclaim --what-if -S now-1hour --warn-after 2s --cancel-after 5s";
    let table = cluster.gpuacct(&format!("{what_if} --limit 1")).ok();
    assert!(table.starts_with("Of the jobs that began") && table.contains("JobID"), "{table}");
    let cut = cluster.gpuacct(&format!("{what_if} --limit 0 --json")).json();
    assert_eq!((&cut["cancelled"], &cut["rows"]), (&json!(1), &json!([])));
    let tried = cluster.gpuacct(&format!("{what_if} --json")).json();
    assert_eq!(
        (&tried["cancelled"], &tried["rows"][0]["job_id"]),
        (&json!(1), &json!(job)),
        "{tried:#}"
    );
}

#[test]
fn a_job_is_spared_if_its_node_falls_silent_and_a_warning_does_not_outlive_its_run() {
    let cluster = cluster!["--toml", MAIL, "--toml", LIMITS];
    let job = cluster.sbatch("alice", "-w n1 --gres=gpu:1 --requeue", "sleep 600");
    enforce_until(&cluster, &job, "warn");
    wait_until("a cancellation to be due", || {
        outcome(&pass(&cluster, ""), &job).starts_with("cancel")
    });
    let sampler = cluster.sampler_pid("n1").unwrap();
    cluster.sh("root", &format!("kill -STOP {sampler}"));
    let found = outcome(&pass(&cluster, "--enforce"), &job);
    cluster.sh("root", &format!("kill -CONT {sampler}"));
    assert_eq!(found, "spare a node's data is not fresh");

    cluster.sh("root", &format!("scontrol requeue {job}"));
    cluster.await_state(&job, "PENDING");
    cluster.sh("root", &format!("scontrol update job={job} starttime=now+2"));
    enforce_until(&cluster, &job, "warn");
    assert_eq!(history(&cluster, &job), ["warned", "warned"]);
}

#[test]
fn work_that_begins_during_a_pass_spares_the_job() {
    let cluster = cluster!["--toml", MAIL, "--toml", LIMITS];
    let first = cluster.sbatch("alice", "-w n1 --gres=gpu:1", "sleep 600");
    enforce_until(&cluster, &first, "warn");
    let second = cluster.sbatch("bob", "-w n2 --gres=gpu:1", "await go; gpusim load 600 --busy 95");
    // This pass cannot cancel, so the first job stays.
    cluster.edit("etc/gpuacct.toml", "[reclaim]", "[reclaim]\nmax_cancels = 0");
    enforce_until(&cluster, &second, "warn");
    cluster.edit("etc/gpuacct.toml", "max_cancels = 0", "");
    wait_until("both cancellations to be due", || {
        pass(&cluster, "").iter().filter(|row| row["action"] == "cancel").count() == 2
    });
    cluster.wrap_program("scancel", "touch go; exec $real \"$@\"");
    let rows = pass(&cluster, "--enforce");
    assert!(outcome(&rows, &first).starts_with("cancel"), "{rows:#?}");
    assert_eq!(outcome(&rows, &second), "spare a GPU has work, or draws more than idle power");
}

#[test]
fn a_warning_is_written_only_to_a_log() {
    let cluster = cluster!["--toml", MAIL, "--toml", "[reclaim]\nwarn_after = '4s'"];
    let data = "echo first; until [ -e go ]; do sleep 0.1; done; echo last";
    let batch = |flags| cluster.sbatch("alice", &format!("--gres=gpu:1 {flags}"), data);
    let mut jobs =
        ["-o shared.gz", "-o same.gz -e ./same.gz", "-o own.gz -e errors", ""].map(batch).to_vec();
    for (name, command) in [("srun", "srun -Q"), ("salloc", "salloc")] {
        let script = format!(
            "setsid -f {command} -J {name} --gres=gpu:1 sh -c \"$1\" >{name}.gz 2>&1 </dev/null"
        );
        cluster.run("alice", &script, &[data]).ok();
        let id = || Some(cluster.sh("root", &format!("squeue -h -n {name} -o %i")));
        jobs.push(wait_for(name, || id().filter(|it| !it.is_empty())).trim().into());
    }
    await_due(&cluster, &Vec::from_iter(jobs.iter().map(String::as_str)), "warn");
    pass(&cluster, "--enforce");
    wait_until("the lines in the logs", || {
        [cluster.read("work/errors"), cluster.output_of(&jobs[3])]
            .iter()
            .all(|log| log.contains("If you no longer need it, run: scancel"))
    });
    cluster.open_gate("go");
    for job in &jobs {
        cluster.ended(job);
        assert_eq!(
            (subjects(&cluster, job).len(), history(&cluster, job)),
            (1, vec!["warned".into()])
        );
    }
    for name in ["shared", "same", "own", "srun", "salloc"] {
        assert_says(&cluster.read(&format!("work/{name}.gz")), "first\nlast\n");
    }
}

#[test]
fn an_allocation_without_a_shell_is_reclaimed_and_a_scrontab_job_is_spared() {
    let cluster = cluster!["--toml", MAIL, "--toml", LIMITS];
    let cron = cluster.sbatch("alice", "--gres=gpu:1", "sleep 600");
    // Debian's Slurm has no scrontab, so scontrol is made to show the line that such a job has.
    let line = "echo '   CronJob=Yes CrontabSpec=\"* * * * *\"'";
    cluster.wrap_program(
        "scontrol",
        &format!("$real \"$@\" || exit; [ \"$*\" != 'show job {cron}' ] || {line}"),
    );
    let held = cluster.sh("bob", "salloc --no-shell -J held --gres=gpu:1; squeue -h -n held -o %i");
    let held = held.trim().to_owned();
    enforce_until(&cluster, &held, "cancel");
    assert_eq!(subjects(&cluster, &held), [WARNING, CANCELLATION]);
    await_due(&cluster, &[&cron], "spare cancelling it would disable its scrontab entry");
    pass(&cluster, "--enforce");
    assert_eq!(
        (cluster.squeue(&cron, "State"), history(&cluster, &cron)),
        ("RUNNING".into(), vec![])
    );
}

#[test]
fn a_wrong_clock_neither_passes_old_data_as_new_nor_spares_an_idle_job() {
    let cluster = cluster!["--collector", "--toml", MAIL, "--toml", LIMITS];
    let unseen =
        cluster.sbatch("alice", "-w n1 --gres=gpu:1", "await go; gpusim load 600 --busy 95");
    let idle = cluster.sbatch("bob", "-w n2 --gres=gpu:1", "sleep 600");
    await_due(&cluster, &[&unseen, &idle], "warn");
    pass(&cluster, "--enforce");
    await_due(&cluster, &[&unseen, &idle], "cancel");
    let sampler = cluster.sampler_pid("n1").unwrap();
    cluster.sh("root", &format!("kill -STOP {sampler}; touch go"));
    let rows = enforce_with_skew(&cluster, "+200");
    cluster.sh("root", &format!("kill -CONT {sampler}"));
    assert_eq!(outcome(&rows, &unseen), "spare a node's data is not fresh");
    assert!(outcome(&rows, &idle).starts_with("cancel"), "{rows:#?}");

    // To a host that is behind, the data that is stored already seems to come from the future.
    let unseen =
        cluster.sbatch("bob", "-w n2 --gres=gpu:1", "await now; gpusim load 600 --busy 95");
    let behind = |action: &str| {
        wait_until(action, || {
            outcome(&enforce_with_skew(&cluster, "-20"), &unseen).starts_with(action)
        })
    };
    behind("warn");
    await_due(&cluster, &[&unseen], "cancel");
    let sampler = cluster.sampler_pid("n2").unwrap();
    cluster.sh("root", &format!("kill -STOP {sampler}; touch now"));
    behind("spare a node's data is not fresh");
    assert_eq!(cluster.squeue(&unseen, "State"), "RUNNING");
}

#[test]
fn an_exemption_works_however_it_is_written_and_a_wrong_one_stops_all_cancelling() {
    let exempt = "exempt.users = ['61002', 'nobody, Carol']\nexempt.accounts = ['Other']\nexempt.qos = ['high']";
    let cluster = cluster!["--dbd", "--toml", MAIL, "--toml", LIMITS, "--toml", exempt];
    cluster.sh(
        "root",
        "sacctmgr -i add account sub parent=other; sacctmgr -i add user alice account=sub",
    );
    wait_until("slurmctld to know the account", || {
        cluster
            .sh("root", "scontrol show assoc_mgr flags=assoc")
            .contains("Account=sub UserName=alice")
    });
    let on = |user, flags| cluster.sbatch(user, &format!("--gres=gpu:1 {flags}"), "sleep 600");
    let spared = [on("bob", ""), on("carol", ""), on("alice", "-A sub"), on("alice", "-q high")];
    let idle = on("alice", "-A physics");
    enforce_until(&cluster, &idle, "warn");
    await_due(&cluster, &[&idle], "cancel");
    assert!(!admin(&cluster, "doctor").stdout.contains("exemptions"));

    let limit = "[[reclaim.limit]]\npartition = 'mian'\ncancel_after = 'never'";
    for (right, wrong, words) in [
        ("Carol", "carl", "the user `carl`, which Slurm does not know (did you mean `carol`?)"),
        ("61002", "61999", "the user `61999`"),
        ("Other", "othr", "the account `othr`, which Slurm does not know (did you mean `other`?)"),
        ("'high'", "'hihg'", "the QOS `hihg`, which Slurm does not know (did you mean `high`?)"),
        ("['high']", &format!("['high']\n{limit}"), "(did you mean `main`?)"),
    ] {
        let sound = cluster.edit("etc/gpuacct.toml", right, wrong);
        let doctor = admin(&cluster, "doctor --json");
        assert!(doctor.status == Some(1) && doctor.stdout.contains(words), "{}", doctor.stdout);
        admin(&cluster, "reclaim").succeeds_saying(words);
        cluster.write("etc/gpuacct.toml", &sound);
    }
    let sound = cluster.edit("etc/gpuacct.toml", "nobody", "nobdy");
    admin(&cluster, "reclaim --enforce").fails(1, "no job was cancelled");
    assert_eq!(cluster.squeue(&idle, "State"), "RUNNING");

    cluster.write("etc/gpuacct.toml", &sound);
    let rows = enforce_until(&cluster, &idle, "cancel");
    for job in &spared {
        assert_eq!(
            (&*outcome(&rows, job), subjects(&cluster, job)),
            ("spare it is exempt", vec![])
        );
    }
    cluster.edit("etc/gpuacct.toml", "['sh',", "['/usr/sbin/sendmial',");
    assert_says(&admin(&cluster, "doctor").stdout, "there is no program `/usr/sbin/sendmial`");
}

#[test]
fn an_owner_gets_one_mail_for_each_event_and_its_command_can_be_pasted() {
    let mail = format!("{MAIL}\nidle_after = '4s'");
    let cluster = cluster!["--toml", &mail, "--toml", LIMITS];
    let [excused, idle] = [(); 2].map(|()| cluster.sbatch("alice", "--gres=gpu:1", "sleep 600"));
    await_due(&cluster, &[&excused, &idle], "warn");
    admin(&cluster, "notify --send --only idle").ok();
    let mail = cluster.read("work/mail");
    let command = mail.lines().find(|line| line.contains(&format!("update job={excused} ")));
    cluster.sh("alice", command.unwrap());

    await_due(&cluster, &[&idle], "cancel");
    cluster.run("root", "touch broken; gpuacct reclaim --enforce", &[]).fails(1, "1 action failed");
    cluster.sh(
        "root",
        "rm broken; for _ in 1 2; do gpuacct reclaim --enforce; gpuacct notify --send; done",
    );
    assert_eq!(subjects(&cluster, &idle), [WARNING, CANCELLATION]);
    assert_eq!(subjects(&cluster, &excused), [WARNING]);
    assert_eq!(history(&cluster, &excused), ["warned", "excused"]);
}

#[test]
fn nodes_are_listed_and_a_failing_card_is_marked_as_repaired() {
    let cluster = cluster!["--collector"];
    let job = cluster.sbatch(
        "alice",
        "-w n1 --gres=gpu:4",
        "gpusim fault 0 xid 79; gpusim load 3 --busy 90",
    );
    cluster.ended(&job);
    let rows = wait_for("a heartbeat", || {
        Some(admin(&cluster, "nodes --json").json()["rows"].clone())
            .filter(|it| !it[0]["version"].is_null())
    });
    assert_eq!(column(&rows, "node"), json!(["n1", "n2"]));
    assert_says(&admin(&cluster, "nodes").ok(), "Never reported: n2.");
    assert_eq!(
        (&rows[0]["version"], &rows[0]["gpus"]),
        (&json!(env!("CARGO_PKG_VERSION")), &json!(4))
    );

    assert_says(&cluster.gpuacct("fleet --json").ok(), &format!("in job {job}, Xid 79"));
    cluster.gpuacct("nodes --repaired n1:9").fails(1, "there is no card");
    cluster.run("alice", "gpuacct nodes --repaired n1:0", &[]).fails(1, "");
    cluster.gpuacct("nodes --repaired n1:0").succeeds_saying("n1 GPU 0 is marked as repaired");
    let fleet = cluster.gpuacct("fleet").ok();
    assert!(!fleet.contains("failing-card") && fleet.starts_with("a100: "), "{fleet}");

    let script = "sleep 2; gpusim fault 0 errors 5000 0 0 0; sleep 2";
    cluster.ended(&cluster.sbatch("alice", "-w n1 --gres=gpu:4", script));
    assert_says(&cluster.gpuacct("fleet").ok(), "failing-card");
}

#[test]
fn a_shard_of_a_card_with_the_least_work_is_spared() {
    let gres_conf = "Name=gpu File=@DEV@/nvidia0\nName=shard Count=4";
    let cluster = cluster![
        "--cards",
        "a100",
        "--gres",
        "gpu:1,shard:4",
        "--gres-conf",
        gres_conf,
        "--toml",
        MAIL,
        "--toml",
        LIMITS
    ];
    let shard = |script| cluster.sbatch("alice", "-w n1 --gres=shard:1", script);
    let shards = [shard("sleep 600"), shard("gpusim load 600 --busy 2")];
    shards.iter().for_each(|job| cluster.await_state(job, "RUNNING"));
    let whole = cluster.sbatch("bob", "-w n2 --gres=gpu:1", "sleep 600");
    enforce_until(&cluster, &whole, "cancel");
    for job in &shards {
        assert_eq!(
            (cluster.squeue(job, "State"), history(&cluster, job)),
            ("RUNNING".into(), vec![])
        );
    }
}

#[test]
fn stranded_and_drained_cards_are_not_free_and_findings_can_be_searched_for() {
    let cluster = cluster!["--dbd", "--toml", "[findings]\nmin_runtime = '1s'"];
    cluster.ended(&cluster.sbatch("alice", "-w n2 --gres=gpu:4", "gpusim load 2 --busy 90"));
    cluster.sh("root", "scontrol update node=n2 state=drain reason=test");
    let job = cluster.sbatch(
        "alice",
        "-w n1 --gres=gpu:1 -c $(sinfo -h -n n1 -o %c)",
        "gpusim load 6 --busy 90",
    );
    cluster.ended(&job);
    for command in [
        "jobs -a --finding stranded-gpus",
        "jobs -a -N n1 --finding any",
        "underused -a --cause stranded-gpus",
    ] {
        assert_eq!(
            cluster.gpuacct(&format!("{command} -S now-1hour -P -n -o job_id")).ok(),
            format!("{job}\n")
        );
    }
    assert_eq!(cluster.gpuacct("jobs -a -S now-1hour --finding never-used -P -n").ok(), "");
    assert_says(&cluster.gpuacct("jobs -a -S now-1hour -o +findings").ok(), "stranded-gpus");

    let nodes = || cluster.gpuacct("fleet -S now-1hour --json").json()["rows"].clone();
    let from_sinfo = admin(&cluster, "fleet -S now-1hour --json").json();
    assert!(number(&from_sinfo["rows"][1]["drained_percent"]) > 30.0, "{from_sinfo:#}");
    // They are not free, even if nobody is told off for it.
    cluster.edit("etc/gpuacct.toml", "[findings]", "[findings]\nexempt.users = ['alice']");
    admin(&cluster, "reconcile").ok();
    let nodes = nodes();
    let share = |node: usize, name: &str| number(&nodes[node][format!("{name}_percent")]);
    assert!((share(0, "stranded") / share(0, "allocated") - 3.0).abs() < 0.3, "{nodes:#}");
    assert!(share(0, "drained") == 0.0 && share(1, "drained") > 30.0, "{nodes:#}");
    let whole: f64 =
        ["allocated", "drained", "free", "unknown"].iter().map(|name| share(1, name)).sum();
    assert!((whole - 100.0).abs() < 0.1, "{nodes:#}");
}

#[test]
fn a_job_that_copies_or_is_on_another_card_is_spared_and_a_warm_t4_is_reclaimed() {
    let cards = "t4:1,t4:0,t4:2,t4:3,t4:4";
    let cluster = cluster![
        "--nodes",
        "1",
        "--prolog-flags",
        "Alloc",
        "--cards",
        cards,
        "--gres",
        "gpu:5",
        "--gres-conf",
        "Name=gpu File=@DEV@/nvidia[0-4]",
        "--toml",
        MAIL,
        "--toml",
        LIMITS,
    ];
    let loads = [
        // CUDA's first card has the minor 1.
        "--on 1 --busy 95",
        "--on 0 --pcie-mib 10000 --watts 5",
        "--on 4 --busy 95",
        "--on 3 --memory-mib 2000 --watts 6",
    ];
    let jobs = loads.map(|load| {
        let script = format!("touch began$SLURM_JOB_ID; gpusim load 900 {load}");
        let job = cluster.sbatch("alice", "--gres=gpu:1", &script);
        cluster.await_file(&format!("began{job}"));
        job
    });
    enforce_until(&cluster, &jobs[3], "cancel");
    for job in &jobs[..3] {
        assert_eq!(
            (history(&cluster, job), cluster.squeue(job, "State")),
            (vec![], "RUNNING".into())
        );
    }
}
