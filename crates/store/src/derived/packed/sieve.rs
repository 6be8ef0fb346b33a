//! Applies a question's predicate to stored cells, a column at a time.

use gpuacct_protocol::query::{Attribute, NamePatterns, Predicate, RunTest};

use super::cards::WantedCards;
use super::cell_sheets::{CellSource, Rollup};
use super::day_pack::DayPack;
use crate::db::Db;
use crate::error::Result;

/// A [`Predicate`], with its names looked up.
pub enum Sieve {
    All(Vec<Self>),
    Any(Vec<Self>),
    Not(Box<Self>),
    /// The values are those of a cell's key, in order.
    Is(Attribute, Vec<u32>),
    /// Some row of the run has one of these nodes. They are in order.
    Nodes(Vec<u32>),
    Named(Attribute, NamePatterns),
    Cards(WantedCards),
}

/// Stored cells, as a sieve sees them.
#[derive(Clone, Copy)]
pub enum Sifted<'a> {
    /// No row passes a test that needs single runs.
    Rollup(&'a Rollup),
    Pack(&'a DayPack<'a>),
}

impl<'a> From<&'a Rollup> for Sifted<'a> {
    fn from(rollup: &'a Rollup) -> Self {
        Self::Rollup(rollup)
    }
}

impl<'a> From<&'a DayPack<'a>> for Sifted<'a> {
    fn from(pack: &'a DayPack<'a>) -> Self {
        Self::Pack(pack)
    }
}

impl<'a> Sifted<'a> {
    fn cells(self) -> &'a dyn CellSource {
        match self {
            Self::Rollup(rollup) => rollup,
            Self::Pack(pack) => pack,
        }
    }
}

impl Sieve {
    /// None if the predicate tests something that is not packed.
    pub fn of(db: &Db, predicate: &Predicate) -> Result<Option<Self>> {
        let each = |tests: &[Predicate]| -> Result<Option<Vec<Self>>> {
            tests.iter().map(|test| Self::of(db, test)).collect()
        };
        let sorted = |mut values: Vec<u32>| {
            values.sort_unstable();
            values
        };
        let ids = |attribute, names: &[String]| -> Result<Vec<u32>> {
            let each = names.iter().map(|name| db.find_spellings(attribute, name));
            Ok(sorted(each.collect::<Result<Vec<_>, _>>()?.concat()))
        };
        let named = |attribute, names| Some(Self::Named(attribute, NamePatterns::new(names)));
        Ok(match predicate {
            Predicate::All(tests) => each(tests)?.map(Self::All),
            Predicate::Any(tests) => each(tests)?.map(Self::Any),
            Predicate::Not(test) => Self::of(db, test)?.map(|test| Self::Not(test.into())),
            Predicate::Is(attribute, names) => Some(Self::Is(*attribute, ids(*attribute, names)?)),
            Predicate::UidIn(uids) => {
                let values = uids.iter().filter_map(|uid| uid.checked_add(1)).collect();
                Some(Self::Is(Attribute::Uid, sorted(values)))
            }
            Predicate::UidUnknown => Some(Self::Is(Attribute::Uid, vec![0])),
            Predicate::Run(RunTest::Nodes(nodes)) => {
                Some(Self::Nodes(ids(Attribute::Node, nodes)?))
            }
            Predicate::Run(RunTest::JobNames(names)) => named(Attribute::JobName, names),
            Predicate::Run(RunTest::Programs(names)) => named(Attribute::Program, names),
            Predicate::Run(RunTest::Cards(cards)) => Some(Self::Cards(WantedCards::of(db, cards)?)),
            Predicate::Run(RunTest::JobIds(_)) => None,
        })
    }

    /// The rows that pass, in order. Of a run, those are all or none.
    pub fn rows_of<'a>(&self, source: impl Into<Sifted<'a>>) -> Result<Vec<u32>> {
        let source = source.into();
        let mut rows = (0..source.cells().rows()).collect();
        self.retain(source, &mut rows)?;
        Ok(rows)
    }

    fn retain(&self, source: Sifted, rows: &mut Vec<u32>) -> Result<()> {
        let is_among = |values: &[u32], value: u64| values.binary_search(&(value as u32)).is_ok();
        match (self, source) {
            _ if rows.is_empty() => {}
            (Self::All(tests), _) => tests.iter().try_for_each(|test| test.retain(source, rows))?,
            (Self::Any(tests), _) => {
                let mut passed = Vec::new();
                for test in tests {
                    passed.extend(test.passing(source, rows)?);
                }
                // This sort merges the sorted stretches that it finds.
                passed.sort();
                passed.dedup();
                *rows = passed;
            }
            (Self::Not(test), _) => {
                let mut passed = test.passing(source, rows)?.into_iter().peekable();
                rows.retain(|row| passed.next_if_eq(row).is_none());
            }
            (Self::Is(_, values), _) if values.is_empty() => rows.clear(),
            (Self::Is(attribute, values), _) => {
                source.cells().key(*attribute)?.column.retain(rows, |it| is_among(values, it));
            }
            (Self::Nodes(nodes), Sifted::Pack(pack)) => {
                pack.key(Attribute::Node)?.column.retain(rows, |it| is_among(nodes, it));
                *rows = pack.whole_runs(rows);
            }
            (Self::Named(attribute, patterns), Sifted::Pack(pack)) => {
                let (column, names) = pack.names(*attribute)?;
                let name = |place: u64| names.get((place as usize).wrapping_sub(1));
                column.retain(rows, |place| name(place).is_some_and(|it| patterns.matches(it)));
            }
            (Self::Cards(cards), Sifted::Pack(pack)) => {
                let mut first_rows = cards.first_rows(&pack.cards()?);
                first_rows.retain(|row| rows.binary_search(row).is_ok());
                *rows = pack.whole_runs(&first_rows);
            }
            (Self::Nodes(_) | Self::Named(..) | Self::Cards(_), Sifted::Rollup(_)) => rows.clear(),
        }
        Ok(())
    }

    fn passing(&self, source: Sifted, rows: &[u32]) -> Result<Vec<u32>> {
        let mut rows = rows.to_vec();
        self.retain(source, &mut rows).map(|()| rows)
    }
}
