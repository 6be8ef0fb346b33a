//! A run as a scan gives it: its ledger, and what sums need to know about it.

use gpuacct_analysis::findings::StoredFindings;
use gpuacct_billing::mapping::JobNames;
use gpuacct_billing::tres::{self, BillingTres};
use gpuacct_protocol::query::{Cursor, Selection};
use gpuacct_record::{Member, Tres};
use gpuacct_slurm::job_id::JobId;
use gpuacct_units::order::arrange;
use gpuacct_units::period::Window;
use gpuacct_units::usage::Usage;

use crate::db::Db;
use crate::derived::context::Context;
use crate::derived::projects::ProjectTest;
use crate::error::Result;
use crate::tables::columns::Columns;
use crate::tables::labels::LabelId;
use crate::tables::ledger::LedgerRow;
use crate::tables::runs::{self, FurtherColumns, RunColumns, RunRow};

/// A ledger row of a scanned run.
#[derive(Clone)]
pub struct ScannedRow {
    pub ledger: LedgerRow,
    /// Whether a node reported it.
    pub is_reported: bool,
    /// The number of its allocation. It is zero unless the site has a price for any TRES but `billing`.
    pub tres: u32,
}

impl tres::Row for ScannedRow {
    fn span(&self) -> Window {
        self.ledger.span
    }

    fn usage(&self) -> &Usage {
        &self.ledger.usage
    }

    fn usage_mut(&mut self) -> &mut Usage {
        &mut self.ledger.usage
    }
}

/// What names a run on a statement.
#[derive(Clone, Default)]
pub struct Identity {
    pub job_id_raw: u32,
    pub array: Option<Member>,
    pub het: Option<Member>,
    pub name: Option<String>,
}

impl Identity {
    pub(super) const COLUMNS: &[&str] =
        &["job_id", "array_job_id", "array_task_id", "het_job_id", "het_offset", "name"];

    pub(super) fn read(row: &mut Columns) -> rusqlite::Result<Self> {
        let job_id_raw = row.take()?;
        let mut member = || -> rusqlite::Result<_> {
            let (leader_id, index): (Option<u32>, Option<u32>) = (row.take()?, row.take()?);
            Ok(leader_id.zip(index).map(|(leader_id, index)| Member { leader_id, index }))
        };
        Ok(Self { job_id_raw, array: member()?, het: member()?, name: row.take()? })
    }

    pub fn id(&self) -> JobId {
        JobId::new(self.job_id_raw, self.array, self.het)
    }
}

/// A run, with what sums need to know about it.
#[derive(Clone, Default)]
pub struct ScannedRun {
    pub at: Cursor,
    pub end_ms: i64,
    pub cluster: LabelId,
    pub uid: Option<u32>,
    pub user: Option<LabelId>,
    pub account: Option<LabelId>,
    pub partition: Option<LabelId>,
    pub qos: Option<LabelId>,
    pub wckey: Option<LabelId>,
    pub state: Option<LabelId>,
    pub wait_s: Option<u64>,
    pub suspended_s: Option<u64>,
    pub is_open: bool,
    /// Its rows have their parts of this already.
    pub billing: BillingTres,
    pub cpus: Option<u32>,
    pub host_memory_bytes: Option<u64>,
    pub other_tres: Option<LabelId>,
    pub findings: StoredFindings,
    /// Whether `findings` says for certain which of `Ids::UNSETTLED` it has.
    pub has_all_findings: bool,
    pub identity: Identity,
    /// Only a scope `with_row` fills it in, and need not.
    pub further: Option<FurtherColumns>,
    /// Numbers of [`Db::own_names`]. Each is zero if it is unknown, or not in the scope.
    pub program: u32,
    pub job_name: u32,
    /// All of its rows, not clipped to the window.
    pub rows: Vec<ScannedRow>,
    /// Its ledger before the parts that other projects pay for were taken out of `rows`, if any were.
    pub uncut_ledger: Option<Vec<LedgerRow>>,
}

impl ScannedRun {
    pub fn span(&self) -> Window {
        Window { start_ms: self.at.start_ms, end_ms: self.end_ms }
    }

    /// Its row in the table of runs. That is read only if the scan has not brought all of it.
    pub fn row(&self, db: &Db) -> Result<RunRow> {
        let is_plain = !self.is_open && self.billing.earlier.is_empty();
        let Some(further) = self.further.clone().filter(|_| is_plain) else {
            return Ok(runs::by_id(db, self.at.run)?);
        };
        let Identity { job_id_raw, array, het, name } = self.identity.clone();
        let columns = RunColumns {
            id: Some(self.at.run),
            start_ms: self.at.start_ms,
            end_ms: self.end_ms,
            job_id: job_id_raw,
            cluster: self.cluster,
            suspended_s: self.suspended_s,
            array_job_id: array.map(|task| task.leader_id),
            array_task_id: array.map(|task| task.index),
            het_job_id: het.map(|component| component.leader_id),
            het_offset: het.map(|component| component.index),
            uid: self.uid,
            user: self.user,
            account: self.account,
            partition: self.partition,
            qos: self.qos,
            wckey: self.wckey,
            state: self.state,
            cpus: self.cpus,
            host_memory_bytes: self.host_memory_bytes,
            name,
            is_open: false,
            earlier: None,
            other_tres: self.other_tres,
        };
        Ok(RunRow::of(db, columns, further)?)
    }

    /// Its span, and those of its rows.
    pub fn life(&self) -> Window {
        self.ledger().map(|row| row.span).fold(self.span(), Window::hull)
    }

    /// Whether a scan of `window` has it. The epilog can carry a last measurement over the window's start.
    pub fn is_seen_in(&self, window: Window) -> bool {
        self.end_ms >= window.start_ms
            && self.at.start_ms < window.end_ms
            && (self.span().touches(window) || self.ledger().any(|row| row.span.touches(window)))
    }

    pub fn ledger(&self) -> impl Iterator<Item = &LedgerRow> + Clone {
        self.rows.iter().map(|row| &row.ledger)
    }

    /// All of its ledger, whoever pays. Its waste is spread over this.
    pub fn whole_ledger(&self) -> impl Iterator<Item = &LedgerRow> + Clone {
        let own = self.ledger().filter(|_| self.uncut_ledger.is_none());
        self.uncut_ledger.iter().flatten().chain(own)
    }

    /// Replaces each row by the parts of it that `parts_of` gives for its span.
    fn cut_rows(&mut self, parts_of: impl Fn(Window) -> Vec<Window>) {
        for row in std::mem::take(&mut self.rows) {
            let LedgerRow { span, usage, .. } = row.ledger;
            for part in parts_of(span) {
                let usage = usage.clip(span, part).unwrap_or(usage);
                self.rows.push(ScannedRow {
                    ledger: LedgerRow { span: part, usage, ..row.ledger },
                    ..row
                });
            }
        }
    }

    /// Puts the rows that nodes reported in the order of their names. The rounding of a share depends
    /// on the order, and that of the labels' ids depends on which other jobs were stored first.
    pub(super) fn order_rows(&mut self, db: &Db) -> Result<()> {
        let reporter = |row: &ScannedRow| row.ledger.node.filter(|_| row.is_reported);
        if self.rows.windows(2).any(|pair| reporter(&pair[0]) != reporter(&pair[1])) {
            let names = self.rows.iter().map(|row| db.maybe_text(reporter(row)));
            let names: Vec<_> = names.collect::<Result<_, _>>()?;
            let mut order = Vec::from_iter(0..names.len());
            order.sort_by_key(|&position| &names[position]);
            arrange(&mut self.rows, order);
        }
        Ok(())
    }

    /// Cuts the rows so that each lies within one allocation, and shares the billing units among them.
    pub(super) fn share_allocations(&mut self) {
        for time_ms in Vec::from_iter(self.billing.earlier.iter().map(|held| held.until_s * 1000)) {
            self.cut_rows(|span| match span.start_ms < time_ms && time_ms < span.end_ms {
                true => {
                    vec![Window { end_ms: time_ms, ..span }, Window { start_ms: time_ms, ..span }]
                }
                false => vec![span],
            });
        }
        self.billing.share(&mut self.rows);
    }

    /// What [`JobNames::of`] takes.
    pub fn payer_names(&self, db: &Db) -> Result<[Option<String>; 4]> {
        let [account, user, wckey, cluster] =
            [self.account, self.user, self.wckey, Some(self.cluster)].map(|id| db.maybe_text(id));
        Ok([account?, user?, wckey?, cluster?])
    }

    /// Drops the days that other projects pay for. Returns whether any of the run is left in `window`.
    pub(super) fn keep_what_is_paid(
        &mut self,
        context: &Context,
        projects: &ProjectTest,
        window: Window,
    ) -> Result<bool> {
        let names = self.payer_names(context.db)?;
        let (life, all) = (self.span(), self.life());
        let paid = projects.paid_parts(context, JobNames::of(&names), all)?;
        let parts_of = |span: Window| {
            Vec::from_iter(
                paid.iter()
                    .filter(|&&part| part == all || span.touches(part))
                    .map(|&part| span.clamp(part)),
            )
        };
        self.uncut_ledger = Some(self.ledger().cloned().collect());
        self.cut_rows(parts_of);
        let mut spans = parts_of(life).into_iter().chain(self.ledger().map(|row| row.span));
        Ok(spans.any(|span| span.touches(window)))
    }

    pub(super) fn number_allocations(&mut self, db: &Db) -> Result<()> {
        let other_tres = db.maybe_text(self.other_tres)?;
        let mut allocations = db.allocations.borrow_mut();
        let last = allocations.number(&Tres {
            cpus: self.cpus,
            host_memory_bytes: self.host_memory_bytes,
            other_tres,
        });
        for row in &mut self.rows {
            let start_ms = row.ledger.span.start_ms;
            let earlier = self.billing.earlier.iter().find(|held| start_ms < held.until_s * 1000);
            row.tres = earlier
                .map_or(last, |held| allocations.number(&held.tres.clone().unwrap_or_default()));
        }
        Ok(())
    }

    /// Whether it wasted time in the way that `selection` asks for.
    pub fn is_in(&self, selection: &Selection, window: Window) -> bool {
        let efficiency = || self.usage_in(window)?.efficiency_percent();
        selection.takes(self.findings.ids, self.findings.wasted_ms.iter().sum(), efficiency)
    }

    pub fn usage_in(&self, window: Window) -> Option<Usage> {
        let parts = self.ledger().filter_map(|row| row.usage.clip(row.span, window));
        (!self.rows.is_empty()).then(|| parts.sum())
    }
}
