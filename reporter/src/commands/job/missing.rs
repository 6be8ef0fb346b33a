//! Says why jobs were not found.

use anyhow::Result;
use gpuacct_slurm::job_id::JobId;
use gpuacct_units::period::Window;
use gpuacct_units::text;

use super::ask_slurm::{Absence, LocalSlurm};
use crate::app::App;
use crate::messages::note;
use crate::output::scope;

/// Slurm is asked about this many jobs at most, since each takes a question of its own.
const MAX_ASKED: usize = 50;

/// Prints a note for each reason. Returns whether all the jobs are missing because they had no GPUs.
pub fn explain(ids: &[JobId], clusters: &[String], app: &App) -> Result<bool> {
    if ids.is_empty() {
        return Ok(true);
    }
    let viewer = app.backend.viewer()?;
    let mut slurm = LocalSlurm::among(clusters);
    let mut by_reason: Vec<(Absence, Vec<String>)> = Vec::new();
    for (position, &id) in ids.iter().enumerate() {
        let answer = if position < MAX_ASKED { slurm.any(id) } else { None };
        let absence = Absence::of(answer.as_deref(), &viewer);
        match by_reason.iter_mut().find(|(known, _)| *known == absence) {
            Some((_, ids)) => ids.push(id.to_string()),
            None => by_reason.push((absence, vec![id.to_string()])),
        }
    }
    for (absence, ids) in &by_reason {
        let others = match &ids[1..] {
            [] => String::new(),
            others => format!(" (the same goes for {})", text::some_of(others)),
        };
        note(format_args!("job {} was not found: {}{others}", ids[0], absence.reason(&viewer)));
    }
    let may_be_pruned = |absence: &Absence| {
        matches!(
            absence,
            Absence::Unexplained | Absence::UnknownToSlurm | Absence::NotReported { .. }
        )
    };
    if by_reason.iter().any(|(absence, _)| may_be_pruned(absence)) {
        scope::pruned(Window::ALL_TIME, app)?.into_iter().for_each(note);
    }
    Ok(by_reason.iter().all(|(absence, _)| *absence == Absence::NoGpus))
}
