//! `gpuacct job --tensorboard`, on event files that tensorboardX wrote.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use gpuacct_record::{Member, Point, Record, Timeline};
use serde_json::{Value, json};

use crate::support::browser::Browser;
use crate::support::records::{HOUR_S, Job, MARCH_S, Site};
use crate::support::*;

fn python() -> Result<String, String> {
    std::env::var("GPUACCT_PYTHON")
        .map_err(|_| "it needs GPUACCT_PYTHON, a Python with tensorboardX; run scripts/test".into())
}

/// It runs for the first hour of March, uses 0.1 kWh, and costs 3.60 EUR.
fn job(id: u32) -> Job {
    Job::new(id, "alice", "physics", 0, 1)
}

/// A file with two steps a second. It starts `start_s` seconds into March.
fn log(path: &str, start_s: i64, seconds: i64, mut more: Value) -> Value {
    more["path"] = path.into();
    more["start_s"] = (MARCH_S + start_s).into();
    more["seconds"] = seconds.into();
    more
}

fn site(jobs: &[Job], logs: &[Value]) -> Result<Site, String> {
    let site = Site::new(jobs);
    site.configure(
        "timezone = 'UTC'\n[billing]\ncurrency = 'EUR'\n[[billing.rate]]\nper_gpu_hour = '3.6'",
    );
    let mut writer = Command::new(python()?);
    writer.arg(repository().join("tests/write_events.py")).arg(json!(logs).to_string());
    Ran::of(writer.current_dir(site.path(""))).ok();
    Ok(site)
}

/// The figures of each run, from `gpuacct job` with `words`.
#[track_caller]
fn figures(site: &Site, words: &str) -> Value {
    column(&site.sh(&format!("gpuacct job --json {words}")).json()["rows"], "tensorboard")
}

#[track_caller]
fn count(site: &Site, words: &str) -> f64 {
    number(&figures(site, &format!("1 --tensorboard {words}"))[0]["count"])
}

fn only_file(site: &Site, directory: &str) -> PathBuf {
    fs::read_dir(site.path(directory)).unwrap().next().unwrap().unwrap().path()
}

#[test]
fn steps_and_tokens_are_set_against_time_energy_and_cost_in_every_form() {
    let forms = ["raw-float", "raw-int64", "floats", "doubles"];
    let mut logs = Vec::from(forms.map(|form| log(form, 1800, 1800, json!({"form": form}))));
    logs.push(log("plain", 1800, 1800, json!({"step": 1000})));
    let site = need!(site(&[job(1)], &logs));
    let stored = fs::read(site.path("gpuacct.db")).unwrap();
    for form in forms.into_iter().chain(["plain"]) {
        assert_eq!(count(&site, form), 3600.0);
        assert_eq!(count(&site, &format!("{form} --tag train/tokens")), 3.6e6);
    }
    let steps = &figures(&site, "1 --tensorboard plain")[0];
    for (name, value) in [
        ("per_second", 1.0),
        ("logged_per_second", 2.0),
        ("per_kwh", 36e3),
        ("cost_per_unit", 1e-3),
    ] {
        assert_near(&steps[name], value, 1e-9);
    }
    let shown = site.sh("gpuacct 1 --tensorboard plain").ok();
    for part in [
        "at least 1 steps/s, 3600 in total (from TensorBoard, from 1000)",
        "at least 36k steps",
        "at most 1.00 EUR per 1,000 steps",
        "2 steps/s for 00:30:00",
    ] {
        assert_says(&shown, part);
    }
    let csv = "gpuacct 1 --tensorboard plain --tag train/tokens --csv -n -o tensorboard_per_second";
    assert_eq!(site.sh(csv).ok().trim().parse(), Ok(1000.0));
    assert_eq!(fs::read(site.path("gpuacct.db")).unwrap(), stored);
}

#[test]
fn a_mistake_is_explained_and_the_figures_are_unknown() {
    let logs = [log("runs", 0, 3600, json!({})), log("old", -7200, 3600, json!({}))];
    let site = need!(site(&[job(1)], &logs));
    let ask = |words: &str| site.sh(&format!("mkdir -p empty; gpuacct job 1 {words}"));
    ask("--tensorboard runs --tag tokens").fails(1, "the tags are train/tokens, train/loss");
    ask("--tensorboard runs --steps-of x").fails(1, "there is no scalar `x`");
    ask("--tensorboard runs --tag train/loss").fails(1, "--tag needs a total so far");
    ask("--tensorboard empty").fails(1, "there are no event files");
    ask("--tensorboard nowhere").fails(1, "cannot read nowhere");
    ask("--tag x").fails(2, "--tensorboard");
    assert_says(
        &ask("--tensorboard old").stdout,
        "unknown: no scalar was logged in the job's time",
    );
    let answer: Value = serde_json::from_str(&ask("--tensorboard old --json").stdout).unwrap();
    assert_eq!(answer["rows"][0]["tensorboard"]["per_second"], Value::Null);
}

#[test]
fn ranks_evaluation_links_and_other_jobs_add_no_steps() {
    let logs = [
        log("runs/a/train", 0, 3000, json!({})),
        log("runs/a/rank1", 1, 3000, json!({"host": "N1.example.org"})),
        log("runs/a/eval", 0, 3000, json!({"per_second": 1})),
        log("runs/earlier", -7200, 3600, json!({})),
        log("runs/elsewhere", 0, 3600, json!({"host": "n2", "per_second": 9})),
        log("runs/longer", -3600, 3 * 3600, json!({"per_second": 5})),
    ];
    let site = need!(site(&[job(1)], &logs));
    site.sh("cd runs; ln -s .. a/up; ln -s a latest; ln -s self self; ln -s gone dangling; mkfifo events.out.tfevents.1.n1").ok();
    let steps = &figures(&site, "1 --tensorboard runs")[0];
    assert_eq!((number(&steps["count"]), &steps["warnings"]), (6000.0, &json!([])));
    assert_eq!(steps["files"].as_array().unwrap().len(), 2);

    assert_eq!(count(&site, "runs/longer"), 18_000.0);
    site.sh("gpuacct 1 --tensorboard runs/elsewhere").succeeds_saying("may be another job's");
    site.sh("rm -r runs/a; gpuacct 1 --tensorboard runs")
        .fails(1, "use --tensorboard runs/elsewhere");
}

#[test]
fn a_restart_counts_once_and_each_attempt_of_a_requeued_job_has_its_own_steps() {
    let second =
        Job::new(1, "alice", "physics", 2, 1).with(|job| job.facts.restart_count = Some(1));
    let logs = [
        log("runs/version_0", 0, 1200, json!({})),
        log("runs/version_1", 1800, 1200, json!({"step": 2000})),
        log("runs/version_1", 2 * HOUR_S, 600, json!({"step": 4000})),
    ];
    let site =
        need!(site(&[job(1).with(|job| job.facts.state = Some("REQUEUED".into())), second], &logs));
    let attempts = figures(&site, "1 --tensorboard runs");
    assert_eq!(column(&attempts, "count"), json!([4400.0, 1200.0]));
    assert_says(&site.sh("gpuacct 1 --tensorboard runs").ok(), "400 steps done again");
}

#[test]
fn tasks_on_one_node_are_ambiguous_until_the_path_tells_them_apart() {
    let task = |index| {
        job(100 + index).with(|job| job.facts.array = Some(Member { leader_id: 100, index }))
    };
    let logs = [
        log("runs/100_0", 0, 3600, json!({})),
        log("runs/100_1", 0, 3600, json!({"per_second": 3})),
    ];
    let site = need!(site(&[task(0), task(1), task(2)], &logs));
    site.sh("gpuacct 100_1 --tensorboard runs")
        .fails(1, "runs/100_0 and runs/100_1 count differently");
    let tasks = figures(&site, "100 --tensorboard runs/%A_%a");
    assert_eq!(column(&tasks, "per_second"), json!([2.0, 3.0, null]));
    let shown = site.sh("gpuacct 100 --tensorboard runs/%A_%a | tr -s ' '").ok();
    assert_says(&shown, "100_1 at least 3 steps/s");
    assert_says(&shown, "100_2 unknown");
    site.sh("gpuacct 100 --tensorboard runs/100_0").succeeds_saying("also counted for job 100_0");
}

#[test]
fn a_partial_record_and_a_large_image_are_normal_and_damage_is_named() {
    let logs =
        [log("runs", 0, 3600, json!({})), log("images", 0, 3600, json!({"image_bytes": 64 << 20}))];
    let site = need!(site(&[job(1)], &logs));
    assert_eq!(count(&site, "images"), 7200.0);

    let path = only_file(&site, "runs");
    let sound = fs::read(&path).unwrap();
    let read = |bytes: &[u8]| {
        fs::write(&path, bytes).unwrap();
        figures(&site, "1 --tensorboard runs")[0].clone()
    };
    for cut_bytes in [1, 10, 45] {
        assert_eq!(read(&sound[..sound.len() - cut_bytes])["warnings"], json!([]));
    }
    for damaged_bytes in [1, 500] {
        let mut bytes = sound.clone();
        bytes[2000..][..damaged_bytes].fill(0xee);
        let steps = read(&bytes);
        assert_eq!(number(&steps["count"]), 7200.0);
        assert_says(&steps["warnings"].to_string(), path.file_name().unwrap().to_str().unwrap());
    }
    fs::write(&path, "This is no event file.").unwrap();
    site.sh("gpuacct 1 --tensorboard runs").fails(1, "is damaged at byte 0");
}

#[test]
fn the_page_draws_throughput_and_activity_on_one_axis() {
    let logs = [
        log("<img src=x>", 900, 900, json!({})),
        log("<img src=x>", 1800, 1800, json!({"step": 1800, "per_second": 1})),
    ];
    let site = need!(site(&[], &logs));
    let mut records = job(1).records();
    let Record::Segment(segment) = &mut records[0] else { panic!("no segment") };
    let points = [0, 90, 45, 45].map(|busy| Point { busy_percent: Some(busy), ..Point::default() });
    segment.gpus[0].timeline = Some(Timeline { step_s: 900, points: points.into() });
    site.ingest(&records);
    site.sh("gpuacct 1 --tensorboard '<img src=x>' --html page.html").ok();

    let mut browser = need!(Browser::open(&site.path("page.html")));
    let mut each = |selector: &str, value: &str| {
        browser.eval(&format!("[...document.querySelectorAll('{selector}')].map(it => {value})"))
    };
    assert_eq!(
        each(".throughput b", "it.textContent"),
        json!(["Throughput, steps/s", "Mean GPU activity, %"])
    );
    assert_eq!(
        each(".throughput .edge", "it.getAttribute(\"d\")"),
        json!(["M250 0V0H500V500H1000", "M0 1000V1000H250V100H500V550H1000"])
    );
    let edges = each(".throughput .plot", "[it.offsetLeft, it.offsetWidth]");
    assert_eq!(edges[0], edges[1]);
    assert_eq!(each("img", "1"), json!([]));
    browser.assert_well_behaved();
}

#[test]
fn under_slurm_two_ranks_count_once_and_the_files_are_read_as_the_user() {
    let python = need!(python());
    let cluster = cluster![];
    let program = "import os, tensorboardX
writer = tensorboardX.SummaryWriter('runs/{SLURM_JOB_ID}/rank{SLURM_PROCID}'.format(**os.environ))
for step in range(500, 511):
    os.system('gpusim load 0.2 --busy 90')
    writer.add_scalar('loss', 1 / step, step)
writer.close()";
    cluster.write("work/train.py", program);
    // The job is root's, since other users may be unable to reach this Python.
    let script = format!("umask 077; srun {python} train.py");
    let job = cluster.sbatch("root", "-n2 --gpus-per-task=1", &script);
    assert_eq!(cluster.ended(&job)["state"], "COMPLETED", "{}", cluster.output_of(&job));

    let command = format!("gpuacct job {job} --wait --tensorboard runs --json");
    let steps = &cluster.run("root", &command, &[]).json()["rows"][0]["tensorboard"];
    assert_eq!((number(&steps["count"]), &steps["warnings"]), (10.0, &json!([])), "{steps}");
    assert!(number(&steps["per_kwh"]) > 0.0, "{steps}");
    cluster.run("bob", &command, &[]).fails(1, "Permission denied");
}

/// A file of rows, each of a second of the job, a tag, a step and a value.
fn rows(path: &str, rows: impl IntoIterator<Item = (i64, &'static str, i64, f64)>) -> Value {
    json!({"path": path, "start_s": MARCH_S, "rows": Vec::from_iter(rows)})
}

/// One event every five minutes, with these steps between them.
fn series(tag: &'static str, first: i64, steps: i64) -> Vec<(i64, &'static str, i64, f64)> {
    (0..10).map(|at| (300 * (at + 1), tag, first + steps * at, 1.0)).collect()
}

#[test]
fn validation_batches_and_epochs_are_not_taken_for_steps() {
    let batches = || (0..100).map(|at| (30 * at, "val_loss_step", at, 1.0));
    let logs = [
        rows("lightning", series("train_loss", 49, 500).into_iter().chain(batches())),
        rows("only-val", batches()),
        rows("keras/train", series("epoch_loss", 0, 1)),
        rows("keras/validation", series("evaluation_loss_vs_iterations", 1500, 1500)),
        rows("by-step", series("epoch_loss", 500, 500)),
        rows("unclear", series("loss", 0, 1).into_iter().chain(series("lr", 0, 90).split_off(5))),
        rows("groups", (0..100).map(|at| (30 * at, "loss", 10 * at, 1.0))),
        rows("groups/accuracy_top1", series("accuracy", 0, 1)),
    ];
    let site = need!(site(&[job(1)], &logs));
    for (path, count, unit) in [
        ("lightning", 4500.0, "steps"),
        ("keras", 13_500.0, "steps"),
        ("keras/train", 9.0, "epochs"),
        ("by-step", 4500.0, "steps"),
        ("groups", 990.0, "steps"),
    ] {
        let found = &figures(&site, &format!("1 --tensorboard {path}"))[0];
        assert_eq!(
            (number(&found["count"]), found["unit"].as_str()),
            (count, Some(unit)),
            "{path}"
        );
    }
    site.sh("gpuacct 1 --tensorboard only-val").fails(1, "the tags are val_loss_step");
    site.sh("gpuacct 1 --tensorboard unclear").fails(1, "the tags are loss, lr");
}

#[test]
fn a_trainer_that_ran_from_step_zero_to_its_end_is_counted_whole_and_a_resumed_one_is_not() {
    let trainer = |path, steps: i64, logged: &[(i64, i64)]| {
        let closing = [
            ("train/train_runtime", 3470.0),
            ("train/train_steps_per_second", (steps as f64 / 3.47).round() / 1e3),
        ];
        let epochs = logged.iter().copied().chain([(3480, steps)]);
        let epochs = epochs.map(|(second, step)| (second, "train/epoch", step, 1.0));
        rows(path, epochs.chain(closing.map(|(tag, value)| (3480, tag, steps, value))))
    };
    let logs = [
        trainer("whole", 600, &[(2900, 500)]),
        trainer("short", 55, &[]),
        trainer("resumed", 2000, &[(1750, 1500)]),
    ];
    let site = need!(site(&[job(1)], &logs));
    for (path, count, is_bound) in
        [("whole", 600.0, false), ("short", 55.0, false), ("resumed", 500.0, true)]
    {
        let found = &figures(&site, &format!("1 --tensorboard {path}"))[0];
        assert_eq!((number(&found["count"]), &found["is_lower_bound"]), (count, &json!(is_bound)));
    }
}
