//! Who pays for usage, in reports and for late jobs. In a closed month that is whoever was billed for
//! jobs with the same names, and otherwise whom today's mapping names.
//!
//! A statement's lines have each account's users with their payers, which nearly always settles it.
//! Where a user had several, by wckey, cluster or date, or where a late job may have another, a few
//! jobs are looked up.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::rc::Rc;

use foldhash::HashMap;
use gpuacct_billing::classes::Classes;
use gpuacct_billing::closing::Level;
use gpuacct_billing::mapping::{JobNames, Mapping, Payer};
use gpuacct_protocol::query::{Filter, Viewer};
use gpuacct_units::period::{Month, Window};
use time::Date;

use super::context::Context;
use super::corrections;
use super::scan::{Scope, scan};
use crate::error::Result;
use crate::tables::statement_lines::{self, PaidLine};
use crate::tables::statements;

/// How many unchanged jobs of one kind are looked up.
const SAMPLE_RUNS: usize = 3;
/// The same for those that have changed since they were billed. One that came late is on no statement.
const SAMPLE_CHANGED_RUNS: usize = 50;

/// An account and a user.
type Owner = [Option<String>; 2];
/// The names for [`JobNames::of`].
type Names = [Option<String>; 4];
/// A job's account, cluster and id. A start is no part of it, since that can be corrected.
type JobKey = (Option<String>, String, u32);
/// A job's names, and the day on which the part of the month begins. The first
/// part has none.
type KindOfJob = (Names, Option<Date>);

/// Who was billed for a closed month's usage.
pub struct PaidMonth {
    month: Month,
    pub by_owner: HashMap<Owner, BTreeSet<Payer>>,
    classes: Classes,
    /// It may have jobs that nobody has been billed for yet.
    may_have_late_jobs: bool,
    /// For the owners whose lines leave a doubt.
    by_kind: OnceCell<HashMap<KindOfJob, Payer>>,
}

impl PaidMonth {
    /// The days after its first on which the payer of an account could change.
    fn changes_of(&self, account: Option<&str>) -> BTreeSet<Date> {
        let mut days = self.classes.payer_changes(account);
        days.retain(|&day| self.month.first_day() < day && day < self.month.next().first_day());
        days
    }

    /// The owners whose jobs may have several payers.
    fn split_owners(&self) -> impl Iterator<Item = &Owner> {
        let split = self.by_owner.iter().filter(|it| self.may_have_late_jobs || it.1.len() > 1);
        split.map(|(owner, _)| owner)
    }

    /// None if nothing was billed for such a job. `mapped` is its payer by today's mapping.
    fn payer(
        &self,
        context: &Context,
        job: JobNames,
        day: Date,
        mapped: &Payer,
    ) -> Result<Option<Payer>> {
        let Some(payers) = self.by_owner.get(&[job.account, job.user].map(owned)) else {
            return Ok(None);
        };
        let are_all_mapped = payers.iter().all(|payer| payer.has_names_of(mapped));
        if are_all_mapped || payers.len() == 1 && !self.may_have_late_jobs {
            return Ok(payers.first().cloned());
        }
        if self.by_kind.get().is_none() {
            let _ = self.by_kind.set(self.look_up_jobs(context)?);
        }
        let names = [job.account, job.user, job.wckey, job.cluster].map(owned);
        let from = self.changes_of(job.account).range(..=day).next_back().copied();
        Ok(self.by_kind.get().and_then(|all| all.get(&(names, from))).cloned())
    }

    /// A statement has no wckeys, so it takes the runs to tell what kind of job an item is for.
    fn look_up_jobs(&self, context: &Context) -> Result<HashMap<KindOfJob, Payer>> {
        let mut starts_s =
            BTreeSet::from_iter(statements::changed_starts_s(context.db, self.month)?);
        let everything = Context::new(context.db, context.site, &Viewer::Everything);
        let samples = self.samples(&everything, &starts_s)?;
        starts_s.extend(samples.values().flatten().map(|&(_, start_s)| start_s));
        let starts_s = Vec::from_iter(starts_s.into_iter().map(|start_s| start_s..start_s + 1));
        let mut by_kind = HashMap::default();
        statements::billed_for(
            context.db,
            self.month,
            Level::Runs,
            Some(&starts_s),
            &mut |item| {
                let key = item.key;
                let runs = samples.get(&(key.account, key.cluster, key.job_id_raw));
                let sample = runs.into_iter().flatten().min_by_key(|it| it.1.abs_diff(key.start_s));
                if let Some((names, _)) = sample.filter(|_| item.kind.is_usage()) {
                    by_kind.entry((names.clone(), key.payer_from)).or_insert(item.payer);
                }
                Ok(())
            },
        )?;
        Ok(by_kind)
    }

    /// The names and starts of a few runs of each kind.
    fn samples(
        &self,
        context: &Context,
        changed_starts_s: &BTreeSet<i64>,
    ) -> Result<HashMap<JobKey, Vec<(Names, i64)>>> {
        let (db, scheme) = (context.db, context.scheme()?);
        let window = scheme.window(self.month);
        let accounts: Option<BTreeSet<_>> = self.split_owners().map(|it| it[0].clone()).collect();
        let filter = Filter {
            window,
            accounts: accounts.into_iter().flatten().collect(),
            ..Filter::default()
        };
        let mut samples = HashMap::<_, Vec<_>>::default();
        let mut counts = HashMap::<_, usize>::default();
        scan(context, &filter, Scope { with_identity: true, ..Scope::default() }, |run| {
            if db.maybe_text(run.state)?.is_some_and(|it| scheme.exempt_states.contains(&it)) {
                return Ok(ControlFlow::Continue(()));
            }
            let names = run.payer_names(db)?;
            let start_s = run.at.start_ms / 1000;
            let has_changed = changed_starts_s.contains(&start_s);
            let most = if has_changed { SAMPLE_CHANGED_RUNS } else { SAMPLE_RUNS };
            for (from, part) in scheme.cut_at(window, &self.changes_of(names[0].as_deref())) {
                let count = counts.entry((names.clone(), from, has_changed)).or_default();
                if *count < most && run.ledger().any(|row| row.span.touches(part)) {
                    *count += 1;
                    let key = (names[0].clone(), db.text(run.cluster)?, run.identity.job_id_raw);
                    samples.entry(key).or_default().push((names.clone(), start_s));
                }
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(samples)
    }
}

fn owned(name: Option<&str>) -> Option<String> {
    name.map(Into::into)
}

/// The payers of any month. It reads a closed one when that is first needed.
pub struct Payers {
    pub mapping: Mapping,
    months: RefCell<HashMap<Month, Rc<PaidMonth>>>,
    /// The lines that correct each month. They can be on any later statement.
    corrections: OnceCell<HashMap<String, Vec<PaidLine>>>,
}

impl Payers {
    pub fn new(mapping: Mapping) -> Self {
        Self { mapping, months: RefCell::default(), corrections: OnceCell::new() }
    }

    /// Who pays for a job's usage on `day`. Only its project, department and cost centre are sure.
    pub fn of(&self, context: &Context, job: JobNames, day: Date) -> Result<Payer> {
        let mapped = self.mapping.payer(job, day);
        Ok(self.billed_instead(context, job, day, &mapped)?.unwrap_or(mapped))
    }

    /// Whom the closed month of `day` billed for such jobs, if that is not `mapped`.
    pub fn billed_instead(
        &self,
        context: &Context,
        job: JobNames,
        day: Date,
        mapped: &Payer,
    ) -> Result<Option<Payer>> {
        let month = Month::of(day);
        if context.closed()?.terms(month).is_none() {
            return Ok(None);
        }
        let billed = self.paid(context, month)?.payer(context, job, day, mapped)?;
        Ok(billed.filter(|payer| !payer.has_names_of(mapped)))
    }

    /// The days on which any payer can change, as far as they matter in `window`.
    pub fn changes(&self, context: &Context, window: Window) -> Result<BTreeSet<Date>> {
        let mut days = self.mapping.changes();
        for paid in self.closed_in(context, window)? {
            days.extend([paid.month, paid.month.next()].map(Month::first_day));
            days.extend(
                paid.split_owners().flat_map(|[account, _]| paid.changes_of(account.as_deref())),
            );
        }
        Ok(days)
    }

    /// The closed months that `window` touches.
    pub fn closed_in(&self, context: &Context, window: Window) -> Result<Vec<Rc<PaidMonth>>> {
        context.closed_in(window)?.into_iter().map(|month| self.paid(context, month)).collect()
    }

    fn paid(&self, context: &Context, month: Month) -> Result<Rc<PaidMonth>> {
        if let Some(paid) = self.months.borrow().get(&month) {
            return Ok(paid.clone());
        }
        let db = context.db;
        if self.corrections.get().is_none() {
            let _ = self.corrections.set(statement_lines::payers_of_corrections(db)?);
        }
        let late = self.corrections.get().and_then(|all| all.get(&month.to_string()));
        let mut by_owner = HashMap::<_, BTreeSet<_>>::default();
        for line in statement_lines::payers(db, month)?
            .into_iter()
            .chain(late.into_iter().flatten().cloned())
        {
            by_owner.entry([line.account, line.user]).or_default().insert(line.payer);
        }
        let classes = statements::classes(db, month)?;
        let may_have_late_jobs = corrections::may_have_late_jobs(context, month)?;
        let by_kind = OnceCell::new();
        let paid = Rc::new(PaidMonth { month, by_owner, classes, may_have_late_jobs, by_kind });
        self.months.borrow_mut().insert(month, paid.clone());
        Ok(paid)
    }
}
