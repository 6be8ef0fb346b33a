//! What is left of an award, and how long that will last.
//!
//! A [`Tracker`] adds up what each account has used, piece by piece and cluster by cluster. Each
//! award then takes the use of its account and of those below it, which gives its [`Balance`].

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Range, RangeInclusive};

use gpuacct_slurm::account_tree::AccountTree;
use gpuacct_units::coverage::Coverage;
use gpuacct_units::millis::{DAY_MS, HOUR_MS, WallMs};
use gpuacct_units::name::Name;
use gpuacct_units::period::{Month, Window, Zone};
use rust_decimal::Decimal;
use rust_decimal::prelude::ToPrimitive;
use serde::{Deserialize, Serialize};
use time::{Date, Duration};

use crate::allowance::MonthAllowance;
use crate::awards::{Award, Unit};
use crate::credit::{Credit, Refunded};
use crate::price::Cost;
use crate::scheme::Scheme;

/// The number of recent days whose use sets the pace.
pub const PACE_DAYS: i64 = 30;
/// The percentages of an award at which its holders are warned, from the highest.
const WARNING_PERCENTS: [u32; 2] = [100, 80];

/// An award, and its use.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Balance {
    pub award: Award,
    /// None if some of it has no price, or has been pruned. It is never negative.
    pub used: Option<Decimal>,
    /// What the account used in the last `pace_days`, under any award. Charges of an amount count at
    /// their monthly pace.
    pub recent: Option<Decimal>,
    /// [`PACE_DAYS`], or fewer if both the award and the account's use are newer.
    pub pace_days: Decimal,
    /// The project that the mapping gives the account to, during the award.
    pub project: Option<String>,
    /// slurmdbd has not said which accounts are below this one, so `used` may be too low.
    pub lacks_sub_accounts: bool,
    /// For an award of money, how much of its GPU time has known energy.
    pub energy_coverage: Coverage,
    /// The runs that `used` lacks, because their share of a card is unknown.
    pub unknown_shares: u64,
    /// `used` may be wrong, because a job has changed since it was refunded or moved.
    pub has_outdated_refund: bool,
}

impl Balance {
    /// An award that nothing has drawn on.
    pub fn unused(award: Award) -> Self {
        let (used, recent) = (Some(Decimal::ZERO), Some(Decimal::ZERO));
        let pace_days = PACE_DAYS.into();
        Self {
            award,
            used,
            recent,
            pace_days,
            project: None,
            lacks_sub_accounts: false,
            energy_coverage: Coverage::default(),
            unknown_shares: 0,
            has_outdated_refund: false,
        }
    }

    /// It is negative if the award is overdrawn.
    pub fn left(&self) -> Option<Decimal> {
        Some(self.award.limit - self.used?)
    }

    pub fn is_current(&self, today: Date) -> bool {
        (self.award.from..=self.award.until).contains(&today)
    }

    /// The day on which nothing is left, at the recent pace. None if the award lasts, or if that
    /// is unknown. An award that is used up has today, or its last day if that is past.
    pub fn runs_out(&self, today: Date) -> Option<Date> {
        let Award { from, until, .. } = self.award;
        if self.left()? <= Decimal::ZERO {
            return Some(today.clamp(from, until));
        }
        let days = (self.left()? * self.pace_days).checked_div(self.recent?)?;
        let day = today.max(from).checked_add(Duration::days(days.to_i32()?.into()))?;
        (day <= until).then_some(day)
    }

    /// What will be left when the award ends, at the recent pace.
    pub fn unspent(&self, today: Date) -> Option<Decimal> {
        let Award { from, until, .. } = self.award;
        let to_come = match (until - today.max(from)).whole_days() + 1 {
            ..=0 => Decimal::ZERO,
            days => self.recent? * Decimal::from(days) / self.pace_days,
        };
        Some((self.left()? - to_come).max(Decimal::ZERO))
    }

    /// The highest percentage for a warning that it has reached.
    pub fn warning_percent(&self) -> Option<u32> {
        let used = self.used.filter(|used| *used > Decimal::ZERO)?;
        let is_reached = |&percent: &u32| {
            used * Decimal::ONE_HUNDRED >= self.award.limit * Decimal::from(percent)
        };
        WARNING_PERCENTS.into_iter().find(is_reached)
    }
}

/// What an account has used over some time.
#[derive(Clone, Copy)]
pub struct Spent {
    gpu_ms: i64,
    cost: Option<Cost>,
    pub unknown: Unknown,
}

/// What is not known of some use.
#[derive(Clone, Copy, Default)]
pub struct Unknown {
    energy: Coverage,
    shares: u64,
    outdated_refunds: u64,
}

impl Unknown {
    const NOTHING: Self =
        Self { energy: Coverage { known_ms: 0, all_ms: 0 }, shares: 0, outdated_refunds: 0 };
    /// One run whose share of a card is unknown.
    pub const SHARE: Self = Self { shares: 1, ..Self::NOTHING };

    pub fn of_energy(energy: Coverage) -> Self {
        Self { energy, ..Self::NOTHING }
    }

    pub fn add(&mut self, other: Self) {
        *self = self.combine(other, u64::saturating_add);
    }

    fn combine(self, other: Self, f: fn(u64, u64) -> u64) -> Self {
        let known_ms = f(self.energy.known_ms, other.energy.known_ms);
        let all_ms = f(self.energy.all_ms, other.energy.all_ms);
        Self {
            energy: Coverage { known_ms, all_ms },
            shares: f(self.shares, other.shares),
            outdated_refunds: f(self.outdated_refunds, other.outdated_refunds),
        }
    }
}

impl Spent {
    pub const NOTHING: Self =
        Self { gpu_ms: 0, cost: Some(Cost(Decimal::ZERO)), unknown: Unknown::NOTHING };

    pub fn add(&mut self, gpu_ms: i64, cost: Option<Cost>) {
        self.gpu_ms += gpu_ms;
        self.cost = Cost::sum(self.cost, cost);
    }

    fn take_off(&mut self, gpu_ms: i64, cost: Cost) {
        self.add(-gpu_ms, Some(Cost::default().minus(cost)));
    }
}

/// An account's own use.
#[derive(Default)]
struct Account {
    /// The use in each piece of time, by the piece's start and then by cluster.
    pieces: Vec<((i64, Name), Spent)>,
    has_unknown_allowances: bool,
}

/// The use that counts for some awards.
#[derive(Default)]
struct Use {
    /// Each piece's start, in order, with the sum of the pieces up to and including it.
    sums: Vec<(i64, RunningUse)>,
    has_unknown_allowances: bool,
}

#[derive(Clone, Copy, Default)]
struct RunningUse {
    gpu_ms: i64,
    cost: Cost,
    unpriced_pieces: usize,
    unknown: Unknown,
}

impl Use {
    /// Adds a piece that begins no earlier than any other.
    fn add(&mut self, start_ms: i64, spent: Spent) {
        let mut sum = self.before(i64::MAX);
        sum.gpu_ms += spent.gpu_ms;
        sum.cost = sum.cost.plus(spent.cost.unwrap_or_default());
        sum.unpriced_pieces += usize::from(spent.cost.is_none());
        sum.unknown.add(spent.unknown);
        self.sums.push((start_ms, sum));
    }

    fn count_before(&self, time_ms: i64) -> usize {
        self.sums.partition_point(|&(start_ms, _)| start_ms < time_ms)
    }

    fn before(&self, time_ms: i64) -> RunningUse {
        self.sums[..self.count_before(time_ms)].last().map_or_else(Default::default, |it| it.1)
    }

    fn during(&self, window: Window) -> Spent {
        let [first, last] = [window.start_ms, window.end_ms].map(|time_ms| self.before(time_ms));
        let is_priced = first.unpriced_pieces == last.unpriced_pieces;
        let cost = is_priced.then(|| last.cost.minus(first.cost));
        let unknown = last.unknown.combine(first.unknown, u64::saturating_sub);
        Spent { gpu_ms: last.gpu_ms - first.gpu_ms, cost, unknown }
    }
}

/// Where an account's awards are among `all`.
fn places_of(all: &[(Award, Decimal)], account: &Name) -> Range<usize> {
    all.partition_point(|it| it.0.account < *account)
        ..all.partition_point(|it| it.0.account <= *account)
}

/// Adds up the use of awards. Give it the usage of [`Self::window`] piece by piece, and then the
/// credits and the allowances.
pub struct Tracker<'a> {
    scheme: Scheme<'a>,
    tree: &'a AccountTree,
    /// By account. Each comes with what has been credited to it.
    awards: Vec<(Award, Decimal)>,
    /// The accounts that have an award, and those below them.
    accounts: BTreeMap<Name, Account>,
    /// The charges of an amount on each month's statement, for each account with those below it.
    charges: BTreeMap<(Name, Month), Decimal>,
    /// The days that can set the pace. They end now.
    recently: Window,
    window: Window,
    /// The months that were billed in another currency. Their money is never added to today's.
    foreign: Vec<Window>,
    /// Where the pieces begin and end. No piece lies in two months, or partly in an award.
    edges_ms: BTreeSet<i64>,
}

fn window_of(award: &Award, zone: &Zone) -> Window {
    let end_ms = zone.next_midnight_ms(zone.day_start_ms(award.until));
    Window { start_ms: zone.day_start_ms(award.from), end_ms }
}

impl<'a> Tracker<'a> {
    /// `all` must be sorted by account.
    pub fn new(scheme: Scheme<'a>, all: Vec<Award>, tree: &'a AccountTree, now: WallMs) -> Self {
        let zone = scheme.zone;
        let recently = Window { start_ms: now.0 - PACE_DAYS * DAY_MS, end_ms: now.0 };
        let windows = Vec::from_iter(all.iter().map(|award| window_of(award, zone)));
        let mut window = windows.iter().copied().fold(recently, Window::hull);
        let mut edges_ms = BTreeSet::new();
        if windows.iter().any(|award| award.start_ms > recently.start_ms) {
            // A new award's pace depends on the day of its account's first job.
            let days = (0..PACE_DAYS).map(|days| recently.start_ms + days * DAY_MS);
            edges_ms.extend(days.map(|time_ms| zone.next_midnight_ms(time_ms)));
        }
        let foreign = scheme.closed.0.iter().filter(|(month, _)| !scheme.can_price(**month));
        let foreign = Vec::from_iter(foreign.map(|(_, terms)| terms.window));
        let mut months = Vec::new();
        if !scheme.allowances.is_empty() {
            // An allowance covers its month from the first day on.
            let first = Month::of(scheme.closed.day_at(WallMs(window.start_ms), zone));
            window.start_ms = scheme.window(first).start_ms;
            let so_far = Window { end_ms: now.0, ..window };
            months.extend(scheme.months_of(so_far).map(|month| scheme.window(month)));
        }
        let all_windows = windows.iter().chain([&recently]).chain(&foreign).chain(&months);
        edges_ms.extend(all_windows.flat_map(|it| [it.start_ms, it.end_ms]));

        let awards = Vec::from_iter(all.into_iter().map(|award| (award, Decimal::ZERO)));
        let below = tree.below(|account| !places_of(&awards, account).is_empty());
        let names = awards.iter().map(|(award, _)| &award.account).chain(below);
        let accounts = names.map(|name| (name.clone(), Account::default())).collect();
        Self {
            scheme,
            tree,
            awards,
            accounts,
            charges: BTreeMap::new(),
            recently,
            window,
            foreign,
            edges_ms,
        }
    }

    /// The accounts whose use matters.
    pub fn accounts(&self) -> Vec<String> {
        self.accounts.keys().map(Name::to_string).collect()
    }

    /// The time whose usage matters.
    pub fn window(&self) -> Window {
        self.window
    }

    /// The start of `window`, up to the end of its first piece.
    pub fn first_piece(&self, window: Window) -> Window {
        let end_ms = self.edges_ms.range(window.start_ms + 1..).next().unwrap_or(&window.end_ms);
        Window { end_ms: window.end_ms.min(*end_ms), ..window }
    }

    fn account(&mut self, name: Option<&str>) -> Option<&mut Account> {
        self.accounts.get_mut(&Name::new(name?))
    }

    /// An account's use of a cluster in the piece that holds `time_ms`.
    fn piece(&mut self, account: Option<&str>, cluster: &str, time_ms: i64) -> Option<&mut Spent> {
        let key = (*self.edges_ms.range(..=time_ms).next_back()?, Name::new(cluster));
        let pieces = &mut self.account(account)?.pieces;
        let at = pieces.binary_search_by(|it| it.0.cmp(&key)).unwrap_or_else(|at| {
            pieces.insert(at, (key, Spent::NOTHING));
            at
        });
        Some(&mut pieces[at].1)
    }

    pub fn add_usage(
        &mut self,
        account: Option<&str>,
        cluster: &str,
        piece: Window,
        Spent { gpu_ms, cost, unknown }: Spent,
    ) {
        let cost = cost.filter(|_| !self.foreign.iter().any(|&month| piece.touches(month)));
        if let Some(spent) = self.piece(account, cluster, piece.start_ms) {
            spent.add(gpu_ms, cost);
            spent.unknown.add(unknown);
        }
    }

    /// The place of the award that gets an account's credits of an amount in `month`: its first award
    /// of money then. They belong to no cluster, so an award for all clusters comes first.
    fn credited_award(&self, account: &Name, month: Month) -> Option<usize> {
        let is_open = |Award { unit, from, until, .. }: &Award| {
            *unit == Unit::Money && (Month::of(*from)..=Month::of(*until)).contains(&month)
        };
        let open = places_of(&self.awards, account).filter(|&at| is_open(&self.awards[at].0));
        open.min_by_key(|&at| self.awards[at].0.cluster.is_some())
    }

    /// A refund goes back to the awards that its job drew on. Any other credit goes to one award of its
    /// account, and to one of each account above it.
    pub fn take_off_credit(&mut self, credit: &Credit) {
        if !credit.stands() || !credit.is_in(self.scheme.currency) {
            return;
        }
        if credit.refunded.is_empty()
            && let Some(account) = credit.account.as_deref().map(Name::new)
        {
            for holder in self.tree.upwards(&account, &Name::default()) {
                if let Some(place) = self.credited_award(holder, credit.month) {
                    self.awards[place].1 += credit.amount;
                }
                if credit.amount < Decimal::ZERO {
                    *self.charges.entry((holder.clone(), credit.month)).or_default() -=
                        credit.amount;
                }
            }
        }
        let payer_changes = credit.payer_changes();
        for part in &credit.refunded {
            let span = part.span(&self.scheme, &payer_changes);
            let cost = Cost::of_amount(part.item.billed.amount.unwrap_or_default());
            let gpu_ms_by = |time_ms: i64| {
                let so_far = i128::from(part.gpu_ms) * i128::from(time_ms - span.start_ms);
                (so_far / i128::from(span.length_ms())) as i64
            };
            let mut rest = span;
            while rest.length_ms() > 0 {
                let piece = self.first_piece(rest);
                let key = &part.item.key;
                if let Some(spent) =
                    self.piece(key.account.as_deref(), &key.cluster, piece.start_ms)
                {
                    let gpu_ms = gpu_ms_by(piece.end_ms) - gpu_ms_by(piece.start_ms);
                    spent.take_off(gpu_ms, cost.portion(piece.length_ms(), span.length_ms()));
                }
                rest.start_ms = piece.end_ms;
            }
        }
    }

    /// Notes that a refund no longer fits its job, in the awards of the parts that `is_seen`.
    pub fn doubt_refund(&mut self, credit: &Credit, is_seen: impl Fn(&Refunded) -> bool) {
        let payer_changes = credit.payer_changes();
        for part in credit.refunded.iter().filter(|part| is_seen(part)) {
            let (key, span) = (&part.item.key, part.span(&self.scheme, &payer_changes));
            for time_ms in [span.start_ms, span.start_ms.max(span.end_ms - 1)] {
                if let Some(spent) = self.piece(key.account.as_deref(), &key.cluster, time_ms) {
                    spent.unknown.outdated_refunds += 1;
                }
            }
        }
    }

    /// What an account is charged in a month with credits of an amount, going by this month or the last,
    /// whichever has more. A month is usually charged after its end, so until the last one is charged or
    /// closed, the one before stands in. Amounts that come off a bill set no pace.
    fn monthly_charges(&self, account: &Name) -> Decimal {
        let of = |month| self.charges.get(&(account.clone(), month)).copied();
        let this = self.scheme.month_at(WallMs(self.recently.end_ms));
        let last = this.previous();
        let before = of(last.previous()).filter(|_| self.scheme.closed.terms(last).is_none());
        of(this).max(of(last).or(before)).unwrap_or_default()
    }

    /// The accounts and months whose allowances matter, if any do.
    pub fn allowances_wanted(&self) -> Option<(Vec<String>, RangeInclusive<Month>)> {
        let holders =
            BTreeSet::from_iter(self.scheme.allowances.iter().map(|it| it.holder.account.as_ref()));
        let may_get_any = |name| holders.contains(&None) || holders.contains(&Some(name));
        let has_money = self.awards.iter().any(|(award, _)| award.unit == Unit::Money);
        let is_wanted = |(name, account): &(_, &Account)| {
            has_money && may_get_any(*name) && !account.pieces.is_empty()
        };
        let names =
            Vec::from_iter(self.accounts.iter().filter(is_wanted).map(|it| it.0.to_string()));
        let [first, last] = [self.window.start_ms, self.recently.end_ms]
            .map(|time_ms| Month::of(self.scheme.closed.day_at(WallMs(time_ms), self.scheme.zone)));
        (!names.is_empty()).then_some((names, first..=last))
    }

    /// An allowance covers the first use of its month, so later use never changes an award that is over.
    /// The clusters of one piece share it in proportion to their costs.
    pub fn take_off_allowance(&mut self, allowance: &MonthAllowance) {
        let month = self.scheme.window(allowance.usage_month);
        let Some(account) = self.account(allowance.item.key.account.as_deref()) else { return };
        let [first, end] = [month.start_ms, month.end_ms].map(|time_ms| {
            account.pieces.partition_point(|((start_ms, _), _)| *start_ms < time_ms)
        });
        let owed = |spent: &Spent| spent.cost.unwrap_or_default().max(Cost::default());
        let mut left = Cost::of_amount(allowance.total);
        for clusters in account.pieces[first..end].chunk_by_mut(|a, b| a.0.0 == b.0.0) {
            let mut all = clusters.iter().fold(Cost::default(), |sum, it| sum.plus(owed(&it.1)));
            for (_, spent) in clusters {
                let own = owed(spent);
                let covered = left.min(all).times(own.0.checked_div(all.0).unwrap_or_default());
                spent.take_off(0, covered);
                (left, all) = (left.minus(covered), all.minus(own));
            }
        }
    }

    /// Notes that an account's allowances are unknown. The money that it has used then is too.
    pub fn lack_allowances_of(&mut self, name: &str) {
        if let Some(account) = self.account(Some(name)) {
            account.has_unknown_allowances = true;
        }
    }

    /// The use that counts for each account's awards: those for all clusters, and those for each one.
    fn uses(&self) -> BTreeMap<(&Name, Option<&Name>), Use> {
        let holders = self.awards.iter().map(|(it, _)| (&it.account, it.cluster.as_ref()));
        let mut uses = BTreeMap::from_iter(holders.map(|holder| (holder, Use::default())));
        let accounts = self.accounts.iter();
        let mut pieces = Vec::from_iter(
            accounts.flat_map(|(name, own)| own.pieces.iter().map(move |piece| (piece, name, own))),
        );
        pieces.sort_by_key(|(((start_ms, _), _), ..)| start_ms);
        for (((start_ms, cluster), spent), name, own) in pieces {
            for holder in self.tree.upwards(name, cluster) {
                for cluster in [None, Some(cluster)] {
                    if let Some(counted) = uses.get_mut(&(holder, cluster)) {
                        counted.add(*start_ms, *spent);
                        counted.has_unknown_allowances |= own.has_unknown_allowances;
                    }
                }
            }
        }
        uses
    }

    /// The balances, by account. Jobs that ended before `pruned_before` may be missing.
    pub fn balances(self, pruned_before: WallMs) -> Vec<Balance> {
        let Self { scheme, recently, .. } = self;
        let uses = self.uses();
        let balance = |(place, (award, credited)): (usize, &(Award, Decimal))| {
            let counted = &uses[&(&award.account, award.cluster.as_ref())];
            let knows_money = !scheme.rates.is_empty() && !counted.has_unknown_allowances;
            let in_unit = |spent: Spent, credited: Decimal| {
                let net = match award.unit {
                    Unit::GpuHours => Decimal::from(spent.gpu_ms) / Decimal::from(HOUR_MS),
                    Unit::Money => {
                        spent.cost.filter(|_| knows_money)?.rounded_to(scheme.decimals()) - credited
                    }
                };
                Some(net.max(Decimal::ZERO))
            };
            let window = window_of(award, scheme.zone);
            let first_use = counted.sums.get(counted.count_before(recently.start_ms));
            let began_ms = first_use.map_or(i64::MAX, |it| it.0).min(window.start_ms);
            let pace_ms = (recently.end_ms - began_ms).clamp(DAY_MS, PACE_DAYS * DAY_MS);
            let is_whole = pruned_before.0 <= window.start_ms;
            let Unknown { energy, shares, outdated_refunds } = counted.during(window).unknown;
            let pace_days = Decimal::from(pace_ms) / Decimal::from(DAY_MS);
            let charged = match self.credited_award(&award.account, Month::of(award.until)) {
                Some(gets_them) if gets_them == place => {
                    self.monthly_charges(&award.account) * pace_days / Decimal::from(PACE_DAYS)
                }
                _ => Decimal::ZERO,
            };
            Balance {
                energy_coverage: if award.unit == Unit::Money {
                    energy
                } else {
                    Coverage::default()
                },
                unknown_shares: shares,
                has_outdated_refund: outdated_refunds > 0,
                used: in_unit(counted.during(window), *credited).filter(|_| is_whole),
                recent: in_unit(counted.during(recently), Decimal::ZERO).map(|it| it + charged),
                pace_days,
                ..Balance::unused(award.clone())
            }
        };
        self.awards.iter().enumerate().map(balance).collect()
    }
}

#[cfg(test)]
mod tests {
    use time::macros::date;

    use super::*;

    const TODAY: Date = date!(2026 - 12 - 02);

    /// An award of 1000 for 2026, which has 30 days to go.
    fn balance(used: i64, recent: i64) -> Balance {
        let (from, until) = (date!(2026 - 01 - 01), date!(2026 - 12 - 31));
        let award = Award::new("a", from, until, Unit::GpuHours, 1000.into());
        Balance { used: Some(used.into()), recent: Some(recent.into()), ..Balance::unused(award) }
    }

    #[test]
    fn an_award_either_runs_out_or_leaves_something_unspent() {
        let outlook = |used, recent, today| {
            let balance = balance(used, recent);
            (balance.runs_out(today), balance.unspent(today).unwrap().to_i64().unwrap())
        };
        assert_eq!(outlook(900, 300, TODAY), (Some(date!(2026 - 12 - 12)), 0));
        assert_eq!(outlook(700, 300, TODAY), (None, 0));
        assert_eq!(outlook(100, 300, TODAY), (None, 600));
        assert_eq!(outlook(100, 0, TODAY), (None, 900));
        assert_eq!(outlook(1001, 0, TODAY), (Some(TODAY), 0));
        assert_eq!(outlook(999, 300, date!(2027 - 01 - 01)), (None, 1));
        assert_eq!(outlook(0, 3000, date!(2025 - 06 - 01)), (Some(date!(2026 - 01 - 11)), 0));
    }

    #[test]
    fn warnings_begin_at_80_and_100_percent_and_never_for_the_unknown() {
        let found = [799, 800, 999, 1000].map(|used| balance(used, 0).warning_percent());
        assert_eq!(found, [None, Some(80), Some(80), Some(100)]);
        assert_eq!(Balance { used: None, ..balance(0, 0) }.warning_percent(), None);
    }
}
