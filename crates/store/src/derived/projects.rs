//! Turns projects of the mapping into a test of what runs and rollups keep.

use gpuacct_billing::mapping::{JobSet, Mapping, Names, ProjectJobs, is_listed};
use gpuacct_billing::scheme::Scheme;
use gpuacct_protocol::query::{Attribute, Predicate};
use gpuacct_units::name::Name;
use gpuacct_units::period::Window;

use super::scan::{ScannedRow, ScannedRun};
use crate::db::Db;
use crate::error::Result;
use crate::tables::ledger::LedgerRow;

/// Chooses the usage that some projects pay for.
pub struct ProjectTest {
    /// It holds for the runs that they pay for on any day.
    pub predicate: Predicate,
    /// The mapping, if they pay for some of those runs only on some days.
    dated: Option<Mapping>,
    projects: Vec<String>,
}

impl ProjectTest {
    pub fn new(db: &Db, mapping: Mapping, projects: &[String]) -> Result<Self> {
        let ProjectJobs { sets, depends_on_day } = mapping.jobs_of(projects);
        let dated = depends_on_day.then_some(mapping);
        Ok(Self { predicate: predicate(db, sets)?, dated, projects: projects.into() })
    }

    /// Whether the predicate is not enough, so that each run must go through [`Self::trim`].
    pub fn depends_on_day(&self) -> bool {
        self.dated.is_some()
    }

    /// Takes the days that others pay for out of a run's rows. Returns whether the run still has any
    /// part in `window`.
    pub fn trim(
        &self,
        db: &Db,
        scheme: &Scheme,
        window: Window,
        run: &mut ScannedRun,
    ) -> Result<bool> {
        let Some(mapping) = &self.dated else { return Ok(true) };
        let [account, user, wckey] = [run.account, run.user, run.wckey].map(|id| db.maybe_text(id));
        let (account, user, wckey) = (account?, user?, wckey?);
        let is_paid_at = |time_ms| {
            let day = scheme.day_at(time_ms);
            let payer = mapping.payer(account.as_deref(), user.as_deref(), wckey.as_deref(), day);
            payer.project.is_some_and(|project| is_listed(&project, &self.projects))
        };
        if run.rows.is_empty() {
            return Ok(is_paid_at(run.at.start_ms));
        }
        let changes = mapping.changes_of(account.as_deref());
        for ScannedRow { ledger, is_reported } in std::mem::take(&mut run.rows) {
            let parts = scheme.cut_at(ledger.span, &changes);
            for &(_, span) in parts.iter().filter(|(_, span)| is_paid_at(span.start_ms)) {
                let usage = ledger.usage.clip(ledger.span, span).unwrap_or(ledger.usage);
                let ledger = LedgerRow { span, usage, ..ledger };
                run.rows.push(ScannedRow { ledger, is_reported });
            }
        }
        Ok(run.ledger().any(|row| row.span.touches(window)))
    }
}

fn predicate(db: &Db, jobs: Vec<JobSet>) -> Result<Predicate> {
    let mut sets = Vec::new();
    for JobSet { accounts, users, wckeys } in jobs {
        let mut tests = Vec::new();
        for (attribute, names) in [
            (Attribute::Account, Names::Only(accounts)),
            (Attribute::User, users),
            (Attribute::Wckey, wckeys),
        ] {
            match names {
                Names::Only(names) => tests.push(is_one_of(db, attribute, names)?),
                Names::AllBut(names) if names.is_empty() => {}
                Names::AllBut(names) => {
                    tests.push(Predicate::Not(is_one_of(db, attribute, names)?.into()));
                }
            }
        }
        sets.push(Predicate::All(tests));
    }
    Ok(Predicate::Any(sets))
}

/// The mapping ignores the case of users' names. A predicate does not, so it gets each spelling.
fn is_one_of(db: &Db, attribute: Attribute, names: Vec<Name>) -> Result<Predicate> {
    if attribute.ignores_case() {
        return Ok(Predicate::Is(attribute, names.into_iter().map(Into::into).collect()));
    }
    let mut spellings = Vec::new();
    for name in names {
        // Labels belong to no attribute, so any that ignores case finds them all.
        for id in db.find_spellings(Attribute::Account, &name)? {
            spellings.push(db.text(id.into())?);
        }
    }
    Ok(Predicate::Is(attribute, spellings))
}
