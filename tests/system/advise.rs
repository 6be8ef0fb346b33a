//! `gpuacct advise`, and the line that sbatch prints through the shipped `cli_filter.lua`.

use std::fs;

use gpuacct_record::{Member, Record};
use serde_json::{Value, json};

use crate::support::records::{HOUR_S, Job, MARCH_S, Site};
use crate::support::*;

const PRICES: &str = "[billing]\ncurrency = 'EUR'\nbudgets = 'awards.csv'\n\
    [[billing.rate]]\ngpu_type = 'a100'\nper_gpu_hour = 2\n\
    [[billing.factor]]\nqos = 'high'\nfactor = 3\n";
const AWARDS: &str = "account,from,until,amount\nphysics,2020-01-01,2099-12-31,100\n";

/// A run of root's that ended yesterday. It had 20 hours and two GPUs, and used one of each.
fn wasteful(job_id: u32, name: &str, change: impl FnOnce(&mut Job)) -> Vec<Record> {
    let now_s = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64;
    let job = Job::new(job_id, "root", "physics", (now_s - MARCH_S) / HOUR_S - 24, 1).with(|job| {
        job.gpus = 2;
        job.facts.uid = Some(rustix::process::getuid().as_raw());
        job.facts.name = Some(name.into());
        job.facts.time_limit_s = Some(20 * 3600);
    });
    let mut records = job.with(change).records();
    let Record::Segment(segment) = &mut records[0] else { panic!("no segment") };
    segment.gpus[1].metrics.busy_ms = Some(0);
    records
}

fn row(ran: Ran) -> Value {
    serde_json::from_str::<Value>(&ran.stdout).expect(&ran.stderr)["rows"][0].clone()
}

#[test]
fn without_slurm_a_script_is_priced_as_written_and_advised_from_its_runs() {
    let site = Site::new(&[]);
    site.configure(PRICES);
    fs::write(site.path("awards.csv"), AWARDS).unwrap();
    let script = "#!/bin/sh\n#SBATCH -J train -A physics -q normal\n#SBATCH --gres=gpu:a100:2 --mem=4G -c 2 -t 20:00:00\n";
    fs::write(site.path("job.sh"), script).unwrap();
    let advise = |options: &str| site.sh(&format!("gpuacct advise job.sh {options} --json"));
    let first = row(advise(""));
    for (field, value) in
        [("max_cost", json!("80.00")), ("budget_left", json!("100.00")), ("sbatch", json!([]))]
    {
        assert_eq!(first[field], value, "{first}");
    }

    let task = |index| move |job: &mut Job| job.facts.array = Some(Member { leader_id: 1, index });
    site.ingest(&[wasteful(1, "train", task(0)), wasteful(2, "train", task(1))].concat());
    site.ingest(&wasteful(3, "train", |job| job.facts.state = Some("FAILED".into())));
    site.ingest(&wasteful(4, "Train", |_| {}));
    site.ingest(&wasteful(5, "train", |job| job.facts.uid = Some(61_001)));
    let later = row(advise("--array=1-2"));
    let lines = json!(["#SBATCH --gres=gpu:a100:1", "#SBATCH --time=01:30:00"]);
    assert_eq!(
        [&later["runs_seen"], &later["runs_completed"], &later["sbatch"]],
        [&json!(3), &json!(2), &lines]
    );
    assert_eq!(
        [&later["max_cost"], &later["budget_left"], &later["could_overdraw"]],
        [&json!("160.00"), &json!("80.00"), &json!(true)]
    );
    assert_says(&site.sh("gpuacct advise job.sh").ok(), "\n#SBATCH --time=01:30:00\n");
    assert_says(
        &site.sh("gpuacct job 1").ok(),
        "\n#SBATCH --gres=gpu:a100:1\n#SBATCH --time=01:30:00\n",
    );

    for (options, why) in [
        ("--gres=gpu:h100:1", "no rate covers"),
        ("--time=0", "no time limit"),
        ("--gres=none", "no GPU"),
        ("--gpus=many", "--gpus=many is not understood"),
        ("--exclusive", "whole nodes"),
    ] {
        let unknown = row(advise(options));
        assert_eq!(unknown["max_cost"], Value::Null, "{options}");
        assert_says(unknown["why_no_cost"].as_str().unwrap(), why);
    }
    advise("--gpsu=2").fails(1, "does not know the option `--gpsu=2`");
    advise("data.txt").fails(2, "no option of sbatch");
}

#[test]
fn slurm_gives_the_defaults_and_sbatch_warns_only_on_a_terminal() {
    let gres = "Name=gpu Type=a100 File=@DEV@/nvidia[0-3]";
    let cluster = cluster![
        "--dbd",
        "--collector",
        "--gres",
        "gpu:a100:4",
        "--gres-conf",
        gres,
        "--toml",
        PRICES
    ];
    cluster.write("etc/awards.csv", AWARDS);
    cluster.write("work/job.sh", "#!/bin/sh\n#SBATCH --gres=gpu:2\n");
    cluster.sh(
        "root",
        "scontrol update partition=main defaulttime=30; sacctmgr -i modify user alice set defaultqos=high",
    );
    let advise = |options: &str| {
        cluster.run("alice", &format!("gpuacct advise job.sh --json {options}"), &[])
    };
    let cost = |options| row(advise(options))["max_cost"].clone();
    assert_eq!(row(advise(""))["budget_left"], json!("100.00"));
    assert_eq!(cost(""), json!("6.00"));
    assert_eq!(cost("-q normal -t 60 --exclusive -a 1-3"), json!("24.00"));
    assert_eq!(cost("-q normal : --gpus-per-task=1 -n 3"), json!("5.00"));
    advise("-p nonesuch").fails(1, "sbatch would refuse it");
    assert_eq!(cluster.sh("root", "squeue -h -t all"), "");

    let name = "a'; touch hacked; $(touch hacked) `touch hacked`";
    cluster.write("work/name", name);
    cluster.stop_collector("TERM");
    let mut store = gpuacct_store::Store::open_for_writing(
        &cluster.path("data/gpuacct.db"),
        gpuacct_store::Access::Everyone,
    )
    .unwrap();
    store.ingest(&wasteful(900, name, |job| job.facts.uid = Some(61_001))).unwrap();
    store.close().unwrap();
    cluster.sh("root", "chown -R gpuacct ../data");
    Ran::of(&mut cluster.script("start-collector")).ok();
    fs::copy(repository().join("packaging/cli_filter.lua"), cluster.path("etc/cli_filter.lua"))
        .unwrap();
    cluster.sh("root", "echo CliFilterPlugins=lua >>../etc/slurm.conf");
    cluster.write("work/submit", "exec sbatch --hold -J \"$(cat name)\" job.sh\n");
    let on_terminal = |before: &str| {
        cluster.sh("alice", &format!("script -qec '{before} sh submit' /dev/null </dev/null"))
    };
    // A busy machine can miss the filter's deadline.
    let said =
        wait_for("the line", || Some(on_terminal("")).filter(|said| said.contains("gpuacct:")));
    assert_says(&said, "your last run of a'; touch hacked;");
    assert_says(&said, "wasted 50% of the GPU time (unused-gpus)");
    assert!(!cluster.path("work/hacked").exists());

    let assert_silent = |said: String| {
        assert!(said.starts_with("Submitted") && said.lines().count() == 1, "{said}")
    };
    assert_silent(cluster.sh("alice", "sh submit 2>&1"));
    assert_silent(on_terminal("SLURM_JOB_ID=1"));
    assert_silent(on_terminal("PATH=/usr/bin:/bin"));
    cluster.sh("root", "kill -STOP $(cat ../run/collector.pid)");
    assert_silent(on_terminal(""));
}
