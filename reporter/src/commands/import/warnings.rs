//! Warnings about a dump as a whole, whose rows can each be sound and still make a wrong bill.

use gpuacct_slurm::sacct::Entry;
use gpuacct_units::text::count;

/// What has been seen of the dumps so far.
pub struct Warnings {
    /// Whether gpuacct ran sacct itself, and so with the right flags.
    is_from_own_sacct: bool,
    runs: usize,
    steps: usize,
}

impl Warnings {
    pub fn new(is_from_own_sacct: bool) -> Self {
        Self { is_from_own_sacct, runs: 0, steps: 0 }
    }

    pub fn see(&mut self, entry: &Entry) {
        match entry {
            Entry::Run(..) => self.runs += 1,
            Entry::Step => self.steps += 1,
            _ => {}
        }
    }

    /// The warnings, once every entry has been seen.
    pub fn lines(&self) -> Vec<String> {
        let has_only_steps = self.steps > 0 && self.runs == 0 && !self.is_from_own_sacct;
        Vec::from_iter(
            has_only_steps.then(|| {
                format!("there are only steps ({}), and no jobs", count(self.steps, "row"))
            }),
        )
    }
}
