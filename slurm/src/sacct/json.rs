//! The output of `sacct --json`, from Slurm 21.08 on, one job in memory at a time.

use std::cell::Cell;
use std::io::{self, BufRead, BufReader, Read};

use serde::Deserialize;
use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use super::entry::{Entry, Options, Place, Sink, invalid};
use super::row::{Field, Row};

const MAX_JOB_BYTES: usize = 64 << 20;

/// The members of a job that are used. Its steps and the rest are skipped unread.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Job {
    job_id: Value,
    cluster: Value,
    name: Value,
    user: Value,
    account: Value,
    partition: Value,
    qos: Value,
    wckey: Value,
    state: Value,
    exit_code: Value,
    time: Value,
    restart_cnt: Value,
    nodes: Value,
    array: Value,
    het: Value,
    tres: Value,
    comment: Value,
}

/// A scalar as sacct would print it. Later releases wrap numbers in objects and states in lists.
fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Number(number) => number.to_string(),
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
        member(&self.array, '_', "task_id")
            .or(member(&self.het, '+', "job_offset"))
            .unwrap_or(plain(&self.job_id))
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
        self.tres["allocated"]
            .as_array()
            .into_iter()
            .flatten()
            .map(item)
            .collect::<Vec<_>>()
            .join(",")
    }

    fn exit_code(&self) -> String {
        let signal = &self.exit_code["signal"];
        let signal = plain(&signal["id"]) + &plain(&signal["signal_id"]);
        match signal.parse::<u8>() {
            Ok(signal @ 1..) => format!("0:{signal}"),
            _ => format!("{}:0", plain(&self.exit_code["return_code"])),
        }
    }

    fn entry(&self, options: &Options) -> Entry {
        let suspended_s: u32 = plain(&self.time["suspended"]).parse().unwrap_or(0);
        let values = [
            (Field::JobId, self.typed_id()),
            (Field::JobIdRaw, plain(&self.job_id)),
            (Field::Cluster, plain(&self.cluster)),
            (Field::Name, plain(&self.name)),
            (Field::User, plain(&self.user)),
            (Field::Account, plain(&self.account)),
            (Field::Partition, plain(&self.partition)),
            (Field::Qos, plain(&self.qos)),
            (Field::Wckey, plain(&self.wckey["wckey"])),
            (Field::State, plain(&self.state["current"])),
            (Field::ExitCode, self.exit_code()),
            (Field::Submit, plain(&self.time["submission"])),
            (Field::Eligible, plain(&self.time["eligible"])),
            (Field::Start, plain(&self.time["start"])),
            (Field::End, plain(&self.time["end"])),
            (Field::ElapsedRaw, plain(&self.time["elapsed"])),
            (Field::Suspended, format!("0:{suspended_s}")),
            (Field::TimelimitRaw, plain(&self.time["limit"])),
            (Field::Restarts, plain(&self.restart_cnt)),
            (Field::NodeList, plain(&self.nodes)),
            (Field::AllocTres, self.allocated()),
            (Field::AdminComment, plain(&self.comment["administrator"])),
        ];
        let mut row = Row::default();
        for (field, value) in &values {
            if let Some(expected) = field.fault(value) {
                return Entry::Bad(format!(
                    "{field:?} `{}` is not {expected}",
                    gpuacct_units::text::fit(value, 40)
                ));
            }
            row.0[*field as usize] = value;
        }
        row.entry(&options.zone)
    }
}

/// Fails once one job has taken more than its share of the input.
struct Metered<'a, R> {
    input: R,
    left: &'a Cell<usize>,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(buffer)?;
        let left = self.left.get().checked_sub(length);
        self.left.set(left.ok_or_else(|| invalid("one job is over the limit of 64 MiB"))?);
        Ok(length)
    }
}

struct Dump<'a, 's> {
    options: &'a Options,
    sink: Sink<'s>,
    left: &'a Cell<usize>,
    /// An error of the sink, which serde could only pass on as text.
    failure: Option<io::Error>,
}

impl<'de> DeserializeSeed<'de> for &mut Dump<'_, '_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_seq(self)
    }
}

impl<'de> Visitor<'de> for &mut Dump<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("the output of sacct --json")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        let mut has_jobs = false;
        while let Some(name) = members.next_key::<String>()? {
            has_jobs |= name == "jobs";
            if name == "jobs" {
                members.next_value_seed(&mut *self)?
            } else {
                members.next_value::<IgnoredAny>().map(drop)?
            }
        }
        if has_jobs { Ok(()) } else { Err(de::Error::missing_field("jobs")) }
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut jobs: A) -> Result<(), A::Error> {
        let mut number = 0;
        while let Some(job) = jobs.next_element::<Job>()? {
            number += 1;
            self.left.set(MAX_JOB_BYTES);
            self.failure = (self.sink)(Place::Job(number), job.entry(self.options)).err();
            if self.failure.is_some() {
                return Err(de::Error::custom("stopped"));
            }
        }
        Ok(())
    }
}

pub fn read(input: impl BufRead, options: &Options, sink: Sink) -> io::Result<()> {
    let left = Cell::new(MAX_JOB_BYTES);
    // A job name need not be UTF-8, and must not cost the whole file.
    let lossy = encoding_rs_io::DecodeReaderBytesBuilder::new()
        .encoding(Some(encoding_rs::UTF_8))
        .build(input);
    let mut input = BufReader::new(Metered { input: lossy, left: &left });
    let mut dump = Dump { options, sink, left: &left, failure: None };
    // Dumps may follow one another, as from a loop over months.
    while !input.fill_buf()?.is_empty() {
        if input.buffer()[0].is_ascii_whitespace() {
            input.consume(1);
            continue;
        }
        let outcome = de::Deserializer::deserialize_map(
            &mut serde_json::Deserializer::from_reader(&mut input),
            &mut dump,
        );
        outcome.map_err(|error| {
            dump.failure.take().unwrap_or(invalid(format!("its JSON cannot be read: {error}")))
        })?;
    }
    Ok(())
}
