//! Feeds sacct's rows to the database in batches, for `import` and `reconcile`.
//!
//! One thread parses the inputs. Meanwhile a [`Batcher`] gathers the rows, and sends each batch as one
//! change. The database answers with positions in the batch, so the batcher keeps each row's
//! [`Origin`] to name its file and line.

use std::io;
use std::sync::mpsc::{self, SyncSender};
use std::thread;

use anyhow::{Result, anyhow};
use gpuacct_protocol::change::ImportDescription;
use gpuacct_protocol::change::{BeginImport, Difference, ImportRows, Imported, Reconcile};
use gpuacct_record::{JobFacts, SharesPerCard};
use gpuacct_slurm::sacct::{self, Entry, Place};
use gpuacct_units::millis::WallMs;
use gpuacct_units::text::count;

use super::input::Input;
use super::remarks::Remarks;
use super::warnings::Warnings;
use crate::backend::{Backend, WriteSession};

/// The most rows in one change. It keeps a request under the collector's size limit, and lets the
/// nodes' records be stored between batches.
const BATCH_ROWS: usize = 4_000;
const BATCH_TEXT_BYTES: usize = 200_000;

/// What happened to the rows of an import.
#[derive(Default)]
pub struct ImportCounts {
    pub added: u64,
    pub updated: u64,
    pub unchanged: u64,
    pub without_gpus: u64,
    pub steps: u64,
    pub never_started: u64,
    pub continuations: u64,
    pub joined: u64,
    pub in_doubt: u64,
    pub bad: u64,
    pub differences: Vec<Difference>,
    /// The import's number, once it has stored something.
    pub number: Option<i64>,
}

impl ImportCounts {
    /// Adds the outcome of a batch, but for its refused rows.
    fn add(&mut self, batch: Imported) {
        self.added += batch.added;
        self.updated += batch.updated;
        self.unchanged += batch.unchanged;
        self.without_gpus += batch.without_gpus;
        self.joined += batch.joined;
        self.in_doubt += batch.in_doubt;
        self.differences.extend(batch.differences);
    }

    /// Says how many runs were added, updated and unchanged.
    pub fn runs(&self) -> String {
        format!(
            "{} added, {} updated, {} unchanged",
            count(self.added as usize, "run"),
            self.updated,
            self.unchanged
        )
    }
}

/// Where the rows come from.
pub enum RowSource {
    /// Straight from sacct, so that they overrule what is stored.
    Sacct,
    Dumps(ImportDescription),
}

/// The settings of one import.
pub struct Loader<'a> {
    pub backend: &'a Backend,
    pub now: WallMs,
    /// Gives the cluster of rows that name none. It is called at most once.
    pub default_cluster: &'a dyn Fn() -> Result<String>,
    pub source: RowSource,
    /// What the admin has said. Otherwise the database goes by what the nodes have listed.
    pub shares_per_card: SharesPerCard,
    pub dry_run: bool,
    /// Reports what is left out, and what looks wrong with the dumps as a whole.
    pub warn: &'a dyn Fn(String),
    /// Is called once all rows are stored, before their days are added up.
    pub on_stored: &'a dyn Fn(),
}

/// The end of an import. Rows that were read before an error stay stored, and are counted.
pub struct Loaded {
    pub counts: ImportCounts,
    pub outcome: Result<()>,
}

/// Where an entry is among the inputs.
#[derive(Clone, Copy)]
struct Origin {
    /// The position of its input.
    input: usize,
    place: Place,
}

/// One entry of sacct's output, with its origin.
struct Parsed {
    origin: Origin,
    entry: Entry,
}

/// An input that could not be read to its end.
struct Unread {
    input: usize,
    error: io::Error,
}

/// An import in progress: the rows that wait to be stored, and the counts so far.
struct Batcher<'a> {
    loader: &'a Loader<'a>,
    session: Option<WriteSession<'a>>,
    cluster: Option<String>,
    input_names: Vec<Option<String>>,
    warnings: Warnings,
    origins: Vec<Origin>,
    rows: Vec<JobFacts>,
    text_bytes: usize,
    remarks: Remarks,
    counts: ImportCounts,
}

impl Loader<'_> {
    /// Reads each input in turn, and stores its rows. One that cannot be read does not stop the
    /// others.
    pub fn load(&self, inputs: Vec<Input>, options: &sacct::Options) -> Loaded {
        let mut batcher = Batcher {
            loader: self,
            session: None,
            cluster: None,
            input_names: inputs.iter().map(|input| input.name.clone()).collect(),
            warnings: Warnings::new(matches!(self.source, RowSource::Sacct)),
            origins: vec![],
            rows: vec![],
            text_bytes: 0,
            remarks: Remarks::default(),
            counts: ImportCounts::default(),
        };
        let (sender, chunks) = mpsc::sync_channel(8);
        let read = thread::scope(|threads| {
            let parser = threads.spawn(move || parse(inputs, options, &sender));
            let taken = chunks.into_iter().flatten().try_for_each(|parsed| batcher.take(parsed));
            let unread = parser.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            taken.and_then(|()| batcher.report_unread(unread))
        });
        let flushed = batcher.flush().and_then(|()| {
            let Some(mut session) = batcher.session.take() else { return Ok(()) };
            if !self.dry_run {
                (self.on_stored)();
                session.refresh_derived(self.now)?;
            }
            session.close()
        });
        batcher.remarks.left_out().for_each(self.warn);
        batcher.warnings.lines().into_iter().for_each(self.warn);
        Loaded { counts: batcher.counts, outcome: read.and(flushed) }
    }
}

/// Parses the inputs, and sends their entries in chunks. It gets a thread of its own, since
/// parsing takes about as long as storing.
fn parse(
    inputs: Vec<Input>,
    options: &sacct::Options,
    chunks: &SyncSender<Vec<Parsed>>,
) -> Vec<Unread> {
    let mut unread = Vec::new();
    let mut chunk = Vec::new();
    let mut text_bytes = 0;
    for (input, Input { open, .. }) in inputs.into_iter().enumerate() {
        let mut take = |place, entry| {
            if let Entry::Run(facts, _) = &entry {
                text_bytes += long_text_bytes(facts);
            }
            chunk.push(Parsed { origin: Origin { input, place }, entry });
            if chunk.len() < BATCH_ROWS / 4 && text_bytes < BATCH_TEXT_BYTES {
                return Ok(());
            }
            text_bytes = 0;
            chunks
                .send(std::mem::take(&mut chunk))
                .map_err(|_| io::Error::other("the rows are no longer wanted"))
        };
        if let Err(error) = open().and_then(|text| sacct::read(text, options, &mut take)) {
            unread.push(Unread { input, error });
        }
        // Storing has failed, and says why.
        if chunks.send(std::mem::take(&mut chunk)).is_err() {
            break;
        }
    }
    unread
}

fn long_text_bytes(facts: &JobFacts) -> usize {
    [&facts.name, &facts.node_list].into_iter().flatten().map(String::len).sum()
}

impl Batcher<'_> {
    fn warn_at(&self, Origin { input, place }: Origin, why: &str) {
        (self.loader.warn)(match &self.input_names[input] {
            Some(name) => format!("{name}, {place}: {why}"),
            None => format!("{place}: {why}"),
        });
    }

    fn refuse(&mut self, origin: Origin, why: &str) {
        self.counts.bad += 1;
        self.warn_at(origin, why);
    }

    /// Reports each input that could not be read. The last of them is the import's error.
    fn report_unread(&self, unread: Vec<Unread>) -> Result<()> {
        let describe = |Unread { input, error }| match &self.input_names[input] {
            Some(name) => format!("cannot import {name}: {error}"),
            None => error.to_string(),
        };
        let mut messages: Vec<_> = unread.into_iter().map(describe).collect();
        let last = messages.pop();
        messages.into_iter().for_each(self.loader.warn);
        last.map_or(Ok(()), |message| Err(anyhow!(message)))
    }

    fn take(&mut self, Parsed { origin, entry }: Parsed) -> Result<()> {
        self.warnings.see(&entry);
        match entry {
            Entry::Step => self.counts.steps += 1,
            Entry::NeverStarted => self.counts.never_started += 1,
            Entry::Continuation => self.counts.continuations += 1,
            Entry::Bad(why) => self.refuse(origin, &why),
            Entry::Run(facts, left_out) => {
                if let Some(why) = left_out {
                    self.warn_at(origin, &why);
                }
                self.add(origin, *facts)?;
            }
        }
        Ok(())
    }

    fn add(&mut self, origin: Origin, mut facts: JobFacts) -> Result<()> {
        if facts.cluster.is_empty() {
            if self.cluster.is_none() {
                // `default_cluster` may read the database, so it must not be open here meanwhile.
                if let Some(session) = self.session.take() {
                    session.close()?;
                }
                self.cluster = Some((self.loader.default_cluster)()?);
            }
            facts.cluster = self.cluster.clone().unwrap_or_default();
            facts.provenance.is_cluster_guessed =
                matches!(&self.loader.source, RowSource::Dumps(import) if import.cluster.is_none());
        }
        if let Some(shares) = &facts.shares {
            let per_card = self.loader.shares_per_card.of(shares.kind);
            facts.gpus.extend(per_card.map(|per_card| shares.as_gpus(per_card)));
        }
        self.text_bytes += long_text_bytes(&facts);
        self.origins.push(origin);
        self.rows.push(facts);
        if self.rows.len() >= BATCH_ROWS || self.text_bytes >= BATCH_TEXT_BYTES {
            self.flush()
        } else {
            Ok(())
        }
    }

    /// Stores the rows that wait, and reports what the database says about them.
    fn flush(&mut self) -> Result<()> {
        let origins = std::mem::take(&mut self.origins);
        let rows = std::mem::take(&mut self.rows);
        self.text_bytes = 0;
        if rows.is_empty() {
            return Ok(());
        }
        let outcome = self.send(rows)?;
        for (position, remark) in &outcome.remarks {
            if let Some(&origin) = origins.get(*position).filter(|_| self.remarks.admit(remark)) {
                self.warn_at(origin, remark);
            }
        }
        for (position, why) in &outcome.refused {
            if let Some(&origin) = origins.get(*position) {
                self.refuse(origin, why);
            }
        }
        self.counts.add(outcome);
        Ok(())
    }

    /// Sends one batch. The database is opened, and the import recorded, only with the first one, so
    /// that an input without runs leaves no trace.
    fn send(&mut self, rows: Vec<JobFacts>) -> Result<Imported> {
        let Loader { backend, ref source, dry_run, .. } = *self.loader;
        let session = match &mut self.session {
            Some(session) => session,
            none if dry_run => none.insert(backend.open_for_dry_run()?),
            none => none.insert(backend.open_for_changes()?),
        };
        match source {
            RowSource::Sacct => session.apply(Reconcile { rows, dry_run }),
            RowSource::Dumps(description) => {
                if !dry_run && self.counts.number.is_none() {
                    self.counts.number =
                        Some(session.apply(BeginImport(description.clone()))?.number);
                }
                session.apply(ImportRows { import: self.counts.number, rows })
            }
        }
    }
}
