//! Translates a filter's predicate to SQL.

use gpuacct_protocol::query::{Attribute, CardName, NamePatterns, Predicate, RunTest};
use gpuacct_slurm::job_id::JobId;
use rusqlite::Connection;
use rusqlite::functions::FunctionFlags;
use rusqlite::types::Value;

use super::columns::from_json;
use super::labels::spellings_sql;
use super::steps::PROGRAM_OF_RUN;

/// The cards of the devices that a query calls `part` and `named`.
const CARD_OF_PART: &str = "coalesce(part.card_uuid, part.uuid)";
const CARD_OF_NAMED: &str = "coalesce(named.card_uuid, named.uuid)";

/// Gives a connection the SQL function `is_named(name, list)`, for a list of [`NamePatterns`] in JSON.
pub fn add_pattern_function(connection: &Connection) -> rusqlite::Result<()> {
    let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC;
    connection.create_scalar_function("is_named", 2, flags, |call| {
        let patterns = call.get_or_create_aux(1, |list| {
            from_json::<Vec<String>>(list.as_str()?).map(|typed| NamePatterns::new(&typed))
        })?;
        Ok(call.get_raw(0).as_str().is_ok_and(|name| patterns.matches(name)))
    })
}

/// What some cards' names stand for. A GPU is on one of the cards if any of these has it.
pub struct CardQueries {
    pub devices: String,
    /// Nodes, each with a number of Slurm's.
    pub places: String,
    /// Nodes, each with a device.
    pub devices_of_nodes: String,
}

/// The values that are bound to a statement. Users' text only ever goes here, never into the SQL.
#[derive(Default)]
pub struct Bindings {
    pub values: Vec<Value>,
}

impl Bindings {
    /// `predicate` as a condition on the `run` table.
    pub fn condition(&mut self, predicate: &Predicate) -> String {
        match predicate {
            Predicate::All(tests) => self.join(tests, " AND ").unwrap_or("1".into()),
            Predicate::Any(tests) => self.join(tests, " OR ").unwrap_or("0".into()),
            // `NOT` would leave out the runs that have no such name.
            Predicate::Not(test) => format!("({}) IS NOT TRUE", self.condition(test)),
            Predicate::Is(attribute, names) => self.is(*attribute, names),
            Predicate::UidIn(uids) => match uids[..] {
                [uid] => format!("run.uid = {}", self.bind(uid)),
                _ => format!("run.uid IN {}", self.list(uids)),
            },
            Predicate::UidUnknown => "run.uid IS NULL".into(),
            Predicate::Run(RunTest::Nodes(nodes)) => format!(
                "EXISTS (SELECT 1 FROM ledger AS l WHERE l.run = run.id AND l.node IN {})",
                self.labels(Attribute::Node, nodes)
            ),
            Predicate::Run(RunTest::JobNames(names)) => self.is_named("run.name", names),
            Predicate::Run(RunTest::Programs(names)) => format!(
                "EXISTS (SELECT 1 FROM ({PROGRAM_OF_RUN}) WHERE {})",
                self.is_named("program", names)
            ),
            Predicate::Run(RunTest::Cards(cards)) => self.held(cards),
            Predicate::Run(RunTest::JobIds(ids)) => self.is_one_of(ids),
        }
    }

    fn join(&mut self, tests: &[Predicate], operator: &str) -> Option<String> {
        let terms: Vec<_> = tests.iter().map(|test| self.condition(test)).collect();
        (!terms.is_empty()).then(|| format!("({})", terms.join(operator)))
    }

    fn is(&mut self, attribute: Attribute, names: &[String]) -> String {
        let column = match attribute {
            Attribute::Cluster => "cluster",
            Attribute::User => "user",
            Attribute::Account => "account",
            Attribute::Partition => "partition",
            Attribute::Qos => "qos",
            Attribute::Wckey => "wckey",
            Attribute::State => {
                let live = "CASE run.status WHEN 1 THEN 'RUNNING' WHEN 2 THEN 'SUSPENDED' END";
                return format!(
                    "(run.state IN {} OR {live} IN {})",
                    self.labels(attribute, names),
                    self.list(names)
                );
            }
            // A run has no such name.
            _ => return "0".into(),
        };
        format!("run.{column} IN {}", self.labels(attribute, names))
    }

    fn is_named(&mut self, column: &str, names: &[String]) -> String {
        format!("is_named({column}, {})", self.bind(serde_json::Value::from(names).to_string()))
    }

    /// Whether the run held a GPU with such a name, or another part of the same card.
    fn held(&mut self, cards: &[CardName]) -> String {
        let CardQueries { devices, places, devices_of_nodes } = self.cards(cards);
        format!(
            "EXISTS (SELECT 1 FROM stay CROSS JOIN gpu_segment AS g ON g.stay = stay.id WHERE stay.run = run.id
                AND (g.device IN ({devices}) OR (stay.node, g.number) IN ({places})
                    OR (stay.node, g.device) IN ({devices_of_nodes})) IS TRUE)"
        )
    }

    pub fn cards(&mut self, cards: &[CardName]) -> CardQueries {
        let mut uuids = Vec::new();
        let mut places = Vec::new();
        for card in cards {
            match card {
                CardName::Uuid(uuid) => uuids.push(uuid.clone()),
                CardName::Place { node, number } => places.push(serde_json::json!([node, number])),
            }
        }
        let devices = self.devices_of_cards(&uuids);
        let places = format!(
            "SELECT label.id, value ->> 1 FROM {} JOIN label ON text = value ->> 0",
            self.list(&places)
        );
        let devices_of_nodes = format!(
            "SELECT node, part.id FROM inventory CROSS JOIN device AS named ON named.id = inventory.device
                JOIN device AS part ON {CARD_OF_PART} = {CARD_OF_NAMED} WHERE (node, number) IN ({places})"
        );
        CardQueries { devices, places, devices_of_nodes }
    }

    /// A query for the ids of all devices on the cards that these UUIDs name, or name a part of.
    pub fn devices_of_cards(&mut self, uuids: &[String]) -> String {
        let uuids = self.list(&Vec::from_iter(uuids.iter().map(|it| it.to_ascii_lowercase())));
        format!(
            "SELECT id FROM device AS part WHERE {CARD_OF_PART} IN (SELECT {CARD_OF_NAMED} FROM device AS named
                WHERE lower(named.uuid) IN {uuids} OR lower(named.card_uuid) IN {uuids})"
        )
    }

    fn is_one_of(&mut self, ids: &[JobId]) -> String {
        let mut plain = Vec::new();
        let mut leaders = Vec::new();
        let mut members = Vec::new();
        for id in ids {
            match id {
                JobId::Plain(id) => plain.push(*id),
                JobId::ArrayTask(member) | JobId::HetComponent(member) => {
                    leaders.push(member.leader_id);
                    members.push(id.to_string());
                }
            }
        }
        let plain = self.list(&plain);
        let leaders = self.list(&leaders);
        let members = self.list(&members);
        let leader = "coalesce(array_job_id, het_job_id)";
        let member =
            "coalesce(array_job_id || '_' || array_task_id, het_job_id || '+' || het_offset)";
        format!(
            "run.id IN (SELECT id FROM run WHERE job_id IN {plain}
                 UNION SELECT id FROM run WHERE {leader} IN {plain}
                 UNION SELECT id FROM run WHERE {leader} IN {leaders} AND {member} IN {members})"
        )
    }

    pub fn bind(&mut self, value: impl Into<Value>) -> String {
        self.values.push(value.into());
        format!("?{}", self.values.len())
    }

    fn list<T: Clone + Into<serde_json::Value>>(&mut self, items: &[T]) -> String {
        let json = serde_json::Value::from(items).to_string();
        format!("(SELECT value FROM json_each({}))", self.bind(json))
    }

    fn labels(&mut self, attribute: Attribute, texts: &[String]) -> String {
        format!("({})", spellings_sql(attribute, texts, |list| self.bind(list)))
    }
}
