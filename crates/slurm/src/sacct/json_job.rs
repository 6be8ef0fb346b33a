//! One job of `sacct --json`, turned into the row that sacct would have printed for it.

use std::ops::{Index, IndexMut};

use gpuacct_units::period::Zone;
use serde::Deserialize;
use serde_json::Value;

use super::entry::Entry;
use super::row::{Field, Row};

/// The name of a member of a job, or of a whole dump.
#[derive(Clone, Copy, Deserialize)]
#[serde(field_identifier, rename_all = "snake_case")]
pub enum Member {
    JobId,
    Cluster,
    Name,
    User,
    Account,
    Partition,
    Qos,
    Wckey,
    State,
    ExitCode,
    Time,
    RestartCnt,
    Nodes,
    Array,
    Het,
    Tres,
    Comment,
    /// A dump's jobs.
    Jobs,
    /// What went wrong while a dump was made.
    Errors,
    /// Only slurmctld's jobs have this, and slurmdbd's do not.
    JobState,
    #[serde(other)]
    Unused,
}

/// The members of a job that are used, which are those before [`Member::Jobs`].
#[derive(Default)]
pub struct Job([Value; Member::Jobs as usize]);

impl Index<Member> for Job {
    type Output = Value;

    fn index(&self, member: Member) -> &Value {
        &self.0[member as usize]
    }
}

impl IndexMut<Member> for Job {
    fn index_mut(&mut self, member: Member) -> &mut Value {
        &mut self.0[member as usize]
    }
}

/// A scalar as sacct would print it. Later releases wrap numbers in objects and states in lists.
fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Number(number) => match number.as_f64().filter(|_| number.is_f64()) {
            // This prints 2.0 as 2.
            Some(float) => float.to_string(),
            None => number.to_string(),
        },
        Value::Array(items) => items.first().map(plain).unwrap_or_default(),
        Value::Object(_) if value["set"] == true && value["infinite"] != true => {
            plain(&value["number"])
        }
        _ => String::new(),
    }
}

impl Job {
    fn typed_id(&self) -> String {
        let member = |group: &Value, sign: char, index: &str| {
            let (leader, index) = (plain(&group["job_id"]), plain(&group[index]));
            (index.parse::<u32>().is_ok_and(|index| index < u32::MAX - 1)
                && leader.parse::<u32>().is_ok_and(|id| id > 0))
            .then(|| format!("{leader}{sign}{index}"))
        };
        member(&self[Member::Array], '_', "task_id")
            .or(member(&self[Member::Het], '+', "job_offset"))
            .unwrap_or(plain(&self[Member::JobId]))
    }

    fn allocated(&self) -> String {
        let item = |item: &Value| match (
            plain(&item["type"]),
            plain(&item["name"]),
            plain(&item["count"]),
        ) {
            (kind, name, count) if name.is_empty() => format!("{kind}={count}"),
            (kind, name, count) => format!("{kind}/{name}={count}"),
        };
        self[Member::Tres]["allocated"]
            .as_array()
            .into_iter()
            .flatten()
            .map(item)
            .collect::<Vec<_>>()
            .join(",")
    }

    fn exit_code(&self) -> String {
        let signal = &self[Member::ExitCode]["signal"];
        let signal = plain(&signal["id"]) + &plain(&signal["signal_id"]);
        match signal.parse::<u8>() {
            Ok(signal @ 1..) => format!("0:{signal}"),
            _ => format!("{}:0", plain(&self[Member::ExitCode]["return_code"])),
        }
    }

    pub fn entry(&self, zone: &Zone) -> Entry {
        let suspended_s: u32 = plain(&self[Member::Time]["suspended"]).parse().unwrap_or(0);
        let values = [
            (Field::JobId, self.typed_id()),
            (Field::JobIdRaw, plain(&self[Member::JobId])),
            (Field::Cluster, plain(&self[Member::Cluster])),
            (Field::Name, plain(&self[Member::Name])),
            (Field::User, plain(&self[Member::User])),
            (Field::Account, plain(&self[Member::Account])),
            (Field::Partition, plain(&self[Member::Partition])),
            (Field::Qos, plain(&self[Member::Qos])),
            (Field::Wckey, plain(&self[Member::Wckey]["wckey"])),
            (Field::State, plain(&self[Member::State]["current"])),
            (Field::ExitCode, self.exit_code()),
            (Field::Submit, plain(&self[Member::Time]["submission"])),
            (Field::Eligible, plain(&self[Member::Time]["eligible"])),
            (Field::Start, plain(&self[Member::Time]["start"])),
            (Field::End, plain(&self[Member::Time]["end"])),
            (Field::ElapsedRaw, plain(&self[Member::Time]["elapsed"])),
            (Field::Suspended, format!("0:{suspended_s}")),
            (Field::TimelimitRaw, plain(&self[Member::Time]["limit"])),
            (Field::Restarts, plain(&self[Member::RestartCnt])),
            (Field::NodeList, plain(&self[Member::Nodes])),
            (Field::AllocTres, self.allocated()),
            (Field::AdminComment, plain(&self[Member::Comment]["administrator"])),
        ];
        let mut row = Row::default();
        for (field, value) in &values {
            if let Some(expected) = field.fault(value) {
                return Entry::Bad(format!(
                    "{field:?} `{}` is not {expected}",
                    gpuacct_units::text::fit(value, 40)
                ));
            }
            row.set(*field, value);
        }
        if self[Member::Time].is_null() || self[Member::Tres].is_null() {
            return Entry::Bad(
                "it lacks `time` or `tres`; keep whole jobs, as `jq '.jobs[]'` does".into(),
            );
        }
        row.entry(zone, true)
    }
}
