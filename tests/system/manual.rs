//! The examples in the manual work.

use std::fs;

use gpuacct_config::Config;
use gpuacct_record::{Device, InventoryItem, NodeReport, Record, Xid};
use serde_json::{Value, json};

use crate::support::records::{HOUR_S, Job, MARCH_S, Site};
use crate::support::*;

/// Each page's name and text.
fn pages() -> Vec<(String, String)> {
    let docs = fs::read_dir(repository().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let paths = docs
        .filter(|path| path.extension().is_some_and(|it| it == "md"))
        .chain(["README.md", "CHANGELOG.md"].map(|name| repository().join(name)));
    paths.map(|path| (path.display().to_string(), fs::read_to_string(path).unwrap())).collect()
}

fn blocks(language: &str) -> Vec<String> {
    let of_page = |(_, text): (String, String)| -> Vec<String> {
        text.split("```")
            .skip(1)
            .step_by(2)
            .filter_map(|block| Some(block.strip_prefix(language)?.strip_prefix('\n')?.to_owned()))
            .collect()
    };
    let blocks: Vec<_> = pages().into_iter().flat_map(of_page).collect();
    assert!(!blocks.is_empty(), "there is no {language} example");
    blocks
}

#[test]
fn every_config_loads() {
    let shipped = fs::read_to_string(repository().join("packaging/gpuacct.toml")).unwrap();
    let uncommented: String = shipped
        .lines()
        .filter(|line| !line.starts_with("# "))
        .map(|line| format!("{}\n", line.strip_prefix('#').unwrap_or(line)))
        .collect();
    let file = scratch_dir();
    for text in blocks("toml").into_iter().chain([shipped, uncommented]) {
        fs::write(file.path().join("toml"), &text).unwrap();
        Config::load(Some(&file.path().join("toml")))
            .unwrap_or_else(|error| panic!("{error} in\n{text}"));
    }
}

/// A node with two cards. Yesterday alice used the first for ten hours, at 75%. It reached 83 °C
/// and had Xid 79. Nobody has used the second.
fn site_with_one_job() -> Site {
    let now_s = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64;
    let job = Job::new(1, "alice", "physics", (now_s - MARCH_S) / HOUR_S - 24, 10)
        .with(|job| job.busy_percent = Some(75));
    let mut records = job.records();
    let Record::Segment(segment) = &mut records[0] else { panic!("no segment") };
    segment.gpus[0].metrics.peak_temperature_c = Some(83);
    segment.gpus[0].xids.push(Xid { at_ms: segment.start_ms + 1000, code: 79 });
    let card = |number| InventoryItem {
        number: Some(number),
        gpu_type: Some("a100".into()),
        device: Device {
            uuid: format!("GPU-{number}"),
            model: Some("A100".into()),
            ..Device::default()
        },
        ..InventoryItem::default()
    };
    records.push(Record::Node(NodeReport {
        cluster: "lab".into(),
        node: "n1".into(),
        observed_ms: MARCH_S * 1000,
        gpus: vec![card(0), card(1)],
    }));
    let site = Site::new(&[]);
    site.ingest(&records);
    site
}

#[test]
fn every_query_gives_the_right_answer() {
    let site = site_with_one_job();
    let mut expected = json!({
        "account": "physics", "user": "alice", "node": "n1", "model": "A100", "gpu_hours": 10.0,
        "efficiency": 75.0, "idle_gpu_hours": 2.5, "celsius": 83, "xids": 1, "codes": "79",
    });
    for query in blocks("sql") {
        let is_about_unused_cards = query.contains("NOT IN");
        expected["uuid"] = if is_about_unused_cards { "GPU-1" } else { "GPU-0" }.into();
        let mut sqlite = site.command("sqlite3 -bail -readonly -json gpuacct.db \"$0\"");
        let output = Ran::of(sqlite.arg(&query)).ok();
        let rows: Vec<serde_json::Map<String, Value>> =
            serde_json::from_str(&output).unwrap_or_default();
        assert_eq!(rows.len(), 1, "{query}{output}");
        for (name, value) in &rows[0] {
            assert_eq!(Some(value), expected.get(name), "`{name}` in\n{query}");
        }
    }
}

/// The manual's commands that start with `gpuacct`, or pipe into it.
fn commands() -> Vec<String> {
    let script = blocks("sh").concat().replace("\\\n", "").replace("|\n", "| ");
    let is_ours =
        |line: &&str| line.split('|').any(|part| part.trim_start().starts_with("gpuacct "));
    script.lines().filter(is_ours).map(|line| line.replace(" 123", " 1")).collect()
}

/// Some of what a command prints, or writes to its page, in [`every_command_gives_sensible_output`].
/// None if it must print nothing.
fn expected_output(command: &str) -> Option<&'static str> {
    let subcommand = command.split("gpuacct ").nth(1).and_then(|rest| rest.split(' ').next());
    Some(match subcommand.unwrap() {
        "budget" if command.contains("--sacctmgr") => "counters decay",
        "budget" => "that you may see",
        "credit" => "no job that a hardware fault ended",
        "chargeback" => "2026-03,physics,a100,20,,20.00,EUR",
        "dashboard" => "<dt>GPU-hours</dt><dd>20.00<small>in 1 job",
        "fleet" => "n1 3 a100",
        "import" | "reconcile" => "0 runs added",
        "job" if command.contains("--timeline") => "time,node,gpu,seconds,",
        "job" => "<h1>Job 1 examples</h1>",
        "jobs" | "top" => "examples root",
        "nodes" => "n1",
        "progress" if command.contains(" -- ") => "gpuacct-progress: 1000",
        "progress" => return None,
        "reclaim" if command.contains("--what-if") => "0 would have been warned",
        "reclaim" if command.contains("--history") => "no job was warned",
        "reclaim" => "it has not been idle for long",
        "report" => "physics,a100,1,72000,",
        "run" => "GPU memory",
        "underused" => "no jobs that wasted GPU time",
        other => panic!("say here what `gpuacct {other}` should print"),
    })
}

/// The commands run inside job 1 of a cluster that has sacct, and one job from March.
#[test]
fn every_command_gives_sensible_output() {
    let cluster = cluster![
        "--dbd",
        "--toml",
        "[billing]\ncurrency = 'EUR'\n[[billing.rate]]\nper_gpu_hour = 1"
    ];
    cluster.write("bin/python", "#!/bin/sh\necho gpuacct-progress: 1000\n");
    cluster.write(
        "work/march",
        "JobID|Cluster|User|Account|State|Start|End|AllocTRES\n\
         77|old|alice|physics|COMPLETED|2026-03-10T00:00:00|2026-03-10T10:00:00|gres/gpu:a100=2\n",
    );
    cluster.sh("root", "chmod +x ../bin/python; gpuacct import march");

    let commands = commands();
    assert!(commands.len() > 10, "{commands:?}");
    let mut script = String::from(
        "until gpuacct job 1 | grep -q examples && gpuacct reclaim | grep -q 'not been idle'; do sleep 0.2; done\n",
    );
    for (number, command) in commands.iter().enumerate() {
        script += &format!("mkdir {number}; (cd {number}; {command}\n) >{number}/output 2>&1\n");
    }
    cluster.write("work/examples", &script);
    cluster.sh(
        "root",
        "srun -w n1 -J examples --gres=gpu:1 sh -e examples || { tail */output; exit 1; }",
    );

    for (number, command) in commands.iter().enumerate() {
        let output = cluster.sh("root", &format!("cat {number}/* | tr -s ' '"));
        match expected_output(command) {
            Some(part) => assert!(output.contains(part), "`{command}` lacks `{part}`:\n{output}"),
            None => assert_eq!(output, "", "`{command}`"),
        }
    }
    let progress = &cluster.ended("1")["progress"];
    assert_eq!(column(progress, "unit"), json!(["epochs", "samples", "tokens"]));
    assert_eq!(column(progress, "count"), json!([1, 120_000, 1000]));
}

#[test]
fn every_link_leads_somewhere() {
    let anchor = |heading: &str| {
        heading
            .trim_start_matches(['#', ' '])
            .to_lowercase()
            .replace(' ', "-")
            .replace(['\'', '`', ',', '?', '.', '[', ']'], "")
    };
    for (name, text) in pages() {
        for link in text
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split(')').next())
            .filter(|link| !link.contains("://"))
        {
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let path = if file.is_empty() {
                name.clone().into()
            } else {
                std::path::Path::new(&name).with_file_name(file)
            };
            let target = fs::read(&path).unwrap_or_else(|_| panic!("{name}: {link}"));
            let has_anchor = String::from_utf8_lossy(&target)
                .lines()
                .any(|line| line.starts_with('#') && anchor(line) == wanted);
            assert!(wanted.is_empty() || has_anchor, "{name}: {link}");
        }
    }
}
