//! What closing a month would freeze, and what looks wrong about it.

use std::collections::BTreeSet;

use gpuacct_billing::bill::{Billed, Item};
use gpuacct_billing::closing::{Level, is_charge_without_payer};
use gpuacct_billing::mapping::{Mapping, Payer};
use gpuacct_billing::scheme::Scheme;
use gpuacct_protocol::query::{
    Filter, OutdatedRefund, Review, Topic, UnknownName, UnknownNames, UnknownShare,
};
use gpuacct_units::millis::WallMs;
use gpuacct_units::period::{Month, Window};
use gpuacct_units::text;
use rusqlite::named_params;

use super::context::Context;
use super::{names, open_month, refund, unknown_shares};
use crate::db::Db;
use crate::error::Result;
use crate::tables::{books, inventory, statement_lines};

/// None if the month is closed already.
pub fn review(context: &Context, month: Month) -> Result<Option<Review>> {
    let scheme = context.scheme()?;
    if scheme.closed.terms(month).is_some() {
        return Ok(None);
    }
    let mapping = context.site.mapping()?;
    let mut reviewer = Reviewer::new(month, scheme, &mapping);
    let (mut total, mut accounts) = (Billed::default(), BTreeSet::new());
    // Whether a correction has a payer can depend on the day of its run.
    let level = if mapping.has_dates() { Level::Runs } else { Level::Owners };
    open_month::items(context, &Filter::default(), month, level, &mapping, &mut |item| {
        reviewer.add(&item);
        total.add(&item.billed);
        accounts.insert(item.key.account);
        Ok(())
    })?;
    let names = unknown_names(context, month)?;
    Ok(Some(Review {
        window: scheme.window(month),
        zone: scheme.zone.name().into(),
        accounts: accounts.len(),
        gpu_ms: total.gpu_ms,
        amount: total.amount,
        currency: scheme.currency.map(Into::into),
        doubts: reviewer.doubts(context, &names)?,
        remarks: names.into_iter().filter(|it| it.is_harmless).map(|it| it.sentence).collect(),
    }))
}

/// The names that match nothing, among those that a month's statement depends on.
pub fn unknown_names(context: &Context, month: Month) -> Result<Vec<UnknownName>> {
    let question = UnknownNames {
        topics: [Topic::Prices, Topic::Mapping].into(),
        is_thorough: true,
        ..UnknownNames::as_of(WallMs(context.scheme()?.window(month).end_ms - 1))
    };
    names::unknown(context, &question)
}

/// Looks at a statement's items as they go by, and then at the database.
pub struct Reviewer<'a> {
    month: Month,
    scheme: Scheme<'a>,
    mapping: &'a Mapping,
    without_payer: BTreeSet<String>,
}

impl<'a> Reviewer<'a> {
    pub fn new(month: Month, scheme: Scheme<'a>, mapping: &'a Mapping) -> Self {
        Self { month, scheme, mapping, without_payer: BTreeSet::new() }
    }

    pub fn add(&mut self, item: &Item) {
        if is_charge_without_payer(item, self.month, &self.scheme, self.mapping) {
            self.without_payer.insert(item.key.account.clone().unwrap_or("(no account)".into()));
        }
    }

    /// Each doubt has its cause and its fix.
    pub fn doubts(self, context: &Context, names: &[UnknownName]) -> Result<Vec<String>> {
        let Self { month, scheme, mapping, without_payer } = self;
        let Context { db, site, .. } = context;
        let window = scheme.window(month);
        let reconcile =
            format!("`gpuacct reconcile -S {} -E {}`", month.first_day(), month.next().first_day());
        let listed = |names: BTreeSet<String>| {
            (!names.is_empty()).then(|| text::some_of(&Vec::from_iter(names)))
        };
        let last_priced = statement_lines::last_month_if_priced(db)?;
        let unreconciled = unreconciled_runs(db, window)?;
        let shares = unknown_shares::find(context, &Filter { window, ..Filter::default() })?;
        let outdated = refund::outdated(context, &Filter::default(), true)?.into_iter();
        let outdated =
            Vec::from_iter(outdated.filter(|it| it.month <= month).map(OutdatedRefund::from));
        let doubts = [
            last_priced.filter(|_| site.billing.rates.is_empty()).map(|earlier| format!(
                "there are no rates, although {earlier} had some; check that the site's config file is in use"
            )),
            listed(lost_columns(context, mapping)?).map(|columns| format!(
                "the last closed month had a {columns}, and no row of the mapping gives one now; check `mapping` under [billing], and the titles in its file"
            )),
            listed(silent_nodes(db, window)?).map(|nodes| format!(
                "some nodes have not reported since before the month's end: {nodes}; see `gpuacct nodes`, and run {reconcile}"
            )),
            (unreconciled > 0).then(|| format!(
                "sacct has not confirmed {}; run {reconcile}", text::count(unreconciled, "run")
            )),
            UnknownShare::describe(&shares).map(|jobs| format!("nothing is billed for {jobs}; {}", UnknownShare::FIX)),
            OutdatedRefund::describe(&outdated).map(|problem| format!(
                "{problem}; take each back with `gpuacct credit --reverse NUMBER --month {month}` and make it again"
            )),
            listed(without_payer).map(|accounts| format!("the mapping has no payer for {accounts}; add the rows")),
        ];
        let leftovers = books::leftovers(db)?.into_iter().filter(|it| it.due == month);
        let leftovers = leftovers.map(|it| format!("{}; {}", it.problem, it.fix));
        let mistakes = names.iter().filter(|name| !name.is_harmless);
        let mistakes = mistakes.map(|it| format!("{}; correct or remove the name", it.sentence));
        Ok(mistakes.chain(doubts.into_iter().flatten()).chain(leftovers).collect())
    }
}

/// What the mapping gave the last closed month's payers, and has probably lost by mistake: because the
/// config no longer names it, or because a title has changed so that its column is only text.
fn lost_columns(context: &Context, mapping: &Mapping) -> Result<BTreeSet<String>> {
    let mut lost = BTreeSet::new();
    if context.site.billing.has_mapping() && mapping.other_columns().is_empty() {
        return Ok(lost);
    }
    for column in Payer::COLUMNS.into_iter().filter(|column| !mapping.fills(column)) {
        // Without a mapping, the project is the account.
        let sql = format!(
            "SELECT EXISTS (SELECT 1 FROM statement_line WHERE period = (SELECT max(period) FROM statement)
                AND kind = 'usage' AND corrects IS NULL AND {column} IS NOT NULL
                AND ('{column}' != 'project' OR as_name(project) IS NOT as_name(account)))"
        );
        if context.db.one(&sql, [], |row| row.get(0))? {
            lost.insert(column.replace('_', " "));
        }
    }
    Ok(lost)
}

/// The nodes whose heartbeats stopped during the month, or whose news of a job did before its end.
fn silent_nodes(db: &Db, month: Window) -> Result<BTreeSet<String>> {
    let sql = "SELECT DISTINCT stay.node FROM run JOIN stay ON stay.job_id = run.job_id AND stay.run = run.id
        WHERE run.is_open AND stay.status NOT IN (0, 3) AND stay.end_ms < ?";
    let labels = db.all(sql, [month.end_ms], |row| row.get(0))?;
    let mut nodes: BTreeSet<_> =
        labels.into_iter().map(|id| db.text(id)).collect::<Result<_, _>>()?;
    let heartbeats = inventory::heartbeats(db)?.into_iter();
    let stopped = heartbeats.filter(|it| (month.start_ms..month.end_ms).contains(&it.at_ms));
    nodes.extend(stopped.map(|heartbeat| heartbeat.node));
    Ok(nodes)
}

/// How many runs were last seen in the month, and have no end from `reconcile` or a dump.
fn unreconciled_runs(db: &Db, month: Window) -> Result<usize> {
    let sql = "SELECT count(*) FROM run WHERE start_ms < :to AND end_ms > :from AND end_ms <= :to
        AND CASE WHEN status IN (0, 3) THEN source IS NOT 1 ELSE end_ms < :to END";
    let values = named_params! { ":from": month.start_ms, ":to": month.end_ms };
    Ok(db.one(sql, values, |row| row.get(0))?)
}
