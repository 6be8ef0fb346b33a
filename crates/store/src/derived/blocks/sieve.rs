//! What a block's summary must have, for any of its runs to pass a predicate.

use gpuacct_protocol::query::{Attribute, CardName, Predicate, RunTest};
use rusqlite::{Result, params_from_iter};

use super::bloom::{Key, Tag};
use crate::db::Db;
use crate::tables::condition::Bindings;

pub enum Sieve {
    /// Every block passes if the list is empty.
    All(Vec<Self>),
    /// No block passes if the list is empty.
    Any(Vec<Self>),
    Has(Key),
}

impl Sieve {
    const OPEN: Self = Self::All(Vec::new());

    /// It lets every block through for a test that summaries know nothing about.
    pub fn of(db: &Db, predicate: &Predicate) -> Result<Self> {
        let each =
            |tests: &[Predicate]| tests.iter().map(|it| Self::of(db, it)).collect::<Result<_>>();
        Ok(match predicate {
            Predicate::All(tests) => Self::All(each(tests)?),
            Predicate::Any(tests) => Self::Any(each(tests)?),
            Predicate::Is(attribute, names) => Self::labels(db, *attribute, names)?,
            Predicate::UidIn(uids) => Self::any_of(Tag::Uid, uids.iter().copied()),
            Predicate::Run(RunTest::Nodes(nodes)) => Self::labels(db, Attribute::Node, nodes)?,
            Predicate::Run(RunTest::JobNames(names)) => Self::letters(Tag::JobName, names),
            Predicate::Run(RunTest::Programs(names)) => Self::letters(Tag::Program, names),
            Predicate::Run(RunTest::Cards(cards)) => {
                Self::Any(cards.iter().map(|card| Self::card(db, card)).collect::<Result<_>>()?)
            }
            _ => Self::OPEN,
        })
    }

    fn any_of(tag: Tag, values: impl IntoIterator<Item = u32>) -> Self {
        Self::Any(values.into_iter().map(|value| Self::Has(Key::new(tag, value.into()))).collect())
    }

    fn labels(db: &Db, attribute: Attribute, names: &[String]) -> Result<Self> {
        let tag = match attribute {
            Attribute::User => Tag::User,
            Attribute::Account => Tag::Account,
            Attribute::Partition => Tag::Partition,
            Attribute::Cluster => Tag::Cluster,
            // The states of runs that are not over have no label, but those runs are in no summary.
            Attribute::State => Tag::State,
            Attribute::Node => Tag::Node,
            _ => return Ok(Self::OPEN),
        };
        let mut ids = Vec::new();
        for name in names {
            ids.extend(db.find_spellings(attribute, name)?);
        }
        Ok(Self::any_of(tag, ids))
    }

    fn card(db: &Db, card: &CardName) -> Result<Self> {
        if let CardName::Place { node, .. } = card {
            return Self::labels(db, Attribute::Node, std::slice::from_ref(node));
        }
        let mut bindings = Bindings::default();
        let sql = bindings.devices_of_cards(&[card.to_string()]);
        Ok(Self::any_of(
            Tag::Device,
            db.all(&sql, params_from_iter(bindings.values), |row| row.get(0))?,
        ))
    }

    fn letters(tag: Tag, patterns: &[String]) -> Self {
        let all =
            |it: &String| Self::All(Key::of_letters(tag, it).into_iter().map(Self::Has).collect());
        Self::Any(patterns.iter().map(all).collect())
    }

    pub fn passes(&self, filters: [&[u8]; 3]) -> bool {
        match self {
            Self::All(sieves) => sieves.iter().all(|sieve| sieve.passes(filters)),
            Self::Any(sieves) => sieves.iter().any(|sieve| sieve.passes(filters)),
            Self::Has(key) => key.may_be_in(filters),
        }
    }
}
