//! The sending side of a merge: turns a whole database into parts that each fit in a request.
//!
//! The books go first, so that the runs which follow are known to be billed already. What is derived
//! (the ledger, findings, rollups and the lines of statements) is not sent, but made again.

use std::collections::BTreeMap;
use std::mem;

use gpuacct_protocol::merge::{Merged, Part, Piece, Row, RunPart};
use gpuacct_record::Segment;
use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::db::Db;
use crate::derived::verify::{self, Soundness, if_readable};
use crate::error::{Error, Result};
use crate::store::Store;
use crate::tables::books::{self, MonthRow, StoredBooks};
use crate::tables::columns::to_json;
use crate::tables::run_search::{self, JobKey};
use crate::tables::{credits, imports, loose_rows, prunable, runs, segments, statements, stays};

/// A part is sent once it has this much JSON. That keeps the write lock short.
const PART_BYTES: usize = 512 << 10;
/// How many runs are read before the cache of names is emptied.
const PAGE_RUNS: usize = 2_000;

/// Applies a part to the database that takes the merge. Its errors pass through unchanged.
pub type Apply<'a, E> = &'a mut dyn FnMut(Part) -> Result<Merged, E>;

/// Why the sending stopped.
enum Stop<E> {
    Reading(Error),
    Applying(E),
}

impl<E> From<Error> for Stop<E> {
    fn from(error: Error) -> Self {
        Self::Reading(error)
    }
}

impl<E> From<rusqlite::Error> for Stop<E> {
    fn from(error: rusqlite::Error) -> Self {
        Self::Reading(error.into())
    }
}

impl Store {
    /// Sends all of this database, and adds up what came of it. `origin` names it for admins.
    /// Nothing may write to it meanwhile, so it should be a private copy.
    pub fn send_to<E: From<Error>>(&self, origin: &str, apply: Apply<E>) -> Result<Merged, E> {
        let mut sender = Sender { store: self, apply, total: Merged::default() };
        match sender.send_all(origin) {
            Ok(()) => Ok(sender.total),
            Err(Stop::Reading(error)) => Err(error.into()),
            Err(Stop::Applying(error)) => Err(error),
        }
    }

    pub fn count_runs(&self) -> Result<u64> {
        Ok(self.connection.query_row("SELECT count(*) FROM run", [], |row| row.get(0))?)
    }
}

/// Things that wait until there are enough of them for a part.
struct Waiting<T> {
    all: Vec<T>,
    bytes: usize,
}

impl<T: Serialize> Waiting<T> {
    fn new() -> Self {
        Self { all: vec![], bytes: 0 }
    }

    /// Adds one, and hands them all over if they are enough.
    fn add(&mut self, one: T) -> Result<Option<Vec<T>>> {
        self.bytes += to_json(&one)?.len();
        self.all.push(one);
        Ok((self.bytes >= PART_BYTES).then(|| mem::replace(self, Self::new()).all))
    }
}

struct Sender<'a, E> {
    store: &'a Store,
    apply: Apply<'a, E>,
    total: Merged,
}

impl<'a, E> Sender<'a, E> {
    fn send_all(&mut self, origin: &str) -> Result<(), Stop<E>> {
        self.send_books(origin)?;
        // At once, so that `notify` does not mail the closed months again meanwhile.
        self.send_rows()?;
        let records = imports::list(&self.snapshot()?)?;
        for some in records.chunks(100) {
            self.send(Part::Imports(some.into()))?;
        }
        self.send_runs()
    }

    fn snapshot(&self) -> rusqlite::Result<Db<'a>> {
        Db::for_reading(&self.store.connection)
    }

    fn send(&mut self, part: Part) -> Result<(), Stop<E>> {
        self.total.absorb((self.apply)(part).map_err(Stop::Applying)?);
        Ok(())
    }

    fn send_books(&mut self, origin: &str) -> Result<(), Stop<E>> {
        let db = self.snapshot()?;
        let text = to_json(&stored_books(&db, origin)?)?;
        let digest = books::hex(&Sha256::digest(&text));
        let mut rest = text.as_str();
        let mut last_row = 0;
        let mut waiting = Waiting::new();
        for position in 0.. {
            let piece = if !rest.is_empty() {
                let text;
                (text, rest) = rest.split_at(rest.floor_char_boundary(PART_BYTES));
                Piece { holds_items: false, position, text: text.into() }
            } else if let Some((row, text)) = books::next_items(&db, last_row)? {
                last_row = row;
                Piece { holds_items: true, position, text }
            } else {
                break;
            };
            if let Some(pieces) = waiting.add(piece)? {
                self.send(Part::Pieces { digest: digest.clone(), pieces })?;
            }
        }
        self.send(Part::Pieces { digest: digest.clone(), pieces: waiting.all })?;
        self.send(Part::Books { digest })
    }

    fn send_runs(&mut self) -> Result<(), Stop<E>> {
        let checksums = books::checksums(&self.snapshot()?)?;
        let import_numbers = self.total.imports.clone();
        let mut waiting = Waiting::new();
        let mut last_id = 0;
        loop {
            let db = self.snapshot()?;
            let sql = "SELECT id, job_id FROM run WHERE id > ? ORDER BY id LIMIT ?";
            let page: Vec<(i64, i64)> = db.all(sql, (last_id, PAGE_RUNS), |row| row.try_into())?;
            if page.is_empty() {
                return self.send(Part::Runs { checksums, runs: waiting.all });
            }
            for (id, job_id) in page {
                last_id = id;
                let Some(parts) = if_readable(run_parts(&db, id, &import_numbers))? else {
                    self.total.refuse(format!("the records of job {job_id} are damaged"));
                    continue;
                };
                for part in parts {
                    if let Some(runs) = waiting.add(part)? {
                        self.send(Part::Runs { checksums: checksums.clone(), runs })?;
                    }
                }
            }
        }
    }

    fn send_rows(&mut self) -> Result<(), Stop<E>> {
        // The mail about a statement that was left must not stand in for that about another.
        let months_left = Vec::from_iter(self.total.months_left.iter().map(ToString::to_string));
        let is_left = |key: &str| {
            key.starts_with("statement") && months_left.iter().any(|month| key.contains(month))
        };
        let mut waiting = Waiting::new();
        loose_rows::each(&self.snapshot()?, |row| match row {
            Row::Notice { key, .. } if is_left(&key) => Ok(()),
            _ => waiting.add(row)?.map_or(Ok(()), |rows| self.send(Part::Rows(rows))),
        })?;
        self.send(Part::Rows(waiting.all))
    }
}

fn stored_books(db: &Db, origin: &str) -> Result<StoredBooks> {
    let mut months = BTreeMap::new();
    for (month, terms) in statements::closed_months(db)?.0 {
        let mut row = MonthRow::read(db, month)?;
        row.is_damaged = verify::closed_month(db, month, &terms)? == Soundness::Damaged;
        months.insert(month, row);
    }
    let pruned_before = prunable::pruned_before(db)?;
    Ok(StoredBooks {
        origin: origin.into(),
        sender_pid: std::process::id(),
        months,
        credits: credits::all(db)?,
        pruned_before,
    })
}

/// A run, in as many parts as its segments need. `import_numbers` are those of [`Merged::imports`].
fn run_parts(db: &Db, id: i64, import_numbers: &BTreeMap<i64, i64>) -> Result<Vec<RunPart>> {
    let run = runs::by_id(db, id)?;
    // An import that the other side has undone stays undone.
    let mut facts = run.facts();
    let mut entries = imports::of_run(db, run.id)?;
    while let Some(undone) = entries.pop_if(|it| !import_numbers.contains_key(&it.import)) {
        if let Some(replaced) = undone.replaced {
            facts = replaced.into_iter().next().map(|before| before.facts);
        }
    }
    let renumbered = entries.into_iter().filter_map(|mut entry| {
        for replaced in entry.replaced.iter_mut().flatten() {
            replaced.added_by = replaced.added_by.and_then(|it| import_numbers.get(&it).copied());
        }
        Some((*import_numbers.get(&entry.import)?, entry.replaced))
    });

    let mut lots: Vec<Vec<Segment>> = Vec::new();
    let mut waiting = Waiting::new();
    for stay in stays::of_run(db, run.id)? {
        // Each segment has the stay's last status. The latest goes first, so that no other sets it.
        for segment in segments::with_timelines(db, &stay)?.into_iter().rev() {
            lots.extend(waiting.add(segment)?);
        }
    }
    let mut lots = lots.into_iter().chain([waiting.all]);

    let neighbours = run_search::near(db, JobKey::of(db, run.job())?, [run.span.start_ms])?;
    let others = neighbours.iter().filter(|other| other.id != run.id);
    let later = RunPart {
        cluster: run.cluster().into(),
        job_id: run.job_id(),
        span: run.span,
        is_continued: true,
        facts: None,
        segments: vec![],
        other_starts_s: others.map(|other| other.span.start_ms / 1000).collect(),
        imports: vec![],
    };
    let first = RunPart {
        is_continued: false,
        facts,
        segments: lots.next().unwrap_or_default(),
        imports: renumbered.collect(),
        ..later.clone()
    };
    Ok([first]
        .into_iter()
        .chain(lots.map(|segments| RunPart { segments, ..later.clone() }))
        .collect())
}
