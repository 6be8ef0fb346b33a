//! The names in a price list, a mapping and the awards, each of which must match something.

use gpuacct_units::known::{Kind, Mention};
use time::Date;

use crate::awards::Award;
use crate::mapping::Row;
use crate::scheme::Scheme;

/// Each name, with the first day of the entry that has it.
pub fn in_prices<'a>(scheme: &Scheme<'a>) -> impl Iterator<Item = (Mention<'a>, Option<Date>)> {
    let of_rates = scheme.rates.iter().flat_map(|rate| {
        // Every job has these.
        let is_usual = |name: &&str| ["cpu", "mem", "node", "gres/gpu"].contains(name);
        let tres = rate.per_tres_hour.keys().map(|name| &**name).filter(move |it| !is_usual(it));
        let names = rate.purchase().known_names().chain(tres.map(|name| (Kind::Tres, name)));
        in_entry(names, "the rate", rate.line, rate.from)
    });
    let of_factors = (scheme.factors.iter())
        .flat_map(|it| in_entry(it.selectors.names(), "the factor", it.line, it.from));
    let of_allowances = scheme.allowances.iter().flat_map(|it| {
        let names = [(Kind::Account, &it.holder.account), (Kind::Class, &it.holder.class)];
        let names = names.into_iter().filter_map(|(kind, name)| Some((kind, name.as_deref()?)));
        // It begins with its month.
        in_entry(names, "the allowance", it.line, it.from.and_then(|day| day.replace_day(1).ok()))
    });
    of_rates.chain(of_factors).chain(of_allowances)
}

fn in_entry<'a>(
    names: impl Iterator<Item = (Kind, &'a str)>,
    place: &'a str,
    line: usize,
    from: Option<Date>,
) -> impl Iterator<Item = (Mention<'a>, Option<Date>)> {
    names.map(move |(kind, name)| (Mention::new(kind, name, place).on_line(line), from))
}

/// The names by which a row of the mapping chooses its jobs.
pub fn in_row(row: &Row) -> impl Iterator<Item = Mention<'_>> {
    let names = [
        (Kind::Account, &row.account),
        (Kind::User, &row.user),
        (Kind::Wckey, &row.wckey),
        (Kind::Cluster, &row.cluster),
    ];
    names.into_iter().filter_map(|(kind, name)| in_cell(row, kind, name))
}

pub fn class_of(row: &Row) -> Option<Mention<'_>> {
    in_cell(row, Kind::Class, &row.class)
}

fn in_cell<'a>(row: &Row, kind: Kind, name: &'a str) -> Option<Mention<'a>> {
    (!name.is_empty()).then(|| Mention::new(kind, name, "the mapping's row").on_line(row.line))
}

pub fn in_award(award: &Award) -> impl Iterator<Item = Mention<'_>> {
    let cluster = award.cluster.as_deref().map(|name| (Kind::Cluster, name));
    let names = [(Kind::Account, &*award.account)].into_iter().chain(cluster);
    names.map(|(kind, name)| Mention::new(kind, name, "the award").on_line(award.line))
}
