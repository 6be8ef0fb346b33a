//! Feeds sacct's rows to the database in batches, for `import` and `reconcile`.

use std::io::{self, BufRead};
use std::sync::mpsc::{self, SyncSender};
use std::thread;

use anyhow::{Result, anyhow};
use gpuacct_record::JobFacts;
use gpuacct_slurm::sacct::{self, Entry, Place};
use gpuacct_store::change::{Change, Difference};
use gpuacct_units::text::count;

use crate::source::{Source, Writer};

/// Small enough for the collector's limit on a request, and for ingest to go on in between.
const BATCH_ROWS: usize = 4_000;
const BATCH_TEXT_BYTES: usize = 200_000;

#[derive(Default)]
pub struct Tally {
    pub added: u64,
    pub updated: u64,
    pub unchanged: u64,
    pub without_gpus: u64,
    pub steps: u64,
    pub never_started: u64,
    pub continuations: u64,
    pub bad: u64,
    pub differences: Vec<Difference>,
}

impl Tally {
    pub fn runs(&self) -> String {
        format!(
            "{} added, {} updated, {} unchanged",
            count(self.added as usize, "run"),
            self.updated,
            self.unchanged
        )
    }
}

pub struct Loader<'a> {
    pub source: &'a Source,
    /// For rows that name none. It is called at most once.
    pub default_cluster: &'a dyn Fn() -> Result<String>,
    /// Set by `reconcile`, whose rows are newer than anything stored.
    pub observed_ms: Option<i64>,
    pub dry_run: bool,
    pub complain: &'a dyn Fn(String),
}

struct Load<'a> {
    loader: &'a Loader<'a>,
    writer: Option<Writer<'a>>,
    cluster: Option<String>,
    places: Vec<Place>,
    rows: Vec<JobFacts>,
    text_bytes: usize,
    tally: Tally,
}

impl Loader<'_> {
    /// What was read before an error stays in.
    pub fn load(
        &self,
        input: impl BufRead + Send,
        options: &sacct::Options,
    ) -> (Tally, Result<()>) {
        let mut load = Load {
            loader: self,
            writer: None,
            cluster: None,
            places: vec![],
            rows: vec![],
            text_bytes: 0,
            tally: Tally::default(),
        };
        let (sender, chunks) = mpsc::sync_channel(8);
        let read = thread::scope(|threads| {
            let parser = threads.spawn(move || parse(input, options, &sender));
            let taken =
                chunks.into_iter().flatten().try_for_each(|(place, entry)| load.take(place, entry));
            let parsed = parser.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            taken.and(parsed.map_err(|error| anyhow!("{error}")))
        });
        let flushed = load.flush().and_then(|()| {
            let Some(mut writer) = load.writer.take() else { return Ok(()) };
            if !self.dry_run {
                writer.tidy(self.source.now_ms, false)?;
            }
            writer.close()
        });
        (load.tally, read.and(flushed))
    }
}

/// On a thread of its own, since it takes about as long as storing does.
fn parse(
    input: impl BufRead,
    options: &sacct::Options,
    chunks: &SyncSender<Vec<(Place, Entry)>>,
) -> io::Result<()> {
    let send =
        |chunk| chunks.send(chunk).map_err(|_| io::Error::other("the rows are no longer wanted"));
    let (mut chunk, mut text_bytes) = (Vec::new(), 0);
    let read = sacct::read(input, options, &mut |place, entry| {
        text_bytes += if let Entry::Run(facts, _) = &entry { long_text_bytes(facts) } else { 0 };
        chunk.push((place, entry));
        if chunk.len() < BATCH_ROWS / 4 && text_bytes < BATCH_TEXT_BYTES {
            return Ok(());
        }
        text_bytes = 0;
        send(std::mem::take(&mut chunk))
    });
    send(chunk).and(read)
}

fn long_text_bytes(facts: &JobFacts) -> usize {
    [&facts.name, &facts.node_list].into_iter().flatten().map(String::len).sum()
}

impl Load<'_> {
    fn refuse(&mut self, place: Place, why: &str) {
        self.tally.bad += 1;
        (self.loader.complain)(format!("{place}: {why}"));
    }

    fn take(&mut self, place: Place, entry: Entry) -> Result<()> {
        match entry {
            Entry::Step => self.tally.steps += 1,
            Entry::NeverStarted => self.tally.never_started += 1,
            Entry::Continuation => self.tally.continuations += 1,
            Entry::Bad(why) => self.refuse(place, &why),
            Entry::Run(facts, left_out) => {
                left_out
                    .into_iter()
                    .for_each(|why| (self.loader.complain)(format!("{place}: {why}")));
                self.add(place, *facts)?;
            }
        }
        Ok(())
    }

    fn add(&mut self, place: Place, mut facts: JobFacts) -> Result<()> {
        if facts.cluster.is_empty() {
            if self.cluster.is_none() {
                // It may read the database, which must not be open here meanwhile.
                self.writer.take().map(Writer::close).transpose()?;
                self.cluster = Some((self.loader.default_cluster)()?);
            }
            facts.cluster = self.cluster.clone().unwrap_or_default();
        }
        if let Some(now_ms) = self.loader.observed_ms.filter(|_| facts.end_s.is_some()) {
            facts.observed_ms = now_ms;
        }
        self.text_bytes += long_text_bytes(&facts);
        self.places.push(place);
        self.rows.push(facts);
        if self.rows.len() >= BATCH_ROWS || self.text_bytes >= BATCH_TEXT_BYTES {
            self.flush()
        } else {
            Ok(())
        }
    }

    fn flush(&mut self) -> Result<()> {
        let (places, rows) = (std::mem::take(&mut self.places), std::mem::take(&mut self.rows));
        self.text_bytes = 0;
        if rows.is_empty() {
            return Ok(());
        }
        let Loader { source, observed_ms, dry_run, .. } = *self.loader;
        let writer = match &mut self.writer {
            Some(writer) => writer,
            none => none.insert(source.writer()?),
        };
        let outcome = writer.apply(&Change::Import {
            rows,
            wants_differences: observed_ms.is_some(),
            dry_run,
        })?;
        self.tally.added += outcome.added;
        self.tally.updated += outcome.count;
        self.tally.unchanged += outcome.unchanged;
        self.tally.without_gpus += outcome.without_gpus;
        self.tally.differences.extend(outcome.differences);
        for (position, why) in outcome.refused {
            places.get(position).into_iter().for_each(|&place| self.refuse(place, &why));
        }
        Ok(())
    }
}
