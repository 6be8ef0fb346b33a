//! Prices a job that has not run, on the dearest cards that it can get.

use std::collections::{BTreeMap, BTreeSet};

use gpuacct_billing::classes::JobNames;
use gpuacct_billing::price::Cost;
use gpuacct_billing::price_list::PriceList;
use gpuacct_billing::quote::{Allocation, Gpus};
use gpuacct_billing::selectors::Purchase;
use gpuacct_protocol::query::{Quote, Quoted, Viewer};
use gpuacct_slurm::submit::ceiling::Ceiling;
use gpuacct_slurm::tres::is_mig_type;
use gpuacct_units::known::Kind;
use gpuacct_units::name::Name;
use gpuacct_units::period::Window;

use crate::derived::context::{Context, within_limit};
use crate::derived::pricer::Pricer;
use crate::error::Result;
use crate::tables::inventory;

/// Within these limits no sum overflows. Slurm writes a limit of a year for a job that has none.
const MAX_RUN_S: u64 = 366 * 86_400;
const MAX_GPUS: u32 = 1_000_000;
const MAX_TYPES: usize = 64;

/// A kind of GPU that nodes have reported.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Card {
    gpu_type: Option<Name>,
    is_mig: bool,
    power_limit_mw: Option<u32>,
}

/// The kinds of GPU on each node.
type Cards = BTreeMap<String, BTreeSet<Card>>;

pub fn quote(context: &Context, question: &Quote) -> Result<Quoted> {
    within_limit(question.ceilings.len())?;
    let billing = &context.site.billing;
    let list = PriceList::new(&billing.rates, &billing.factors);
    if let Some(reason) = why_unpriced(context, &list, question) {
        return Ok(Err(reason));
    }
    let cards = cards(context, question)?;
    let scheme = context.scheme()?;
    let mut pricer = Pricer::new(context)?;
    let user = match context.viewer {
        Viewer::User { person, .. } => &person.name,
        Viewer::Everything => &question.user,
    };
    let names = [&question.account, user, &question.wckey, &question.cluster].map(Clone::clone);
    let mut greatest = None;
    for ceiling in question.ceilings.iter().filter(|it| !it.gpus.is_empty()) {
        let Some(held_ms) = ceiling.longest_run_s.filter(|&it| it <= MAX_RUN_S).map(|it| it * 1000)
        else {
            return Ok(Err("it has no time limit; give one with --time".into()));
        };
        if ceiling.gpus.len() > MAX_TYPES
            || ceiling.gpus.iter().any(|it| it.amount.parts > MAX_GPUS)
        {
            return Ok(Err("it asks for more GPUs than any cluster has".into()));
        }
        // If a price changes before its limit, all of the job counts at the higher one.
        let start_ms = question.now.0;
        let span = Window { start_ms, end_ms: start_ms.saturating_add(held_ms as i64) };
        for piece in pricer.changes.pieces(span) {
            let day = scheme.day_at(piece.start_ms);
            let classes = pricer.classifier.classes(question.account.as_deref(), question.now)?;
            if classes.is_none() && depends_on(&list, Kind::Class) {
                return Ok(Err(
                    "its price depends on the site's mapping, which cannot be read".into()
                ));
            }
            let purchase = Purchase {
                account: question.account.as_deref(),
                class: classes.and_then(|it| it.of(JobNames::of(&names), day)),
                cluster: question.cluster.as_deref(),
                partition: ceiling.partition.as_deref(),
                qos: ceiling.qos.as_deref(),
                ..Purchase::default()
            };
            let price = |cards: &[Card]| {
                allocation(ceiling, purchase, cards, held_ms).greatest_cost(&list, day)
            };
            match dearest(ceiling, &cards, &list, price) {
                Ok(cost) => greatest = greatest.max(Some(cost)),
                unknown => return Ok(unknown),
            }
        }
    }
    Ok(greatest.ok_or("it asks for no GPU, and only jobs with GPUs are billed here".into()))
}

fn depends_on(list: &PriceList, kind: Kind) -> bool {
    list.selectors().any(|selectors| selectors.names().any(|(own, _)| own == kind))
}

fn why_unpriced(context: &Context, list: &PriceList, question: &Quote) -> Option<String> {
    let depends_on =
        |kind| depends_on(list, kind) || kind == Kind::Account && depends_on(list, Kind::Class);
    // An account's own prices are only for its members, where the site knows who they are.
    let is_stranger = matches!(context.viewer, Viewer::User { member_of, .. } if !member_of.is_empty())
        && question.account.as_ref().is_some_and(|it| !context.viewer.sees_budget_of(it));
    if context.site.billing.rates.is_empty() {
        return Some("the site has no prices".into());
    } else if is_stranger && depends_on(Kind::Account) {
        return Some("you do not belong to its account".into());
    }
    let options = [
        (Kind::Account, "account"),
        (Kind::Partition, "partition"),
        (Kind::Qos, "qos"),
        (Kind::Cluster, "clusters"),
    ];
    let (_, option) = options
        .into_iter()
        .find(|(kind, _)| question.untold.contains(kind) && depends_on(*kind))?;
    Some(format!("its price depends on a default that Slurm has not told; give --{option}"))
}

/// The cards that Slurm hands out now.
fn cards(Context { db, .. }: &Context, question: &Quote) -> Result<Cards> {
    let mut cards = Cards::new();
    for listing in inventory::listings(db, question.now)? {
        let cluster = db.text(listing.cluster)?;
        let is_here = question.cluster.as_ref().is_none_or(|own| Name::same(own, &cluster));
        if is_here && listing.number.is_some() && listing.span.end_ms >= question.now.0 {
            cards.entry(db.text(listing.node)?).or_default().insert(Card {
                gpu_type: db.maybe_text(listing.gpu_type)?.as_deref().map(Name::new),
                is_mig: listing.device.card_uuid.is_some(),
                power_limit_mw: listing.device.power_limit_mw,
            });
        }
    }
    Ok(cards)
}

/// The highest price of a ceiling. Where Slurm has no type for its GPUs, each kind of card on its
/// nodes is tried. If none has been reported, each type that has a price is.
fn dearest(
    ceiling: &Ceiling,
    cards: &Cards,
    list: &PriceList,
    price: impl Fn(&[Card]) -> Quoted,
) -> Quoted {
    let everywhere = BTreeSet::from_iter(cards.values().flatten());
    let own = BTreeSet::from_iter(
        ceiling.among_nodes.iter().filter_map(|node| cards.get(node)).flatten(),
    );
    let has_all_nodes =
        !own.is_empty() && ceiling.among_nodes.iter().all(|node| cards.contains_key(node));
    let known = if has_all_nodes { &own } else { &everywhere };
    let of_type = |name: &Name| {
        let alike = known.iter().filter(|card| card.gpu_type.as_ref() == Some(name));
        let unseen =
            Card { gpu_type: Some(name.clone()), is_mig: is_mig_type(name), power_limit_mw: None };
        alike.max_by_key(|card| card.power_limit_mw).map_or(unseen, |&card| card.clone())
    };
    let with = |untyped: &Card| {
        let typed =
            ceiling.gpus.iter().map(|it| it.gpu_type.as_deref().map(|name| of_type(&name.into())));
        price(&Vec::from_iter(typed.map(|card| card.unwrap_or(untyped.clone()))))
    };
    if ceiling.gpus.iter().all(|it| it.gpu_type.is_some()) {
        with(&Card::default())
    } else if known.is_empty() {
        let priced = BTreeSet::from_iter(list.selectors().filter_map(|it| it.gpu_type.as_ref()));
        let highest = priced.into_iter().filter_map(|name| with(&of_type(name)).ok()).max();
        match (with(&Card::default()), highest) {
            (of_any_type, Some(highest)) => Ok(highest.max(of_any_type.unwrap_or_default())),
            (of_any_type, None) => of_any_type,
        }
    } else {
        known.iter().try_fold(Cost::default(), |highest, card| Ok(highest.max(with(card)?)))
    }
}

/// `cards` has one for each of the ceiling's counts of GPUs.
fn allocation<'a>(
    ceiling: &'a Ceiling,
    purchase: Purchase<'a>,
    cards: &'a [Card],
    held_ms: u64,
) -> Allocation<'a> {
    let gpus = ceiling.gpus.iter().zip(cards).map(|(count, card)| Gpus {
        purchase: Purchase { gpu_type: card.gpu_type.as_deref(), is_mig: card.is_mig, ..purchase },
        amount: count.amount,
        power_limit_mw: card.power_limit_mw,
    });
    Allocation { gpus: gpus.collect(), tres: &ceiling.tres, billing: ceiling.billing, held_ms }
}
