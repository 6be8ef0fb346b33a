//! Turns projects and departments of the mapping into a test of what runs and rollups keep.

use std::collections::BTreeSet;

use gpuacct_billing::mapping::{JobNames, JobSet, Mapping, Names, Payer, ProjectJobs, is_listed};
use gpuacct_protocol::query::{Attribute, Filter, Predicate};
use gpuacct_units::name::Name;
use gpuacct_units::period::Window;
use time::Date;

use super::context::Context;
use crate::db::Db;
use crate::error::Result;

/// The payers that a filter asks for. An empty list allows any.
#[derive(PartialEq, Eq, Hash)]
pub struct Wanted {
    projects: Vec<String>,
    departments: Vec<String>,
}

impl Wanted {
    pub fn by(filter: &Filter) -> Self {
        Self { projects: filter.projects.clone(), departments: filter.departments.clone() }
    }

    fn has(&self, payer: &Payer) -> bool {
        [(&payer.project, &self.projects), (&payer.department, &self.departments)]
            .iter()
            .all(|(name, listed)| listed.is_empty() || name.iter().any(|it| is_listed(it, listed)))
    }

    fn jobs_in(&self, mapping: &Mapping) -> ProjectJobs {
        if self.projects.is_empty() {
            return mapping.jobs_of_departments(&self.departments);
        }
        let jobs = mapping.jobs_of(&self.projects);
        ProjectJobs { is_exact: jobs.is_exact && self.departments.is_empty(), ..jobs }
    }
}

/// Chooses the usage that some projects pay for, during a filter's window.
pub struct ProjectTest {
    /// It holds for the runs that they pay for on any day.
    pub predicate: Predicate,
    /// The days on which a payer can change, if the predicate holds for more than they pay for.
    changes: Option<BTreeSet<Date>>,
    wanted: Wanted,
}

impl ProjectTest {
    pub fn new(context: &Context, filter: &Filter) -> Result<Self> {
        let (wanted, window) = (Wanted::by(filter), &filter.window);
        let payers = context.payers()?;
        let ProjectJobs { mut sets, mut is_exact } = wanted.jobs_in(&payers.mapping);
        let any = || Names::AllBut(vec![]);
        let names_wckeys = sets.iter().any(|set| set.wckeys != any());
        // A closed month can have billed them for other jobs than the mapping now gives them.
        let mut billed = BTreeSet::new();
        for paid in payers.closed_in(context, *window)? {
            for ([account, user], then) in &paid.by_owner {
                let job =
                    JobNames { user: user.as_deref(), ..JobNames::of_account(account.as_deref()) };
                let is_theirs_now = wanted.has(&payers.mapping.payer(job, Date::MAX));
                is_exact &= !names_wckeys && then.iter().all(|it| wanted.has(it) == is_theirs_now);
                if then.iter().any(|payer| wanted.has(payer)) {
                    billed.extend(account.as_deref().map(Name::new));
                }
            }
        }
        if !is_exact {
            sets.push(JobSet {
                accounts: billed.into_iter().collect(),
                users: any(),
                wckeys: any(),
            });
        }
        let changes = (!is_exact).then(|| payers.changes(context, *window)).transpose()?;
        Ok(Self { predicate: predicate(context.db, sets)?, changes, wanted })
    }

    /// Whether the predicate is enough. If not, each run must be cut into its [`Self::paid_parts`].
    pub fn is_exact(&self) -> bool {
        self.changes.is_none()
    }

    /// The parts of `span` in which they pay for a run.
    pub fn paid_parts(
        &self,
        context: &Context,
        job: JobNames,
        span: Window,
    ) -> Result<Vec<Window>> {
        let Some(changes) = &self.changes else { return Ok(vec![span]) };
        let scheme = context.scheme()?;
        let mut parts = Vec::new();
        for (_, part) in scheme.cut_at(span, changes) {
            let payer = context.payers()?.of(context, job, scheme.day_at(part.start_ms))?;
            parts.extend(self.wanted.has(&payer).then_some(part));
        }
        Ok(parts)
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
