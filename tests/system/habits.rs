//! The short ways of asking that users bring from seff and sacct.

use gpuacct_units::period::Zone;
use serde_json::json;

use crate::support::records::{HOUR_S, Job, MARCH_S, Site};
use crate::support::*;

#[test]
fn wait_returns_the_final_figures_of_a_job_on_two_nodes_and_of_an_array() {
    let cluster = cluster!["--collector"];
    let wait = |job: &str, time: &str| {
        cluster.run("alice", &format!("gpuacct job {job} --wait={time} --json"), &[])
    };
    let job = cluster.sbatch("alice", "-N2 --gres=gpu:1", "await go; exit 3");
    cluster.measured(&job);
    let early = wait(&job, "1s");
    assert_says(&early.stdout, r#""state":"RUNNING""#);
    early.succeeds_saying("are not final yet");

    cluster.open_gate("go");
    let ended = wait(&job, "2m");
    assert_eq!(ended.stderr, "");
    let row = ended.json()["rows"][0].take();
    assert_eq!(json!([row["state"], row["exit_code"]]), json!(["FAILED", "3:0"]));
    assert_eq!(column(&row["gpus"], "node"), json!(["n1", "n2"]));
    assert_eq!(row["gpus"], cluster.ended(&job)["gpus"]);

    let array = cluster.sbatch("alice", "--array=1-3%1 --gres=gpu:1", "true");
    let tasks = wait(&array, "2m");
    assert_eq!(tasks.stderr, "");
    assert_eq!(column(&tasks.json()["rows"], "state"), json!(vec!["COMPLETED"; 3]));

    let without_gpus = cluster.sbatch("alice", "", "await never");
    wait(&without_gpus, "1h").fails(1, "Slurm lists no GPUs for it");
}

#[test]
fn slurm_is_asked_why_a_job_was_not_found() {
    let cluster = cluster!["--collector", "--dbd", "--conf", "MinJobAge=2"];
    let job = |user, ids: &str| cluster.run(user, &format!("gpuacct job {ids}"), &[]);
    let own = cluster.sbatch("alice", "--gres=gpu:1", "await never");
    let without_gpus = cluster.sbatch("alice", "", "true");
    let held = cluster.sbatch("alice", "--hold --gres=gpu:1", "true");
    cluster.measured(&own);
    job("bob", &own).fails(1, "it belongs to another user");
    job("alice", &held).fails(1, "it has not started yet");
    job("alice", "999 998").fails(1, "no such job either; check the id (the same goes for 998)");
    job("alice", "999 -M elsewhere").fails(1, "it may have had no GPUs");
    cluster.sh("alice", &format!("scancel {held}"));
    wait_until("the cancellation", || job("alice", &held).stderr.contains("ended before"));

    wait_until("slurmctld to forget", || {
        cluster.sh("root", "squeue -h -t all -o %i").trim() == own
    });
    job("alice", &held).fails(1, "it ended before it was given any nodes");
    job("alice", &without_gpus).fails(1, "Slurm lists no GPUs for it");
    job("alice", &format!("slurm-{own}.out slurm-{without_gpus}.out")).succeeds_saying("no GPUs");
}

#[test]
fn a_job_is_found_without_its_command_or_its_id() {
    let cluster = cluster!["--collector", "--dbd", "--toml", "coordinators.carol = ['physics']"];
    let ids = |user, words: &str| cluster.sh(user, &format!("gpuacct {words} -n -P -o job_id"));
    cluster.run("alice", "gpuacct job", &[]).fails(1, "no GPU job of yours");
    let own = "gpuacct job --wait=1s; until gpuacct job -nPo job_id >own; do sleep 0.2; done";
    let first = cluster.sbatch(
        "alice",
        "-A physics --gres=gpu:1",
        &format!("await go; {own}; await never"),
    );
    cluster.measured(&first);
    let started_s = number(&cluster.measured(&first)["start"]);
    wait_until("the next second", || {
        std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64() > started_s + 1.0
    });
    let array = cluster.sbatch("alice", "-A physics --array=1-3 --gres=gpu:1", "true");
    let bobs = cluster.sbatch("bob", "-A physics --gres=gpu:2", "await never");
    cluster.ended_runs(&array, 3);
    cluster.measured(&bobs);

    cluster.open_gate("go");
    wait_until("the job's own id", || cluster.read("work/own") == format!("{first}\n"));
    assert_says(&cluster.sh("alice", "gpuacct job"), &format!("Array {array} "));
    assert_eq!(ids("alice", &first), format!("{first}\n"));
    assert_eq!(ids("alice", &format!("slurm-{array}_2.out")), format!("{array}_2\n"));
    assert_eq!(ids("alice", &format!("'{array}_[1,3]'")), format!("{array}_1\n{array}_3\n"));
    assert_eq!(ids("alice", "jobs slurm-*.out").lines().count(), 4, "bob's job is private");
    assert_eq!(ids("alice", "jobs -a --last 9").lines().count(), 4);
    assert_eq!(ids("root", &format!("top {first}")), format!("{first}\n"));
    assert_eq!(cluster.sh("bob", "gpuacct jobs -nPo gpu_count,gpu_type"), "2|a100\n");
    cluster.run("alice", "gpuacct 12x", &[]).fails(2, "a job id looks like");

    let users = |user, flags| {
        cluster.sh(user, &format!("gpuacct report -A physics {flags} --sort user -nPo user"))
    };
    assert_eq!(users("carol", ""), "alice\nbob\n");
    assert_eq!([users("carol", "-u bob"), users("bob", "")], ["bob\n"; 2]);
}

#[test]
fn runs_are_compared_by_their_work_and_no_field_is_left_empty() {
    let cluster =
        cluster!["--toml", "[billing]\ncurrency = 'EUR'\n[[billing.rate]]\nper_gpu_hour = 2"];
    for (name, gpus, tokens) in [("small", 1, 600_000), ("large", 2, 900_000)] {
        let script = format!(
            "gpusim load 5 --busy 90; gpuacct progress {tokens} tokens; gpuacct progress 1 epochs"
        );
        cluster.sbatch("alice", &format!("-J {name} --gres=gpu:{gpus}"), &script);
    }
    let [small, large] = ["1", "2"].map(|job| cluster.ended(job));
    let table = cluster.sh("alice", "gpuacct compare 1 2");
    let rate = |run: &serde_json::Value| number(&run["progress"][1]["per_second"]);
    let change = 100.0 * (rate(&large) / rate(&small) - 1.0);
    for part in
        [&format!(" tokens/s ({change:+.1}%)"), "Work per kWh", "Power limit", "2 (+100.0%)"]
    {
        assert_says(&table, part);
    }
    let csv = cluster.sh("alice", "gpuacct compare slurm-*.out --csv");
    assert_says(&csv, "\n2,large,COMPLETED,2,a100,500,tokens,");
    cluster.run("alice", "gpuacct compare 1", &[]).fails(2, "name two or more");
    cluster.run("alice", "gpuacct compare 1 9", &[]).fails(1, "job 9 was not found");

    let fields = "work_per_second,work_per_kwh,work_unit,sm_activity_percent,power_limit_watts";
    let listed = cluster.gpuacct(&format!("jobs 2 --json -o {fields}")).json();
    for field in fields.split(',') {
        assert_eq!(listed["rows"][0][field], large[field], "{field}");
    }
    assert_near(&large["work_per_second"], rate(&large), 0.001);
    let lists = cluster.gpuacct("job 1 -nPo progress,gpus").ok();
    assert!(lists.starts_with("1 epochs,600000 tokens|n"), "{lists}");
}

fn history() -> Site {
    let named = |name: &'static str| move |job: &mut Job| job.facts.name = Some(name.into());
    Site::new(&[
        Job::new(1, "alice", "physics", -100, 10).with(named("sweep_1")),
        Job::new(2, "carol", "bio", -50, 4).with(named("sweepx1")),
        Job::new(3, "alice", "physics", 0, 5)
            .with(|job| (job.gpus, job.busy_percent) = (3, Some(0))),
        Job::new(4, "bob", "physics", 10, 2).with(named("50%")),
        Job::new(5, "bob", "physics", 10, 1)
            .with(|job| (job.gpu_type, job.busy_percent) = ("t4", None)),
    ])
}

#[test]
fn jobs_are_chosen_by_month_pattern_recency_and_rank() {
    let site = history();
    for (flags, ids) in [
        ("--month 2026-02", "1 2"),
        ("-S 2026-03", "3 4 5"),
        ("--last 1", "5"),
        ("--last 3", "3 4 5"),
        ("--last 9 -E 2026-03", "1 2"),
        ("--last 1 --finding any", "3"),
        ("--last 4 --sort gpu_hours --limit 2", "3 2"),
        ("--last 9 --name 'SW*'", "1 2"),
        ("--last 9 --name 'sweep_?,*%'", "1 4"),
        ("-S 2026-02 --limit 2", "1 2"),
        ("-S 2026-02 --sort -findings --limit 1", "3"),
        ("slurm-2.out 4", "2 4"),
    ] {
        let listed = site.sh(&format!("gpuacct jobs -a {flags} -n -o job_id")).ok();
        assert_eq!(listed.trim().replace('\n', " "), ids, "{flags}");
    }
    assert_eq!(site.sh("gpuacct jobs 3 5 -nPo gpu_count,gpu_type").ok(), "3|a100\n1|t4\n");
    for command in ["job 3", "jobs 3", "underused -j 3"] {
        let csv = site.sh(&format!("gpuacct {command} --csv")).ok();
        assert!(!csv.contains("gpu_count") && !csv.contains("work_unit"), "{csv}");
        assert_eq!(site.sh(&format!("gpuacct {command} --json")).json()["rows"][0]["gpu_count"], 3);
        let findings = site.sh(&format!("gpuacct {command} -nPo findings")).ok();
        assert_says(&findings, "never-used");
    }
    assert_eq!(site.sh("gpuacct underused -a --month 2026-03 -nPo causes").ok(), "never-used\n");
    site.sh("gpuacct jobs 3 -o +cost").succeeds_saying("`cost` is empty: the config has no");
    site.sh("gpuacct jobs -o +nope").fails(2, "there is no field `nope`");
    assert_says(&site.sh("gpuacct jobs -a -S 2026-03-01T01:00").ok(), "1 job ran partly outside");
}

#[test]
fn the_largest_jobs_are_found_across_pages_and_batches_of_sorting() {
    let site = Site::new(&[]);
    let row = |id: i64| {
        let start_s = MARCH_S + id;
        format!("{id}|lab|al|COMPLETED|{start_s}|{}|gres/gpu=1\n", start_s + 1 + id * 7 % 12_001)
    };
    let rows = String::from_iter((1..=12_000).map(row));
    std::fs::write(
        site.path("dump"),
        format!("JobID|Cluster|User|State|Start|End|AllocTRES\n{rows}"),
    )
    .unwrap();
    site.sh("gpuacct import dump").ok();
    let top = site.sh("gpuacct jobs -a -S 2026-03 --sort gpu_seconds --limit 3 --json").json();
    assert_eq!(column(&top["rows"], "gpu_seconds"), json!([12_001.0, 12_000.0, 11_999.0]));
    assert_eq!(top["total"]["jobs"], 12_000);
}

#[test]
fn a_silent_node_does_not_lower_the_count_of_gpus() {
    let mut records = Job::new(1, "alice", "physics", 0, 1).records();
    let Some(gpuacct_record::Record::Job(facts)) = records.last_mut() else { panic!("no facts") };
    facts.source = gpuacct_record::FactsSource::Squeue;
    facts.node_list = Some("n[1-2]".into());
    facts.gpus[0].amount.parts = 2;
    let site = Site::new(&[]);
    site.ingest(&records);
    assert_says(&site.sh("gpuacct 1").ok(), "2 x a100 (reported: 1 x a100), 2.00 GPU-hours");
    assert_eq!(site.sh("gpuacct 1 -nPo gpu_count; gpuacct jobs 1 -nPo gpu_count").ok(), "2\n2\n");
    site.sh("gpuacct 1 --wait 0").succeeds_saying("are not final yet");
}

#[test]
fn a_report_is_cut_to_a_limit_and_set_against_the_month_before() {
    let site = history();
    site.configure("timezone = 'UTC'\n[[billing.rate]]\nper_gpu_hour = 2");
    let report = |flags: &str| site.sh(&format!("gpuacct report -a {flags}"));
    let fields = "user,gpu_hours,previous_gpu_hours,gpu_time_change_percent,previous_cost";
    assert_eq!(
        report(&format!("--month 2026-03 --change -nPo {fields}")).ok(),
        "alice|15|10|50|20.00\nbob|3|0||0.00\ncarol|0|4|-100|8.00\n"
    );
    let table = report("--month 2026-03 --change --limit 1").ok();
    for part in ["+28.6%", "from 2026-02-01 00:00:00 to 2026-03-01", "1 of 3 rows"] {
        assert_says(&table, part);
    }
    assert_eq!(
        report("--month 2026-02 --change -nPo previous_gpu_hours,user").ok(),
        "|alice\n|carol\n"
    );
    assert_eq!(
        report("-S 2026-02 --by month,user --limit 1 -nPo month,user").ok(),
        "2026-02|alice\n2026-03|alice\n"
    );
    report("--by month --change").fails(2, "leave the key of time out");
    report("--month 2026-03 -S 2026-01").fails(2, "cannot be used with");
}

#[test]
fn help_gives_each_commands_own_defaults() {
    let site = Site::new(&[]);
    for (command, start) in [
        ("jobs", "midnight"),
        ("fleet", "30 days"),
        ("dashboard", "30 days"),
        ("reconcile", "a week"),
    ] {
        let help = site.sh(&format!("gpuacct {command} --help | tr -s ' \n' ' '")).ok();
        assert_says(&help, &format!("now-1month [default: {start}"));
        assert_eq!(help.contains("[default: you"), command == "jobs");
    }
}

#[test]
fn users_opt_out_of_the_digest() {
    let now_s = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64;
    let today = Zone::UTC.local((now_s - HOUR_S) * 1000);
    let days_ago = i64::from(today.weekday().number_days_from_monday()) + 5;
    let start_h = (today.unix_timestamp() - MARCH_S) / HOUR_S - 24 * days_ago;
    let site = Site::new(&[]);
    let me = site.sh("id -un").ok().trim().to_owned();
    let job =
        |id, user| Job::new(id, user, "physics", start_h, 1).with(|job| job.busy_percent = None);
    site.add(&[job(1, "listed"), job(2, "other"), job(3, &me)]);
    site.configure("timezone = 'UTC'\n[notify]\nadmins = ['ops']\nno_digest = ['listed']\nno_digest_dir = 'out'");
    site.sh("gpuacct notify").fails(1, "no digest is sent until out can be read");
    let mail = site.sh("mkdir out; touch out/other; gpuacct notify").ok();
    let to = Vec::from_iter(mail.lines().filter(|line| line.starts_with("To: ")));
    assert_eq!(to, ["To: other", "To: ops"], "only a file's owner counts");
    assert_says(&mail, "run:\n    touch out/$USER\n");
    assert_says(&mail, "Efficiency was not measured.");
}
