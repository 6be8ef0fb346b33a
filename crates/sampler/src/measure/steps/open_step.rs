//! A step whose figures can still grow, with the programs that it has run.

use gpuacct_record::StepId;
use serde::{Deserialize, Serialize};

use super::tally::{Row, Tally, keep_largest};
use crate::host::{Process, Program};

/// Of the programs of one step that are open, and of those that are closed.
const MAX_OPEN_PROGRAMS: usize = 256;
const MAX_CLOSED_PROGRAMS: usize = 32;
const MAX_PIDS: usize = 256;

/// What a hook says of a step. But for the id, it comes from the step's environment, so its user
/// can forge it. That changes only how the job's own figures are broken down.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub id: StepId,
    /// srun's `--job-name`, or else the job's name.
    pub given_name: Option<String>,
    /// The base name of what srun was told to run.
    pub command: Option<String>,
    /// Slurm's numbers of the GPUs that it holds. None if it holds all of the job's.
    pub gpus: Option<Vec<u32>>,
}

/// On the boot clock.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Life {
    pub start_ms: i64,
    pub end_ms: Option<i64>,
}

impl Life {
    pub fn is_over_by(self, at_ms: i64) -> bool {
        self.end_ms.is_some_and(|end_ms| end_ms <= at_ms)
    }

    pub fn holds_at(self, at_ms: i64) -> bool {
        self.start_ms <= at_ms && !self.is_over_by(at_ms)
    }
}

/// One run of a program in a step.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Part {
    /// None for the part that stands for the step itself, while no program is known to run.
    pub command: Option<Process>,
    pub program: Option<String>,
    pub life: Life,
    /// Its processes that have been seen on a card.
    pub gpu_pids: Vec<u32>,
    pub tally: Tally,
}

impl Part {
    fn new(command: Option<Process>, program: Option<String>, start_ms: i64) -> Self {
        let life = Life { start_ms, end_ms: None };
        Self { command, program, life, gpu_pids: Vec::new(), tally: Tally::default() }
    }

    /// Whether a program that has just been seen is this one. A launcher such as `torchrun` and
    /// the first program that it puts on a card are one, under the latter's name.
    fn goes_on_as(&self, seen: &Program) -> bool {
        self.command == Some(seen.command)
            && self.life.end_ms.is_none()
            && (self.program == seen.name || self.gpu_pids.is_empty() || seen.gpu_pids.is_empty())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OpenStep {
    /// Its slurmstepd.
    pub process: Process,
    pub launch: Launch,
    pub life: Life,
    /// The first stands for the step itself.
    pub parts: Vec<Part>,
    /// A row for each of the largest programs that have ended.
    closed: Vec<Row>,
    has_forgotten_programs: bool,
}

impl OpenStep {
    pub fn new(process: Process, launch: Launch, start_ms: i64) -> Self {
        let itself = Part::new(None, None, start_ms);
        Self {
            process,
            launch,
            life: itself.life,
            parts: vec![itself],
            closed: Vec::new(),
            has_forgotten_programs: false,
        }
    }

    pub fn end(&mut self, at_ms: i64) {
        self.life.end_ms.get_or_insert(at_ms);
    }

    /// Takes all that the step was seen to run at `at_ms`.
    pub fn note(&mut self, programs: &[Program], at_ms: i64) {
        let known = self.parts.len();
        let mut is_seen = vec![false; known];
        for seen in programs {
            let position = match self.parts.iter().position(|part| part.goes_on_as(seen)) {
                Some(position) => position,
                None if self.parts.len() >= MAX_OPEN_PROGRAMS => continue,
                None => {
                    self.parts.push(Part::new(
                        Some(seen.command),
                        seen.name.clone(),
                        seen.start_ms,
                    ));
                    is_seen.push(true);
                    self.parts.len() - 1
                }
            };
            is_seen[position] = true;
            let part = &mut self.parts[position];
            if !seen.gpu_pids.is_empty() {
                part.program.clone_from(&seen.name);
                part.gpu_pids.retain(|pid| !seen.gpu_pids.contains(pid));
                part.gpu_pids.extend(&seen.gpu_pids);
                part.gpu_pids.drain(..part.gpu_pids.len().saturating_sub(MAX_PIDS));
            }
        }
        // A script starts a command when the one before it has ended, and the kernel knows when that was.
        let next_ms = self.parts[known..].iter().map(|part| part.life.start_ms).min();
        let gone = self.parts.iter_mut().zip(is_seen).skip(1).filter(|(_, is_seen)| !is_seen);
        for (Part { life, .. }, _) in gone {
            life.end_ms.get_or_insert(next_ms.filter(|&ms| ms > life.start_ms).unwrap_or(at_ms));
        }
    }

    /// The part that is taken to have a GPU on which the step has no process: one that has used a
    /// GPU, or else the newest, since older commands run in the background.
    pub fn foreground(&self, at_ms: i64) -> usize {
        let rank = |part: &Part| {
            let is_waiting = part.program.as_deref() == Some("sleep");
            (!part.gpu_pids.is_empty(), !is_waiting, part.life.start_ms)
        };
        let running = self.parts.iter().enumerate().skip(1).filter(|it| it.1.life.holds_at(at_ms));
        running.max_by_key(|(_, part)| rank(part)).map_or(0, |(position, _)| position)
    }

    /// Adds up the programs that had ended by `credited_ms`. Returns how many go to the job's remainder.
    pub fn close_programs(&mut self, credited_ms: i64) -> u32 {
        let ended: Vec<Part> =
            self.parts.extract_if(1.., |part| part.life.is_over_by(credited_ms)).collect();
        for part in ended {
            self.row_of(&part).join(&mut self.closed);
        }
        if self.closed.len() <= MAX_CLOSED_PROGRAMS {
            return 0;
        }
        if self.launch.id.is_by_program() {
            self.has_forgotten_programs = true;
            return keep_largest(&mut self.closed, MAX_CLOSED_PROGRAMS);
        }
        self.closed.sort_by_key(|row| std::cmp::Reverse(size(row)));
        for row in self.closed.drain(MAX_CLOSED_PROGRAMS..) {
            self.parts[0].tally.absorb(&row.tally);
        }
        0
    }

    fn row_of(&self, part: &Part) -> Row {
        let is_known = self.closed.iter().any(|row| row.program == part.program);
        let may_lack_some = self.has_forgotten_programs && part.command.is_some() && !is_known;
        Row {
            launch: self.launch.clone(),
            program: part.program.clone(),
            is_running: self.life.end_ms.or(part.life.end_ms).is_none(),
            tally: Tally {
                may_lack_some: may_lack_some || part.tally.may_lack_some,
                ..part.tally.clone()
            },
        }
    }

    /// A script has one for each program. A numbered step has one, named for the program that did the most.
    pub fn rows(&self) -> Vec<Row> {
        let mut rows = self.closed.clone();
        for part in &self.parts {
            self.row_of(part).join(&mut rows);
        }
        if self.launch.id.is_by_program() {
            return rows;
        }
        let named = rows.iter().filter(|row| row.program.is_some());
        let program = named.max_by_key(|row| size(row)).and_then(|row| row.program.clone());
        let mut whole = Vec::new();
        for row in rows {
            Row { program: program.clone(), ..row }.join(&mut whole);
        }
        whole
    }

    pub fn tallies(&mut self) -> impl Iterator<Item = &mut Tally> {
        let open = self.parts.iter_mut().map(|part| &mut part.tally);
        open.chain(self.closed.iter_mut().map(|row| &mut row.tally))
    }
}

fn size(row: &Row) -> (u64, u64) {
    (row.tally.busy_ms(), row.tally.held_ms())
}
