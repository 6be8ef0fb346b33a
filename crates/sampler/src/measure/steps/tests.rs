//! Jobs on one card that draws 100 W, read every second and credited every five.

use std::ops::Range;

use gpuacct_record::{Metrics, StepGpu};

use super::*;
use crate::host::{Program, Sighting};
use crate::measure::GaugeSample;

/// A process on the card.
struct Load {
    pid: u32,
    span_ms: Range<i64>,
    percent: u32,
}

#[derive(Default)]
struct Job {
    meter: StepMeter,
    loads: Vec<Load>,
    now_ms: i64,
    total: Metrics,
}

fn stepd(id: StepId) -> Process {
    Process::imaginary(if let StepId::Number(number) = id { 1_000_000 + number } else { 1 })
}

impl Job {
    fn with_script() -> Self {
        let mut job = Self::default();
        job.start(StepId::Batch, "job", 0);
        job
    }

    fn start(&mut self, id: StepId, name: &str, at_ms: i64) {
        let (given_name, command) = (Some(name.into()), Some("command".into()));
        self.meter.start(stepd(id), Launch { id, given_name, command, gpus: None }, at_ms);
    }

    fn step(&mut self, number: u32, name: &str, span_ms: Range<i64>) -> StepId {
        let id = StepId::Number(number);
        self.start(id, name, span_ms.start);
        self.meter.end(stepd(id), span_ms.end);
        id
    }

    fn see(&mut self, id: StepId, at_ms: i64, programs: Vec<Program>) {
        let steps = vec![Sighting { step: stepd(id), at_ms, programs }];
        self.meter.note(&Sightings { steps, stranger_pids: vec![] });
    }

    /// Runs a program in a step. Without `percent`, it has no process on the card.
    fn run(&mut self, id: StepId, name: &str, span_ms: Range<i64>, percent: Option<u32>) {
        let pid = 100 + span_ms.start as u32 + self.loads.len() as u32;
        let gpu_pids = Vec::from_iter(percent.map(|_| pid));
        let (command, start_ms) = (Process::imaginary(pid), span_ms.start);
        self.see(
            id,
            start_ms,
            vec![Program { command, start_ms, name: Some(name.into()), gpu_pids }],
        );
        self.see(id, span_ms.end, vec![]);
        self.loads.extend(percent.map(|percent| Load { pid, span_ms, percent }));
    }

    fn loads_at(&self, at_ms: i64) -> impl Iterator<Item = &Load> {
        self.loads.iter().filter(move |load| load.span_ms.contains(&(at_ms - 1)))
    }

    fn percent_at(&self, at_ms: i64) -> u32 {
        self.loads_at(at_ms).map(|load| load.percent).sum::<u32>().min(100)
    }

    fn glance(&self, boot_ms: i64) -> GaugeSample {
        let process = |load: &Load| GpuProcess {
            pid: load.pid,
            memory_bytes: Some(load.percent.into()),
            busy_percent: Some(load.percent),
        };
        GaugeSample {
            boot_ms,
            power_mw: Some(100_000),
            memory_bytes: Some(self.percent_at(boot_ms).into()),
            processes: Some(self.loads_at(boot_ms).map(process).collect()),
            ..GaugeSample::default()
        }
    }

    fn pass_until(&mut self, end_ms: i64) -> Steps {
        while self.now_ms < end_ms {
            let span = self.now_ms..self.now_ms + 5000;
            let glances: Vec<_> = (1..=5).map(|s| self.glance(span.start + 1000 * s)).collect();
            let times_ms = (1..=50).map(|tenth| span.start + 100 * tenth);
            let busy_percents: Vec<_> = times_ms.map(|ms| (ms, self.percent_at(ms))).collect();
            let metrics = Metrics {
                util_ms: Some(5000),
                busy_ms: Some(busy_percents.iter().map(|&(_, it)| u64::from(it)).sum()),
                energy_mj: Some(500_000),
                peak_memory_bytes: Some(100),
                ..Metrics::default()
            };
            self.now_ms = span.end;
            let (metrics, glances, busy_percents) = (&metrics, &glances[..], &busy_percents[..]);
            let stretch =
                Stretch { number: 0, span, metrics, glances, busy_percents, is_whole_card: true };
            self.meter.credit(&stretch);
            self.total.absorb(metrics);
            self.meter.close_ended([0].into_iter(), self.now_ms);
        }
        self.meter.steps(0, true)
    }
}

/// Each step's id, name and program, its time and busy time in seconds, and `~` for an estimate.
fn outline(steps: &Steps) -> Vec<String> {
    let line = |step: &Step| {
        let StepGpu { held_ms, busy_ms, .. } = step.gpus[0];
        let [name, program] = [&step.name, &step.program].map(|it| it.as_deref().unwrap_or("-"));
        let [held_s, busy_s] = [held_ms, busy_ms.unwrap()].map(|ms| ms as f64 / 1000.0);
        let mark = if step.is_estimate { "~" } else { "" };
        format!("{} {name} {program} {held_s:.1} {busy_s:.1}{mark}", step.id)
    };
    steps.kept.iter().map(line).collect()
}

#[test]
fn steps_that_follow_each_other_get_their_own_work() {
    let mut job = Job::with_script();
    let id = job.step(0, "preprocess", 100..7_300);
    job.run(id, "prep.py", 110..7_290, None);
    let id = job.step(1, "train", 7_300..17_300);
    job.run(id, "train.py", 7_300..17_300, Some(90));
    let id = job.step(2, "job", 17_300..24_300);
    job.run(id, "eval.py", 17_300..24_300, Some(30));
    let steps = job.pass_until(25_000);
    let expected =
        ["0 preprocess prep.py 7.2 0.0", "1 train train.py 10.0 9.0", "2 command eval.py 7.0 2.1"];
    assert_eq!(outline(&steps), expected);
    let memories = steps.kept.iter().map(|step| step.gpus[0].peak_memory_bytes.unwrap());
    assert_eq!(Vec::from_iter(memories), [0, 90, 30]);
    assert_eq!(steps.kept[1].gpus[0].energy_mj, Some(1_000_000));
}

#[test]
fn a_script_has_a_row_for_each_program_however_often_it_ran() {
    let mut job = Job::with_script();
    job.run(StepId::Batch, "prep.py", 0..6_000, None);
    job.run(StepId::Batch, "gmx", 6_000..12_000, Some(50));
    job.run(StepId::Batch, "gmx", 30_000..40_000, Some(100));
    let expected = ["batch - prep.py 6.0 0.0", "batch - gmx 16.0 13.0", "batch - - 18.0 0.0"];
    assert_eq!(outline(&job.pass_until(40_000)), expected);

    job.meter.hides_names = true;
    assert_eq!(outline(&job.pass_until(40_000)), ["batch - - 40.0 13.0"]);
}

#[test]
fn a_launcher_takes_the_name_of_the_program_that_it_puts_on_the_card() {
    let mut job = Job::with_script();
    let seen = |name: &str, start_ms, gpu_pids| {
        vec![Program {
            command: Process::imaginary(5),
            start_ms,
            name: Some(name.into()),
            gpu_pids,
        }]
    };
    job.see(StepId::Batch, 400, seen("torchrun", 0, vec![]));
    job.pass_until(10_000);
    job.see(StepId::Batch, 11_000, seen("train.py", 9_000, vec![6]));
    job.loads.push(Load { pid: 6, span_ms: 10_000..18_000, percent: 100 });
    job.see(StepId::Batch, 18_500, seen("torchrun", 0, vec![]));
    assert_eq!(outline(&job.pass_until(20_000)), ["batch - train.py 20.0 8.0"]);
}

#[test]
fn steps_on_one_card_split_it_by_their_work_as_an_estimate() {
    let mut job = Job::with_script();
    for (number, percent) in [(0, 74), (1, 24)] {
        let id = job.step(number, "both", 0..10_000);
        job.run(id, "work", 0..10_000, Some(percent));
    }
    assert_eq!(outline(&job.pass_until(10_000)), ["0 both work 7.5 7.3~", "1 both work 2.5 2.5~"]);
    assert!(job.meter.has_several_users(0));
}

#[test]
fn a_gpu_that_a_step_does_not_hold_stays_with_the_script() {
    let mut job = Job::with_script();
    let launch =
        Launch { id: StepId::Number(0), given_name: None, command: None, gpus: Some(vec![1]) };
    job.meter.start(stepd(launch.id), launch, 0);
    assert_eq!(outline(&job.pass_until(20_000)), ["batch - - 20.0 0.0"]);
}

#[test]
fn the_work_of_a_process_outside_every_step_is_nobodys() {
    let mut job = Job::with_script();
    job.run(StepId::Batch, "sleep", 0..20_000, None);
    job.loads.push(Load { pid: 9, span_ms: 5_000..20_000, percent: 80 });
    job.meter.note(&Sightings { steps: vec![], stranger_pids: vec![9] });
    assert_eq!(outline(&job.pass_until(20_000)), ["batch - sleep 5.0 0.0"]);
}

#[test]
fn the_script_gets_none_of_the_work_that_was_done_while_the_sampler_was_away() {
    let mut job = Job::with_script();
    job.start(StepId::Number(0), "first", 0);
    job.run(StepId::Number(0), "work", 0..7_000, Some(90));
    job.pass_until(5_000);
    job.loads.push(Load { pid: 9, span_ms: 7_000..15_000, percent: 90 });
    job.meter.wake(15_000);
    job.meter.end_unseen(stepd(StepId::Number(0)), 5_000);
    assert_eq!(outline(&job.pass_until(15_000)), ["0 first work 5.0 4.5~"]);
}

#[test]
fn ten_thousand_steps_take_little_room_and_the_largest_are_kept() {
    let mut job = Job::with_script();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut start_ms = 0;
    for number in 0..10_000 {
        let end_ms = start_ms + if number == 5000 { 60_000 } else { rng.i64(1..700) };
        let id = job.step(number, "sweep", start_ms..end_ms);
        job.run(id, "try", start_ms..end_ms, rng.bool().then(|| rng.u32(..=100)));
        job.loads.retain(|load| load.span_ms.end > job.now_ms);
        start_ms = end_ms;
        if start_ms - job.now_ms > 5000 {
            job.pass_until(start_ms - 5000);
        }
    }
    let steps = job.pass_until(start_ms);
    assert_eq!(steps.kept.len(), Steps::MAX_KEPT);
    assert_eq!(steps.omitted as usize, 10_000 - Steps::MAX_KEPT);
    assert!(steps.kept.iter().any(|step| step.id == StepId::Number(5000)));
    assert!(serde_json::to_vec(&job.meter).unwrap().len() < 6000);
}

#[test]
fn overlapping_steps_add_up_to_the_jobs_totals() {
    for seed in 0..50 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut job = Job::default();
        job.step(9, "throughout", 0..60_000);
        for number in 0..8 {
            let start_ms = rng.i64(0..50_000);
            let span_ms = start_ms..start_ms + rng.i64(1..10_000);
            let id = job.step(number, "random", span_ms.clone());
            job.run(id, "work", span_ms, rng.bool().then(|| rng.u32(..=80)));
        }
        let steps = job.pass_until(60_000);
        let sum = |figure: fn(&StepGpu) -> Option<u64>| -> Option<u64> {
            steps.kept.iter().map(|step| figure(&step.gpus[0])).sum()
        };
        assert_eq!(sum(|gpu| Some(gpu.held_ms)), Some(60_000), "seed {seed}");
        assert_eq!(sum(|gpu| gpu.energy_mj), job.total.energy_mj, "seed {seed}");
        // A step is never busier than all the time, so rounding can leave a trace to the remainder.
        let left_ms = job.total.busy_ms.unwrap().checked_sub(sum(|gpu| gpu.busy_ms).unwrap());
        assert!(left_ms.is_some_and(|ms| ms < 500), "seed {seed}: {left_ms:?}");
    }
}
