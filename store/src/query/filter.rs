//! Which runs a question is about, and which its asker may see.

use gpuacct_billing::bill::Item;
use gpuacct_slurm::job_id::JobId;
use gpuacct_units::period::Window;
use rusqlite::types::Value;
use serde::{Deserialize, Serialize};

use super::cells::{Dim, Dims};
use crate::names::Db;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Person {
    pub uid: u32,
    /// Finds runs that were stored without a uid.
    pub name: Option<String>,
}

/// Decided by whoever holds the database, never by the request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Viewer {
    Everything,
    /// Sees their own runs, and those of the accounts that they coordinate.
    User {
        person: Person,
        accounts: Vec<String>,
    },
}

/// An empty list allows anything.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Filter {
    pub window: Window,
    pub owner: Option<Person>,
    /// Names or uids.
    pub users: Vec<String>,
    pub accounts: Vec<String>,
    pub partitions: Vec<String>,
    pub qos: Vec<String>,
    pub clusters: Vec<String>,
    pub states: Vec<String>,
    /// As in sacct, these select whole jobs.
    pub nodes: Vec<String>,
    pub job_ids: Vec<JobId>,
    pub names: Vec<String>,
}

impl Default for Filter {
    fn default() -> Self {
        Self {
            window: Window::ALL_TIME,
            owner: None,
            users: vec![],
            accounts: vec![],
            partitions: vec![],
            qos: vec![],
            clusters: vec![],
            states: vec![],
            nodes: vec![],
            job_ids: vec![],
            names: vec![],
        }
    }
}

impl Person {
    fn owns(&self, item: &Item) -> bool {
        item.uid.map_or(self.name.is_some() && item.user == self.name, |uid| uid == self.uid)
    }
}

impl Filter {
    /// What [`Condition`] does for runs, for the items of a closed month.
    pub(super) fn admits(&self, viewer: &Viewer, item: &Item) -> bool {
        let lists =
            |names: &[String], name: Option<&String>| name.is_some_and(|name| names.contains(name));
        let allows = |names: &[String], name| names.is_empty() || lists(names, name);
        let is_visible = match viewer {
            Viewer::Everything => true,
            Viewer::User { person, accounts } => {
                person.owns(item) || lists(accounts, item.key.account.as_ref())
            }
        };
        is_visible
            && self.owner.as_ref().is_none_or(|owner| owner.owns(item))
            && (allows(&self.users, item.user.as_ref())
                || lists(&self.users, item.uid.map(|uid| uid.to_string()).as_ref()))
            && allows(&self.accounts, item.key.account.as_ref())
            && allows(&self.partitions, item.partition.as_ref())
            && allows(&self.qos, item.qos.as_ref())
            && allows(&self.clusters, Some(&item.key.cluster))
    }
}

/// What [`Condition`] does for runs, for the cells of rollups.
pub struct Sieve(Vec<Clause>);

/// It holds if any of its tests does.
struct Clause {
    values: Vec<(Dim, Vec<u32>)>,
    /// The user's name, for runs without a uid.
    name_alone: Option<u32>,
}

impl Sieve {
    /// None for a filter that only single runs can be tested against.
    pub(super) fn new(db: &Db, filter: &Filter, viewer: &Viewer) -> rusqlite::Result<Option<Self>> {
        if !(filter.nodes.is_empty() && filter.job_ids.is_empty() && filter.names.is_empty()) {
            return Ok(None);
        }
        let labels = |texts: &[String]| -> rusqlite::Result<Vec<u32>> {
            let found = texts.iter().filter_map(|text| db.find_label(text).transpose());
            found.map(|id| Ok(id? as u32)).collect()
        };
        let owned_by = |person: &Person| {
            let name_alone = labels(person.name.as_slice())?.pop();
            Ok::<_, rusqlite::Error>(Clause {
                values: vec![(Dim::Uid, vec![person.uid.wrapping_add(1)])],
                name_alone,
            })
        };
        let mut clauses = Vec::from_iter(filter.owner.as_ref().map(owned_by).transpose()?);
        if let Viewer::User { person, accounts } = viewer {
            let mut clause = owned_by(person)?;
            clause.values.push((Dim::Account, labels(accounts)?));
            clauses.push(clause);
        }
        for (dim, texts) in [
            (Dim::User, &filter.users),
            (Dim::Account, &filter.accounts),
            (Dim::Partition, &filter.partitions),
            (Dim::Qos, &filter.qos),
            (Dim::Cluster, &filter.clusters),
            (Dim::State, &filter.states),
        ] {
            if !texts.is_empty() {
                let uids = texts.iter().filter_map(|text| text.parse::<u32>().ok()?.checked_add(1));
                let by_uid = (dim == Dim::User).then(|| (Dim::Uid, uids.collect()));
                let values = [(dim, labels(texts)?)].into_iter().chain(by_uid).collect();
                clauses.push(Clause { values, name_alone: None });
            }
        }
        Ok(Some(Self(clauses)))
    }

    /// A sheet with uids has users' names too.
    pub(super) fn dims(&self) -> impl Iterator<Item = Dim> {
        self.0.iter().flat_map(|clause| &clause.values).map(|(dim, _)| *dim)
    }

    pub(super) fn admits(&self, dims: &Dims) -> bool {
        self.0.iter().all(|Clause { values, name_alone }| {
            values.iter().any(|(dim, values)| values.contains(&dims.get(*dim)))
                || dims.uid().is_none() && *name_alone == Some(dims.get(Dim::User))
        })
    }
}

/// A condition on the `run` table. Users' text only ever goes into `values`.
#[derive(Default)]
pub struct Condition {
    clauses: Vec<String>,
    pub values: Vec<Value>,
}

impl Condition {
    /// All of the filter but its window.
    pub fn new(filter: &Filter, viewer: &Viewer) -> Self {
        let mut condition = Self::default();
        condition.restrict_to(viewer);
        condition.apply(filter);
        condition
    }

    pub fn sql(&self) -> String {
        self.clauses.iter().fold("1".to_owned(), |sql, clause| format!("{sql} AND ({clause})"))
    }

    fn restrict_to(&mut self, viewer: &Viewer) {
        if let Viewer::User { person, accounts } = viewer {
            let clause =
                format!("{} OR run.account IN {}", self.owns(person), self.labels(accounts));
            self.clauses.push(clause);
        }
    }

    fn apply(&mut self, filter: &Filter) {
        let mut clauses = Vec::from_iter(filter.owner.as_ref().map(|owner| self.owns(owner)));
        for (column, texts) in [
            ("account", &filter.accounts),
            ("partition", &filter.partitions),
            ("qos", &filter.qos),
            ("cluster", &filter.clusters),
        ] {
            if !texts.is_empty() {
                clauses.push(format!("run.{column} IN {}", self.labels(texts)));
            }
        }
        if !filter.users.is_empty() {
            let uids: Vec<u32> = filter.users.iter().filter_map(|user| user.parse().ok()).collect();
            let (names, uids) = (self.labels(&filter.users), self.list(&uids));
            clauses.push(format!("run.user IN {names} OR run.uid IN {uids}"));
        }
        if !filter.states.is_empty() {
            let (over, live) = (self.labels(&filter.states), self.list(&filter.states));
            let name = "CASE run.status WHEN 1 THEN 'RUNNING' WHEN 2 THEN 'SUSPENDED' END";
            clauses.push(format!("run.state IN {over} OR {name} IN {live}"));
        }
        if !filter.nodes.is_empty() {
            let nodes = self.labels(&filter.nodes);
            clauses.push(format!(
                "EXISTS (SELECT 1 FROM ledger AS l WHERE l.run = run.id AND l.node IN {nodes})"
            ));
        }
        if !filter.names.is_empty() {
            clauses.push(format!("run.name IN {}", self.list(&filter.names)));
        }
        if !filter.job_ids.is_empty() {
            clauses.push(self.is_one_of(&filter.job_ids));
        }
        self.clauses.extend(clauses);
    }

    fn is_one_of(&mut self, ids: &[JobId]) -> String {
        let (mut plain, mut leaders, mut members) = (vec![], vec![], vec![]);
        for id in ids {
            match id {
                JobId::Plain(id) => plain.push(*id),
                JobId::ArrayTask(member) | JobId::HetComponent(member) => {
                    leaders.push(member.leader_id);
                    members.push(id.to_string());
                }
            }
        }
        let (plain, leaders, members) =
            (self.list(&plain), self.list(&leaders), self.list(&members));
        let leader = "coalesce(array_job_id, het_job_id)";
        let member =
            "coalesce(array_job_id || '_' || array_task_id, het_job_id || '+' || het_offset)";
        format!(
            "run.id IN (SELECT id FROM run WHERE job_id IN {plain}
                 UNION SELECT id FROM run WHERE {leader} IN {plain}
                 UNION SELECT id FROM run WHERE {leader} IN {leaders} AND {member} IN {members})"
        )
    }

    fn owns(&mut self, person: &Person) -> String {
        let (uid, name) = (self.bind(person.uid), self.labels(person.name.as_slice()));
        format!("(run.uid = {uid} OR run.uid IS NULL AND run.user IN {name})")
    }

    pub fn bind(&mut self, value: impl Into<Value>) -> String {
        self.values.push(value.into());
        format!("?{}", self.values.len())
    }

    fn list<T: Clone + Into<serde_json::Value>>(&mut self, items: &[T]) -> String {
        let json = serde_json::Value::from(items).to_string();
        format!("(SELECT value FROM json_each({}))", self.bind(json))
    }

    fn labels(&mut self, texts: &[String]) -> String {
        format!("(SELECT id FROM label WHERE text IN {})", self.list(texts))
    }
}
