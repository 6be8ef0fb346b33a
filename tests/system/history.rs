//! `gpuacct import` and `reconcile`.
//!
//! The real dumps are other people's and are not in this repository. They are test data of
//! NordicHPC/sonar, facebookresearch/gcm and mila-iqia/SARC, in `GPUACCT_TEST_DATA`.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::records::{Job, MARCH_S, Site};
use crate::support::*;

fn totals(site: &Site) -> (Value, Value) {
    let total = site.sh("gpuacct report -a -S 2000-01-01 --json").json()["total"].take();
    (total["jobs"].clone(), total["gpu_seconds"].clone())
}

/// Imports a dump, and then its gzipped copy, which must add nothing. No activity becomes known.
fn assert_imports(path: &Path, flags: &str, jobs: u64, gpu_seconds: f64) {
    let (site, name) = (Site::new(&[]), path.display());
    site.sh(&format!("gpuacct import {} {flags}", path.display())).ok();
    assert_eq!(totals(&site), (json!(jobs), json!(gpu_seconds)), "{name}");
    let again = site.sh(&format!("gzip <{} | gpuacct import - {flags}", path.display())).ok();
    assert!(again.starts_with("0 runs added, 0 updated"), "{name}: {again}");
    let total = &site.sh("gpuacct report -a -S 2000-01-01 --json").json()["total"];
    assert!(total["gpu_util_percent"].is_null() && total["idle_gpu_seconds"].is_null(), "{total}");
}

/// These have the shapes of the real dumps.
#[test]
fn made_up_dumps_import_to_their_known_values() {
    let without_header = "\
        1|al|COMPLETED|2026-03-01T10:00:00|2026-03-01T10:10:00|cpu=4,gres/gpu=2|fit\n\
        1.batch||COMPLETED|2026-03-01T10:00:00|2026-03-01T10:10:00|cpu=4,gres/gpu=2|batch\n\
        2|al|FAILED|2026-03-01T10:00:00|2026-03-01T11:00:00|cpu=4|no-gpu\n";
    let fields = "--fields JobID,User,State,Start,End,AllocTRES,JobName";
    // A job that stands twice, with a line break in its name, and a step whose job is missing.
    let broken =
        "3|#two\nlines|#al|#COMPLETED|#2026-03-01T10:00:00|#2026-03-01T10:01:00|#gres/gpu=8\n";
    let step = "4.0|#python|#|#COMPLETED|#2026-03-01T10:00:00|#2026-03-01T10:01:00|#gres/gpu=64\n";
    let with_breaks =
        format!("JobID|#JobName|#User|#State|#Start|#End|#AllocTRES\n{step}{broken}{broken}");
    let as_json = |state: Value, end_s: i64| {
        let job = json!({
            "job_id": 5, "user": "al", "state": {"current": state},
            "time": {"start": MARCH_S, "end": end_s, "elapsed": 100},
            "tres": {"allocated": [{"type": "gres", "name": "gpu", "count": 3}]},
        });
        json!({"meta": {}, "jobs": [job]}).to_string()
    };
    let dir = scratch_dir();
    for (name, dump, flags, gpu_seconds) in [
        ("without-header", without_header.into(), fields, 1200.0),
        ("with-breaks", with_breaks, "", 480.0),
        ("older.json", as_json(json!("COMPLETED"), MARCH_S + 100), "", 300.0),
        ("running.json", as_json(json!(["RUNNING"]), 0), "", 300.0),
    ] {
        std::fs::write(dir.path().join(name), dump).unwrap();
        assert_imports(&dir.path().join(name), flags, 1, gpu_seconds);
    }
}

#[test]
fn real_dumps_import_to_their_known_values() {
    let sonar = "--fields JobID,JobIDRaw,User,Account,State,Start,End,AveCPU,AveDiskRead,AveDiskWrite,AveRSS,AveVMSize,\
        ElapsedRaw,ExitCode,Layout,MaxRSS,MaxVMSize,MinCPU,ReqCPUS,ReqMem,ReqNodes,Reservation,Submit,Suspended,\
        SystemCPU,TimelimitRaw,UserCPU,NodeList,Partition,AllocTRES,Priority,JobName";
    for (name, flags, jobs, gpu_seconds) in [
        ("sonar-sacct-2024-11.psv", sonar, 16, 3007.0),
        // One job stands in it three times, and the 2,048 GPUs are a step's.
        ("gcm-sacct-multiline.txt", "", 2, 1024.0 * 79_396.0 + 256.0 * 87_356.0),
        ("sarc-sacct-21.08.8.json", "", 1, 86_301.0),
        // It was running when the dump was taken.
        ("sarc-sacct-23.11.5.json", "", 1, 2.0 * 102_228_976.0),
    ] {
        assert_imports(&need!(outside_file(name)), flags, jobs, gpu_seconds);
    }
}

const HEADER: &str = "JobID|Cluster|User|State|Start|End|AllocTRES|NodeList|AdminComment";

fn import(site: &Site, rows: &[String], flags: &str) -> Ran {
    std::fs::write(site.path("dump"), format!("{HEADER}\n{}\n", rows.join("\n"))).unwrap();
    site.sh(&format!("gpuacct import dump {flags}"))
}

#[test]
fn an_import_fills_in_slurms_word_and_never_overwrites_a_measurement() {
    let site =
        Site::new(&[Job::new(1, "alice", "physics", 0, 1).with(|job| job.facts.state = None)]);
    let json = r#"{"nodes":{"n1":{"gpu_utilization":{"0":10},"gpu_used_memory":{"0":4096}}}}"#;
    let summary = site.sh(&format!("echo '{json}' | gzip | base64 -w0")).ok();
    let row = |id, gpus| {
        format!(
            "{id}|lab|alice|TIMEOUT|{MARCH_S}|{}|gres/gpu={gpus}|n1|JS1:{summary}",
            MARCH_S + 3600
        )
    };
    assert_eq!(
        import(&site, &[row(1, 1), row(2, 2)], "").ok(),
        "1 run added, 1 updated, 0 unchanged\n"
    );

    let rows = &site.sh("gpuacct job 1 2 --json").json()["rows"];
    assert_eq!(column(rows, "state"), json!(["TIMEOUT", "TIMEOUT"]));
    assert_eq!(column(rows, "gpu_util_percent"), json!([50.0, 10.0]));
    assert_eq!(column(rows, "coverage_percent"), json!([100.0, 50.0]));
    assert_eq!(column(rows, "energy_joules"), json!([360e3, null]));
    assert_eq!(column(rows, "peak_memory_bytes"), json!([1 << 30, 4096]));
    site.sh("gpuacct db check").ok();
}

#[test]
fn bad_rows_are_listed_while_the_rest_go_in_and_a_wrong_zone_doubles_nothing() {
    let site = Site::new(&[]);
    let row = |id: &str, end: &str| {
        format!("{id}|lab|bob|COMPLETED|2026-03-01T10:00:00|{end}|gres/gpu=1|n1|")
    };
    let rows = [
        row("1", "2026-03-01T11:00:00"),
        row("2", "soon"),
        row("3", "2026-03-01T09:00:00"),
        row("4+1", "2026-03-01T10:30:00"),
    ];
    let ran = import(&site, &rows, "");
    assert_says(&ran.stderr, "line 3: End `soon` is not a time");
    assert_says(&ran.stderr, "line 4: it ends before it starts");
    ran.fails(1, "2 bad rows left out");
    import(&site, &rows[..1], "--timezone Europe/Oslo").fails(1, "stored 1 h apart");
    assert_eq!(totals(&site), (json!(2), json!(5400.0)));

    site.sh("echo notes | gpuacct --db new.db import -; test ! -e new.db")
        .succeeds_saying("no header of sacct's");
    site.sh("gpuacct import /dev/zero").fails(1, "over 64 MiB long");
}

#[test]
fn array_tasks_without_raw_ids_are_neither_merged_nor_doubled() {
    let site = Site::new(&[]);
    let rows = [0, 1].map(|task| {
        format!("7_{task}|lab|alice|COMPLETED|{MARCH_S}|{}|gres/gpu=1|n1|", MARCH_S + 3600)
    });
    import(&site, &rows, "").ok();
    let measured = Job::new(8, "alice", "physics", 0, 1)
        .with(|job| job.facts.array = Some(gpuacct_record::Member { leader_id: 7, index: 0 }));
    site.add(&[measured]);
    import(&site, &rows, "").ok();
    assert_eq!(
        site.sh("gpuacct jobs -j 7 -P -n -o job_id,job_id_raw,gpu_util_percent --sort job_id").ok(),
        "7_0|8|50\n7_1||\n"
    );
}

#[test]
fn after_reconcile_gpu_seconds_equal_sacct_and_sreport() {
    let cluster = cluster!["--dbd", "--collector", "--toml", "admins = ['carol']"];
    let plugstack = cluster.edit("etc/plugstack.conf", "optional", "# optional");
    cluster.sh("bob", "srun -N2 --gres=gpu:1 sleep 2");
    cluster.await_state("1", "COMPLETED");
    cluster.write("etc/plugstack.conf", &plugstack);

    let awkward = "a|b\nc";
    cluster
        .run(
            "alice",
            "sbatch --gres=gpu:1 -q high -J \"$1\" --wrap 'gpusim load 2 --busy 50'",
            &[awkward],
        )
        .ok();
    let requeued = cluster.sbatch(
        "alice",
        "--gres=gpu:1 --requeue",
        "sleep 2; touch ran; [ -n \"$SLURM_RESTART_COUNT\" ] || await never",
    );
    let suspended = cluster.sbatch("bob", "--gres=gpu:1", "touch waits; await go");
    cluster.sbatch("alice", "--gpus=1 --array=1-3", "sleep $SLURM_ARRAY_TASK_ID; exit 1");
    cluster.sbatch("bob", "", "sleep 1");
    let held = cluster.sbatch("bob", "--gres=gpu:1 --hold", "true");
    cluster.await_file("ran");
    cluster.await_file("waits");
    cluster.sh(
        "root",
        &format!("scancel {held}; scontrol suspend {suspended}; scontrol requeue {requeued}"),
    );
    cluster.await_state(&requeued, "PENDING");
    cluster.sh("root", &format!("scontrol update job={requeued} StartTime=now+2"));
    cluster.ended_runs(&requeued, 2);
    cluster.open_gate("go");
    cluster.sh("root", &format!("scontrol resume {suspended}"));
    cluster.sh("bob", "srun --gres=gpu:1 sleep 1 : --gres=gpu:2 sleep 1");

    let sacct = |format: &str| {
        cluster.sh("root", &format!("sacct -a -X -D -n -P -S now-1hour -o {format}"))
    };
    wait_until("slurmdbd", || {
        let ends = sacct("End,AllocTRES");
        ends.lines().filter(|line| line.contains("gres/gpu")).count() >= 10
            && !ends.contains("Unknown")
    });
    let mut slurms: Vec<(String, u64)> = Vec::new();
    for line in
        sacct("JobID,State,ElapsedRaw,AllocTRES").lines().filter(|line| line.contains("gres/gpu"))
    {
        let [id, state, elapsed_s, allocated] = line.split('|').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let gpus: u64 = gpuacct_slurm::tres::value(allocated, "gres/gpu").unwrap().parse().unwrap();
        slurms.push((format!("{id}|{state}"), elapsed_s.parse::<u64>().unwrap() * gpus));
    }
    let expected: std::collections::BTreeSet<_> =
        slurms.iter().map(|(run, seconds)| format!("{run}|{seconds}")).collect();
    assert_eq!(expected.len(), 10);

    cluster.run("alice", "gpuacct reconcile", &[]).fails(1, "this needs an admin");
    assert_says(
        &cluster.sh("carol", "gpuacct reconcile --dry-run -P"),
        "lab|1|run||no node reported it",
    );
    assert_says(&cluster.sh("carol", "gpuacct reconcile -P"), "lab|1|run||no node reported it");
    let ours =
        cluster.sh("carol", "gpuacct jobs -a -S now-1hour -P -n -o job_id,state,gpu_seconds");
    assert_eq!(ours.lines().count(), expected.len());
    assert_eq!(ours.lines().map(String::from).collect::<std::collections::BTreeSet<_>>(), expected);
    cluster
        .run("carol", "gpuacct reconcile", &[])
        .succeeds_saying("0 differences; 0 runs added, 0 updated");
    assert_eq!(
        (&cluster.ended("2")["name"], &cluster.ended("2")["qos"]),
        (&json!(awkward), &json!("high"))
    );

    // sacct's own dumps add nothing to that.
    let fixed_width = "-o JobID,Account,Start,End,ElapsedRaw,State,AllocTRES%90";
    for dump in [
        fixed_width,
        "-P -o ALL",
        "-p -o JobName,End,AllocTRES,Start,JobID,ElapsedRaw,State",
        "--json",
    ] {
        let added =
            cluster.sh("root", &format!("sacct -a -D -S now-1hour {dump} | gpuacct import -"));
        assert!(added.starts_with("0 runs added"), "{dump}: {added}");
    }
    assert_eq!(
        cluster.sh("carol", "gpuacct jobs -a -S now-1hour -P -n -o job_id,state,gpu_seconds"),
        ours
    );

    // slurmdbd and sreport know only hours that are over, so both are told that this one is.
    let hours = "$(date -d '-1 hour' +%FT%H:00:00) $(date -d '+2 hours' +%FT%H:00:00)";
    let later = with_clock("+3h");
    let sreport = cluster.sh("root", &format!(
        "set -- {hours}; sacctmgr -i rollup $1 $2 >/dev/null
         {later} sreport -n -P -t seconds -T gres/gpu cluster AccountUtilizationByUser start=$1 end=$2 format=Used | head -1"
    ));
    // Unlike sacct's Elapsed, it takes suspended time off for CPUs only.
    let suspended_s = number(&cluster.ended(&suspended)["suspended_seconds"]) as u64;
    assert_eq!(
        sreport.trim(),
        (slurms.iter().map(|(_, seconds)| seconds).sum::<u64>() + suspended_s).to_string()
    );
}

#[test]
fn a_dump_from_pandas_is_billed_and_what_it_lacks_is_said() {
    let site = Site::new(&[]);
    let dump = ",JobID,Cluster,User,Start,Elapsed,AllocTRES,Restarts\n\
        0,44.0,lab,kim lo,2026-03-05 06:00:00,0 days 00:10:00,\"cpu=2,gres/gpu=3\",2.0\n";
    std::fs::write(site.path("dump.csv"), dump).unwrap();
    let ran = site.sh("gpuacct import dump.csv");
    assert_says(&ran.stderr, "no account for 1 run");
    ran.succeeds_saying("lacks 2 earlier attempts");
    assert_eq!(
        site.sh("gpuacct jobs -j 44 -P -n -o user,state,gpu_seconds").ok(),
        "kim lo||1800\n"
    );
    site.sh(r#"echo '{"jobs": [], "errors": [{"error": "timed out"}]}' | gpuacct import -"#)
        .fails(1, "jobs may be missing: `timed out`");
}

#[test]
fn a_runaway_job_is_pointed_out_and_a_dump_made_after_its_fix_corrects_it() {
    let site = Site::new(&[]);
    let import = |ending: &str| {
        site.sh(&format!(
            "echo '6|lab|geo|2025-02-03T04:05:06|1-00:00:00|gres/gpu=1|{ending}' | \
             gpuacct import - --fields job,clus,acc,start,time,alloct,state,end,elapsedr"
        ))
    };
    import("RUNNING|Unknown|9000000").succeeds_saying("1 likely runaway job");
    assert_eq!(totals(&site).1, json!(9e6));
    import("COMPLETED|2025-02-03T04:05:06|0").ok();
    assert_eq!(totals(&site).1, json!(0.0));
}
