//! Finance's table of who pays for each account.
//!
//! `read` makes a [`Mapping`] of the file, which gives each job its [`Payer`]. `jobs` goes the other
//! way, from projects to their jobs.

mod jobs;
mod read;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use gpuacct_units::name::Name;
use serde::{Deserialize, Serialize};
use time::Date;

pub use self::jobs::{JobSet, Names, ProjectJobs, is_listed};
use crate::classes::Classes;
pub use crate::classes::JobNames;
use crate::days::Days;
use crate::other_cells::{OtherCells, is_same_column};
pub use crate::spreadsheet::{Error, MAX_BYTES};

/// Who pays for a job.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Payer {
    /// The account, unless the mapping says otherwise.
    pub project: Option<String>,
    pub department: Option<String>,
    pub cost_centre: Option<String>,
    /// The site has a mapping, and no row of it applies.
    pub is_unmapped: bool,
    /// The class of customer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub class: Option<Name>,
    #[serde(default, skip_serializing_if = "OtherCells::is_empty")]
    pub other: OtherCells,
}

impl Payer {
    /// The names of the mapping's own columns that [`Self::cell`] has.
    pub const COLUMNS: [&str; 4] = ["project", "department", "cost_centre", "class"];

    /// Whether both have the same project, department and cost centre.
    pub fn has_names_of(&self, other: &Self) -> bool {
        (&self.project, &self.department, &self.cost_centre)
            == (&other.project, &other.department, &other.cost_centre)
    }

    /// It without the columns that are only text. A change in those makes no other payer.
    pub fn without_text(&self) -> Self {
        Self { other: OtherCells::default(), ..self.clone() }
    }

    /// What the mapping says of it in one of those columns, or in any other.
    pub fn cell(&self, column: &str) -> Option<&str> {
        let own = [&self.project, &self.department, &self.cost_centre].map(Option::as_deref);
        let mut own = Self::COLUMNS.iter().zip(own.into_iter().chain([self.class.as_deref()]));
        own.find(|(name, _)| is_same_column(name, column))
            .map_or_else(|| self.other.get(column), |it| it.1)
    }
}

/// A project of the mapping, and whom to tell about it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Project {
    pub name: String,
    /// The accounts whose own row is for this project today.
    pub accounts: Vec<Name>,
    pub leaders: Vec<String>,
    pub emails: Vec<String>,
}

/// One row of the file. A cell that was left empty is an empty text, and then a user, wckey or
/// cluster allows any.
#[derive(Debug, PartialEq, Eq)]
pub struct Row {
    pub line: usize,
    pub account: Name,
    pub user: Name,
    pub wckey: Name,
    pub cluster: Name,
    pub days: Days,
    pub project: String,
    department: String,
    cost_centre: String,
    pub class: Name,
    leaders: String,
    /// With a zero byte between them.
    emails: String,
    pub other: OtherCells,
}

impl Row {
    /// The jobs that it applies to.
    fn jobs(&self) -> (&str, [&str; 3]) {
        (&self.account, [&self.user, &self.wckey, &self.cluster])
    }
}

/// The site's table of payers. The default is a site without one. Clones share their rows.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mapping {
    /// Sorted by their jobs, and then by their days.
    rows: Option<Arc<Vec<Row>>>,
    /// For each account with dated rows, the days on which one begins or ceases to apply.
    changes: Arc<HashMap<Name, BTreeSet<Date>>>,
    other_columns: Vec<String>,
}

impl Mapping {
    /// The rows, by account.
    pub fn rows(&self) -> &[Row] {
        self.rows.as_ref().map_or(&[], |rows| rows)
    }

    /// The names of the columns that are only kept as text.
    pub fn other_columns(&self) -> &[String] {
        &self.other_columns
    }

    fn rows_of(&self, account: &str) -> &[Row] {
        let (rows, account) = (self.rows(), Name::new(account));
        let rows = &rows[rows.partition_point(|row| row.account < account)..];
        &rows[..rows.partition_point(|row| row.account == account)]
    }

    /// Whether any row has this account.
    pub fn knows(&self, account: &str) -> bool {
        !self.rows_of(account).is_empty()
    }

    /// Whether any row has a value in this one of [`Payer::COLUMNS`].
    pub fn fills(&self, column: &str) -> bool {
        self.rows().iter().any(|row| {
            let cells = [&*row.project, &row.department, &row.cost_centre, &row.class];
            Payer::COLUMNS.iter().zip(cells).any(|(name, cell)| *name == column && !cell.is_empty())
        })
    }

    /// Whether the payer of an account's jobs can depend on their wckey.
    pub fn has_wckeys_for(&self, account: Option<&str>) -> bool {
        self.rows_of(account.unwrap_or("")).iter().any(|row| !row.wckey.is_empty())
    }

    pub fn has_dates(&self) -> bool {
        !self.changes.is_empty()
    }

    pub fn has_clusters(&self) -> bool {
        self.rows().iter().any(|row| !row.cluster.is_empty())
    }

    /// The days on which the payer of some of an account's jobs can change.
    pub fn changes_of(&self, account: Option<&str>) -> &BTreeSet<Date> {
        static NONE: BTreeSet<Date> = BTreeSet::new();
        self.changes.get(&Name::new(account.unwrap_or(""))).unwrap_or(&NONE)
    }

    /// The same for all accounts.
    pub fn changes(&self) -> BTreeSet<Date> {
        self.changes.values().flatten().copied().collect()
    }

    /// Who pays for a job's usage on `day`. An empty cell is filled from the next row that applies,
    /// in the order of [`JobNames::rows`].
    pub fn payer(&self, job: JobNames, day: Date) -> Payer {
        let mut rows = job.rows(self.rows_of(job.account.unwrap_or("")), |row| row.jobs().1);
        rows.retain(|row| row.days.contains(day));
        let first = |cell: fn(&Row) -> &str| {
            rows.iter().map(|row| cell(row)).find(|cell| !cell.is_empty()).map(String::from)
        };
        Payer {
            project: first(|row| &row.project).or(job.account.map(Into::into)),
            department: first(|row| &row.department),
            cost_centre: first(|row| &row.cost_centre),
            class: first(|row| &row.class).map(Name::from),
            is_unmapped: self.rows.is_some() && rows.is_empty(),
            other: other_cells(rows),
        }
    }

    /// The payer that an account's own row names on `day`, if it has one.
    pub fn own_payer(&self, account: &str, cluster: Option<&str>, day: Date) -> Option<Payer> {
        let payer = self.payer(JobNames { cluster, ..JobNames::of_account(Some(account)) }, day);
        (self.rows.is_some() && !payer.is_unmapped).then_some(payer)
    }

    pub fn classes(&self) -> Classes {
        let mut classes = Classes::default();
        for row in self.rows() {
            classes.add(&row.account, row.jobs().1, &row.class, row.days);
        }
        classes
    }

    /// The projects, by name. A leader or an address counts only for the project of its own row,
    /// so that nobody is sent another project's statement.
    ///
    /// Only a project's rows of `today` give those. One that is over keeps its last rows, since its
    /// last statement is still to come.
    pub fn projects(&self, today: Date) -> Vec<Project> {
        let mut rows = BTreeMap::<String, Vec<_>>::new();
        for row in self.rows() {
            let [user, wckey, cluster] = row.jobs().1.map(Some);
            let job = JobNames { account: Some(&row.account), user, wckey, cluster };
            let nearest_day = today.max(row.days.from.unwrap_or(today)).min(row.days.last());
            rows.entry(self.payer(job, nearest_day).project.unwrap_or_default())
                .or_default()
                .push(row);
        }
        let project = |(name, mut rows): (String, Vec<&Row>)| {
            rows.retain(|row| row.days.from <= Some(today));
            let is_own = |row: &&&Row| {
                row.user.is_empty() && row.wckey.is_empty() && row.days.contains(today)
            };
            let accounts = in_order(rows.iter().filter(is_own).map(|row| &*row.account));
            let last_day = rows.iter().map(|row| row.days.last().min(today)).max();
            rows.retain(|row| Some(row.days.last()) >= last_day);
            let leaders = in_order(rows.iter().map(|row| &*row.leaders));
            let emails = in_order(rows.iter().flat_map(|row| row.emails.split('\0')));
            Project { name, accounts, leaders, emails }
        };
        rows.into_iter().map(project).collect()
    }
}

/// Each of some texts once, without the empty one.
fn in_order<'a, T: From<&'a str>>(texts: impl Iterator<Item = &'a str>) -> Vec<T> {
    let texts = BTreeSet::from_iter(texts.filter(|text| !text.is_empty()));
    texts.into_iter().map(T::from).collect()
}

/// The other cells of the rows that apply to a job, the strongest first. Where rows for the same
/// jobs differ, their values are joined.
fn other_cells(mut rows: Vec<&Row>) -> OtherCells {
    rows.retain(|row| !row.other.is_empty());
    if let [only] = rows[..] {
        return only.other.clone();
    }
    let mut cells = BTreeMap::new();
    for same_jobs in rows.chunk_by(|a, b| a.jobs() == b.jobs()) {
        let mut values = BTreeMap::<_, BTreeSet<_>>::new();
        for (column, value) in same_jobs.iter().flat_map(|row| row.other.iter()) {
            values.entry(column).or_default().insert(value);
        }
        for (column, values) in values {
            cells.entry(column).or_insert_with(|| Vec::from_iter(values).join("; "));
        }
    }
    OtherCells::new(cells)
}
