//! Reads the mapping's file, and checks that its rows agree.

use std::collections::{BTreeSet, HashMap};

use gpuacct_units::text;

use super::{Mapping, Row};
use crate::days::Days;
use crate::spreadsheet::{
    self, ACCOUNT, CLUSTER, Error, FROM, Layout, MAX_ROW_BYTES, UNTIL, name_or_any,
};

/// The most rows for the same jobs. Finding a payer goes through them.
const MAX_ROWS_FOR_SAME_JOBS: usize = 1_000;

const LAYOUT: Layout<12> = Layout {
    titles: [
        ACCOUNT,
        &["user", "user name", "slurm user"],
        &["wckey"],
        CLUSTER,
        FROM,
        UNTIL,
        &["project"],
        &["department", "dept"],
        &["cost centre", "cost center"],
        &["class", "customer class"],
        &["leader", "project leader", "pi"],
        &["email", "mail", "email address"],
    ],
    first_value: 6,
    first_note: LEADER,
    numbers: &[],
    also_narrowing: "since begin begins begindate datefrom fromdate effective effectivedate effectivefrom \
        till through dateto todate dateuntil untildate effectiveto effectiveuntil ends expires expiry \
        expirydate expiration expirationdate period month quarter year fiscalyear",
    header: "`account` and one of `project`, `department`, `cost centre`, `class` or `email`",
};
const LEADER: usize = 10;
const EMAIL: usize = 11;

impl Mapping {
    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        let mut rows = Vec::new();
        let other_columns = LAYOUT.read(bytes, |row| Row::read(row).map(|row| rows.push(row)))?;
        rows.sort_unstable_by(|a, b| (a.jobs(), a.days, a.line).cmp(&(b.jobs(), b.days, b.line)));
        let mistakes = rows.chunk_by(|a, b| a.jobs() == b.jobs()).filter_map(mistake_among);
        if let Some(first) = mistakes.min_by_key(|error| error.line) {
            return Err(first);
        }
        let mut changes = HashMap::<_, BTreeSet<_>>::new();
        for row in rows.iter().filter(|row| !row.days.is_always()) {
            changes.entry(row.account.clone()).or_default().extend(row.days.edges());
        }
        Ok(Self { rows: Some(rows.into()), changes: changes.into(), other_columns })
    }
}

impl Row {
    fn read(row: spreadsheet::Row<12>) -> Result<Self, String> {
        let spreadsheet::Row { line, cells, repeats, other, date_order, .. } = row;
        let [account, user, wckey, cluster, from, until, values @ ..] = cells;
        if values.iter().all(|cell| cell.is_empty())
            && (other.is_empty() || [user, wckey, cluster] == [""; 3])
        {
            return Err(format!(
                "`{}` gets no project, department or cost centre; fill one in, or remove the row",
                text::fit(account, 40)
            ));
        }
        let [project, department, cost_centre, class, ..] = values;
        let all_of = |column: usize| {
            let more = repeats.iter().filter(move |it| it.0 == column).map(|it| it.1);
            [cells[column]].into_iter().filter(|cell| !cell.is_empty()).chain(more)
        };
        Ok(Self {
            line,
            account: account.into(),
            user: name_or_any(user),
            wckey: name_or_any(wckey),
            cluster: spreadsheet::cluster(cluster)?,
            days: Days::parse(from, until, date_order)?,
            project: project.into(),
            department: department.into(),
            cost_centre: cost_centre.into(),
            class: class.into(),
            leaders: Vec::from_iter(all_of(LEADER)).join(", "),
            emails: Vec::from_iter(all_of(EMAIL).flat_map(addresses)).join("\0"),
            other,
        })
    }

    fn has_payer_of(&self, other: &Self) -> bool {
        (&self.project, &self.department, &self.cost_centre, &self.class)
            == (&other.project, &other.department, &other.cost_centre, &other.class)
    }
}

/// What is wrong with some rows for the same jobs, which are sorted by their first day.
fn mistake_among(rows: &[Row]) -> Option<Error> {
    let mistake = |line, why: String| {
        Some(Error { line, cause: format!("`{}` {why}", text::fit(&rows[0].account, 40)) })
    };
    // Of the rows so far, the one that ends last. A row that overlaps any of them overlaps this one.
    let mut longest = &rows[0];
    let mut joined = BTreeSet::from([&longest.other]);
    for (at, row) in rows.iter().enumerate().skip(1) {
        if !row.days.overlaps(longest.days) {
            joined.clear();
        } else if !row.has_payer_of(longest) {
            let first = row.line.min(longest.line);
            return mistake(
                row.line.max(longest.line),
                format!(
                    "is mapped differently on line {first}; keep one of them, or give the earlier an `until` before the later's `from`"
                ),
            );
        }
        joined.insert(&row.other);
        let joined_bytes: usize = joined.iter().map(|other| other.bytes()).sum();
        if at == MAX_ROWS_FOR_SAME_JOBS || joined.len() > 1 && joined_bytes > MAX_ROW_BYTES {
            return mistake(
                row.line,
                "has too many rows for the same jobs; remove the oldest".into(),
            );
        }
        if row.days.last() > longest.days.last() {
            longest = row;
        }
    }
    None
}

/// The addresses in a cell such as `a@x.org; Bo Li <b@x.org>`.
fn addresses(cell: &str) -> impl Iterator<Item = &str> {
    let words = cell.split(|c: char| c.is_whitespace() || ",;<>".contains(c));
    let has_domains = cell.contains('@');
    let is_address =
        move |word: &&str| if has_domains { word.contains('@') } else { *word == cell };
    words.filter(is_address).filter(|word| !word.is_empty())
}
