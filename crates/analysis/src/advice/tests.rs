use gpuacct_record::*;
use gpuacct_slurm::submit::ceiling::{self, Ceiling, Job};
use gpuacct_slurm::submit::cluster::Cluster;
use gpuacct_slurm::submit::request::Request;
use gpuacct_slurm::submit::script;
use gpuacct_units::period::Window;

use super::*;
use crate::findings::Rules;
use crate::run::{NodeDetail, RunDetail, RunSummary};

const GIB: u64 = 1 << 30;

/// What a run did on each of its nodes.
#[derive(Clone, Copy, Debug)]
struct Used {
    state: &'static str,
    seconds: u64,
    /// None if the GPUs' activity was not measured.
    gpus: Option<u32>,
    cpus: u64,
    memory_bytes: Option<u64>,
}

const LIGHT: Used =
    Used { state: "COMPLETED", seconds: 3600, gpus: Some(1), cpus: 1, memory_bytes: Some(3 * GIB) };

fn place(options: &str) -> (Request, Ceiling) {
    let words = Vec::from_iter(options.split_whitespace().map(String::from));
    let request = Request::of(&script::read(b"#!/bin/sh", |_| None, &words).unwrap()[0]).unwrap();
    let request = ceiling::on_fewest_nodes(&request);
    let cluster = Cluster::parse(
        "DefMemPerCPU = 4096",
        "PartitionName=p Default=YES MaxTime=7-00:00:00 JobDefaults=DefCpuPerGPU=8",
        "n0|p|128|1048576|1|gpu:8,nvme:9|\nn1|p|128|1048576|1|gpu:8,nvme:9|",
    );
    let job = Job { request: &request, account: None, tried_partition: None, tried_cpus: None };
    let ceiling = ceiling::in_cluster(&job, &cluster).unwrap().remove(0);
    (request, ceiling)
}

fn run(job_id: u32, held: &Ceiling, used: Used) -> RunDetail {
    let end_ms = used.seconds * 1000;
    let node = |number| {
        let gpus = held.gpus[0].amount.parts / held.nodes as u32;
        let mut segment = Segment::made_up(job_id, &format!("n{number}"), 0, end_ms as i64)
            .with_gpus(gpus, |_| {})
            .watched(0, None);
        for (number, gpu) in (0..).zip(&mut segment.gpus) {
            gpu.metrics.busy_ms =
                used.gpus.map(|count| if number < count { end_ms / 2 } else { 0 });
            gpu.metrics.util_ms = used.gpus.map(|_| end_ms);
        }
        segment.host.cpu_ms = Some(used.cpus * end_ms);
        segment.host.peak_memory_bytes = used.memory_bytes;
        NodeDetail::new(&[segment], None).unwrap()
    };
    let job = JobFacts {
        job_id,
        state: Some(used.state.into()),
        node_list: Some(format!("n[0-{}]", held.nodes - 1)),
        time_limit_s: held.time_limit_s,
        cpus: held.tres.cpus,
        host_memory_bytes: held.tres.host_memory_bytes,
        gpus: held.gpus.clone(),
        ..JobFacts::default()
    };
    let span = Window { start_ms: 0, end_ms: end_ms as i64 };
    RunDetail {
        summary: RunSummary {
            job,
            span,
            status: Status::Ended,
            usage: None,
            cost: None,
            program: None,
        },
        nodes: (0..held.nodes).map(node).collect(),
        unreported: vec![],
        findings: vec![],
        reclaims: vec![],
        credits: vec![],
    }
}

fn options(asked: &Asked, runs: &[RunDetail]) -> Vec<String> {
    let mut needs = Needs::default();
    runs.iter().for_each(|run| needs.add(run, &Rules::default()));
    advise(asked, &needs, &Rules::default())
        .changes
        .into_iter()
        .filter_map(|it| it.option)
        .collect()
}

/// The advice for a script that asks for `now`, after runs that asked for `before`.
fn advice(before: &str, used: &[Used], now: &str) -> String {
    let runs = Vec::from_iter((1..).zip(used).map(|(id, &used)| run(id, &place(before).1, used)));
    let (request, ceiling) = place(now);
    options(&Asked::of_request(&request, &ceiling), &runs).join(" ")
}

#[test]
fn each_line_is_written_as_the_script_writes_it() {
    let big = "--gres=nvme:2,gpu:4 -c 32 --mem=200G -t 1-0";
    assert_eq!(
        advice(big, &[LIGHT], big),
        "--gres=nvme:2,gpu:1 --time=01:30:00 --cpus-per-task=2 --mem=6G"
    );
    let fitted = "--gres=gpu:1 -c 2 --mem=6G -t 90";
    assert_eq!(advice(big, &[LIGHT], fitted), "");
    assert_eq!(
        advice(big, &[LIGHT], "-N 1 -G 2 -c 2 --mem=2G -t 30"),
        "--gpus=1 --time=01:30:00 --mem=6G"
    );
}

#[test]
fn runs_that_do_not_show_the_need_give_no_line() {
    let asked = "--gres=gpu:2 -c 2 --mem=200G -t 1-0";
    let busy = Used { gpus: Some(2), ..LIGHT };
    let ended = |state| Used { state, ..busy };
    assert_eq!(advice(asked, &[], asked), "");
    assert_eq!(advice(asked, &[ended("FAILED")], asked), "");
    assert_eq!(advice(asked, &[busy, ended("TIMEOUT")], asked), "--mem=6G");
    assert_eq!(advice(asked, &[busy, ended("OUT_OF_MEMORY")], asked), "--time=01:30:00");
    assert_eq!(
        advice(asked, &[LIGHT, Used { gpus: None, memory_bytes: None, ..LIGHT }], asked),
        "--time=01:30:00"
    );
    assert_eq!(advice(asked, &[busy], "--gres=gpu:1 -t 1-0"), "");
    assert_eq!(advice(asked, &[busy], "--gres=gpu:4 -c 2 --mem=6G -t 90"), "");
}

#[test]
fn a_requeued_job_needs_the_time_of_all_its_attempts() {
    let (request, held) = place("--gres=gpu:1 -c 2 --mem=6G -t 1-0");
    let asked = Asked::of_request(&request, &held);
    let mut last = run(1, &held, LIGHT);
    last.summary.job.restart_count = Some(1);
    let first = run(1, &held, Used { state: "PREEMPTED", ..LIGHT });
    assert_eq!(options(&asked, &[first, last.clone()]), ["--time=03:00:00"]);
    assert!(options(&asked, &[last]).is_empty());
}

/// The advised lines replace the script's own, and Slurm's defaults then apply to what is left.
#[test]
fn the_advice_was_enough_for_every_completed_run() {
    let mut rng = fastrand::Rng::with_seed(25);
    let mut advised = 0;
    for _ in 0..2000 {
        let nodes = rng.u64(1..=2);
        let gpus = rng.u64(1..=8);
        let written = [
            if nodes > 1 { format!("--nodes={nodes}") } else { String::new() },
            rng.choice([format!("--gres=gpu:{gpus}"), format!("--gpus={}", gpus * nodes)]).unwrap(),
            format!("--time={}", rng.u32(10..10_000)),
            rng.choice(["", "--cpus-per-task=48", "--cpus-per-gpu=12"]).unwrap().into(),
            rng.choice(["", "--mem=300G", "--mem-per-cpu=2G", "--mem-per-gpu=60G"]).unwrap().into(),
        ];
        let (request, held) = place(&written.join(" "));
        let on_node = |it: &Ceiling| {
            let all = [
                it.gpus[0].amount.parts.into(),
                it.tres.cpus.unwrap().into(),
                it.tres.host_memory_bytes.unwrap(),
            ];
            all.map(|amount: u64| amount / nodes)
        };
        let [_, cpus, memory_bytes] = on_node(&held);
        let scale = rng.u64(1..30);
        let all_used = Vec::from_iter((0..rng.usize(1..6)).map(|_| Used {
            state: rng.choice(["COMPLETED", "COMPLETED", "COMPLETED", "FAILED"]).unwrap(),
            seconds: rng.u64(10..=held.time_limit_s.unwrap() / scale),
            gpus:
                Some(rng.u32(1..=gpus.div_ceil(scale.min(3)) as u32)).filter(|_| rng.u8(..20) > 0),
            cpus: rng.u64(..=cpus / scale),
            memory_bytes: Some(rng.u64(1..=memory_bytes / scale)).filter(|_| rng.u8(..20) > 0),
        }));
        let runs = Vec::from_iter((1..).zip(&all_used).map(|(id, &used)| run(id, &held, used)));
        let asked = if rng.bool() {
            Asked::of_request(&request, &held)
        } else {
            Asked::of_run(&runs[0].summary)
        };
        let new = options(&asked, &runs);
        advised += new.len();
        let setting = |option: &str| option.get(..4).map(|start| start.replace("--gr", "--gp"));
        let kept = written.iter().filter(|old| new.iter().all(|new| setting(new) != setting(old)));
        let after = place(&Vec::from_iter(kept.chain(&new).cloned()).join(" ")).1;
        let [new_gpus, new_cpus, new_bytes] = on_node(&after);
        for used in all_used.iter().filter(|used| used.state == "COMPLETED") {
            let case = format!("{written:?} {new:?} {used:?}");
            assert!(new_gpus >= used.gpus.map_or(gpus, Into::into), "{case}");
            assert!(new_cpus >= cpus.min(2 * used.cpus), "{case}");
            assert!(
                new_bytes >= used.memory_bytes.map_or(memory_bytes, |it| memory_bytes.min(2 * it)),
                "{case}"
            );
            let is_unchanged = after.time_limit_s == held.time_limit_s;
            assert!(is_unchanged || after.time_limit_s >= Some(used.seconds * 3 / 2), "{case}");
        }
    }
    assert!(advised > 2000, "{advised}");
}
