//! Notices that the database has lost what its last daily copy has.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use gpuacct_store::{Losses, ReadOnlyFile};
use gpuacct_units::text;
use time::Date;

use super::backups::{self, NIGHTLY_DIR};

/// A new or an older file lacks the jobs that were stored last, so a quick look needs only those.
const QUICK_LOOK_ROWS: u32 = 10_000;

#[derive(Clone, Debug)]
pub struct Loss {
    pub problem: String,
    /// The copy that has what is lost.
    pub copy: PathBuf,
}

impl Loss {
    /// Compares all of the database with the last sound copy in `directory`.
    pub fn find(database: &Path, directory: &Path, today: Date) -> Result<Option<Self>> {
        Self::among(database, directory, today, None)
    }

    /// Compares it with the nightly backup, in a moment however large they are.
    pub fn find_quickly(database: &Path, today: Date) -> Result<Option<Self>> {
        Self::among(database, Path::new(NIGHTLY_DIR), today, Some(QUICK_LOOK_ROWS))
    }

    fn among(
        database: &Path,
        directory: &Path,
        today: Date,
        last_rows: Option<u32>,
    ) -> Result<Option<Self>> {
        let mut days = backups::days_in(directory);
        // A copy from the future is from before the clock was put right.
        days.sort_by_key(|day| (*day <= today, *day));
        for copy in days.into_iter().rev().map(|day| directory.join(backups::name_of(day))) {
            let (file, name) = (database.display(), copy.display());
            if database.metadata().map_or(true, |it| it.len() == 0) {
                let problem = format!("the database {file} is gone, and {name} is its last backup");
                return Ok(Some(Self { problem, copy }));
            }
            let losses = ReadOnlyFile::new(database)
                .losses_since(&ReadOnlyFile::new(&copy), last_rows)
                .with_context(|| format!("cannot compare {file} with {name}"))?;
            let Some(Losses { jobs, closed_months, credits }) = losses else { continue };
            let counts = [(jobs, "job"), (closed_months, "closed month"), (credits, "credit")];
            let lost = counts.into_iter().filter(|it| it.0 > 0).map(|it| text::count(it.0, it.1));
            let lost = Vec::from_iter(lost).join(", ");
            let problem = format!("{file} has lost records that {name} has, of at least {lost}");
            return Ok((!lost.is_empty()).then_some(Self { problem, copy }));
        }
        Ok(None)
    }

    pub fn fix(&self) -> String {
        let copy = self.copy.display();
        format!(
            "get them back with `gpuacct db restore {copy}`, or with `gpuacct db merge {copy}`, which keeps newer jobs; to go on without them, run the backup once with --accept-loss"
        )
    }
}
