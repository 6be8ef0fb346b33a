//! The `--by` flag, from the protocol's table of dimensions.

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use gpuacct_protocol::query::{Dimension, Group};

use crate::output::{Cell, Field};

/// Parses the name of any dimension.
pub fn parser() -> impl TypedValueParser<Value = Dimension> {
    parser_among(Dimension::ALL)
}

/// Parses the name of one of these dimensions.
pub fn parser_among(offered: &'static [Dimension]) -> impl TypedValueParser<Value = Dimension> {
    let spellings =
        |dimension: &Dimension| PossibleValue::new(dimension.flag()).aliases(dimension.aliases());
    PossibleValuesParser::new(offered.iter().map(spellings)).try_map(move |typed| {
        let found = offered.iter().find(|dimension| spellings(dimension).matches(&typed, false));
        found.copied().ok_or("no such key")
    })
}

pub fn without_repeats(by: &[Dimension]) -> Vec<Dimension> {
    let mut unique = Vec::new();
    for dimension in by {
        if !unique.contains(dimension) {
            unique.push(*dimension);
        }
    }
    unique
}

/// A field for each dimension of an answer that is by these dimensions.
pub fn fields(by: &[Dimension]) -> Vec<Field<Group>> {
    let field = |(at, dimension): (usize, &Dimension)| {
        Field::new(dimension.field(), dimension.title(), move |group: &Group| {
            Cell::from(group.key(at))
        })
    };
    by.iter().enumerate().map(field).collect()
}

/// The names of the fields that are periods, by which rows are sorted first.
pub fn periods(by: &[Dimension]) -> impl Iterator<Item = String> {
    let periods = by.iter().filter(|dimension| dimension.period().is_some());
    periods.map(|dimension| dimension.field().into())
}
