//! Typed questions and their answers. A local file and a collector answer through this one path.

mod billing;
mod cards;
mod cells;
mod corrections;
mod filter;
mod fleet;
mod groups;
mod jobs;
mod pricer;
mod scan;
mod spread;
mod totals;
mod upkeep;
mod waste;

use std::cell::OnceCell;
use std::time::Instant;

use gpuacct_analysis::findings::Rules;
use gpuacct_billing::mapping::Mapping;
use gpuacct_billing::price::Rate;
use gpuacct_config::{Billing, Config};
use gpuacct_units::period::{Window, Zone};

pub(crate) use billing::close;
use gpuacct_protocol::query::*;
pub(crate) use scan::extent;

use crate::names::Db;
use crate::rollup::{self, Basis, Sheet};
use crate::{Error, Result, Store, verdicts};

/// The most rows that one answer may hold, since it is built in memory.
const MAX_ROWS: usize = 500_000;

/// What the site's configuration adds to the stored quantities.
#[derive(Clone, Debug)]
pub struct Site {
    pub zone: Zone,
    pub billing: Billing,
    pub rules: Rules,
}

impl Site {
    pub fn new(config: &Config) -> Self {
        Self {
            zone: config.zone(),
            billing: config.billing.clone(),
            rules: config.findings.clone(),
        }
    }

    fn mapping(&self) -> Result<Mapping> {
        self.billing.mapping().map_err(|error| Error::Request(error.to_string()))
    }

    /// Changes whenever the same usage could cost something else.
    pub(crate) fn tariff(&self) -> String {
        let rate = |rate: &Rate| {
            let (from, prices) = (
                rate.from.map(|day| day.to_string()),
                [rate.per_gpu_hour, rate.per_kwh].map(|price| price.normalize()),
            );
            serde_json::json!([rate.gpu_type, rate.partition, rate.qos, from, prices])
        };
        let rates: Vec<_> = self.billing.rates.iter().map(rate).collect();
        serde_json::json!([self.zone.name(), rates, self.billing.exempt_states]).to_string()
    }
}

/// Everything that an answer depends on, besides the question.
struct Context<'a> {
    db: &'a Db<'a>,
    site: &'a Site,
    viewer: &'a Viewer,
    has_current_verdicts: OnceCell<bool>,
}

impl<'a> Context<'a> {
    fn new(db: &'a Db<'a>, site: &'a Site, viewer: &'a Viewer) -> Self {
        Self { db, site, viewer, has_current_verdicts: OnceCell::new() }
    }

    fn has_current_verdicts(&self) -> Result<bool> {
        if let Some(&known) = self.has_current_verdicts.get() {
            return Ok(known);
        }
        let found = verdicts::are_current(self.db, &self.site.rules)?;
        Ok(*self.has_current_verdicts.get_or_init(|| found))
    }
}

/// The packed cells of `window`, for each sheet on that basis. With `merges`, they are added up
/// from the rollups that fill it.
pub(crate) fn roll_up(
    db: &Db,
    site: &Site,
    basis: Basis,
    window: Window,
    merges: bool,
) -> Result<Vec<(Sheet, Vec<u8>)>> {
    let (context, filter) =
        (Context::new(db, site, &Viewer::Everything), Filter { window, ..Filter::default() });
    match basis {
        Basis::Segments => {
            Ok(vec![(Sheet::Cards, rollup::pack(cards::loads(&context, &filter, merges)?)?)])
        }
        Basis::Runs if merges => basis
            .sheets()
            .iter()
            .map(|&sheet| Ok((sheet, totals::merge_sheet(db, sheet, window)?)))
            .collect(),
        Basis::Runs => totals::scan_sheets(&context, window),
    }
}

fn dispatch(context: &Context, request: &Request) -> Result<Reply> {
    Ok(match request {
        Request::JobDetails(question) => Reply::JobDetails(jobs::details(context, question)?),
        Request::JobList(question) => Reply::JobList(jobs::list(context, question)?),
        Request::Running(question) => Reply::Running(jobs::running(context, question)?),
        Request::Faulty(question) => Reply::Faulty(jobs::faulty(context, question)?),
        Request::Underused(question) => Reply::Underused(waste::underused(context, question)?),
        Request::Cards(question) => Reply::Cards(fleet::fleet(context, question)?),
        Request::Report(question) => Reply::Report(groups::report(context, question)?),
        Request::Chargeback(question) => Reply::Chargeback(billing::chargeback(context, question)?),
        Request::ClusterNames(question) => {
            Reply::ClusterNames(upkeep::cluster_names(context, question)?)
        }
        Request::Pulses(question) => Reply::Pulses(upkeep::pulses(context, question)?),
        Request::Notices(question) => Reply::Notices(upkeep::unsent(context, question)?),
        Request::Check(question) => Reply::Check(upkeep::check(context, question)?),
        Request::PruneCount(question) => Reply::PruneCount(upkeep::prune_count(context, question)?),
    })
}

fn within_limit(rows: usize) -> Result<()> {
    match rows {
        ..=MAX_ROWS => Ok(()),
        _ => Err(Error::Request(format!(
            "the answer would have over {MAX_ROWS} rows; ask for less at a time"
        ))),
    }
}

impl Store {
    /// [`Self::answer`], unless the deadline comes first. A long read keeps the log from shrinking.
    pub fn answer_by(
        &mut self,
        deadline: Instant,
        site: &Site,
        viewer: &Viewer,
        request: &Request,
    ) -> Result<Reply> {
        let is_late = move || Instant::now() >= deadline;
        self.connection.progress_handler(1_000, Some(is_late))?;
        let reply = self.answer(site, viewer, request);
        self.connection.progress_handler(0, None::<fn() -> bool>)?;
        if !self.connection.is_autocommit() {
            // The deadline can interrupt the snapshot's own end.
            self.connection.execute_batch("ROLLBACK")?;
        }
        match reply {
            Err(Error::Sqlite(_)) if is_late() => {
                Err(Error::Request("the query took too long; ask for a shorter window".into()))
            }
            reply => reply,
        }
    }

    /// Answers from one snapshot of the database, with only what `viewer` may see.
    pub fn answer(&self, site: &Site, viewer: &Viewer, request: &Request) -> Result<Reply> {
        let snapshot = self.connection.unchecked_transaction()?;
        dispatch(&Context::new(&Db::new(&snapshot, Default::default()), site, viewer), request)
    }
}
