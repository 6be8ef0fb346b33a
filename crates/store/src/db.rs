//! One transaction, which all reading and writing goes through.

use std::cell::{Cell, OnceCell, RefCell};
use std::ffi::CStr;
use std::hash::Hash;
use std::path::Path;

use foldhash::{HashMap, HashSet};
use gpuacct_analysis::findings::Rules;
use gpuacct_record::{Device, GpuCount, Tres};
use gpuacct_units::known::Kind;
use gpuacct_units::millis::WallMs;
use gpuacct_units::period::Window;
use rusqlite::blob::Blob;
use rusqlite::{
    CachedStatement, Connection, MAIN_DB, OptionalExtension, Params, Result, Row, Transaction,
    TransactionBehavior, named_params,
};

use crate::connect::uses_log;
use crate::rollup_kind::Basis;

/// A cache with more names than this is emptied between transactions.
const MAX_CACHED_NAMES: usize = 50_000;
/// No rollup fits between two changes that are this close.
const SHORTER_THAN_ANY_ROLLUP_MS: i64 = 3_600_000;

/// The labels and devices that have been looked up so far.
#[derive(Debug, Default)]
pub struct NameCache {
    pub label_ids: RefCell<HashMap<String, i64>>,
    pub labels: RefCell<HashMap<i64, String>>,
    pub gpus: RefCell<HashMap<i64, Vec<GpuCount>>>,
    pub device_ids: RefCell<HashMap<Device, i64>>,
    pub devices: RefCell<HashMap<i64, Device>>,
}

impl NameCache {
    /// The same, or an empty one if it is too large to keep between transactions.
    pub fn unless_large(mut self) -> Self {
        let count = self.label_ids.get_mut().len()
            + self.labels.get_mut().len()
            + self.device_ids.get_mut().len();
        if count <= MAX_CACHED_NAMES { self } else { Self::default() }
    }
}

/// Numbers the values that scans meet, from 1, so that cells can keep them apart.
#[derive(Default)]
pub struct Numbering<T> {
    numbers: HashMap<T, u32>,
    all: Vec<T>,
}

impl<T: Clone + Eq + Hash> Numbering<T> {
    pub fn number<Key: Eq + Hash + ToOwned<Owned = T> + ?Sized>(&mut self, key: &Key) -> u32
    where
        T: std::borrow::Borrow<Key>,
    {
        self.numbers.get(key).copied().unwrap_or_else(|| {
            self.all.push(key.to_owned());
            self.numbers.insert(key.to_owned(), self.all.len() as u32);
            self.all.len() as u32
        })
    }

    /// In the order of their numbers.
    pub fn values(&self) -> &[T] {
        &self.all
    }

    pub fn get(&self, number: u32) -> Option<&T> {
        self.all.get(number.checked_sub(1)? as usize)
    }
}

/// A stretch of time in which something has changed that rollups are made from.
struct StaleSpan {
    basis: Basis,
    span: Window,
}

/// A transaction. It is rolled back unless [`Self::commit`] is called, which also deletes the
/// rollups that it has made stale.
pub struct Db<'a> {
    transaction: Transaction<'a>,
    /// How many rows its connection had changed when it began.
    changes_before: u64,
    stale: RefCell<Vec<StaleSpan>>,
    pub names: NameCache,
    pub allocations: RefCell<Numbering<Tres>>,
    /// The names of jobs and programs. They have no labels, since they must go when a job is pruned.
    pub own_names: RefCell<Numbering<String>>,
    /// The labels that it has put among the known names.
    pub noted_names: RefCell<HashSet<(Kind, i64)>>,
    /// Where `names` goes back to after a commit. The ids that a transaction handed out are void
    /// if it is rolled back, so that leaves the cache there empty.
    lasting_names: Option<&'a mut NameCache>,
    /// The rules by which stored runs are judged, once they have been read.
    pub rules: OnceCell<Rules>,
    /// When the last month that is closed, or is being closed, ended, once that has been read.
    pub closed_until: OnceCell<WallMs>,
    /// Set while a merge adds a run that the closed months have billed, so that it is no correction.
    pub is_billed_already: Cell<bool>,
}

impl<'a> Db<'a> {
    /// Begins a snapshot.
    pub fn for_reading(connection: &'a Connection) -> Result<Self> {
        Ok(Self::new(connection.unchecked_transaction()?, None))
    }

    /// Begins a transaction that holds the write lock from the start.
    pub fn for_writing(connection: &'a mut Connection, names: &'a mut NameCache) -> Result<Self> {
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        Ok(Self::new(transaction, Some(names)))
    }

    fn new(transaction: Transaction<'a>, mut lasting_names: Option<&'a mut NameCache>) -> Self {
        Self {
            changes_before: transaction.total_changes(),
            transaction,
            stale: RefCell::default(),
            allocations: RefCell::default(),
            own_names: RefCell::default(),
            noted_names: RefCell::default(),
            names: lasting_names.as_deref_mut().map(std::mem::take).unwrap_or_default(),
            lasting_names,
            rules: OnceCell::new(),
            closed_until: OnceCell::new(),
            is_billed_already: Cell::new(false),
        }
    }

    /// The file, if another connection to it would see all that this one has written.
    pub fn file_for_others(&self) -> Option<&Path> {
        let has_written = self.transaction.total_changes() != self.changes_before;
        let is_shared = !has_written && uses_log(&self.transaction).unwrap_or(false);
        self.transaction.path().filter(|_| is_shared).map(Path::new)
    }

    /// Notes that the rollups of `basis` which touch `span` must go before the commit.
    pub fn mark_stale(&self, basis: Basis, span: Window) {
        self.stale.borrow_mut().push(StaleSpan { basis, span });
    }

    pub fn commit(self) -> Result<()> {
        self.delete_stale_rollups()?;
        self.transaction.commit()?;
        if let Some(lasting) = self.lasting_names {
            *lasting = self.names.unless_large();
        }
        Ok(())
    }

    fn delete_stale_rollups(&self) -> Result<()> {
        let mut stale = self.stale.take();
        stale.sort_unstable_by_key(|stale| (stale.basis, stale.span.start_ms));
        stale.dedup_by(|next, kept| {
            let joins = next.basis == kept.basis
                && next.span.start_ms <= kept.span.end_ms + SHORTER_THAN_ANY_ROLLUP_MS;
            if joins {
                kept.span = kept.span.hull(next.span);
            }
            joins
        });
        for StaleSpan { basis, span } in stale {
            let kinds = Vec::from_iter(basis.kinds().iter().map(|&kind| (kind as u8).to_string()));
            self.run(
                &format!(
                    "DELETE FROM rollup WHERE sheet IN ({}) AND end_ms > :from AND start_ms <= :to",
                    kinds.join(", ")
                ),
                named_params! { ":from": span.start_ms, ":to": span.end_ms },
            )?;
        }
        Ok(())
    }

    pub fn prepare(&self, sql: &str) -> Result<CachedStatement<'_>> {
        self.transaction.prepare_cached(sql)
    }

    /// Opens one value for reading.
    pub fn blob(&self, table: &CStr, column: &CStr, row: i64) -> Result<Blob<'_>> {
        self.transaction.blob_open(MAIN_DB, table, column, row, true)
    }

    /// Runs a statement, and returns how many rows it changed.
    pub fn run(&self, sql: &str, params: impl Params) -> Result<usize> {
        self.prepare(sql)?.execute(params)
    }

    /// Runs several statements.
    pub fn run_script(&self, sql: &str) -> Result<()> {
        self.transaction.execute_batch(sql)
    }

    /// The id of the row that was last inserted.
    pub fn last_row_id(&self) -> i64 {
        self.transaction.last_insert_rowid()
    }

    /// Reads the first row of a query, which must have one.
    pub fn one<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row) -> Result<T>,
    ) -> Result<T> {
        self.prepare(sql)?.query_row(params, read)
    }

    /// Reads the first row of a query, if it has one.
    pub fn first<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row) -> Result<T>,
    ) -> Result<Option<T>> {
        self.one(sql, params, read).optional()
    }

    /// Reads every row of a query.
    pub fn all<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.prepare(sql)?.query_map(params, read)?.collect()
    }
}
