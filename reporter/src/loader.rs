//! Feeds sacct's rows to the database in batches, for `import` and `reconcile`.

use std::io::{self, BufRead};

use anyhow::{Result, anyhow};
use gpuacct_analysis::sacct::{self, Entry, Place};
use gpuacct_analysis::text::count;
use gpuacct_record::JobFacts;
use gpuacct_store::change::{Change, Difference};

use crate::source::{Source, Writer};

/// Small enough for the collector's limit on a request, and for ingest to go on in between.
const BATCH_ROWS: usize = 2_000;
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
    pub fn load(&self, input: impl BufRead, options: &sacct::Options) -> (Tally, Result<()>) {
        let mut load = Load {
            loader: self,
            writer: None,
            cluster: None,
            places: vec![],
            rows: vec![],
            text_bytes: 0,
            tally: Tally::default(),
        };
        let read = sacct::read(input, options, &mut |place, entry| {
            load.take(place, entry).map_err(|error| io::Error::other(format!("{error:#}")))
        });
        let flushed = load.flush().and_then(|()| {
            let Some(mut writer) = load.writer.take() else { return Ok(()) };
            if !self.dry_run {
                writer.tidy(self.source.now_ms, false)?;
            }
            writer.close()
        });
        (load.tally, read.map_err(|error| anyhow!("{error}")).and(flushed))
    }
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
        self.text_bytes +=
            [&facts.name, &facts.node_list].into_iter().flatten().map(String::len).sum::<usize>();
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
