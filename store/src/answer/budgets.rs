//! How much of each award has been used.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use gpuacct_billing::awards::{Award, Unit};
use gpuacct_billing::budget::{Balance, PACE_DAYS};
use gpuacct_billing::credit::Credit;
use gpuacct_billing::mapping::Project;
use gpuacct_billing::price::Cost;
use gpuacct_protocol::query::{Attribute, Budgets, Filter, Viewer};
use gpuacct_units::millis::{DAY_MS, HOUR_MS};
use gpuacct_units::name::Name;
use gpuacct_units::period::{Month, Window};
use rust_decimal::Decimal;

use crate::derived::allowances::allowances;
use crate::derived::context::Context;
use crate::derived::pricer::Pricer;
use crate::derived::totals::Totals;
use crate::error::{Error, Result};
use crate::tables::{credits, prunable};

/// What an account has used over some time.
#[derive(Clone, Copy)]
struct Spent {
    gpu_ms: i64,
    cost: Option<Cost>,
}

impl Spent {
    const NOTHING: Self = Self { gpu_ms: 0, cost: Some(Cost(Decimal::ZERO)) };

    fn add(&mut self, gpu_ms: i64, cost: Option<Cost>) {
        self.gpu_ms += gpu_ms;
        self.cost = Cost::sum(self.cost, cost);
    }

    fn take_off(&mut self, gpu_ms: i64, amount: Decimal) {
        self.add(-gpu_ms, Some(Cost::of_amount(-amount)));
    }
}

/// An award, with its time and its use so far.
struct Tracked {
    award: Award,
    window: Window,
    used: Spent,
    recent: Spent,
}

/// The awards of each account.
type Awards = BTreeMap<Name, Vec<Tracked>>;

/// The projects with an account whose budget the viewer may see.
pub fn projects(context: &Context) -> Result<Vec<Project>> {
    let mut projects = context.site.mapping()?.projects();
    if *context.viewer != Viewer::Everything {
        for project in &mut projects {
            project.accounts.retain(|account| context.viewer.sees_budget_of(account));
        }
        projects.retain(|project| !project.accounts.is_empty());
    }
    Ok(projects)
}

pub fn balances(context: &Context, question: &Budgets) -> Result<Vec<Balance>> {
    let Context { db, site, viewer, .. } = context;
    let mut awards = Awards::new();
    for award in site.billing.awards().map_err(|error| Error::SiteFile(error.to_string()))? {
        let is_it = |name: &String| award.account.is(name);
        let is_asked = question.accounts.is_empty() || question.accounts.iter().any(is_it);
        if is_asked && viewer.sees_budget_of(&award.account) {
            let start_ms = site.zone.day_start_ms(award.from);
            let end_ms = site.zone.next_midnight_ms(site.zone.day_start_ms(award.until));
            let window = Window { start_ms, end_ms };
            let tracked = Tracked { award, window, used: Spent::NOTHING, recent: Spent::NOTHING };
            awards.entry(tracked.award.account.clone()).or_default().push(tracked);
        }
    }
    if awards.is_empty() {
        return Ok(vec![]);
    }
    // Members may see their account's totals, which other people's jobs are part of.
    let everything = Context::new(db, site, &Viewer::Everything);
    add_usage(&everything, &mut awards, question.now.0)?;
    take_off_credits(&everything, &mut awards)?;
    let has_allowances = take_off_allowances(&everything, &mut awards, question.now.0)?;

    let pruned_before = prunable::pruned_before(db)?;
    let has_prices = has_allowances && !site.billing.rates.is_empty();
    let balance = |Tracked { award, window, used, recent }| {
        let in_unit = |spent: Spent| match award.unit {
            Unit::GpuHours => Some(Decimal::from(spent.gpu_ms) / Decimal::from(HOUR_MS)),
            Unit::Money => {
                Some(spent.cost.filter(|_| has_prices)?.rounded_to(site.billing.decimals()))
            }
        };
        let is_whole = pruned_before.0 <= window.start_ms;
        Balance { used: in_unit(used).filter(|_| is_whole), recent: in_unit(recent), award }
    };
    Ok(awards.into_values().flatten().map(balance).collect())
}

/// Goes through time once, in pieces in which no award begins or ends.
fn add_usage(context: &Context, awards: &mut Awards, now_ms: i64) -> Result<()> {
    let recently = Window { start_ms: now_ms - PACE_DAYS * DAY_MS, end_ms: now_ms };
    let windows = awards.values().flatten().map(|tracked| tracked.window).chain([recently]);
    let mut edges_ms: BTreeSet<_> =
        windows.clone().flat_map(|it| [it.start_ms, it.end_ms]).collect();
    let window = windows.fold(recently, Window::hull);
    let filter = Filter {
        window,
        accounts: awards.keys().map(Name::to_string).collect(),
        ..Filter::default()
    };
    // Money in one currency is never added to money in another.
    let closed = context.closed()?;
    let foreign = closed.0.iter().filter(|(month, _)| !context.site.can_price(**month, closed));
    let foreign = Vec::from_iter(foreign.map(|(_, terms)| terms.window));
    edges_ms.extend(foreign.iter().flat_map(|it| [it.start_ms, it.end_ms]));
    let mut pricer = Pricer::new(context)?;
    let kept_apart = pricer.attributes().into_iter().chain([Attribute::Account]);
    let mut totals = Totals::new(context, &filter, None, kept_apart)?;
    let Some(mut rest) = totals.window()? else { return Ok(()) };
    while rest.length_ms() > 0 {
        let end_ms = edges_ms.range(rest.start_ms + 1..).next().unwrap_or(&rest.end_ms);
        let piece = pricer.first_piece(Window { end_ms: rest.end_ms.min(*end_ms), ..rest });
        let is_own_currency = !foreign.iter().any(|&month| piece.touches(month));
        let mut by_account = HashMap::default();
        for (key, cell) in totals.of(piece)? {
            if !pricer.is_exempt(&key)? {
                let cost = pricer.usage_cost(&key, &cell.usage, piece)?.filter(|_| is_own_currency);
                let spent =
                    by_account.entry(key.label(Attribute::Account)).or_insert(Spent::NOTHING);
                spent.add(cell.usage.allocated_ms as i64, cost);
            }
        }
        for (label, Spent { gpu_ms, cost }) in by_account {
            for tracked in of_account(awards, context.db.maybe_text(label)?.as_deref()) {
                if piece.touches(tracked.window) {
                    tracked.used.add(gpu_ms, cost);
                }
                if piece.touches(recently) {
                    tracked.recent.add(gpu_ms, cost);
                }
            }
        }
        rest.start_ms = piece.end_ms;
    }
    Ok(())
}

fn of_account<'a>(awards: &'a mut Awards, account: Option<&str>) -> &'a mut [Tracked] {
    account.and_then(|name| awards.get_mut(&Name::new(name))).map_or(&mut [], |all| all)
}

/// Takes money that belongs to a whole month off the account's first award in that month.
fn take_off_in(awards: &mut Awards, account: Option<&str>, month: Window, amount: Decimal) {
    let is_open_to_it =
        |it: &&mut Tracked| it.award.unit == Unit::Money && it.window.touches(month);
    if let Some(tracked) = of_account(awards, account).iter_mut().find(is_open_to_it) {
        tracked.used.take_off(0, amount);
    }
}

/// A refund goes back to the awards that its job drew on.
fn take_off_credits(context: &Context, awards: &mut Awards) -> Result<()> {
    let Context { db, site, .. } = context;
    let window_of = |month| site.zone.month_window(month);
    let counts = |it: &&Credit| it.stands() && it.is_in(site.billing.currency.as_deref());
    for credit in credits::all(db)?.iter().filter(counts) {
        if credit.refunded.is_empty() {
            take_off_in(awards, credit.account.as_deref(), window_of(credit.month), credit.amount);
        }
        for part in &credit.refunded {
            let span = part.run.clamp(window_of(part.usage_month));
            for tracked in of_account(awards, part.item.key.account.as_deref()) {
                let inside_ms = span.clamp(tracked.window).length_ms();
                let share = Decimal::from(inside_ms) / Decimal::from(span.length_ms().max(1));
                let gpu_ms = (Decimal::from(part.gpu_ms) * share).round().try_into().unwrap_or(0);
                tracked.used.take_off(gpu_ms, part.item.billed.amount.unwrap_or_default() * share);
            }
        }
    }
    Ok(())
}

/// False if the allowances are unknown, because some usage has no price.
fn take_off_allowances(context: &Context, awards: &mut Awards, now_ms: i64) -> Result<bool> {
    let site = context.site;
    let in_money =
        awards.values().flatten().map(|it| &it.award).filter(|it| it.unit == Unit::Money);
    let first = in_money.clone().map(|award| Month::of(award.from)).min();
    let Some(first) = first.filter(|_| !site.billing.allowances.is_empty()) else {
        return Ok(true);
    };
    let accounts = in_money.map(|award| award.account.to_string()).collect();
    let months = first..=Month::of(site.zone.local(now_ms).date());
    // The error would name somebody's job.
    match site.mapping().and_then(|mapping| allowances(context, accounts, months, &mapping)) {
        Ok(found) => {
            for it in found {
                let month = site.zone.month_window(it.usage_month);
                take_off_in(awards, it.item.key.account.as_deref(), month, it.total);
            }
            Ok(true)
        }
        Err(Error::NoPrice(_) | Error::SiteFile(_)) => Ok(false),
        Err(error) => Err(error),
    }
}
