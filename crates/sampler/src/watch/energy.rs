//! Adds up the energy that cards draw outside jobs, for each card and day.

use std::collections::BTreeMap;

use gpuacct_record::{CardEnergy, OutsideEnergy, Record};
use gpuacct_units::period::Zone;
use serde::{Deserialize, Serialize};

use crate::clock::Moment;

/// More than any card draws.
const MAX_WATTS: u64 = 5_000;

/// One value of a card's energy counter.
#[derive(Clone, Copy, Debug)]
pub struct Mark {
    pub energy_mj: u64,
    pub at: Moment,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct EnergySums {
    /// Each card's latest day, and earlier ones that are yet to be reported.
    sums: Vec<CardEnergy>,
    has_grown: bool,
    /// What has been added is to be reported now.
    #[serde(skip)]
    pub is_due: bool,
}

impl EnergySums {
    /// Adds the stretch between two marks, spread evenly over its days. One in which the counter was
    /// reset stays unknown.
    pub fn add(&mut self, uuid: &str, marks: Option<(Mark, Mark)>, zone: &Zone) {
        let Some((from, to)) = marks else { return };
        let Ok(mut left_ms) = u64::try_from(to.at.boot_ms - from.at.boot_ms) else { return };
        let energy_mj = to.energy_mj.checked_sub(from.energy_mj);
        let Some(mut left_mj) = energy_mj.filter(|&mj| mj <= MAX_WATTS * left_ms) else { return };
        while left_ms > 0 {
            let start_ms = to.at.wall_ms - left_ms as i64;
            let day = zone.day_window(start_ms);
            let part_ms = left_ms.min(day.end_ms.abs_diff(start_ms));
            let part_mj = (u128::from(left_mj) * u128::from(part_ms) / u128::from(left_ms)) as u64;
            let is_own =
                |sum: &CardEnergy| sum.uuid == uuid && zone.day_window(sum.start_ms) == day;
            let position = self.sums.iter().position(is_own).unwrap_or_else(|| {
                let (uuid, end_ms) = (uuid.into(), start_ms);
                self.sums.push(CardEnergy { uuid, start_ms, end_ms, ..CardEnergy::default() });
                self.sums.len() - 1
            });
            let sum = &mut self.sums[position];
            sum.measured_ms += part_ms;
            sum.energy_mj += part_mj;
            // The end must grow even if the clock has stepped back, since the latest copy counts.
            sum.end_ms = sum.end_ms.max(start_ms) + part_ms as i64;
            (left_ms, left_mj) = (left_ms - part_ms, left_mj - part_mj);
            self.has_grown = true;
        }
    }

    /// One record for each day.
    pub fn take_records(&mut self, cluster: &str, node: &str, zone: &Zone) -> Vec<Record> {
        if !std::mem::take(&mut self.is_due) || !std::mem::take(&mut self.has_grown) {
            return Vec::new();
        }
        let day_ms = |sum: &CardEnergy| zone.day_window(sum.start_ms).start_ms;
        let latest_ms = self.sums.last().map(day_ms);
        let mut days = BTreeMap::<i64, Vec<CardEnergy>>::new();
        for sum in &self.sums {
            days.entry(day_ms(sum)).or_default().push(sum.clone());
        }
        self.sums.retain(|sum| Some(day_ms(sum)) == latest_ms);
        let record = |cards| OutsideEnergy { cluster: cluster.into(), node: node.into(), cards };
        days.into_values().map(record).map(Record::OutsideEnergy).collect()
    }
}
