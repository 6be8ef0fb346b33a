//! The output of `sacct --json`, from Slurm 21.08 on, and what jq makes of it: a list of jobs, or
//! one job after another. One job is in memory at a time.

use std::cell::Cell;
use std::io::{self, BufReader, Read};

use gpuacct_units::period::Zone;
use gpuacct_units::text;
use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use super::entry::{Options, Place, Sink, invalid};
use super::json_job::{Job, Member};

const MAX_JOB_BYTES: usize = 64 << 20;
/// The limit on the members of a job that are kept, which can take a hundred times this in memory.
const MAX_KEPT_BYTES: usize = 1 << 20;
const ADVICE: &str = "make a dump with `sacct -a -X -D -S 2024-01-01 --json`";

/// Whether a file that begins with `head` is JSON. A shell's prompt can begin with `[` too.
pub fn starts(head: &[u8]) -> bool {
    let mut marks = head.iter().filter(|byte| !byte.is_ascii_whitespace());
    matches!((marks.next(), marks.next()), (Some(b'{'), _) | (Some(b'['), Some(b'{' | b']')))
}

pub fn read(input: impl Read, options: &Options, sink: Sink) -> io::Result<()> {
    let meter = Meter::default();
    // A job name need not be UTF-8, and must not cost the whole file.
    let lossy = encoding_rs_io::DecodeReaderBytesBuilder::new()
        .encoding(Some(encoding_rs::UTF_8))
        .build(input);
    let metered = BufReader::new(Metered { input: lossy, meter: &meter });
    let mut json = serde_json::Deserializer::from_reader(metered);
    let mut dump = Dump {
        zone: &options.zone,
        sink,
        meter: &meter,
        job_count: 0,
        is_in_jobs: false,
        sacct_error: None,
        failure: None,
    };
    // Dumps may follow one another, as from a loop over months.
    let outcome = loop {
        match (&mut dump).deserialize(&mut json).map(|()| json.end()) {
            Ok(Err(more)) if more.is_syntax() => {}
            outcome => break outcome.flatten(),
        }
    };
    if let Some(failure) = dump.failure {
        return Err(failure);
    }
    outcome.map_err(|error| invalid(format!("its JSON cannot be read: {error}")))?;
    match dump.sacct_error {
        Some(why) => Err(invalid(format!(
            "sacct reported an error in it, so jobs may be missing: `{why}`; make the dump again"
        ))),
        None => Ok(()),
    }
}

/// How much of the input the present job has taken.
#[derive(Default)]
struct Meter {
    job_bytes: Cell<usize>,
    kept_bytes: Cell<usize>,
    /// Whether what is being read is thrown away, as a job's steps are.
    is_skipping: Cell<bool>,
}

/// Fails once one job has taken more than its share of the input.
struct Metered<'a, R> {
    input: R,
    meter: &'a Meter,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(buffer)?;
        let Meter { job_bytes, kept_bytes, is_skipping } = self.meter;
        job_bytes.update(|bytes| bytes + length);
        if !is_skipping.get() {
            kept_bytes.update(|bytes| bytes + length);
        }
        if job_bytes.get() > MAX_JOB_BYTES {
            Err(invalid("one job is over the limit of 64 MiB"))
        } else if kept_bytes.get() > MAX_KEPT_BYTES {
            Err(invalid("one job is over the limit of 1 MiB for the members that are used"))
        } else {
            Ok(length)
        }
    }
}

/// Reads a dump, a job, or a list of either.
struct Dump<'a, 's> {
    zone: &'a Zone,
    sink: Sink<'s>,
    meter: &'a Meter,
    job_count: u64,
    is_in_jobs: bool,
    /// The first error that sacct itself wrote into a dump.
    sacct_error: Option<String>,
    /// An error that is not about the syntax, which serde could only pass on as text.
    failure: Option<io::Error>,
}

impl Dump<'_, '_> {
    fn stop<E: de::Error>(&mut self, failure: io::Error) -> E {
        self.failure = Some(failure);
        E::custom("stopped")
    }
}

/// The words of the first error in a dump's `errors`.
fn first_error(errors: &Value) -> Option<String> {
    let error = errors.as_array()?.first()?;
    let words =
        [&error["description"], &error["error"], error].into_iter().filter_map(Value::as_str);
    let words = words.map(String::from).find(|words| !words.is_empty());
    Some(text::fit(&words.unwrap_or_else(|| error.to_string()), 200))
}

impl<'de> DeserializeSeed<'de> for &mut Dump<'_, '_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Dump<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("the output of sacct --json, or whole jobs from it")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(&mut *self)?.is_some() {}
        Ok(())
    }

    /// jq prints `null` for the jobs of a dump that has none.
    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        let mut job = Job::default();
        let mut is_dump = false;
        while let Some(member) = members.next_key()? {
            match member {
                Member::Jobs if !self.is_in_jobs => {
                    is_dump = true;
                    self.is_in_jobs = true;
                    members.next_value_seed(&mut *self)?;
                    self.is_in_jobs = false;
                }
                Member::Errors if !self.is_in_jobs => {
                    let error = first_error(&members.next_value()?);
                    is_dump |= error.is_some();
                    self.sacct_error = self.sacct_error.take().or(error);
                }
                Member::JobState => {
                    let why =
                        format!("it is JSON from squeue or scontrol, not from sacct; {ADVICE}");
                    return Err(self.stop(invalid(why)));
                }
                Member::Jobs | Member::Errors | Member::Unused => {
                    self.meter.is_skipping.set(true);
                    members.next_value::<IgnoredAny>()?;
                    self.meter.is_skipping.set(false);
                }
                used => job[used] = members.next_value()?,
            }
        }
        self.meter.job_bytes.set(0);
        self.meter.kept_bytes.set(0);
        if is_dump {
            return Ok(());
        }
        if !self.is_in_jobs && self.job_count == 0 && job[Member::JobId].is_null() {
            let why = format!("it is JSON with neither sacct's `jobs` nor a `job_id`; {ADVICE}");
            return Err(self.stop(invalid(why)));
        }
        self.job_count += 1;
        let outcome = (self.sink)(Place::Job(self.job_count), job.entry(self.zone));
        outcome.map_err(|failure| self.stop(failure))
    }
}
