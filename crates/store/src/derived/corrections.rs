//! Finds the corrections of a closed month.
//!
//! The runs that have changed since they were billed are compared one by one. After an edit of a price
//! all the others differ too. Those are compared by the coarsest subtotals that can settle their
//! account, and one by one only if none can.

use std::collections::BTreeSet;
use std::ops::Range;

use gpuacct_billing::bill::{Billed, Item, ItemKey};
use gpuacct_billing::closing::Level;
use gpuacct_billing::corrections::{Comparison, Corrector};
use gpuacct_billing::mapping::Mapping;
use gpuacct_billing::repricing::{Repriced, Repricing};
use gpuacct_billing::scheme::Scheme;
use gpuacct_protocol::query::{Attribute, Filter, Predicate, Viewer};
use gpuacct_units::period::{Month, Window};

use super::cell_key::CellKey;
use super::context::Context;
use super::pricer::Pricer;
use super::run_items::{RunItems, WithoutRate};
use super::scan::Among;
use super::totals::Totals;
use crate::error::Result;
use crate::tables::statements::{self, ItemSink};

/// How many start times of changed runs go into one part.
const PART_STARTS: usize = 2_000;
/// How many stored batches of items go into one part, if every run is compared.
const PART_BATCHES: usize = if cfg!(test) { 1 } else { 40 };

/// The runs that are compared together, as ranges of start times in seconds. Comparing a part at a
/// time keeps few runs in memory.
type Part = Vec<Range<i64>>;

/// Some accounts. None stands for all.
type Accounts = Option<BTreeSet<Option<String>>>;

fn is_among(item: &Item, accounts: &Accounts) -> bool {
    accounts.as_ref().is_none_or(|accounts| accounts.contains(&item.key.account))
}

/// Whether a month is closed, and may have corrections that no closed statement has yet.
pub fn may_be_pending(context: &Context, month: Month) -> Result<bool> {
    let scheme = context.scheme()?;
    let Some(terms) = scheme.closed.terms(month) else { return Ok(false) };
    Ok(statements::has_changed_runs(context.db, month)?
        || !terms.is_final && scheme.is_repriced(month, terms))
}

/// Whether a month is closed, and may have jobs that nobody has been billed for yet.
pub fn may_have_late_jobs(context: &Context, month: Month) -> Result<bool> {
    let scheme = context.scheme()?;
    let Some(terms) = scheme.closed.terms(month) else { return Ok(false) };
    Ok(statements::has_changed_runs(context.db, month)?
        || !terms.is_final && !scheme.exempts_the_same(month, terms))
}

/// Gives `sink` the corrections of a closed month that no closed statement has yet. The items of
/// `level` must keep all that the filter and the viewer look at.
pub fn corrections(
    context: &Context,
    filter: &Filter,
    month: Month,
    level: Level,
    mapping: &Mapping,
    sink: ItemSink,
) -> Result<()> {
    let scheme = context.scheme()?;
    let Some(terms) = scheme.closed.terms(month) else { return Ok(()) };
    let is_repriced = !terms.is_final && scheme.is_repriced(month, terms);
    let changed_starts_s = statements::changed_starts_s(context.db, month)?;
    if !is_repriced && changed_starts_s.is_empty() {
        return Ok(());
    }
    let filter = Filter { window: terms.window, ..filter.clone() };
    let wanted = filter.predicate(context.viewer);
    let closed = ClosedMonth { context, scheme, mapping, month, filter, wanted, changed_starts_s };

    let coarsest = level.max(Level::Owners);
    let mut corrector = Corrector::new(month, coarsest, scheme.decimals());
    let billed = closed.billed(coarsest)?;
    billed.iter().for_each(|subtotal| corrector.add_billed(subtotal));
    let mut add = |difference| {
        corrector.add_difference(difference);
        Ok(())
    };
    let changed = closed.compare_changed_runs(&mut add)?;
    if is_repriced {
        let mut unsettled = None;
        if scheme.can_price(month) && scheme.exempts_the_same(month, terms) {
            unsettled = closed.compare_subtotals(coarsest, &billed, &changed, &None, &mut add)?;
            if coarsest == Level::Payers && unsettled != Some(BTreeSet::new()) {
                let (level, billed) = (Level::Owners, closed.billed(Level::Owners)?);
                unsettled =
                    closed.compare_subtotals(level, &billed, &changed, &unsettled, &mut add)?;
            }
        }
        closed.compare_other_runs(&unsettled, &mut add)?;
    }

    let (subtotals, mut of_runs) = corrector.finish();
    if level != Level::Runs {
        return subtotals.into_iter().try_for_each(sink);
    }
    let mut correct = |difference| sink(of_runs.correction(difference));
    closed.compare_changed_runs(&mut correct)?;
    if is_repriced { closed.compare_other_runs(&None, &mut correct) } else { Ok(()) }
}

/// The part of a closed month that a question is about.
struct ClosedMonth<'a> {
    context: &'a Context<'a>,
    scheme: Scheme<'a>,
    mapping: &'a Mapping,
    month: Month,
    filter: Filter,
    wanted: Predicate,
    /// Of the runs that have changed since they were billed, in order.
    changed_starts_s: Vec<i64>,
}

impl ClosedMonth<'_> {
    /// The subtotals that have been billed for its usage.
    fn billed(&self, level: Level) -> Result<Vec<Item>> {
        let mut subtotals = Vec::new();
        statements::billed_for(self.context.db, self.month, level, None, &mut |subtotal| {
            if subtotal.kind.is_usage() && self.wanted.holds_for(&subtotal) {
                subtotals.push(subtotal);
            }
            Ok(())
        })?;
        Ok(subtotals)
    }

    /// The filter, narrowed to `accounts` if a filter can name them.
    fn filter_for(&self, accounts: &Accounts) -> Filter {
        let names = accounts.clone().and_then(|all| all.into_iter().collect());
        Filter { accounts: names.unwrap_or(self.filter.accounts.clone()), ..self.filter.clone() }
    }

    /// Gives `sink` the differences of the runs that have changed, and returns those runs' sums.
    fn compare_changed_runs(&self, sink: ItemSink) -> Result<Repricing> {
        let part = |starts_s: &[i64]| starts_s.iter().map(|&it| it..it + 1).collect();
        let parts = self.changed_starts_s.chunks(PART_STARTS).map(part).collect();
        let mut sums = Repricing::new(Level::Owners);
        self.compare_runs(&self.filter, parts, Some(&mut sums), sink)?;
        Ok(sums)
    }

    /// Gives `sink` the differences of the other runs of some accounts.
    fn compare_other_runs(&self, accounts: &Accounts, sink: ItemSink) -> Result<()> {
        if accounts.as_ref().is_some_and(BTreeSet::is_empty) {
            return Ok(());
        }
        let firsts_s = statements::batch_starts_s(self.context.db, self.month)?;
        let cuts_s = firsts_s.into_iter().step_by(PART_BATCHES).skip(1);
        let end_s = self.filter.window.end_ms / 1000;
        let edges_s = Vec::from_iter(BTreeSet::from_iter(cuts_s.chain([0, end_s])));
        let parts = edges_s.windows(2).map(|it| Part::from_iter(Some(it[0]..it[1]))).collect();
        self.compare_runs(&self.filter_for(accounts), parts, None, &mut |item| {
            let has_changed = self.changed_starts_s.binary_search(&item.key.start_s).is_ok();
            if !has_changed && is_among(&item, accounts) { sink(item) } else { Ok(()) }
        })
    }

    /// Gives `sink` the difference of each run in `parts`, and adds both its sides to `sums`.
    fn compare_runs(
        &self,
        filter: &Filter,
        parts: Vec<Part>,
        mut sums: Option<&mut Repricing>,
        sink: ItemSink,
    ) -> Result<()> {
        if parts.is_empty() {
            return Ok(());
        }
        let Self { context: Context { db, site, .. }, month, wanted, .. } = self;
        let mut pass_on = |item: Item| if wanted.holds_for(&item) { sink(item) } else { Ok(()) };

        // A run's owner or QOS may have been learnt since it was billed, so only what is part of an
        // item's key can narrow the comparison.
        let everything = Context::new(db, site, &Viewer::Everything);
        let by_key = Filter {
            window: filter.window,
            accounts: filter.accounts.clone(),
            clusters: filter.clusters.clone(),
            ..Filter::default()
        };
        let comparable = by_key.predicate(&Viewer::Everything);
        let mut runs = RunItems::new(&everything, self.mapping, WithoutRate::LeaveUnknown)?;
        for part in parts {
            let mut comparison = Comparison::of_month(*month, &self.scheme);
            statements::billed_for(db, *month, Level::Runs, Some(&part), &mut |item| {
                if item.kind.is_usage() && comparable.holds_for(&item) {
                    if let Some(sums) = sums.as_mut().filter(|_| wanted.holds_for(&item)) {
                        sums.add_billed(&item);
                    }
                    comparison.add_billed(item);
                }
                Ok(())
            })?;
            for starts_s in part {
                let started =
                    Window { start_ms: starts_s.start * 1000, end_ms: starts_s.end * 1000 };
                runs.each(&by_key, Among::Started(started), &mut |_, today| {
                    if let Some(sums) = sums.as_mut().filter(|_| wanted.holds_for(&today)) {
                        sums.add_today(&today);
                    }
                    comparison.difference(today).map_or(Ok(()), &mut pass_on)
                })?;
            }
            comparison.into_refunds().try_for_each(&mut pass_on)?;
        }
        Ok(())
    }

    /// Gives `sink` the differences of some accounts' subtotals, without the `changed` runs. Returns
    /// the accounts that those cannot settle.
    fn compare_subtotals(
        &self,
        level: Level,
        billed: &[Item],
        changed: &Repricing,
        accounts: &Accounts,
        sink: ItemSink,
    ) -> Result<Accounts> {
        let mut repricing = Repricing::new(level);
        let billed = billed.iter().filter(|item| is_among(item, accounts));
        billed.for_each(|subtotal| repricing.add_billed(subtotal));
        self.add_today(level, &self.filter_for(accounts), &mut repricing)?;
        repricing.leave_out(changed);
        let Repriced { differences, mut unsettled } = repricing.finish();
        differences.into_iter().filter(|item| is_among(item, accounts)).try_for_each(sink)?;
        unsettled.retain(|it| accounts.as_ref().is_none_or(|accounts| accounts.contains(it)));
        Ok(Some(unsettled))
    }

    /// Adds the filter's usage at today's prices.
    fn add_today(&self, level: Level, filter: &Filter, repricing: &mut Repricing) -> Result<()> {
        use Attribute::*;
        let context = self.context;
        let of_level: &[Attribute] = match level {
            Level::Payers => &[Account, GpuType],
            _ => &[Account, GpuType, Cluster, Uid, User, Partition, Qos],
        };
        let mut pricer = Pricer::new(context)?;
        let kept_apart = of_level.iter().copied().chain(pricer.attributes());
        let mut totals = Totals::new(context, filter, None, kept_apart)?;
        for piece in pricer.changes.pieces(filter.window) {
            for (key, cell) in totals.of(piece)? {
                if !pricer.is_exempt(&key)? {
                    let mut item = self.named_by(&key)?;
                    let cost = pricer.charge(&key, &cell.usage, piece, Some(&mut item.charges))?;
                    item.billed = Billed::new(cell.usage, cost.ok());
                    repricing.add_today(&item);
                }
            }
        }
        Ok(())
    }

    /// An empty item with the names of a cell.
    fn named_by(&self, cell: &CellKey) -> Result<Item> {
        let text = |attribute| self.context.db.maybe_text(cell.label(attribute));
        Ok(Item {
            key: ItemKey {
                cluster: text(Attribute::Cluster)?.unwrap_or_default(),
                account: text(Attribute::Account)?,
                gpu_type: text(Attribute::GpuType)?,
                ..ItemKey::default()
            },
            uid: cell.uid(),
            user: text(Attribute::User)?,
            partition: text(Attribute::Partition)?,
            qos: text(Attribute::Qos)?,
            ..Item::default()
        })
    }
}
