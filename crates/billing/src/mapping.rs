//! Finance's table of who pays for each account.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use gpuacct_units::name::Name;
use gpuacct_units::text;
use serde::{Deserialize, Serialize};
use time::Date;

use crate::classes::{Classes, rows_for};
use crate::days::Days;
pub use crate::spreadsheet::Error;
use crate::spreadsheet::{Layout, Row};

/// The most rows with different dates for the same jobs. Each is compared with the others.
const MAX_DATED_ROWS: usize = 1_000;

const LAYOUT: Layout<11> = Layout {
    titles: [
        &["account", "slurmaccount", "accountname"],
        &["user", "username"],
        &["wckey"],
        &["from", "validfrom"],
        &["until", "untilinclusive", "validuntil"],
        &["project"],
        &["department", "dept"],
        &["costcentre", "costcenter"],
        &["class", "customerclass"],
        &["leader", "projectleader", "pi"],
        &["email", "mail", "emailaddress"],
    ],
    first_value: 5,
    first_note: 9,
    numbers: &[],
    header: "`account` and one of `project`, `department`, `cost centre`, `class` or `email`",
};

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
}

/// A project of the mapping, and whom to tell about it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Project {
    pub name: String,
    /// The accounts whose own row is for this project today.
    pub accounts: BTreeSet<Name>,
    pub leaders: BTreeSet<String>,
    pub emails: BTreeSet<String>,
}

/// Some users or wckeys, in any case.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Names {
    Only(Vec<Name>),
    /// This includes jobs that have no such name.
    AllBut(Vec<Name>),
}

/// The jobs that have one of these accounts, one of these users and one of these wckeys.
#[derive(Debug, PartialEq, Eq)]
pub struct JobSet {
    pub accounts: Vec<Name>,
    pub users: Names,
    pub wckeys: Names,
}

/// The jobs that some projects pay for.
pub struct ProjectJobs {
    pub sets: Vec<JobSet>,
    /// They pay for some of these jobs only on some days.
    pub depends_on_day: bool,
}

/// Whether `project` is one of those that a user listed. A name with commas counts too, although
/// the command line has cut it into several.
pub fn is_listed(project: &str, listed: &[String]) -> bool {
    let is_it = |parts: &[String]| Name::same(project, &parts.join(","));
    listed.windows(1).chain(listed.windows(project.split(',').count())).any(is_it)
}

/// The jobs that a row applies to. An empty name allows any.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Selector {
    account: Name,
    user: Name,
    wckey: Name,
}

/// The payer that a row names. A cell that was left empty is an empty text.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Target {
    project: String,
    department: String,
    cost_centre: String,
    class: String,
}

/// All that the rows with one selector and the same dates say.
#[derive(Debug, Default, PartialEq, Eq)]
struct Entry {
    days: Days,
    target: Target,
    leaders: BTreeSet<String>,
    emails: BTreeSet<String>,
}

impl Entry {
    /// The entry for a row, among those `known` for its selector, each with its first line.
    fn among(
        known: &mut Vec<(usize, Self)>,
        line: usize,
        days: Days,
        target: Target,
    ) -> Result<&mut Self, String> {
        let contradicts = |it: &&(_, Self)| it.1.days.overlaps(days) && it.1.target != target;
        if let Some((first_line, _)) = known.iter().find(contradicts) {
            return Err(format!(
                "is mapped differently on line {first_line}; keep one of them, or give the earlier an `until` before the later's `from`"
            ));
        }
        let at = known.iter().position(|(_, entry)| entry.days == days).unwrap_or(known.len());
        if at == MAX_DATED_ROWS {
            return Err(format!("has over {MAX_DATED_ROWS} rows with dates; remove the oldest"));
        } else if at == known.len() {
            known.push((line, Self { days, target, ..Self::default() }));
        }
        Ok(&mut known[at].1)
    }
}

/// The site's table of payers. The default is a site without one.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Mapping {
    entries: Option<HashMap<Selector, Vec<Entry>>>,
    /// For each account with dated rows, the days on which one begins or ceases to apply.
    changes: HashMap<Name, BTreeSet<Date>>,
}

impl Mapping {
    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        let mut entries = HashMap::<_, Vec<(usize, Entry)>>::new();
        let mut changes = HashMap::<_, BTreeSet<_>>::new();
        LAYOUT.read(bytes, |Row { line, cells, .. }| {
            let shown = text::fit(&cells[0], 40);
            if cells[LAYOUT.first_value..].iter().all(String::is_empty) {
                return Err(format!(
                    "`{shown}` gets no project, department or cost centre; fill one in, or remove the row"
                ));
            }
            let [account, user, wckey, from, until, values @ ..] = cells;
            let [project, department, cost_centre, class, leader, emails] = values;
            let [account, user, wckey] = [account, user, wckey]
                .map(|cell| if cell == "*" { Name::default() } else { cell.into() });
            let days = Days::parse(&from, &until)?;
            if !days.is_always() {
                changes.entry(account.clone()).or_default().extend(days.edges());
            }
            let target = Target { project, department, cost_centre, class: Name::from(class).into() };
            let known = entries.entry(Selector { account, user, wckey }).or_insert_with(|| Vec::with_capacity(1));
            let entry = Entry::among(known, line, days, target).map_err(|why| format!("`{}` {why}", Name::new(&shown)))?;
            entry.leaders.extend(Some(leader).filter(|name| !name.is_empty()));
            entry.emails.extend(addresses(&emails));
            Ok(())
        })?;
        let in_order = |(selector, mut all): (_, Vec<(usize, Entry)>)| {
            all.sort_by_key(|(_, entry)| entry.days);
            (selector, all.into_iter().map(|(_, entry)| entry).collect())
        };
        Ok(Self { entries: Some(entries.into_iter().map(in_order).collect()), changes })
    }

    fn rows(&self) -> impl Iterator<Item = (&Selector, &Entry)> {
        let entries = self.entries.iter().flatten();
        entries.flat_map(|(selector, all)| all.iter().map(move |entry| (selector, entry)))
    }

    pub fn has_dates(&self) -> bool {
        !self.changes.is_empty()
    }

    /// The days on which the payer of some of an account's jobs can change.
    pub fn changes_of(&self, account: Option<&str>) -> BTreeSet<Date> {
        self.changes.get(&Name::new(account.unwrap_or(""))).cloned().unwrap_or_default()
    }

    /// The same for all accounts.
    pub fn changes(&self) -> BTreeSet<Date> {
        self.changes.values().flatten().copied().collect()
    }

    /// Who pays for a job's usage on `day`. A row with a wckey goes before one with a user, and that before the
    /// account's own. An empty cell is filled from the next row that applies.
    pub fn payer(
        &self,
        account: Option<&str>,
        user: Option<&str>,
        wckey: Option<&str>,
        day: Date,
    ) -> Payer {
        let mut rows = Vec::new();
        if let Some(entries) = &self.entries {
            let [account, user, wckey] =
                [account, user, wckey].map(|name| Name::new(name.unwrap_or("")));
            let mut selector = Selector { account, user: Name::default(), wckey: Name::default() };
            for (user, wckey) in rows_for(&user, &wckey) {
                selector.user = user.into();
                selector.wckey = wckey.into();
                let mut dated = entries.get(&selector).into_iter().flatten();
                rows.extend(dated.find(|it| it.days.contains(day)).map(|entry| &entry.target));
            }
        }
        let first = |cell: fn(&Target) -> &String| {
            rows.iter().map(|row| cell(row)).find(|cell| !cell.is_empty()).cloned()
        };
        Payer {
            project: first(|row| &row.project).or(account.map(Into::into)),
            department: first(|row| &row.department),
            cost_centre: first(|row| &row.cost_centre),
            class: first(|row| &row.class).map(Name::from),
            is_unmapped: self.entries.is_some() && rows.is_empty(),
        }
    }

    /// The jobs whose [payer](Self::payer) is one of these projects on any day.
    pub fn jobs_of(&self, projects: &[String]) -> ProjectJobs {
        // An account without a row is its own project.
        let mut rows: BTreeMap<Name, Vec<&Selector>> =
            projects.iter().map(|project| (Name::new(project), vec![])).collect();
        for (selector, _) in self.entries.iter().flatten() {
            rows.entry(selector.account.clone()).or_default().push(selector);
        }
        let mut sets = BTreeMap::<_, Vec<Name>>::new();
        let mut depends_on_day = false;
        for (account, rows) in rows {
            let days = self.changes_of(Some(&account)).into_iter().chain([Date::MIN]);
            let by_day =
                BTreeSet::from_iter(days.map(|day| self.parts_of(&account, &rows, projects, day)));
            depends_on_day |= by_day.len() > 1;
            for users_and_wckeys in BTreeSet::from_iter(by_day.into_iter().flatten()) {
                sets.entry(users_and_wckeys).or_default().push(account.clone());
            }
        }
        let set = |((users, wckeys), accounts)| JobSet { accounts, users, wckeys };
        ProjectJobs { sets: sets.into_iter().map(set).collect(), depends_on_day }
    }

    /// The users and wckeys for which these projects pay in one account. All names that its `rows`
    /// do not mention have the same payer, so the empty name stands for them.
    fn parts_of(
        &self,
        account: &str,
        rows: &[&Selector],
        projects: &[String],
        day: Date,
    ) -> Vec<(Names, Names)> {
        let mentioned = |name: fn(&Selector) -> &Name| {
            BTreeSet::from_iter(
                rows.iter().map(|row| name(row).clone()).filter(|it| !it.is_empty()),
            )
        };
        let users = mentioned(|row| &row.user);
        let wckeys = mentioned(|row| &row.wckey);
        let users_with = |wckey: &str| {
            let is_paid = |user: &str| {
                let project = self.payer(Some(account), Some(user), Some(wckey), day).project;
                project.is_some_and(|project| is_listed(&project, projects))
            };
            let are_others_paid = is_paid("");
            let exceptions = users.iter().filter(|user| is_paid(user) != are_others_paid);
            let exceptions = exceptions.cloned().collect();
            if are_others_paid { Names::AllBut(exceptions) } else { Names::Only(exceptions) }
        };
        let mut wckeys_by_users = BTreeMap::<Names, Vec<Name>>::new();
        for wckey in &wckeys {
            wckeys_by_users.entry(users_with(wckey)).or_default().push(wckey.clone());
        }
        let mut parts = vec![(users_with(""), Names::AllBut(wckeys.into_iter().collect()))];
        parts.extend(wckeys_by_users.into_iter().map(|(users, it)| (users, Names::Only(it))));
        parts.retain(|(users, _)| *users != Names::Only(vec![]));
        parts
    }

    /// The payer that an account's own row names on `day`, if it has one.
    pub fn own_payer(&self, account: &str, day: Date) -> Option<Payer> {
        let payer = self.payer(Some(account), None, None, day);
        (self.entries.is_some() && !payer.is_unmapped).then_some(payer)
    }

    pub fn classes(&self) -> Classes {
        let mut classes = Classes::default();
        for (Selector { account, user, wckey }, entry) in self.rows() {
            classes.add(account, user, wckey, &entry.target.class, entry.days);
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
        for (selector, entry) in self.rows() {
            let Selector { account, user, wckey } = selector;
            let nearest_day = today.max(entry.days.from.unwrap_or(today)).min(entry.days.last());
            let name = self.payer(Some(account), Some(user), Some(wckey), nearest_day).project;
            rows.entry(name.unwrap_or_default()).or_default().push((selector, entry));
        }
        let project = |(name, mut rows): (String, Vec<(&Selector, &Entry)>)| {
            let mut project = Project { name, ..Project::default() };
            rows.retain(|(_, entry)| entry.days.from <= Some(today));
            let last_day = rows.iter().map(|(_, entry)| entry.days.last().min(today)).max();
            for (Selector { account, user, wckey }, entry) in rows {
                if user.is_empty() && wckey.is_empty() && entry.days.contains(today) {
                    project.accounts.insert(account.clone());
                }
                if Some(entry.days.last()) >= last_day {
                    project.leaders.extend(entry.leaders.iter().cloned());
                    project.emails.extend(entry.emails.iter().cloned());
                }
            }
            project
        };
        rows.into_iter().map(project).collect()
    }
}

/// The addresses in a cell such as `a@x.org; Bo Li <b@x.org>`.
fn addresses(cell: &str) -> impl Iterator<Item = String> {
    let words = cell.split(|c: char| c.is_whitespace() || ",;<>".contains(c));
    let has_domains = cell.contains('@');
    let is_address =
        move |word: &&str| if has_domains { word.contains('@') } else { *word == cell };
    words.filter(is_address).filter(|word| !word.is_empty()).map(Into::into)
}

#[cfg(test)]
mod tests {
    use time::macros::date;

    use super::*;

    const TODAY: Date = date!(2027 - 01 - 02);
    const CLEAN: &str = include_str!("../samples/mapping.csv");

    #[test]
    fn a_class_is_inherited_but_an_address_stays_with_its_project() {
        let text = "account;user;project;class;PI;e-mail\nlab;;Lab;Internal;Al;\"a@x.org; Bo Li <b@x.org>\"\n\
            lab;cy;Guests;;;\nlab;di;;external;;\nsolo;;;;;s@x.org";
        let mapping = Mapping::parse(text.as_bytes()).unwrap();
        for (user, class) in [("al", "internal"), ("cy", "internal"), ("Di", "external")] {
            assert_eq!(
                mapping.payer(Some("Lab"), Some(user), None, TODAY).class.as_deref(),
                Some(class)
            );
            assert_eq!(mapping.classes().of(Some("Lab"), Some(user), None, TODAY), Some(class));
        }
        let told =
            |it: Project| format!("{} {:?} {:?} {:?}", it.name, it.accounts, it.leaders, it.emails);
        assert_eq!(
            Vec::from_iter(mapping.projects(TODAY).into_iter().map(told)),
            [
                "Guests {} {} {}",
                r#"Lab {"lab"} {"Al"} {"a@x.org", "b@x.org"}"#,
                r#"solo {"solo"} {} {"s@x.org"}"#
            ]
        );
    }

    #[test]
    fn rows_apply_from_the_most_specific() {
        let mapping = Mapping::parse(CLEAN.as_bytes()).unwrap();
        let told = |account, user, wckey| {
            let payer = mapping.payer(Some(account), Some(user), wckey, TODAY);
            [payer.project, payer.department, payer.cost_centre]
                .map(Option::unwrap_or_default)
                .join("/")
        };
        assert_eq!(told("Physics", "alice", None), "Tøkamak/Science/0042");
        assert_eq!(told("physics", "bob", None), "Guest/Science/0042");
        assert_eq!(told("physics", "bob", Some("eu")), "Grant, EU/Science/77");
        assert_eq!(told("other", "bob", None), "other//");
        assert!(mapping.payer(Some("other"), None, None, TODAY).is_unmapped);
    }

    #[test]
    fn the_jobs_of_a_project_are_those_that_it_pays_for() {
        let mapping = Mapping::parse(CLEAN.as_bytes()).unwrap();
        let has = |names: &Names, name: &str| match names {
            Names::Only(names) => names.iter().any(|it| it.is(name)),
            Names::AllBut(names) => !names.iter().any(|it| it.is(name)),
        };
        for typed in ["tøkamak", "Guest", "Grant, EU", "other,guest", "physics"] {
            let projects = Vec::from_iter(typed.split(',').map(String::from));
            let sets = mapping.jobs_of(&projects).sets;
            for account in ["Physics", "other"] {
                for (user, wckey) in [("al", ""), ("al", "eu"), ("BOB", "x"), ("bob", "EU")] {
                    let payer = mapping.payer(Some(account), Some(user), Some(wckey), TODAY);
                    let is_in = |set: &JobSet| {
                        set.accounts.contains(&account.into())
                            && has(&set.users, user)
                            && has(&set.wckeys, wckey)
                    };
                    let is_paid = is_listed(&payer.project.unwrap(), &projects);
                    assert_eq!(sets.iter().any(is_in), is_paid, "{typed} {account} {user} {wckey}");
                }
            }
        }
    }

    #[test]
    fn a_row_applies_from_its_first_day_through_its_last() {
        let text = "account,from,until,project,class,email\nlab,,2026-06-30,Old,,gone@x.org\n\
            lab,2026-07-01,31.12.2026,Old,,old@x.org\nlab,2027-01-01,9999-12-31,New,firm,new@x.org";
        let mapping = Mapping::parse(text.as_bytes()).unwrap();
        for (day, project, class) in
            [(date!(2026 - 12 - 31), "Old", None), (date!(2027 - 01 - 01), "New", Some("firm"))]
        {
            assert_eq!(mapping.own_payer("lab", day).unwrap().project.unwrap(), project);
            assert_eq!(mapping.classes().of(Some("lab"), None, None, day), class);
        }
        let told = |it: Project| format!("{} {:?} {:?}", it.name, it.accounts, it.emails);
        assert_eq!(
            Vec::from_iter(mapping.projects(TODAY).into_iter().map(told)),
            [r#"New {"lab"} {"new@x.org"}"#, r#"Old {} {"old@x.org"}"#]
        );
        for (row, cause) in [
            ("lab,2026-12-31,2026-12-31,X", "mapped differently on line 3"),
            ("b,2026-02-01,2026-01-31,X", "before it begins"),
            ("b,03/04/2026,,X", "write a date"),
        ] {
            let error = Mapping::parse(format!("{text}\n{row}").as_bytes()).unwrap_err();
            assert!(error.cause.contains(cause), "{error}");
        }
    }

    #[test]
    fn a_file_as_people_save_it_reads_like_a_clean_one() {
        let messy = "sep=;\r\nAccounts, 2026;;\r\n;;;\r\n\r\nCost Center; ACCOUNT ;Notes;User;WCKey;Project;Dept;\r\n\
            =\"0042\";physics\u{a0};\"two\r\nlines\";*;;Tøkamak;Science;\r\n;;;;;;\r\n;Physics;;bob;;Guest\r\n77;physics;;;eu;Grant, EU;;\r\n";
        let utf16 = |bom: &str| {
            format!("{bom}{}", messy.replace(';', "\t"))
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect()
        };
        let windows_1252 = messy.chars().map(|c| c as u8).collect();
        let saved: [Vec<u8>; 4] = [
            format!("\u{feff}{messy}").into(),
            windows_1252,
            utf16("\u{feff}"),
            CLEAN.replace('\n', "\r").into(),
        ];
        for bytes in saved {
            assert_eq!(Mapping::parse(&bytes), Mapping::parse(CLEAN.as_bytes()));
        }
        let unmarked: Vec<u8> = utf16("");
        assert!(Mapping::parse(&unmarked).unwrap_err().cause.contains("save it as \"CSV UTF-8\""));
    }

    #[test]
    fn what_is_ambiguous_gets_its_line_and_cause() {
        for (added, cause) in [
            ("\nPHYSICS,,,Other", "mapped differently on line 2"),
            ("\n,carol,,Merged", "the account is empty"),
            ("\nbio,,,Cells, Tissues,Science,1", "more cells than the header"),
            ("\nbio,,,\"Open\nchem,,,X\n", "closing quote"),
            ("\nTotal: 3 accounts", "gets no project"),
        ] {
            let error = Mapping::parse(format!("{CLEAN}{added}").as_bytes()).unwrap_err();
            assert!(error.line == 6 && error.cause.contains(cause), "{error}");
        }
        assert!(
            Mapping::parse(b"account,project,Project").unwrap_err().cause.contains("two columns")
        );
        assert!(Mapping::parse(b"physics,Tokamak").unwrap_err().cause.contains("no header"));
    }
}
