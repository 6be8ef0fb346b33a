//! What `--by` can add up by.

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use gpuacct_store::query::{Group, Key};

use crate::output::Field;

/// Each key, with its word after `--by`, its field's name and its title.
const KEYS: [(Key, &str, &str, &str); 12] = [
    (Key::User, "user", "user", "User"),
    (Key::Project, "project", "project", "Project"),
    (Key::Department, "department", "department", "Department"),
    (Key::CostCentre, "cost-centre", "cost_centre", "Cost centre"),
    (Key::Account, "account", "account", "Account"),
    (Key::Partition, "partition", "partition", "Partition"),
    (Key::Qos, "qos", "qos", "QOS"),
    (Key::Node, "node", "node", "Node"),
    (Key::GpuType, "gpu-type", "gpu_type", "GPU type"),
    (Key::Cluster, "cluster", "cluster", "Cluster"),
    (Key::Day, "day", "day", "Day"),
    (Key::Month, "month", "month", "Month"),
];

pub fn parser() -> impl TypedValueParser<Value = Key> {
    let words = KEYS.map(|(_, word, name, _)| PossibleValue::new(word).alias(name));
    PossibleValuesParser::new(words).try_map(|typed| {
        KEYS.iter()
            .find(|key| key.1 == typed || key.2 == typed)
            .map(|key| key.0)
            .ok_or("no such key")
    })
}

pub fn without_repeats(keys: &[Key]) -> Vec<Key> {
    keys.iter()
        .enumerate()
        .filter(|&(at, key)| !keys[..at].contains(key))
        .map(|(_, &key)| key)
        .collect()
}

/// A field for each key, of the groups of an answer that is by these keys.
pub fn fields(keys: &[Key]) -> Vec<Field<Group>> {
    let field = |(at, key): (usize, &Key)| {
        let &(_, _, name, title) = KEYS.iter().find(|known| known.0 == *key)?;
        Some(Field::new(name, title, move |group: &Group| group.keys.get(at)?.clone()))
    };
    keys.iter().enumerate().filter_map(field).collect()
}

/// The names of the fields by which rows go first: the days or months.
pub fn periods(keys: &[Key]) -> impl Iterator<Item = String> {
    let fields = fields(keys).into_iter().map(|field| field.name);
    fields.filter(|name| ["day", "month"].contains(name)).map(Into::into)
}
