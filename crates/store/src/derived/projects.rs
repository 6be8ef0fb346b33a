//! Turns projects of the mapping into a test of what runs and rollups keep.

use gpuacct_billing::mapping::{JobNames, JobSet, Mapping, Names, ProjectJobs, is_listed};
use gpuacct_billing::scheme::Scheme;
use gpuacct_protocol::query::{Attribute, Predicate};
use gpuacct_units::name::Name;
use gpuacct_units::period::Window;

use crate::db::Db;
use crate::error::Result;

/// Chooses the usage that some projects pay for.
pub struct ProjectTest {
    /// It holds for the runs that they pay for on any day.
    pub predicate: Predicate,
    /// The mapping, if the predicate holds for more than they pay for.
    mapping: Option<Mapping>,
    projects: Vec<String>,
}

impl ProjectTest {
    pub fn new(db: &Db, mapping: Mapping, projects: &[String]) -> Result<Self> {
        let ProjectJobs { sets, is_exact } = mapping.jobs_of(projects);
        let mapping = (!is_exact).then_some(mapping);
        Ok(Self { predicate: predicate(db, sets)?, mapping, projects: projects.into() })
    }

    /// Whether the predicate is enough. If not, each run must be cut into its [`Self::paid_parts`].
    pub fn is_exact(&self) -> bool {
        self.mapping.is_none()
    }

    /// The parts of `span` in which they pay for a run.
    pub fn paid_parts(&self, scheme: &Scheme, job: JobNames, span: Window) -> Vec<Window> {
        let Some(mapping) = &self.mapping else { return vec![span] };
        let is_paid = |part: &Window| {
            let payer = mapping.payer(job, scheme.day_at(part.start_ms));
            payer.project.is_some_and(|project| is_listed(&project, &self.projects))
        };
        let parts = scheme.cut_at(span, mapping.changes_of(job.account));
        parts.into_iter().map(|(_, part)| part).filter(is_paid).collect()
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
