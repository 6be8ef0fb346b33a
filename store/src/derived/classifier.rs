//! Finds a job's class of customer: the one that its month was closed with, or else today's.

use foldhash::HashMap;
use gpuacct_billing::classes::Classes;
use gpuacct_units::millis::WallMs;
use gpuacct_units::period::Month;

use super::context::Context;
use crate::error::Result;
use crate::tables::statements;

/// Loads the classes that it needs, once.
pub struct Classifier<'a> {
    context: &'a Context<'a>,
    closed_with: HashMap<Month, Classes>,
    today: Option<Option<Classes>>,
}

impl<'a> Classifier<'a> {
    pub fn new(context: &'a Context<'a>) -> Self {
        Self { context, closed_with: HashMap::default(), today: None }
    }

    /// The classes that count for an account's usage at `time`. None if the mapping cannot be read,
    /// which must not stop the reports that only show a cost.
    pub fn classes(&mut self, account: Option<&str>, time: WallMs) -> Result<Option<&Classes>> {
        let Context { db, site, .. } = self.context;
        if let Some(month) = self.context.closed()?.holding(time) {
            if let std::collections::hash_map::Entry::Vacant(entry) = self.closed_with.entry(month)
            {
                entry.insert(statements::classes(db, month)?);
            }
            if self.closed_with[&month].knows(account) {
                return Ok(self.closed_with.get(&month));
            }
        }
        Ok(self.today.get_or_insert_with(|| site.mapping().ok().map(|it| it.classes())).as_ref())
    }
}
