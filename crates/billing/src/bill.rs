//! A month's statement: an item for each run and GPU type, added up into lines.

use std::collections::{BTreeMap, BTreeSet};

use gpuacct_units::period::Month;
use gpuacct_units::usage::Usage;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use time::Date;

use crate::charge::Charges;
use crate::mapping::{JobNames, Payer};
use crate::price::Cost;

/// What identifies an item within its month. It is the same whenever the month is worked out.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ItemKey {
    pub start_s: i64,
    pub cluster: String,
    pub job_id_raw: u32,
    pub account: Option<String>,
    pub gpu_type: Option<String>,
    /// If the mapping changes the account's payer within the month, the day on which this part begins.
    /// The month's first part has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub payer_from: Option<Date>,
}

impl ItemKey {
    /// The same for all the run's GPU types.
    pub fn of_run(&self) -> Self {
        Self { gpu_type: None, ..self.clone() }
    }
}

/// What an item or a line is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    #[default]
    Usage,
    /// A correction whose price is unknown. It has lines of its own, so that it never looks free.
    Unpriced,
    Allowance,
    /// A refund, a credit or a charge that an admin made.
    Credit,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Usage => "usage",
            Self::Unpriced => "unpriced",
            Self::Allowance => "allowance",
            Self::Credit => "credit",
        }
    }

    pub fn is_usage(self) -> bool {
        matches!(self, Self::Usage | Self::Unpriced)
    }
}

/// What helps a payer to recognise a job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobInfo {
    pub name: Option<String>,
    pub state: Option<String>,
    pub end_s: Option<i64>,
}

/// The same, on a line of a statement in detail.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LineJob {
    pub info: JobInfo,
    pub partition: Option<String>,
    pub qos: Option<String>,
}

/// What one run owes for one GPU type in one month, or a subtotal of such items.
///
/// Closed months are stored as these, so fields may only be added, with defaults.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Item {
    pub key: ItemKey,
    pub job_id: String,
    pub uid: Option<u32>,
    pub user: Option<String>,
    pub partition: Option<String>,
    pub qos: Option<String>,
    pub payer: Payer,
    /// The closed month that this corrects.
    pub corrects: Option<Month>,
    pub billed: Billed,
    #[serde(default)]
    pub kind: Kind,
    /// Why an allowance or a credit was given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<JobInfo>,
    #[serde(default, skip_serializing_if = "Charges::is_empty")]
    pub charges: Charges,
}

impl Item {
    /// What the mapping knows its job by, as far as an item keeps that.
    pub fn names(&self) -> JobNames<'_> {
        let (account, user) = (self.key.account.as_deref(), self.user.as_deref());
        JobNames { account, user, wckey: None, cluster: Some(&self.key.cluster) }
    }

    /// Adds another item's sums to this one's.
    pub fn absorb(&mut self, other: &Self) {
        self.billed.add(&other.billed);
        self.charges.add(&other.charges);
    }
}

/// Billed quantities and money. They are signed, because a correction can be a refund.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Billed {
    pub gpu_ms: i64,
    pub energy_mj: Option<i64>,
    /// GPU time whose energy is unknown, and so not billed.
    pub unmeasured_ms: i64,
    /// The exact cost. None at a site without rates.
    pub cost: Option<Cost>,
    /// The rounded cost, which is what the statement says.
    pub amount: Option<Decimal>,
    /// The usage behind it, for information. A correction has none.
    pub usage: Usage,
}

/// Combines two values, of which a missing one counts as zero. None if both are missing.
fn either<T: Copy + Default>(a: Option<T>, b: Option<T>, f: impl FnOnce(T, T) -> T) -> Option<T> {
    a.or(b).map(|_| f(a.unwrap_or_default(), b.unwrap_or_default()))
}

impl Billed {
    pub fn new(usage: Usage, cost: Option<Cost>) -> Self {
        let signed = |value: u64| value.try_into().unwrap_or(i64::MAX);
        Self {
            gpu_ms: signed(usage.allocated_ms),
            energy_mj: usage.energy_mj.map(signed),
            unmeasured_ms: signed(usage.expected_ms) - signed(usage.energy_ms),
            cost,
            amount: None,
            usage,
        }
    }

    /// Money that is not for any usage.
    pub fn of_amount(amount: Decimal) -> Self {
        Self { cost: Some(Cost::of_amount(amount)), amount: Some(amount), ..Self::default() }
    }

    pub fn add(&mut self, other: &Self) {
        self.gpu_ms = self.gpu_ms.saturating_add(other.gpu_ms);
        self.unmeasured_ms = self.unmeasured_ms.saturating_add(other.unmeasured_ms);
        self.energy_mj = either(self.energy_mj, other.energy_mj, i64::saturating_add);
        self.cost = either(self.cost, other.cost, Cost::plus);
        self.amount = either(self.amount, other.amount, Decimal::saturating_add);
        self.usage += other.usage;
    }

    /// What must be added to `before` to make this; none if the two bill the same.
    pub fn beyond(&self, before: &Self) -> Option<Self> {
        let change = Self {
            gpu_ms: self.gpu_ms - before.gpu_ms,
            unmeasured_ms: self.unmeasured_ms - before.unmeasured_ms,
            energy_mj: either(self.energy_mj, before.energy_mj, i64::saturating_sub),
            cost: either(self.cost, before.cost, Cost::minus),
            ..Self::default()
        };
        let is_nothing = change.gpu_ms == 0
            && change.energy_mj.unwrap_or(0) == 0
            && change.cost.unwrap_or_default() == Cost::default();
        (!is_nothing).then_some(change)
    }
}

/// What the lines of a statement can be grouped by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum By {
    Account,
    User,
    Project,
    Department,
    CostCentre,
}

impl By {
    /// Its value for a payer, if it is one that the site's mapping gives.
    pub fn in_payer(self, payer: &Payer) -> Option<&String> {
        match self {
            Self::Project => payer.project.as_ref(),
            Self::Department => payer.department.as_ref(),
            Self::CostCentre => payer.cost_centre.as_ref(),
            Self::Account | Self::User => None,
        }
    }

    fn of(self, item: &Item) -> Option<&String> {
        match self {
            Self::Account => item.key.account.as_ref(),
            Self::User => item.user.as_ref(),
            _ => self.in_payer(&item.payer),
        }
    }
}

/// What identifies a line of a statement. Lines are sorted by these fields, in this order.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LineKey {
    pub corrects: Option<Month>,
    /// A value for each key asked for.
    pub keys: Vec<Option<String>>,
    /// The payer's cell in each of the mapping's columns that was asked for.
    pub cells: Vec<Option<String>>,
    pub kind: Kind,
    pub gpu_type: Option<String>,
    /// The run, if the statement is in detail.
    pub run: Option<RunName>,
    pub reason: Option<String>,
}

/// The run that a line is for. A line for a whole account has an empty job id.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RunName {
    pub start_s: i64,
    pub cluster: String,
    pub job_id: String,
    pub user: Option<String>,
    pub account: Option<String>,
}

/// One line of a statement.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StatementLine {
    pub key: LineKey,
    pub billed: Billed,
    /// This and `job` are filled in only if they are asked for.
    pub charges: Charges,
    pub job: Option<Box<LineJob>>,
}

impl StatementLine {
    /// Adds another line's sums to this one's.
    pub fn absorb(&mut self, other: &Self) {
        self.billed.add(&other.billed);
        self.charges.add(&other.charges);
    }
}

/// One page of a statement's lines.
pub struct LinePage {
    pub lines: Vec<StatementLine>,
    /// The accounts that the site's mapping lacks.
    pub unmapped_accounts: Vec<Option<String>>,
}

/// Adds items up into a page of lines.
pub struct Lines<'a> {
    by: &'a [By],
    columns: &'a [String],
    in_detail: bool,
    /// The lines, without their keys. They are boxed, because the map moves its values.
    sums: BTreeMap<LineKey, Box<StatementLine>>,
    /// In detail nearly every item has a line of its own, so they are sorted and added up only at the end.
    singles: Vec<StatementLine>,
    explains: bool,
    unmapped: BTreeSet<Option<String>>,
    after: Option<LineKey>,
}

impl<'a> Lines<'a> {
    /// Keeps only the lines that come after `after`.
    pub fn new(by: &'a [By], in_detail: bool, after: Option<LineKey>) -> Self {
        Self {
            by,
            columns: &[],
            in_detail,
            sums: BTreeMap::new(),
            singles: Vec::new(),
            explains: false,
            unmapped: BTreeSet::new(),
            after,
        }
    }

    /// Whether lines get their charges and, in detail, what is known about their job.
    pub fn explaining(self, explains: bool) -> Self {
        Self { explains, ..self }
    }

    /// Keeps payers apart that differ in these columns of the mapping.
    pub fn with_columns(self, columns: &'a [String]) -> Self {
        Self { columns, ..self }
    }

    /// Adds an item to its line, and returns how many lines there now are.
    pub fn add(&mut self, item: Item) -> usize {
        let keys = self.by.iter().map(|by| by.of(&item).cloned()).collect();
        let cells = self.columns.iter().map(|it| item.payer.cell(it).map(Into::into)).collect();
        let Item { key, job_id, user, payer, corrects, billed, kind, reason, .. } = item;
        if payer.is_unmapped {
            self.unmapped.insert(key.account.clone());
        }
        let ItemKey { start_s, cluster, account, gpu_type, .. } = key;
        let run = self.in_detail.then_some(RunName { start_s, cluster, job_id, user, account });
        let line_key = LineKey { corrects, keys, cells, kind, gpu_type, run, reason };
        if self.after.as_ref().is_none_or(|after| line_key > *after) {
            let charges = if self.explains { item.charges } else { Charges::default() };
            let job = (self.explains && self.in_detail).then(|| {
                let info = item.job.unwrap_or_default();
                LineJob { info, partition: item.partition, qos: item.qos }.into()
            });
            let line = StatementLine { key: LineKey::default(), billed, charges, job };
            match self.in_detail {
                true => self.singles.push(StatementLine { key: line_key, ..line }),
                false => self.sums.entry(line_key).or_default().absorb(&line),
            }
        }
        self.sums.len() + self.singles.len()
    }

    /// Takes the lines in detail so far, as they came.
    pub fn drain(&mut self) -> impl Iterator<Item = StatementLine> {
        self.singles.drain(..)
    }

    pub fn into_page(mut self) -> LinePage {
        self.singles.sort_by(|a, b| a.key.cmp(&b.key));
        self.singles
            .dedup_by(|later, line| (later.key == line.key).then(|| line.absorb(later)).is_some());
        let sums = self.sums.into_iter().map(|(key, line)| StatementLine { key, ..*line });
        let lines = sums.chain(self.singles);
        let unmapped_accounts = self.unmapped.into_iter().collect();
        LinePage { lines: lines.collect(), unmapped_accounts }
    }
}
