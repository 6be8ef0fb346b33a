//! Finance's table of who pays for each account.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use gpuacct_units::name::Name;
use gpuacct_units::text;
use serde::{Deserialize, Serialize};

use crate::classes::{Classes, rows_for};
pub use crate::spreadsheet::Error;
use crate::spreadsheet::{Layout, Row};

const LAYOUT: Layout<9> = Layout {
    titles: [
        &["account", "slurmaccount", "accountname"],
        &["user", "username"],
        &["wckey"],
        &["project"],
        &["department", "dept"],
        &["costcentre", "costcenter"],
        &["class", "customerclass"],
        &["leader", "projectleader", "pi"],
        &["email", "mail", "emailaddress"],
    ],
    first_value: 3,
    first_note: 7,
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
    /// The accounts whose own row is for this project.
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

/// All that the rows with one selector say.
#[derive(Debug, Default, PartialEq, Eq)]
struct Entry {
    target: Target,
    leaders: BTreeSet<String>,
    emails: BTreeSet<String>,
}

/// The site's table of payers. The default is a site without one.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Mapping(Option<HashMap<Selector, Entry>>);

impl Mapping {
    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        let mut entries = HashMap::new();
        let mut first_lines = HashMap::new();
        LAYOUT.read(bytes, |Row { line, cells, .. }| {
            let shown = text::fit(&cells[0], 40);
            if cells[LAYOUT.first_value..].iter().all(String::is_empty) {
                return Err(format!(
                    "`{shown}` gets no project, department or cost centre; fill one in, or remove the row"
                ));
            }
            let [account, user, wckey, project, department, cost_centre, class, leader, emails] = cells;
            let [account, user, wckey] = [account, user, wckey]
                .map(|cell| if cell == "*" { Name::default() } else { cell.into() });
            let selector = Selector { account, user, wckey };
            let target = Target { project, department, cost_centre, class: Name::from(class).into() };
            let first_line = *first_lines.entry(selector.clone()).or_insert(line);
            let entry = entries.entry(selector).or_insert_with(|| Entry { target: target.clone(), ..Entry::default() });
            if entry.target != target {
                return Err(format!("`{}` is mapped differently on line {first_line}; keep one of them", Name::new(&shown)));
            }
            entry.leaders.extend(Some(leader).filter(|name| !name.is_empty()));
            entry.emails.extend(addresses(&emails));
            Ok(())
        })?;
        Ok(Self(Some(entries)))
    }

    /// Who pays for a job. A row with a wckey goes before one with a user, and that before the
    /// account's own. An empty cell is filled from the next row that applies.
    pub fn payer(&self, account: Option<&str>, user: Option<&str>, wckey: Option<&str>) -> Payer {
        let mut rows = Vec::new();
        if let Some(entries) = &self.0 {
            let [account, user, wckey] =
                [account, user, wckey].map(|name| Name::new(name.unwrap_or("")));
            let mut selector = Selector { account, user: Name::default(), wckey: Name::default() };
            for (user, wckey) in rows_for(&user, &wckey) {
                selector.user = user.into();
                selector.wckey = wckey.into();
                rows.extend(entries.get(&selector).map(|entry| &entry.target));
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
            is_unmapped: self.0.is_some() && rows.is_empty(),
        }
    }

    /// The jobs whose [payer](Self::payer) is one of these projects.
    pub fn jobs_of(&self, projects: &[String]) -> Vec<JobSet> {
        // An account without a row is its own project.
        let mut rows: BTreeMap<Name, Vec<&Selector>> =
            projects.iter().map(|project| (Name::new(project), vec![])).collect();
        for (selector, _) in self.0.iter().flatten() {
            rows.entry(selector.account.clone()).or_default().push(selector);
        }
        let mut sets = BTreeMap::<_, Vec<Name>>::new();
        for (account, rows) in rows {
            for users_and_wckeys in self.parts_of(&account, &rows, projects) {
                sets.entry(users_and_wckeys).or_default().push(account.clone());
            }
        }
        let set = |((users, wckeys), accounts)| JobSet { accounts, users, wckeys };
        sets.into_iter().map(set).collect()
    }

    /// The users and wckeys for which these projects pay in one account. All names that its `rows`
    /// do not mention have the same payer, so the empty name stands for them.
    fn parts_of(
        &self,
        account: &str,
        rows: &[&Selector],
        projects: &[String],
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
                let project = self.payer(Some(account), Some(user), Some(wckey)).project;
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

    /// The project of an account's own row, if it has one.
    pub fn project_of(&self, account: &str) -> Option<String> {
        let payer = self.payer(Some(account), None, None);
        payer.project.filter(|_| self.0.is_some() && !payer.is_unmapped)
    }

    pub fn classes(&self) -> Classes {
        let mut classes = Classes::default();
        for (Selector { account, user, wckey }, entry) in self.0.iter().flatten() {
            classes.add(account, user, wckey, &entry.target.class);
        }
        classes
    }

    /// The projects, by name. A leader or an address counts only for the project of its own row,
    /// so that nobody is sent another project's statement.
    pub fn projects(&self) -> Vec<Project> {
        let mut projects = BTreeMap::<String, Project>::new();
        for (Selector { account, user, wckey }, entry) in self.0.iter().flatten() {
            let name =
                self.payer(Some(account), Some(user), Some(wckey)).project.unwrap_or_default();
            let project =
                projects.entry(name.clone()).or_insert(Project { name, ..Project::default() });
            project.accounts.extend((user.is_empty() && wckey.is_empty()).then(|| account.clone()));
            project.leaders.extend(entry.leaders.iter().cloned());
            project.emails.extend(entry.emails.iter().cloned());
        }
        projects.into_values().collect()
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
    use super::*;

    const CLEAN: &str = include_str!("../samples/mapping.csv");

    #[test]
    fn a_class_is_inherited_but_an_address_stays_with_its_project() {
        let text = "account;user;project;class;PI;e-mail\nlab;;Lab;Internal;Al;\"a@x.org; Bo Li <b@x.org>\"\n\
            lab;cy;Guests;;;\nlab;di;;external;;\nsolo;;;;;s@x.org";
        let mapping = Mapping::parse(text.as_bytes()).unwrap();
        for (user, class) in [("al", "internal"), ("cy", "internal"), ("Di", "external")] {
            assert_eq!(mapping.payer(Some("Lab"), Some(user), None).class.as_deref(), Some(class));
            assert_eq!(mapping.classes().of(Some("Lab"), Some(user), None), Some(class));
        }
        let told =
            |it: Project| format!("{} {:?} {:?} {:?}", it.name, it.accounts, it.leaders, it.emails);
        assert_eq!(
            Vec::from_iter(mapping.projects().into_iter().map(told)),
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
            let payer = mapping.payer(Some(account), Some(user), wckey);
            [payer.project, payer.department, payer.cost_centre]
                .map(Option::unwrap_or_default)
                .join("/")
        };
        assert_eq!(told("Physics", "alice", None), "Tøkamak/Science/0042");
        assert_eq!(told("physics", "bob", None), "Guest/Science/0042");
        assert_eq!(told("physics", "bob", Some("eu")), "Grant, EU/Science/77");
        assert_eq!(told("other", "bob", None), "other//");
        assert!(mapping.payer(Some("other"), None, None).is_unmapped);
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
            let sets = mapping.jobs_of(&projects);
            for account in ["Physics", "other"] {
                for (user, wckey) in [("al", ""), ("al", "eu"), ("BOB", "x"), ("bob", "EU")] {
                    let payer = mapping.payer(Some(account), Some(user), Some(wckey));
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
