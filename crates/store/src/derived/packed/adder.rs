//! Adds stored cells up by some of their attributes, a column at a time.

use std::collections::hash_map::Entry;
use std::mem::take;

use foldhash::HashMap;
use gpuacct_protocol::query::Attribute;

use super::cell_sheets::{CellSource, KeyColumn, ShareColumn, share_at};
use crate::derived::cell_key::{CellKey, Mask};
use crate::derived::cells::{CellSums, Merge};
use crate::derived::spread::WasteShare;
use crate::error::Result;

const NO_GROUP: u32 = u32::MAX;
/// No label has this id, and no name this number.
const NO_VALUE: u32 = i32::MAX as u32;

/// Numbers the different keys from 0. A key is looked up a few values at a time, since short ones
/// hash much faster: first four of them, and then the number that those got with three more.
#[derive(Default)]
struct Groups {
    stages: Vec<HashMap<u128, u32>>,
    count: usize,
    /// Those of each key in turn.
    values: Vec<u32>,
    /// If it is set, there are no new keys, and this is the number of all the others together.
    rest: Option<u32>,
}

impl Groups {
    /// `value` gives each of a key's `width` values by its position.
    #[inline]
    fn number(&mut self, width: usize, value: impl Fn(usize) -> u32) -> u32 {
        let (mut start, mut number) = (0, 0);
        for (position, stage) in self.stages.iter_mut().enumerate() {
            let end = width.min(start + if position == 0 { 4 } else { 3 });
            let bits = (start..end)
                .fold(number.into(), |bits: u128, at| bits << 32 | u128::from(value(at)));
            let next = stage.len() as u32;
            number = match (self.rest, stage.entry(bits)) {
                (Some(rest), Entry::Vacant(_)) => return rest,
                (_, entry) => *entry.or_insert(next),
            };
            start = end;
        }
        if number as usize == self.count {
            self.count += 1;
            self.values.extend((0..width).map(value));
        }
        number
    }

    fn of_row(&mut self, columns: &[KeyColumn], row: u32) -> u32 {
        self.number(columns.len(), |at| columns[at].get(row))
    }
}

pub struct Adder {
    /// The sums that are of use, by their positions. Each takes a pass over the rows.
    wanted: Vec<usize>,
    pub adds_waits: bool,
    attributes: Vec<Attribute>,
    groups: Groups,
    /// For each of [`CellSums::values`], each group's. It ends where the rest are zero.
    sums: [Vec<u64>; CellSums::COUNT],
    /// For each group, if the attributes have the causes.
    waste: Vec<Vec<WasteShare>>,
    /// These two only save allocations.
    group_of_row: Vec<u32>,
    values: Vec<u64>,
}

impl Adder {
    pub fn new(mask: Mask) -> Self {
        let attributes = mask.attributes();
        let stages =
            vec![HashMap::default(); attributes.len().saturating_sub(1).div_ceil(3).max(1)];
        Self {
            wanted: (0..CellSums::COUNT).filter(|&it| CellSums::is_of_use(it, mask)).collect(),
            adds_waits: false,
            attributes,
            groups: Groups { stages, ..Groups::default() },
            sums: Default::default(),
            waste: Vec::new(),
            group_of_row: Vec::new(),
            values: Vec::new(),
        }
    }

    /// One that adds up every sum, as a rollup has them.
    pub fn of_everything(mask: Mask) -> Self {
        Self { wanted: (0..CellSums::COUNT).collect(), adds_waits: true, ..Self::new(mask) }
    }

    pub fn len(&self) -> usize {
        self.groups.count
    }

    /// Until it is drained, adds all other keys than these up in one cell, whose key is none of them.
    /// It must be empty.
    pub fn keep_apart_only(&mut self, keys: impl Iterator<Item = CellKey>) {
        let Self { attributes, groups, .. } = self;
        for key in keys {
            groups.number(attributes.len(), |at| key.label(attributes[at]).unwrap_or(0) as u32);
        }
        groups.rest = Some(groups.number(attributes.len(), |_| NO_VALUE));
    }

    /// Adds some rows, which are in order. `begins_together` is as in [`CellSums::absorb`].
    pub fn add(
        &mut self,
        source: &dyn CellSource,
        rows: &[u32],
        begins_together: bool,
    ) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        self.find_groups(source, rows)?;
        let (sheet, group_count) = (source.sums()?, self.len());
        for &position in
            self.wanted.iter().filter(|&&it| self.adds_waits || !CellSums::is_of_waits(it))
        {
            let sums = &mut self.sums[position];
            let (column, merge) = (sheet.column(position), CellSums::merge_of(position));
            if column.constant() == Some(0) || merge == Merge::SumIfTogether && !begins_together {
                continue;
            }
            column.read(rows, &mut self.values);
            sums.resize(group_count, 0);
            match merge {
                Merge::Greatest => merge_into(sums, &self.group_of_row, &self.values, u64::max),
                _ => merge_into(sums, &self.group_of_row, &self.values, u64::saturating_add),
            }
        }
        if self.attributes.contains(&Attribute::Causes) {
            self.add_waste(source, rows)?;
        }
        Ok(())
    }

    fn find_groups(&mut self, source: &dyn CellSource, rows: &[u32]) -> Result<()> {
        let Self { attributes, groups, group_of_row, values, .. } = self;
        let columns: Vec<_> = attributes.iter().map(|&it| source.key(it)).collect::<Result<_>>()?;
        group_of_row.clear();
        let counts = columns.iter().map(|key| key.column.code_count());
        let combinations = counts.fold(1, u64::saturating_mul);
        if combinations > 2 * rows.len() as u64 {
            group_of_row.extend(rows.iter().map(|&row| groups.of_row(&columns, row)));
            return Ok(());
        }
        // Where the rows' codes combine in few ways, each combination is looked up only once.
        group_of_row.resize(rows.len(), 0);
        for KeyColumn { column, .. } in columns.iter().filter(|it| it.column.code_count() > 1) {
            let count = column.code_count() as u32;
            column.read_codes(rows, values);
            for (combination, &code) in group_of_row.iter_mut().zip(&*values) {
                *combination = *combination * count + (code as u32).min(count - 1);
            }
        }
        let mut known = vec![NO_GROUP; combinations as usize];
        for (slot, &row) in group_of_row.iter_mut().zip(rows) {
            let group = &mut known[*slot as usize];
            if *group == NO_GROUP {
                *group = groups.of_row(&columns, row);
            }
            *slot = *group;
        }
        Ok(())
    }

    fn add_waste(&mut self, source: &dyn CellSource, rows: &[u32]) -> Result<()> {
        self.waste.resize_with(self.groups.count, Vec::new);
        let sheet = source.shares()?;
        let columns = sheet.columns();
        let row_of = |position| columns[ShareColumn::Row as usize].get(position);
        let mut position = 0;
        for (&row, &group) in rows.iter().zip(&self.group_of_row) {
            while position < sheet.rows() && row_of(position) < row.into() {
                position += 1;
            }
            let (waste, first) = (&mut self.waste[group as usize], position);
            while position < sheet.rows() && row_of(position) == u64::from(row) {
                let share = share_at(&columns, position);
                match waste.get_mut((position - first) as usize) {
                    Some(sum) => *sum += share,
                    None => waste.push(share),
                }
                position += 1;
            }
        }
        Ok(())
    }

    /// Gives its cells, and starts afresh.
    pub fn drain(&mut self) -> impl ExactSizeIterator<Item = (CellKey, CellSums)> + use<> {
        self.groups.stages.iter_mut().for_each(HashMap::clear);
        let (columns, mut waste) = (take(&mut self.sums), take(&mut self.waste).into_iter());
        let (attributes, keys) = (self.attributes.clone(), take(&mut self.groups.values));
        self.groups.rest = None;
        (0..take(&mut self.groups.count)).map(move |group| {
            let own = keys[group * attributes.len()..].iter().copied();
            let key = CellKey::with(attributes.iter().copied().zip(own));
            let values = columns.each_ref().map(|sums| sums.get(group).copied().unwrap_or(0));
            let mut sums = CellSums::from(values);
            sums.waste = waste.next().unwrap_or_default();
            (key, sums)
        })
    }
}

fn merge_into(sums: &mut [u64], groups: &[u32], values: &[u64], merge: impl Fn(u64, u64) -> u64) {
    for (&group, &value) in groups.iter().zip(values) {
        let sum = &mut sums[group as usize];
        *sum = merge(*sum, value);
    }
}
