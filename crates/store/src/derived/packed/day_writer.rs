//! Packs the finished runs that started on one day. `day_pack` reads the result.
//!
//! A row is one ledger row of a run, with what it adds to a cell over all time. What holds for the
//! whole run is repeated in each of its rows. A run without a ledger has one row, which is no cell.

use gpuacct_analysis::findings::{Ids, Margins};
use gpuacct_protocol::query::Attribute;
use gpuacct_record::Member;
use gpuacct_units::period::Window;

use super::cards::{CARD_COLUMNS, push_cards};
use super::cell_sheets::{SHARE_COLUMNS, push_share, write_all};
use super::further::{self, FURTHER_COLUMNS};
use super::greatest::Greatest;
use crate::db::{Db, Numbering};
use crate::derived::cell_key::{CellKey, Mask};
use crate::derived::cells::{CellSums, contribute};
use crate::derived::findings;
use crate::derived::offers::Offers;
use crate::derived::scan::ScannedRun;
use crate::error::Result;
use crate::rollup_kind::RollupKind;
use crate::sheet::SheetWriter;
use crate::tables::rollups;

/// The columns that follow a cell's key in [`RollupKind::RunKeys`].
#[derive(Clone, Copy)]
pub enum KeyExtra {
    IsRunsFirstRow = CellKey::COUNT as isize,
    IsCell,
    /// These two are the same in every row. All of the runs and their ledgers lie between them.
    FirstMs,
    LastMs,
    /// The first of the columns of [`Greatest`], which are also the same in every row.
    Greatest,
}

pub const KEY_COLUMNS: usize = KeyExtra::Greatest as usize + Greatest::COUNT;

/// The columns of [`RollupKind::RunTimes`]. They are in milliseconds. The length is a difference, as
/// [`zigzag`] gives it, and so are a row's start and end, from its run's.
#[derive(Clone, Copy)]
pub enum TimeColumn {
    Start,
    Length,
    RowStart,
    RowEnd,
}

pub const TIME_COLUMNS: usize = TimeColumn::RowEnd as usize + 1;

/// The columns of [`RollupKind::RunFacts`]. From `Cpus` on they are as [`plus_one`] gives them.
#[derive(Clone, Copy)]
pub enum FactColumn {
    Id,
    JobId,
    WasResized,
    Cpus,
    SuspendedS,
    HostMemoryBytes,
    OtherTres,
    ArrayId,
    ArrayIndex,
    HetId,
    HetIndex,
}

pub const FACT_COLUMNS: usize = FactColumn::HetIndex as usize + 1;

/// The columns of [`RollupKind::RunMargins`] are the places, and then the switches.
pub const MARGIN_COLUMNS: usize = Margins::PLACES + 1;

/// Zero stands for none.
pub fn plus_one(value: Option<impl Into<u64>>) -> u64 {
    value.map_or(0, |value| value.into().saturating_add(1))
}

/// Numbers near zero stay small, whatever their sign.
pub fn zigzag(value: i64) -> u64 {
    (value << 1 ^ value >> 63) as u64
}

pub fn unzigzag(value: u64) -> i64 {
    (value >> 1) as i64 ^ -((value & 1) as i64)
}

/// A column of names, each as its place from 1 in a list that is stored with it.
struct NamesWriter {
    places: SheetWriter,
    /// Of the numbers that [`Db::own_names`] gave them.
    list: Numbering<u32>,
}

impl NamesWriter {
    fn new() -> Self {
        Self { places: SheetWriter::new(1), list: Numbering::default() }
    }

    fn push(&mut self, number: u32) {
        self.places.push([if number == 0 { 0 } else { self.list.number(&number).into() }]);
    }

    fn finish(self, db: &Db) -> Result<Vec<u8>> {
        let all = db.own_names.borrow();
        let names: Vec<_> = self.list.values().iter().filter_map(|&it| all.get(it)).collect();
        let bytes = write_all([self.places], Vec::new())?;
        let lengths = Vec::from_iter(names.iter().map(|name| name.len()));
        let text = String::from_iter(names.into_iter().map(String::as_str));
        Ok(postcard::to_extend(&(text, lengths), bytes).map_err(rollups::unpackable)?)
    }
}

pub struct DayWriter {
    /// The attributes that a row's key has. The others have sheets of their own, or are worked out.
    mask: Mask,
    extent: Option<Window>,
    greatest: Greatest,
    keys: SheetWriter,
    sums: SheetWriter,
    times: SheetWriter,
    facts: SheetWriter,
    further: SheetWriter,
    /// Those that are stored, and the same with [`Ids::UNSETTLED`] settled by `offers`.
    findings: SheetWriter,
    offers: Offers,
    margins: SheetWriter,
    shares: SheetWriter,
    cards: SheetWriter,
    programs: NamesWriter,
    job_names: NamesWriter,
}

impl DayWriter {
    pub fn new(offers: Offers) -> Self {
        use Attribute::*;
        let own = [Cluster, Uid, User, Account, Partition, Qos, Wckey, State];
        Self {
            mask: Mask::of(own.into_iter().chain([GpuType, IsMig, Node, IsReported])),
            extent: None,
            greatest: Greatest::default(),
            keys: SheetWriter::new(KEY_COLUMNS),
            sums: SheetWriter::new(CellSums::COUNT),
            times: SheetWriter::new(TIME_COLUMNS),
            facts: SheetWriter::new(FACT_COLUMNS),
            further: SheetWriter::new(FURTHER_COLUMNS),
            findings: SheetWriter::new(2),
            offers,
            margins: SheetWriter::new(MARGIN_COLUMNS),
            shares: SheetWriter::new(SHARE_COLUMNS),
            cards: SheetWriter::new(CARD_COLUMNS),
            programs: NamesWriter::new(),
            job_names: NamesWriter::new(),
        }
    }

    /// Takes the runs in their order, each with its row, names and stored findings.
    pub fn add(&mut self, db: &Db, run: &ScannedRun) -> Result<()> {
        let life = run.life();
        self.extent = Some(self.extent.map_or(life, |extent| extent.hull(life)));
        self.greatest.add(run);
        let first_row = self.keys.rows();
        let mut spans = run.ledger().map(|row| row.span);
        // Every row touches this, so each gives one cell.
        let whenever = Window { start_ms: life.start_ms, end_ms: life.end_ms + 1 };
        contribute(run, whenever, true, |key, sums| {
            self.add_row(run, first_row, spans.next(), key, &sums)
        });
        if run.rows.is_empty() {
            let mut sums = CellSums::default();
            (sums.wait_s, sums.waits) = (run.wait_s.unwrap_or(0), run.wait_s.is_some().into());
            self.add_row(run, first_row, None, CellKey::of_run(run), &sums);
        }
        let stored = run.findings.ids;
        let settled = match stored.meets(Ids::UNSETTLED) {
            true => {
                let offers = self.offers.in_cluster(run.cluster);
                findings::judge_in_full(db, run.at.run, offers, findings::stored_rules(db)?)?
            }
            false => stored,
        };
        for _ in first_row..self.keys.rows() {
            self.findings.push([stored.0.into(), settled.0.into()]);
            let Margins { places, switches } = &run.findings.margins;
            self.margins.push(places.iter().map(|&it| it.into()).chain([switches.0.into()]));
        }
        if run.rows.iter().any(|row| row.is_reported) {
            push_cards(db, run.at.run, first_row, &mut self.cards)?;
        }
        Ok(())
    }

    fn add_row(
        &mut self,
        run: &ScannedRun,
        first_row: usize,
        span: Option<Window>,
        key: CellKey,
        sums: &CellSums,
    ) {
        let row = self.keys.rows();
        let extras = [(row == first_row).into(), span.is_some().into()];
        self.keys.push(key.keep(self.mask).values().map(u64::from).into_iter().chain(extras));
        self.sums.push(sums.values());

        let (whole, span) = (run.span(), span.unwrap_or(run.span()));
        self.times.push([
            whole.start_ms as u64,
            zigzag(whole.end_ms - whole.start_ms),
            zigzag(span.start_ms - whole.start_ms),
            zigzag(span.end_ms - whole.end_ms),
        ]);
        let member = |member: Option<Member>| {
            [member.map(|it| it.leader_id), member.map(|it| it.index)].map(plus_one)
        };
        let facts = [
            run.at.run as u64,
            run.identity.job_id_raw.into(),
            (!run.billing.earlier.is_empty()).into(),
            plus_one(run.cpus),
            plus_one(run.suspended_s),
            plus_one(run.host_memory_bytes),
            plus_one(run.other_tres.map(|id| id as u64)),
        ];
        let members = [run.identity.array, run.identity.het].into_iter().flat_map(member);
        self.facts.push(facts.into_iter().chain(members));
        self.further.push(further::to_numbers(run.further.as_ref(), whole));

        for (position, &runs_time_ms) in run.findings.wasted_ms.iter().enumerate() {
            let share = sums.waste.get(position).copied().unwrap_or_default();
            push_share(&mut self.shares, row, &share, runs_time_ms);
        }
        self.programs.push(run.program);
        self.job_names.push(run.job_name);
    }

    pub fn finish(mut self, db: &Db) -> Result<Vec<(RollupKind, Vec<u8>)>> {
        let Window { start_ms, end_ms } = self.extent.unwrap_or(Window { start_ms: 0, end_ms: 0 });
        let constants = [start_ms as u64, end_ms as u64].into_iter().chain(self.greatest.0);
        for (column, value) in (KeyExtra::FirstMs as usize..).zip(constants) {
            self.keys.fill(column, value);
        }
        let bytes = |sheet| write_all([sheet], Vec::new());
        Ok(vec![
            (RollupKind::RunKeys, bytes(self.keys)?),
            (RollupKind::RunSums, bytes(self.sums)?),
            (RollupKind::RunTimes, bytes(self.times)?),
            (RollupKind::RunFacts, bytes(self.facts)?),
            (RollupKind::RunFurther, bytes(self.further)?),
            (RollupKind::RunMargins, bytes(self.margins)?),
            (RollupKind::RunCards, bytes(self.cards)?),
            (RollupKind::RunPrograms, self.programs.finish(db)?),
            (RollupKind::RunNames, self.job_names.finish(db)?),
            (RollupKind::RunWaste, write_all([self.findings, self.shares], Vec::new())?),
        ])
    }
}
