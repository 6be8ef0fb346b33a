//! The rules on made-up records. The sampler's `measure/finding_tests.rs` starts from readings.

use gpuacct_record::*;

use super::*;
use crate::run::RunDetail;
use crate::run::{NodeDetail, RunSummary};
use gpuacct_units::period::Window;

const HOUR_MS: u64 = 3_600_000;

/// An hour on one GPU of the first node in `node_list`.
pub fn run(node_list: &str, change: impl FnOnce(&mut Segment)) -> RunDetail {
    let hour = Segment::made_up(0, "n1", 0, HOUR_MS as i64).with_gpus(1, |_| {}).watched(0, None);
    let segment = hour.with(|it| it.status = Status::Running).with(change);
    let node = NodeDetail::new(&[segment], None).unwrap();
    let job = JobFacts { node_list: Some(node_list.into()), cpus: Some(4), ..JobFacts::default() };
    let span = Window { start_ms: 0, end_ms: HOUR_MS as i64 };
    let summary = RunSummary {
        job,
        span,
        status: Status::Ended,
        usage: Some(node.gpus[0].usage),
        cost: None,
        program: None,
    };
    RunDetail {
        summary,
        nodes: vec![node],
        unreported: vec![],
        findings: vec![],
        reclaims: vec![],
        credits: vec![],
    }
}

fn found(run: &RunDetail) -> Vec<(&'static str, u64)> {
    let findings = judge(run, &Rules::default(), &Site::default());
    let ids: Ids = findings.iter().map(|finding| finding.id).collect();
    let stored: Ids = StoredFindings::of(run, &Rules::default()).ids.iter().collect();
    assert!(ids.settled() == stored.settled() && ids.iter().all(|id| stored.has(id)));
    findings.iter().map(|finding| (finding.id.name(), finding.gpu_ms)).collect()
}

#[test]
fn nothing_is_said_of_time_or_nodes_that_were_not_measured() {
    assert_eq!(found(&run("n1", |_| {})), [("never-used", HOUR_MS)]);
    assert_eq!(found(&run("n[1-2]", |_| {})), []);
    assert_eq!(found(&run("n1", |s| s.gpus[0].metrics.util_ms = Some(HOUR_MS / 2))), []);
}

#[test]
fn saturated_cpus_count_only_beside_a_gpu_that_runs_dry() {
    let with_drops = |drops| {
        run("n1", |segment| {
            segment.gpus[0].metrics.busy_ms = Some(HOUR_MS / 5);
            segment.gpus[0].metrics.busy_drops = Some(drops);
            segment.host.cpu_ms = Some(4 * HOUR_MS);
        })
    };
    assert_eq!(found(&with_drops(0)), [("low-utilization", HOUR_MS / 5 * 4)]);
    assert_eq!(found(&with_drops(50)), [("input-bound", HOUR_MS / 5 * 4), ("low-utilization", 0)]);
    let finding = judge(&with_drops(50), &Rules::default(), &Site::default()).remove(0);
    assert!(finding.message.contains("4 CPUs were saturated"), "{}", finding.message);
    assert_eq!(finding.sbatch.as_deref(), Some("--cpus-per-gpu=8"));
}

#[test]
fn the_causes_share_the_idle_time_out_and_what_is_stored_is_the_same() {
    let run = run("n1", |segment| {
        segment.gpus[0].metrics.busy_ms = Some(60_000);
        segment.gpus[0].idle = Some(IdleStretches {
            leading_ms: 1_200_000,
            trailing_ms: 1_000_000,
            longest_ms: 1_200_000,
        });
    });
    let expected =
        [("low-utilization", 1_340_000), ("idle-start", 1_200_000), ("idle-tail", 1_000_000)];
    assert_eq!(found(&run), expected);
    assert_eq!(
        StoredFindings::of(&run, &Rules::default()).wasted_ms,
        [1_200_000, 1_000_000, 1_340_000]
    );
}

#[test]
fn a_fault_is_told_of_even_in_a_job_too_short_to_judge() {
    let mut short = run("n1", |segment| segment.gpus[0].lost = true);
    short.summary.span.end_ms = 1000;
    assert_eq!(found(&short), [("hardware-fault", HOUR_MS)]);
}

#[test]
fn short_stalls_that_add_up_to_an_hour_of_a_week_are_no_deadlock() {
    let week = |longest_stall_ms| {
        let week_ms = 168 * HOUR_MS;
        let mut run = run("n1", |segment| {
            let m = &mut segment.gpus[0].metrics;
            [m.measured_ms, m.util_ms, m.busy_ms] = [Some(week_ms); 3];
            (m.stalled_ms, m.longest_stall_ms) = (Some(2 * HOUR_MS), Some(longest_stall_ms));
            segment.end_ms = week_ms as i64;
        });
        run.summary.span.end_ms = week_ms as i64;
        found(&run)
    };
    assert_eq!(week(45_000), []);
    assert_eq!(week(HOUR_MS), [("possibly-stuck", 2 * HOUR_MS)]);
}

#[test]
fn a_low_clock_is_the_platforms_matter_only_on_a_gpu_with_as_much_work() {
    let actor = |busy_ms| {
        let run = run("n1", |segment| {
            let gpu = |number, busy_ms, mhz: u64| {
                let mut gpu = GpuSegment { number, ..segment.gpus[0].clone() };
                let m = &mut gpu.metrics;
                (m.busy_ms, m.sm_clock_ms) = (Some(busy_ms), Some(HOUR_MS));
                m.sm_clock_kilocycles = Some(mhz * HOUR_MS);
                gpu
            };
            segment.gpus = vec![gpu(0, HOUR_MS, 1400), gpu(1, HOUR_MS, 1400), gpu(2, busy_ms, 800)];
        });
        judge(&run, &Rules::default(), &Site::default()).remove(0).actor
    };
    assert_eq!([HOUR_MS, HOUR_MS / 2].map(actor), [Actor::Platform, Actor::User]);
}

#[test]
fn the_stored_bits_of_waste_change_only_with_the_edition() {
    assert_eq!((super::EDITION, Ids::waste()), (8, Ids(0b1_0111_1111)));
    assert_eq!(Ids::from_iter([Id::HardwareFault]), Ids(1 << 16));
}

const GIB: u64 = 1 << 30;

/// A busy hour that ended in `state`, on a node with 32 CPUs, 128 GiB and four GPUs.
fn ended(state: &str, cpus: u32, memory_gib: u64, gpu_memory_gib: u64) -> Vec<String> {
    let mut run = run("n1", |segment| {
        let gpu = &mut segment.gpus[0];
        gpu.device = Some(Device { memory_bytes: Some(40 * GIB), ..Device::default() });
        gpu.metrics.busy_ms = Some(HOUR_MS);
        gpu.metrics.peak_memory_bytes = Some(gpu_memory_gib * GIB);
        (segment.host.cpu_ms, segment.host.peak_memory_bytes) = (Some(2 * HOUR_MS), Some(4 * GIB));
        segment.node_size =
            Some(NodeSize { cpus: Some(32), memory_bytes: Some(128 * GIB), gpus: 4 });
    });
    let job = &mut run.summary.job;
    (job.state, job.time_limit_s) = (Some(state.into()), Some(3600));
    (job.cpus, job.host_memory_bytes) = (Some(cpus), Some(memory_gib * GIB));
    let describe = |it: Finding| format!("{} {}", it.id, it.sbatch.unwrap_or_default());
    let mut found =
        Vec::from_iter(judge(&run, &Rules::default(), &Site::default()).into_iter().map(describe));
    found.sort();
    found
}

#[test]
fn how_a_job_ended_and_what_it_took_of_its_node() {
    assert_eq!(ended("COMPLETED", 4, 8, 39), [""; 0]);
    assert_eq!(ended("FAILED", 4, 8, 39), ["out-of-gpu-memory "]);
    assert_eq!(ended("FAILED", 16, 64, 20), [""; 0]);
    assert_eq!(ended("TIMEOUT", 4, 8, 20), ["timed-out-busy "]);
    assert_eq!(
        ended("COMPLETED", 16, 64, 20),
        ["too-many-cpus --cpus-per-gpu=4", "too-much-memory --mem=8G"]
    );
    assert_eq!(ended("FAILED", 4, 127, 20), [""; 0]);
    assert_eq!(ended("FAILED", 32, 8, 20), ["stranded-gpus --cpus-per-gpu=8"]);
    assert_eq!(ended("FAILED", 4, 128, 20), ["stranded-gpus --mem-per-gpu=32768M"]);
}

/// A completed hour in partition `big`, in which one GPU of 80 GiB held 4 and was a fifth busy.
fn light(change: impl FnOnce(&mut Segment)) -> RunDetail {
    let mut run = run("n1", |segment| {
        let gpu = &mut segment.gpus[0];
        gpu.device = Some(Device { memory_bytes: Some(80 * GIB), ..Device::default() });
        (gpu.metrics.busy_ms, gpu.metrics.peak_memory_bytes) = (Some(HOUR_MS / 5), Some(4 * GIB));
        change(segment);
    });
    let job = &mut run.summary.job;
    (job.state, job.partition) = (Some("COMPLETED".into()), Some("big".into()));
    run
}

/// A site where these partitions have run jobs on T4s, for so many accounts, of up to 90 minutes.
fn site(partitions: &[(&str, u64)]) -> Site {
    let precedent = |&(partition, accounts): &(&str, u64)| Precedent {
        partition: Some(partition.into()),
        qos: None,
        gpu_type: Some("t4".into()),
        longest_time_limit_s: Some(5400),
        accounts,
    };
    Site {
        offers: vec![Offer { gpu_type: "t4".into(), memory_bytes: 16 * GIB, fraction: None }],
        precedents: partitions.iter().map(precedent).collect(),
    }
}

fn finding(run: &RunDetail, site: &Site, id: Id) -> Option<Finding> {
    judge(run, &Rules::default(), site).into_iter().find(|finding| finding.id == id)
}

#[test]
fn a_smaller_gpu_comes_with_its_partition_or_without_a_line() {
    let advised = |partitions| finding(&light(|_| {}), &site(partitions), Id::Oversized).unwrap();
    assert_eq!(advised(&[("big", 1), ("small", 9)]).sbatch.unwrap(), "--gres=gpu:t4:1");
    let moved = advised(&[("small", 9), ("private", 1)]);
    assert_eq!(moved.sbatch.unwrap(), "--partition=small --gres=gpu:t4:1");
    assert!(moved.advice.ends_with("--gpus-per-task or --partition."), "{}", moved.advice);
    assert_eq!(advised(&[]).sbatch, None);
}

#[test]
fn a_longer_time_is_one_that_the_partition_has_allowed() {
    let mut run = light(|segment| segment.gpus[0].metrics.busy_ms = Some(HOUR_MS));
    (run.summary.job.state, run.summary.job.time_limit_s) = (Some("TIMEOUT".into()), Some(3600));
    let line =
        |partition| finding(&run, &site(&[(partition, 1)]), Id::TimedOutBusy).unwrap().sbatch;
    assert_eq!(["big", "small"].map(line), [Some("--time=01:30:00".into()), None]);
}

#[test]
fn starved_gpus_get_the_cpus_that_the_node_has_and_no_smaller_card() {
    let starved = |cpus| {
        light(|segment| {
            segment.gpus[0].metrics.busy_drops = Some(50);
            segment.host.cpu_ms = Some(4 * HOUR_MS);
            segment.node_size = Some(NodeSize { cpus: Some(cpus), memory_bytes: None, gpus: 2 });
        })
    };
    let site = site(&[("big", 1)]);
    assert_eq!(finding(&starved(64), &site, Id::Oversized), None);
    let line =
        |cpus| finding(&starved(cpus), &site, Id::InputBound).unwrap().sbatch.unwrap_or_default();
    assert_eq!([64, 7, 5].map(line), ["--cpus-per-gpu=8", "--cpus-per-gpu=6", ""]);
}

#[test]
fn two_findings_never_advise_on_one_setting() {
    assert_eq!(
        ended("COMPLETED", 32, 128, 20),
        [
            "stranded-gpus --cpus-per-gpu=8 --mem-per-gpu=32768M",
            "too-many-cpus ",
            "too-much-memory "
        ]
    );
}

#[test]
fn a_stall_names_its_gpus_and_qualifies_the_efficiency() {
    let run = run("n1", |segment| {
        segment.gpus[0].metrics.busy_ms = Some(HOUR_MS);
        segment.gpus.push(GpuSegment { number: 6, ..segment.gpus[0].clone() });
        segment.gpus[1].metrics.stalled_ms = Some(HOUR_MS);
    });
    let stuck = finding(&run, &Site::default(), Id::PossiblyStuck).unwrap();
    assert!(stuck.places == ["n1 GPU 6"] && stuck.message.contains("n1 GPU 6 read"), "{stuck:?}");
    assert_eq!(efficiency_caveat(&[stuck]), Some("but possibly stuck while busy"));
}

#[test]
fn a_run_that_has_only_a_summary_is_not_judged_in_full() {
    let mut run = light(|_| {});
    assert_eq!(Unjudged::of(&run, &Rules::default()), None);
    run.nodes.clear();
    assert_eq!(Unjudged::of(&run, &Rules::default()), Some(Unjudged::Summarised));
}

/// The `input-bound` finding of a job with four CPUs that holds a model, and did this on its host.
fn starved(cpu_ms: Option<u64>, wait_ms: Option<u64>, mib: Option<[u64; 2]>) -> Option<Finding> {
    let run = light(|segment| {
        let metrics = &mut segment.gpus[0].metrics;
        (metrics.busy_drops, metrics.peak_memory_bytes) = (Some(50), Some(70 * GIB));
        segment.host.input = InputUsage {
            cpu_ms_per_s: cpu_ms,
            storage_wait_ms_per_s: wait_ms,
            storage_bytes_per_s: mib.map(|mib| mib[0] << 20),
            read_bytes_per_s: mib.map(|mib| mib[1] << 20),
        };
    });
    finding(&run, &Site::default(), Id::InputBound)
}

#[test]
fn starved_gpus_are_told_whether_the_cpus_or_the_storage_held_them_back() {
    let cases = [
        (
            starved(Some(3900), Some(10), Some([50, 60])),
            "The job's 4 CPUs were saturated, at 97.5%, and it hardly waited for storage. It read 50 MiB/s from storage.",
            "Ask for more CPUs",
        ),
        (
            starved(Some(400), Some(700), Some([0, 8])),
            "The job waited for storage 70.0% of the time, and its 4 CPUs were only 10.0% busy. It read 8 MiB/s, counting caches and pipes.",
            "Copy the data",
        ),
        (
            starved(Some(1200), Some(0), Some([0, 0])),
            "The job's 4 CPUs were only 30.0% busy, and it hardly waited for storage. It read next to nothing.",
            "Profile the program",
        ),
        (
            starved(Some(1200), Some(0), Some([2, 9])),
            "The job's 4 CPUs were only 30.0% busy, and it hardly waited for storage. It read 2 MiB/s from storage, and 9 MiB/s with caches and pipes.",
            "Use more of the CPUs",
        ),
        (
            starved(None, None, None),
            "Whether its CPUs were full or it waited for storage is unknown. How fast it read is unknown.",
            "Feed the GPUs faster",
        ),
    ];
    for (found, cause, remedy) in cases {
        let Finding { message, advice, sbatch, .. } = found.unwrap();
        assert_eq!(
            message,
            format!("The GPU ran dry 50 times, and was busy 20.0% of the time. {cause}")
        );
        assert!(advice.starts_with(remedy), "{advice}");
        assert_eq!(sbatch.is_some(), remedy == "Ask for more CPUs");
    }
    // A server that waits for requests.
    assert_eq!(starved(Some(400), Some(0), Some([0, 0])), None);
}

#[test]
fn the_page_cache_does_not_hide_too_much_memory_where_it_is_known_apart() {
    let line = |without_cache| {
        let mut run = light(|segment| {
            segment.host.peak_memory_bytes = Some(64 * GIB);
            segment.host.peak_without_cache_bytes = without_cache;
        });
        run.summary.job.host_memory_bytes = Some(64 * GIB);
        finding(&run, &Site::default(), Id::TooMuchMemory)?.sbatch
    };
    assert_eq!([Some(3 * GIB), None].map(line), [Some("--mem=6G".into()), None]);
}

#[test]
fn a_finding_about_the_working_gpus_names_them_unless_they_are_all() {
    let with_second = |busy_ms| {
        let run = light(|segment| {
            segment.gpus.push(GpuSegment { number: 3, ..segment.gpus[0].clone() });
            segment.gpus[0].metrics.busy_ms = Some(busy_ms);
        });
        let low = finding(&run, &Site::default(), Id::LowUtilization).unwrap();
        (low.places.join(";"), low.message)
    };
    assert_eq!(with_second(0), ("n1 GPU 3".into(), "n1 GPU 3 was busy 20.0% of the time.".into()));
    assert_eq!(
        with_second(HOUR_MS / 5),
        ("".into(), "The GPUs were busy 20.0% of the time.".into())
    );
}

/// An hour on two GPUs, in steps of so many minutes at so many percent on each.
fn in_steps(by_srun: bool, steps: &[(&str, u64, [u64; 2])]) -> RunDetail {
    let mut run = run("n1", |segment| {
        let mut whole = segment.clone().with_gpus(2, |_| {}).watched(0, None);
        let mut start_ms = 0;
        for (number, &(program, minutes, percents)) in (0..).zip(steps) {
            let id = if by_srun { StepId::Number(number) } else { StepId::Batch };
            let end_ms = start_ms + 60_000 * minutes as i64;
            whole = whole.with_step(id, Some(program), start_ms..end_ms, 0);
            for (at, gpu) in whole.gpus.iter_mut().enumerate() {
                let busy_ms = 600 * minutes * percents[at];
                whole.steps.kept.last_mut().unwrap().gpus[at].busy_ms = Some(busy_ms);
                let has_worked = gpu.metrics.busy_ms > Some(0);
                gpu.metrics.busy_ms = gpu.metrics.busy_ms.map(|ms| ms + busy_ms);
                let idle = gpu.idle.get_or_insert_default();
                idle.trailing_ms =
                    if busy_ms == 0 { idle.trailing_ms + 60_000 * minutes } else { 0 };
                idle.leading_ms = if has_worked {
                    idle.leading_ms
                } else {
                    idle.leading_ms.max(idle.trailing_ms)
                };
            }
            start_ms = end_ms;
        }
        *segment = whole;
    });
    run.summary.usage = Some(run.gpus().map(|gpu| gpu.usage).sum());
    run
}

/// Each finding's id, wasted minutes, stretches in minutes, and message.
fn told(run: &RunDetail) -> Vec<String> {
    let findings = judge(run, &Rules::default(), &Site::default());
    assert_eq!(
        StoredFindings::keeping(findings.clone()),
        StoredFindings {
            margins: Margins::default(),
            ..StoredFindings::of(run, &Rules::default())
        }
    );
    let tell = |it: Finding| {
        let minutes = it.stretches.iter().map(|it| it.start_ms / 60_000..it.end_ms / 60_000);
        format!("{} {} {:?} {}", it.id, it.gpu_ms / 60_000, Vec::from_iter(minutes), it.message)
    };
    findings.into_iter().map(tell).collect()
}

#[test]
fn a_job_that_preprocesses_trains_and_evaluates_is_told_just_that() {
    let steps = [("preprocess", 25, [0, 0]), ("train", 20, [92, 92]), ("evaluate", 15, [90, 0])];
    assert_eq!(
        told(&in_steps(true, &steps)),
        [
            "idle-start 50 [0..25] The GPUs waited 00:25:00 for the first work, 41.7% of the run. \
             In that time, step 0, preprocess, held 2 GPUs for 25 minutes and used none. \
             By contrast, step 1, train, was 92.0% busy.",
            "low-utilization 15 [45..60] Part of the job left GPUs idle: \
             step 2, evaluate, held 2 GPUs for 15 minutes and did not use n1 GPU 1.",
        ]
    );
}

#[test]
fn a_long_idle_program_between_busy_ones_is_waste_and_a_short_one_is_not() {
    let with_middle = |minutes, percent| {
        let middle = ("sort", minutes, [percent; 2]);
        told(&in_steps(false, &[("a.py", 50 - minutes, [90, 90]), middle, ("b.py", 10, [80, 80])]))
    };
    assert_eq!(
        with_middle(20, 0),
        ["low-utilization 40 [30..50] Part of the job left GPUs idle: \
             sort in the batch script held 2 GPUs for 20 minutes and used none. \
          By contrast, a.py in the batch script was 90.0% busy."]
    );
    assert!(with_middle(20, 10)[0].starts_with(
        "low-utilization 36 [30..50] Part of the job left GPUs idle: \
             sort in the batch script held 2 GPUs for 20 minutes and was 10.0% busy."
    ));
    assert_eq!(with_middle(10, 0), [""; 0]);
}

#[test]
fn no_idle_minute_is_counted_twice_whatever_the_steps() {
    let loads = [[0, 0], [0, 90], [10, 10], [10, 0], [90, 90]];
    for choice in 0..loads.len().pow(3) {
        let load = |at| loads[choice / loads.len().pow(at) % loads.len()];
        let run = in_steps(true, &[("a", 15, load(0)), ("b", 25, load(1)), ("c", 20, load(2))]);
        let wasted_ms: u64 = StoredFindings::of(&run, &Rules::default()).wasted_ms.iter().sum();
        assert!(wasted_ms <= run.summary.usage.unwrap().idle_ms, "{:?}", told(&run));
        let findings = judge(&run, &Rules::default(), &Site::default());
        assert!(
            findings.iter().all(|it| !it.id.is_waste() || !it.steps.is_empty()),
            "{findings:?}"
        );
    }
}

#[test]
fn a_script_that_loads_and_computes_by_turns_is_input_bound() {
    let mut run = in_steps(false, &[("load.py", 40, [0, 0]), ("fit.py", 20, [90, 90])]);
    let node = &mut run.nodes[0];
    for gpu in &mut node.gpus {
        (gpu.whole.idle, gpu.whole.metrics.busy_drops) = (None, Some(30));
    }
    node.steps.kept.iter_mut().for_each(|it| (it.start_ms, it.end_ms) = (0, HOUR_MS as i64));
    let [starved] = &told(&run)[..] else { panic!("{:?}", told(&run)) };
    assert!(
        starved.starts_with("input-bound 84") && starved.contains("load.py in the"),
        "{starved}"
    );
}

#[test]
fn a_monitor_beside_a_busy_step_wastes_nothing() {
    let mut run = in_steps(true, &[("monitor", 30, [0, 0]), ("train", 30, [90, 90])]);
    let node = &mut run.nodes[0];
    node.gpus.iter_mut().for_each(|gpu| gpu.whole.idle = None);
    for step in &mut node.steps.kept {
        (step.start_ms, step.end_ms, step.is_estimate) = (0, HOUR_MS as i64, true);
    }
    assert_eq!(told(&run), [""; 0]);
}

#[test]
fn a_stall_has_the_stretch_that_its_timeline_shows_and_the_step_of_that_time() {
    let mut run = in_steps(true, &[("warm", 20, [100, 100]), ("train", 40, [100, 100])]);
    let gpu = &mut run.nodes[0].gpus[1].whole;
    gpu.device = Some(Device { power_limit_mw: Some(400_000), ..Device::default() });
    gpu.metrics.stalled_ms = Some(HOUR_MS / 2);
    let point =
        |power| Point { busy_percent: Some(100), mean_power: Some(power), ..Point::default() };
    gpu.timeline = Some(Timeline { step_s: 1800, points: vec![point(180), point(40)] });
    let stuck = &told(&run)[0];
    assert!(stuck.starts_with("possibly-stuck 30 [30..60] For 00:30:00, n1 GPU 1 read"), "{stuck}");
    assert!(stuck.ends_with("That was while step 1, train, ran."), "{stuck}");
}
