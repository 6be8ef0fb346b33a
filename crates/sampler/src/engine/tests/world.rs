//! What surrounds the engine: a clock, a node, slurmctld, a disk, and the daemon's part.

use std::collections::{BTreeMap, BTreeSet};

use gpuacct_analysis::gather::{Sighting, gather};
use gpuacct_node_config::{LoopbackUrl, Power};
use gpuacct_record::{JobFacts, Record, Segment, Status, Stay};
use gpuacct_slurm::gres::{Claim, Table};
use gpuacct_slurm::squeue;
use gpuacct_units::period::{Window, Zone};

use super::node::{SLURMD_PID, START_MS, SharedNode};
use crate::clock::Moment;
use crate::engine::{Action, Engine, Input, LoadedTable, Settings};
use crate::event::{Event, Kind};
use crate::host::{Host, Process};
use crate::slurm::round::Answer;

/// One run, as slurmctld knows it. Times are on the wall clock.
#[derive(Clone, Debug)]
pub struct TrueRun {
    pub job_id: u32,
    pub restart_count: u32,
    pub card: u32,
    pub start_ms: i64,
    pub end_ms: Option<i64>,
    pub state: &'static str,
    /// The process id of its batch step.
    pub step_pid: u32,
}

/// One run, as the database would have it.
#[derive(Debug)]
pub struct StoredRun {
    pub job_id: u32,
    pub facts: Option<JobFacts>,
    pub segments: Vec<Segment>,
}

impl StoredRun {
    pub fn energy_mj(&self) -> u64 {
        self.segments
            .iter()
            .flat_map(|segment| &segment.gpus)
            .filter_map(|gpu| gpu.metrics.energy_mj)
            .sum()
    }

    pub fn last(&self) -> &Segment {
        self.segments.last().unwrap()
    }

    pub fn state(&self) -> Option<&str> {
        self.facts.as_ref()?.state.as_deref()
    }
}

pub struct World {
    pub now: Moment,
    pub node: SharedNode,
    pub runs: Vec<TrueRun>,
    pub is_slurmctld_up: bool,
    /// The wall clock at each question to slurmctld.
    pub questions_ms: Vec<i64>,
    /// Hooks leave their events here while the sampler does not answer.
    pub inbox: Option<Vec<Event>>,
    pub site_has_scripts: bool,
    /// An exporter that never answers.
    pub dcgm_exporter: Option<LoopbackUrl>,
    pub scrapes: u32,
    pub power: Power,
    /// The driver answers only at [`Self::wake_driver`].
    pub is_driver_asleep: bool,
    engine: Option<Engine>,
    boots: u32,
    checkpoint: Option<String>,
    records: Vec<Record>,
}

impl World {
    pub fn new() -> Self {
        let world = Self {
            now: Moment { wall_ms: START_MS, boot_ms: 1_000_000 },
            node: SharedNode::default(),
            runs: Vec::new(),
            is_slurmctld_up: true,
            questions_ms: Vec::new(),
            inbox: None,
            site_has_scripts: false,
            dcgm_exporter: None,
            scrapes: 0,
            power: Power::default(),
            is_driver_asleep: false,
            engine: None,
            boots: 0,
            checkpoint: None,
            records: Vec::new(),
        };
        world.node.get().alive.insert(SLURMD_PID);
        world
    }

    /// Starts the sampler from its checkpoint, unless it is running.
    pub fn start_sampler(&mut self) {
        if self.engine.is_none() {
            let saved = self
                .checkpoint
                .as_ref()
                .map(|json| serde_json::from_str(json).unwrap())
                .unwrap_or_default();
            let settings = Settings {
                name_programs: true,
                zone: Zone::UTC,
                release_for_scripts: true,
                dcgm_exporter: self.dcgm_exporter.clone(),
                power: self.power.clone(),
            };
            let host = Box::new(self.node.clone());
            self.engine = Some(Engine::resume(
                "n1".into(),
                host,
                settings,
                saved,
                self.boots.to_string(),
                self.now.boot(),
            ));
            let notes = self.node.get().notes.clone();
            self.engine.iter_mut().for_each(|engine| engine.adopt_caps(notes.clone()));
        }
    }

    pub fn kill_sampler(&mut self) {
        self.engine = None;
        self.node.get().attachments = 0;
    }

    /// Ends the sampler as SIGTERM does.
    pub fn stop_sampler(&mut self) {
        if let Some(engine) = &mut self.engine {
            let actions = engine.leave_cards(self.now.boot());
            engine.stop(self.now);
            for action in actions.into_iter().chain([Action::Save]) {
                self.perform(action);
            }
        }
        self.kill_sampler();
    }

    pub fn lose_checkpoint(&mut self) {
        self.kill_sampler();
        self.checkpoint = None;
    }

    /// Ends every run, and comes back after a minute without a sampler.
    pub fn reboot(&mut self) {
        self.kill_sampler();
        for run in 0..self.runs.len() {
            if self.runs[run].end_ms.is_none() {
                self.end_silently(run, "NODE_FAIL");
            }
        }
        self.boots += 1;
        self.node.get().forget_limits();
        self.inbox = None;
        self.now = Moment { wall_ms: self.now.wall_ms + 60_000, boot_ms: 20_000 };
    }

    /// Whether the engine has forgotten every job.
    pub fn is_idle(&mut self) -> bool {
        self.engine.as_mut().is_some_and(|engine| engine.checkpoint().is_idle())
    }

    pub fn pass(&mut self, length_ms: i64) {
        let end_ms = self.now.boot() + length_ms;
        loop {
            self.settle();
            let now_ms = self.now.boot();
            let awake = self.engine.as_mut().filter(|_| self.inbox.is_none());
            let wake_ms = awake.map_or(end_ms, |engine| engine.wake_ms(now_ms));
            if now_ms == end_ms {
                return;
            }
            assert!(wake_ms > now_ms, "the engine would spin");
            let step_ms = wake_ms.min(end_ms) - now_ms;
            self.now =
                Moment { wall_ms: self.now.wall_ms + step_ms, boot_ms: self.now.boot_ms + step_ms };
        }
    }

    /// Has slurmctld give a job a card, and returns the run's position in `runs`. No hook has run yet.
    pub fn allocate(&mut self, job_id: u32, card: u32) -> usize {
        let restart_count = self.runs.iter().filter(|run| run.job_id == job_id).count() as u32;
        let step_pid = 100 + self.runs.len() as u32;
        self.runs.push(TrueRun {
            job_id,
            restart_count,
            card,
            start_ms: self.now.wall_ms,
            end_ms: None,
            state: "RUNNING",
            step_pid,
        });
        self.runs.len() - 1
    }

    pub fn prolog(&mut self, run: usize) -> Event {
        let claims = vec![Claim::whole(self.runs[run].card)];
        Event { precedes_script: self.site_has_scripts, ..self.event(run, Kind::Prolog { claims }) }
    }

    pub fn batch_start(&mut self, run: usize) -> Event {
        let TrueRun { job_id, step_pid, .. } = self.runs[run];
        self.node.get().alive.insert(step_pid);
        let kind = Kind::StepStart {
            step: Some(Process::imaginary(step_pid)),
            is_anchor: true,
            may_be_new: true,
        };
        // A step's hook knows only the job's id.
        let stay = Stay { job_id, node: "n1".into(), seen_ms: self.now.wall_ms, ..Stay::default() };
        Event { stay, ..self.event(run, kind) }
    }

    /// A batch job's usual start.
    pub fn start(&mut self, job_id: u32, card: u32) -> usize {
        let run = self.allocate(job_id, card);
        for hook in [Self::prolog, Self::batch_start] {
            let event = hook(self, run);
            self.send(event);
        }
        run
    }

    /// Ends a run in Slurm, without a hook.
    pub fn end_silently(&mut self, run: usize, state: &'static str) {
        self.runs[run].end_ms = Some(self.now.wall_ms);
        self.runs[run].state = state;
        self.node.get().alive.remove(&self.runs[run].step_pid);
    }

    /// Ends a run, and returns its epilog's event after sending it.
    pub fn end(&mut self, run: usize, state: &'static str) -> Event {
        self.end_silently(run, state);
        let event = Event {
            precedes_script: self.site_has_scripts,
            ..self.event(run, Kind::Epilog { exit_code: None })
        };
        self.send(event.clone());
        event
    }

    /// Does what a hook does: starts the sampler if need be, and hands the event over.
    pub fn send(&mut self, event: Event) {
        if let Some(inbox) = &mut self.inbox {
            return inbox.push(event);
        }
        self.start_sampler();
        self.feed(Input::Hook(Box::new(event), None));
        self.settle();
    }

    pub fn wake_driver(&mut self) {
        self.is_driver_asleep = false;
        for input in self.perform(Action::Attach) {
            self.feed(input);
        }
    }

    /// The time and the energy that the database would have for a card outside jobs.
    pub fn outside_energy(&self, card: u32) -> (u64, u64) {
        let mut latest = BTreeMap::new();
        for record in &self.records {
            let Record::OutsideEnergy(energy) = record else { continue };
            let own = energy.cards.iter().filter(|sum| sum.uuid == format!("GPU-{card}"));
            latest.extend(own.map(|sum| (sum.start_ms, (sum.measured_ms, sum.energy_mj))));
        }
        latest.into_values().fold((0, 0), |(ms, mj), sum| (ms + sum.0, mj + sum.1))
    }

    /// Lets a frozen sampler go on, with what is in its inbox.
    pub fn thaw(&mut self) {
        self.start_sampler();
        for event in self.inbox.take().unwrap_or_default() {
            self.feed(Input::Hook(Box::new(event), None));
        }
        self.settle();
    }

    /// Gathers the records into runs, as the database does. Oldest first.
    pub fn stored_runs(&self) -> Vec<StoredRun> {
        let job_ids: BTreeSet<_> = self.runs.iter().map(|run| run.job_id).collect();
        job_ids.into_iter().flat_map(|job_id| self.stored_runs_of(job_id)).collect()
    }

    fn stored_runs_of(&self, job_id: u32) -> Vec<StoredRun> {
        let mut stays: BTreeMap<i64, BTreeMap<u32, Segment>> = BTreeMap::new();
        let mut facts: BTreeMap<i64, JobFacts> = BTreeMap::new();
        for record in &self.records {
            record.check().unwrap();
            match record {
                Record::Segment(segment) if segment.stay.job_id == job_id => {
                    let known = stays
                        .entry(segment.stay.seen_ms)
                        .or_default()
                        .entry(segment.index)
                        .or_insert(segment.clone());
                    if segment.revision > known.revision {
                        *known = segment.clone();
                    }
                }
                Record::Job(new) if new.job_id == job_id => {
                    let known = facts.entry(new.start_s).or_insert(new.clone());
                    *known = known.clone().merge(new.clone());
                }
                _ => {}
            }
        }
        let stays: Vec<Vec<Segment>> =
            stays.into_values().map(|days| days.into_values().collect()).collect();
        let facts: Vec<_> = facts.into_values().collect();
        let sighting = |days: &Vec<Segment>| {
            let Segment { stay, end_ms, status, .. } = days[days.len() - 1].clone();
            Sighting { span: Window { start_ms: stay.seen_ms, end_ms }, stay, status }
        };
        let gathered = gather(&stays.iter().map(sighting).collect::<Vec<_>>(), &facts);
        let mut runs: Vec<_> = (gathered.into_iter())
            .map(|run| StoredRun {
                job_id,
                facts: run.facts.map(|at| facts[at].clone()),
                segments: run.stays.iter().flat_map(|&at| stays[at].clone()).collect(),
            })
            .collect();
        runs.sort_by_key(|run| {
            run.segments
                .first()
                .map(|first| first.start_ms)
                .or(run.facts.as_ref().map(|facts| facts.start_s * 1000))
        });
        runs
    }

    /// The only run, which must be over.
    #[track_caller]
    pub fn only_run(&self, status: Status) -> StoredRun {
        let mut runs = self.stored_runs();
        assert_eq!(runs.len(), 1, "{runs:#?}");
        assert_eq!(runs[0].last().status, status);
        runs.remove(0)
    }

    fn event(&self, run: usize, kind: Kind) -> Event {
        let TrueRun { job_id, restart_count, .. } = self.runs[run];
        let stay = Stay {
            cluster: "lab".into(),
            job_id,
            node: "n1".into(),
            seen_ms: self.now.wall_ms,
            restart_count: Some(restart_count),
            node_list: Some("n1".into()),
            ..Stay::default()
        };
        Event {
            at: self.now,
            boot_id: self.boots.to_string(),
            deadline_ms: self.now.boot() + 1750,
            config: None,
            slurm: Default::default(),
            stay,
            kind,
            launch: None,
            pid_namespace: None,
            node_position: None,
            precedes_script: false,
            power: None,
        }
    }

    fn feed(&mut self, input: Input) {
        self.engine.as_mut().unwrap().handle(input, self.now.boot());
    }

    /// Lets the engine do all that is due. Its actions take no time.
    fn settle(&mut self) {
        while let Some(engine) = self.engine.as_mut().filter(|_| self.inbox.is_none()) {
            let actions = engine.advance(self.now);
            let inputs: Vec<_> =
                actions.into_iter().flat_map(|action| self.perform(action)).collect();
            if inputs.is_empty() {
                return;
            }
            for input in inputs {
                self.feed(input);
            }
        }
    }

    fn perform(&mut self, action: Action) -> Vec<Input> {
        match action {
            Action::Attach if self.is_driver_asleep => vec![],
            Action::Attach => {
                self.node.get().attachments += 1;
                vec![Input::Attached(Ok(Box::new(self.node.clone())))]
            }
            Action::Detach(gpus, since_ms) => {
                gpus.detach();
                vec![Input::Detached(since_ms)]
            }
            Action::LoadTable => {
                let table = Table::parse("Gres Name=gpu Count=4 File=/dev/nvidia[0-3]", |path| {
                    path[11..].parse().ok()
                });
                vec![Input::TableLoaded(LoadedTable {
                    table: Ok(table),
                    slurmds: self.node.slurmds(),
                    cluster: Some("lab".into()),
                })]
            }
            Action::Ask(questions) => {
                self.questions_ms.extend(questions.iter().map(|_| self.now.wall_ms));
                let answers = questions
                    .into_iter()
                    .map(|(key, _)| Input::Answered(key, self.answer(key.job_id)));
                answers.chain([Input::RoundOver]).collect()
            }
            Action::Save => {
                // The outbox is in the checkpoint too, so a crash repeats its records.
                let saved = self.engine.as_mut().unwrap().checkpoint();
                self.checkpoint = Some(serde_json::to_string(saved).unwrap());
                self.records.extend(saved.outbox.take());
                vec![]
            }
            Action::NoteLimits(notes) => {
                let outcome = self.node.get().write_notes(&notes);
                vec![Input::LimitsNoted(notes, outcome)]
            }
            Action::Watch(errand) => self.node.run_errand(errand, self.now),
            Action::Scrape(_) => {
                self.scrapes += 1;
                vec![]
            }
            Action::ReloadConfig | Action::Reply(..) | Action::NameCluster(_) => vec![],
        }
    }

    /// slurmctld knows only a job's latest run, and forgets it five minutes after its end.
    fn answer(&self, job_id: u32) -> Result<Answer, String> {
        if !self.is_slurmctld_up {
            return Err("slurmctld is down".into());
        }
        let run = self.runs.iter().rfind(|run| run.job_id == job_id).unwrap();
        let is_requeued = run.state == "PENDING";
        if !is_requeued && run.end_ms.is_some_and(|end_ms| self.now.wall_ms > end_ms + 300_000) {
            return Ok(Answer::Forgotten);
        }
        let value = |field: &str| match field.trim_end_matches(":|") {
            "JobID" => job_id.to_string(),
            "Cluster" => "lab".into(),
            "State" => run.state.into(),
            "StartTime" => (run.start_ms / 1000).to_string(),
            "EndTime" => (run.end_ms.unwrap_or(0) / 1000).to_string(),
            "RestartCnt" => (run.restart_count + u32::from(is_requeued)).to_string(),
            "QOS" => "low".into(),
            "NodeList" => "n1".into(),
            "tres-alloc" => "gres/gpu=1".into(),
            _ => "N/A".into(),
        };
        let line: String = squeue::format("|").split(',').map(|field| value(field) + "|").collect();
        let row = squeue::parse(&line, "|", job_id, self.now.wall_ms).unwrap().unwrap();
        Ok(Answer::Row(
            Box::new(row),
            Ok(run.end_ms.is_none().then(|| vec![Claim::whole(run.card)])),
        ))
    }
}
