//! The finished runs whose stored findings an edit of the rules may have changed.

use gpuacct_analysis::findings::{Edit, Exempt, Ids};
use gpuacct_protocol::query::Attribute;

use super::packed::{CellSource, DayPack};
use super::scan::ScannedRun;
use crate::db::Db;
use crate::error::Result;

const OWNERS: [Attribute; 4] =
    [Attribute::User, Attribute::Account, Attribute::Partition, Attribute::Qos];

/// An [`Edit`], with its names looked up.
pub struct Doubt {
    edit: Edit,
    /// Of all its names, whatever they are the names of.
    labels: Vec<u32>,
    uids: Vec<u32>,
}

impl Doubt {
    pub fn new(db: &Db, edit: Edit) -> Result<Self> {
        let Exempt { users, accounts, partitions, qos } = &edit.exempt;
        let mut labels = Vec::new();
        for name in [users, accounts, partitions, qos].into_iter().flatten() {
            // Case counts in no exemption, as it does not in an account.
            labels.extend(db.find_spellings(Attribute::Account, name)?);
        }
        let uids = users.iter().filter_map(|name| name.parse().ok()).collect();
        Ok(Self { edit, labels, uids })
    }

    /// The run must have been scanned with its margins.
    pub fn covers(&self, run: &ScannedRun) -> bool {
        let owners = [run.user, run.account, run.partition, run.qos];
        self.edit.touches(&run.findings.margins)
            || owners.into_iter().flatten().any(|id| self.labels.contains(&(id as u32)))
            || run.uid.is_some_and(|uid| self.uids.contains(&uid))
    }

    /// Takes the runs that it covers out of `rows`, and returns their rows.
    pub fn take_from(&self, pack: &DayPack, rows: &mut Vec<u32>) -> Result<Vec<u32>> {
        let all = rows.clone();
        let (places, switches) = pack.margins()?;
        switches.retain(rows, |ids| !self.edit.switched.meets(Ids(ids as u32)));
        for (position, moved_over) in &self.edit.moves {
            places[*position].retain(rows, |place| !moved_over.contains(&(place as u8)));
        }
        for attribute in OWNERS.into_iter().filter(|_| !self.labels.is_empty()) {
            pack.key(attribute)?.column.retain(rows, |id| !self.labels.contains(&(id as u32)));
        }
        let is_listed = |plus_one: u64| self.uids.iter().any(|&uid| u64::from(uid) + 1 == plus_one);
        pack.key(Attribute::Uid)?.column.retain(rows, |uid| !is_listed(uid));
        let mut left = rows.iter().peekable();
        Ok(all.into_iter().filter(|row| left.next_if_eq(&row).is_none()).collect())
    }
}
