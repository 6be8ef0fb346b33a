//! Reads the pack of one day's runs, as `day_writer` lays it out. Each of its sheets is loaded only
//! when it is first needed.

use std::cell::OnceCell;
use std::ops::{ControlFlow, Range};
use std::rc::Rc;

use gpuacct_analysis::findings::{Ids, Margins};
use gpuacct_protocol::query::{Attribute, Cursor, Selection};
use gpuacct_record::Member;
use gpuacct_units::period::Window;
use gpuacct_units::usage::Usage;

use super::cards::CARD_COLUMNS;
use super::cell_sheets::{CellSource, KeyColumn, SHARE_COLUMNS, ShareColumn, read_cells_sheet};
use super::day_writer::{
    FACT_COLUMNS, FactColumn, KEY_COLUMNS, KeyExtra, MARGIN_COLUMNS, TIME_COLUMNS, TimeColumn,
    unzigzag,
};
use super::further::{self, FURTHER_COLUMNS};
use super::greatest::Greatest;
use crate::db::Db;
use crate::derived::cell_key::CellKey;
use crate::derived::cells::{CellSums, Merge};
use crate::derived::scan::{Identity, ScannedRow, ScannedRun, Scope, Visit};
use crate::error::Result;
use crate::rollup_kind::RollupKind;
use crate::sheet::{Column, Sheet};
use crate::tables::ledger::LedgerRow;
use crate::tables::rollups::{self, damaged};
use crate::tables::runs;

/// A column of places in a list of names. The list follows `list_start`, as one text and the names' lengths.
struct Names {
    places: Sheet,
    bytes: Rc<[u8]>,
    list_start: usize,
}

pub struct DayPack<'a> {
    db: &'a Db<'a>,
    day: Window,
    /// Whether its findings are to be those with [`Ids::UNSETTLED`] settled.
    has_all_findings: bool,
    keys: Sheet,
    sums: OnceCell<Sheet>,
    times: OnceCell<Sheet>,
    facts: OnceCell<Sheet>,
    further: OnceCell<Sheet>,
    margins: OnceCell<Sheet>,
    /// Each row's findings, and the shares.
    waste: OnceCell<(Sheet, Sheet)>,
    programs: OnceCell<Names>,
    job_names: OnceCell<Names>,
}

fn loaded<T>(cell: &OnceCell<T>, load: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => load().map(|value| cell.get_or_init(|| value)),
    }
}

impl<'a> DayPack<'a> {
    pub fn open(db: &'a Db<'a>, day: Window, has_all_findings: bool) -> Result<Self> {
        let bytes = rollups::packed(db, RollupKind::RunKeys, day)?.ok_or_else(damaged)?;
        let keys = Sheet::read(&bytes, &mut 0, KEY_COLUMNS).ok_or_else(damaged)?;
        let (sums, times, facts, further, margins, waste, programs, job_names) = Default::default();
        Ok(Self {
            db,
            day,
            has_all_findings,
            keys,
            sums,
            times,
            facts,
            further,
            margins,
            waste,
            programs,
            job_names,
        })
    }

    fn bytes(&self, kind: RollupKind) -> Result<Rc<[u8]>> {
        Ok(rollups::packed(self.db, kind, self.day)?.ok_or_else(damaged)?)
    }

    fn sheet<'s>(
        &self,
        cell: &'s OnceCell<Sheet>,
        kind: RollupKind,
        width: usize,
    ) -> Result<&'s Sheet> {
        loaded(cell, || read_cells_sheet(&self.bytes(kind)?, &mut 0, width, self.rows()))
    }

    fn waste(&self) -> Result<&(Sheet, Sheet)> {
        loaded(&self.waste, || {
            let (bytes, position) = (&self.bytes(RollupKind::RunWaste)?, &mut 0);
            let findings = read_cells_sheet(bytes, position, 2, self.rows())?;
            Ok((findings, Sheet::read(bytes, position, SHARE_COLUMNS).ok_or_else(damaged)?))
        })
    }

    /// Each row's stored findings.
    pub fn findings(&self) -> Result<Column<'_>> {
        Ok(self.waste()?.0.column(self.has_all_findings.into()))
    }

    /// Each row's [`Margins`]: the places, and the switches.
    pub fn margins(&self) -> Result<([Column<'_>; Margins::PLACES], Column<'_>)> {
        let sheet = self.sheet(&self.margins, RollupKind::RunMargins, MARGIN_COLUMNS)?;
        Ok((sheet.columns(), sheet.column(Margins::PLACES)))
    }

    /// Each row's program or job name, as a place from 1 in the list. Zero is unknown.
    pub fn names(&self, attribute: Attribute) -> Result<(Column<'_>, Vec<&str>)> {
        let (cell, kind) = match attribute {
            Attribute::Program => (&self.programs, RollupKind::RunPrograms),
            _ => (&self.job_names, RollupKind::RunNames),
        };
        let Names { places, bytes, list_start } = loaded(cell, || {
            let (bytes, mut list_start) = (self.bytes(kind)?, 0);
            let places = read_cells_sheet(&bytes, &mut list_start, 1, self.rows())?;
            Ok(Names { places, bytes, list_start })
        })?;
        let (mut text, lengths): (&str, Vec<usize>) =
            postcard::from_bytes(&bytes[*list_start..]).map_err(|_| damaged())?;
        let mut names = Vec::with_capacity(lengths.len());
        for length in lengths {
            let name;
            (name, text) = text.split_at_checked(length).ok_or_else(damaged)?;
            names.push(name);
        }
        Ok((places.column(0), names))
    }

    pub(super) fn cards(&self) -> Result<Sheet> {
        Ok(Sheet::read(&self.bytes(RollupKind::RunCards)?, &mut 0, CARD_COLUMNS)
            .ok_or_else(damaged)?)
    }

    fn facts(&self) -> Result<&Sheet> {
        self.sheet(&self.facts, RollupKind::RunFacts, FACT_COLUMNS)
    }

    /// Each row's suspended time, in seconds and plus one.
    pub fn suspensions(&self) -> Result<Column<'_>> {
        Ok(self.facts()?.column(FactColumn::SuspendedS as usize))
    }

    /// How many runs `rows` are of, and how many of those have no ledger.
    pub fn count_runs(&self, rows: &[u32]) -> (u64, u64) {
        let count = |column| {
            let (column, mut flags) = (self.extra(column), Vec::new());
            column.constant().map_or_else(
                || {
                    column.read(rows, &mut flags);
                    flags.iter().map(|flag| flag & 1).sum()
                },
                |flag| (flag & 1) * rows.len() as u64,
            )
        };
        (count(KeyExtra::IsRunsFirstRow), rows.len() as u64 - count(KeyExtra::IsCell))
    }

    pub fn greatest(&self) -> Greatest {
        let value =
            |at| self.keys.column(KeyExtra::Greatest as usize + at).constant().unwrap_or(u64::MAX);
        Greatest(std::array::from_fn(value))
    }

    fn extra(&self, column: KeyExtra) -> Column<'_> {
        self.keys.column(column as usize)
    }

    /// All of its runs and their ledgers lie in this, or at its end.
    pub fn extent(&self) -> Window {
        let [start_ms, end_ms] = [KeyExtra::FirstMs, KeyExtra::LastMs]
            .map(|column| self.extra(column).constant().unwrap_or(0) as i64);
        Window { start_ms, end_ms }
    }

    /// All the rows of each run that has one of `rows`.
    pub fn whole_runs(&self, rows: &[u32]) -> Vec<u32> {
        self.runs_of(rows).flatten().collect()
    }

    /// The same, run by run.
    pub fn runs_of(&self, rows: &[u32]) -> impl Iterator<Item = Range<u32>> {
        let (is_first, count) = (self.extra(KeyExtra::IsRunsFirstRow), self.rows());
        let mut end = 0;
        rows.iter().filter_map(move |&row| {
            let start = (row >= end).then(|| (end..=row).rfind(|&it| is_first.get(it) == 1))?;
            end = (row + 1..count).find(|&it| is_first.get(it) == 1).unwrap_or(count);
            Some(start.unwrap_or(row)..end)
        })
    }

    pub fn times(&self) -> Result<Times<'_>> {
        Ok(Times(self.sheet(&self.times, RollupKind::RunTimes, TIME_COLUMNS)?.columns()))
    }

    /// Keeps the runs that started in `starts`, and had not ended before `from_ms`.
    pub fn retain_by_time(&self, rows: &mut Vec<u32>, starts: Window, from_ms: i64) -> Result<()> {
        let is_whole_day = starts.start_ms <= self.day.start_ms && self.day.end_ms <= starts.end_ms;
        if self.extent().end_ms < from_ms {
            rows.clear();
        } else if !(rows.is_empty() || is_whole_day && from_ms <= self.day.start_ms) {
            let times = self.times()?;
            rows.retain(|&row| {
                let span = times.of_run(row);
                span.end_ms >= from_ms && (starts.start_ms..starts.end_ms).contains(&span.start_ms)
            });
        }
        Ok(())
    }

    /// Takes the runs that lie wholly in `window` out of `rows`, and returns their rows.
    pub fn take_inside(&self, rows: &mut Vec<u32>, window: Window) -> Result<Vec<u32>> {
        let is_inside = |it: Window| window.start_ms <= it.start_ms && it.end_ms < window.end_ms;
        if rows.is_empty() || is_inside(self.extent()) {
            return Ok(std::mem::take(rows));
        }
        let times = self.times()?;
        let mut inside = std::mem::take(rows);
        let reach_out = inside.iter().copied().filter(|&row| !is_inside(times.hull(row)));
        *rows = self.whole_runs(&Vec::from_iter(reach_out));
        let mut left = rows.iter().peekable();
        inside.retain(|row| left.next_if_eq(&row).is_none());
        Ok(inside)
    }

    /// Drops the rows that stand for a run without a ledger.
    pub fn retain_cells(&self, rows: &mut Vec<u32>) {
        self.extra(KeyExtra::IsCell).retain(rows, |is_cell| is_cell == 1);
    }

    /// Keeps the runs that a selection takes. They must lie wholly in its window.
    /// Those of which only a fresh judgement can tell go to `in_doubt`.
    pub fn retain_selected(
        &self,
        rows: &mut Vec<u32>,
        in_doubt: &mut Vec<u32>,
        selection: &Selection,
    ) -> Result<()> {
        let findings = self.findings()?;
        if selection.wants_any_of(Ids::UNSETTLED) && !self.has_all_findings {
            let is_certain = |ids: Ids| selection.wants_any_of(ids.settled());
            in_doubt.extend(rows.extract_if(.., |row| !is_certain(Ids(findings.get(*row) as u32))));
            in_doubt.sort_unstable();
        }
        findings.retain(rows, |ids| selection.wants_any_of(Ids(ids as u32)));
        if selection.below_percent.is_some() || selection.min_wasted_ms > 0 {
            let (usages, mut wasted_times) = (self.usages()?, self.wasted_times()?);
            let is_taken = |run: &Range<u32>| {
                let (ids, wasted_ms) =
                    (Ids(findings.get(run.start) as u32), wasted_times.of_run(run.start).sum());
                selection.takes(ids, wasted_ms, || usages.of_run(run.clone())?.efficiency_percent())
            };
            *rows = self.runs_of(rows).filter(is_taken).flatten().collect();
        }
        Ok(())
    }

    pub fn usages(&self) -> Result<Usages<'_>> {
        Ok(Usages { sums: self.sums()?.columns(), is_cell: self.extra(KeyExtra::IsCell) })
    }

    /// Visits each run of `rows`, which are whole runs, with its usage. It reads only the figures that
    /// are not zero in `example`, and leaves the others zero.
    pub fn visit_usages(
        &self,
        rows: &[u32],
        example: Usage,
        mut visit: impl FnMut(Range<u32>, Option<Usage>),
    ) -> Result<()> {
        let read = |column: Column| {
            let mut values = Vec::new();
            column.read(rows, &mut values);
            values
        };
        let sums = self.sums()?;
        let wanted = CellSums::positions_of(example);
        let columns =
            Vec::from_iter(wanted.map(|it| (it, CellSums::merge_of(it), read(sums.column(it)))));
        let [is_first, is_cell] =
            [KeyExtra::IsRunsFirstRow, KeyExtra::IsCell].map(|it| read(self.extra(it)));
        let (mut values, mut first) = ([0; CellSums::COUNT], 0);
        for end in (1..=rows.len()).filter(|&end| is_first.get(end).is_none_or(|&it| it == 1)) {
            for (position, merge, column) in &columns {
                let own = column[first..end].iter().copied();
                values[*position] = match merge {
                    Merge::Greatest => own.fold(0, u64::max),
                    _ => own.fold(0, u64::saturating_add),
                };
            }
            let usage = (is_cell[first] == 1).then(|| CellSums::usage_from(|at| values[at]));
            visit(rows[first]..rows[end - 1] + 1, usage);
            first = end;
        }
        Ok(())
    }

    pub fn wasted_times(&self) -> Result<WastedTimes<'_>> {
        let shares = &self.waste()?.1;
        let [rows, times_ms] =
            [ShareColumn::Row, ShareColumn::RunsTimeMs].map(|it| shares.column(it as usize));
        Ok(WastedTimes { rows, times_ms, unread: 0..shares.rows() })
    }

    /// Puts together each run that has one of `rows`, as the tables would give it, and visits it.
    pub fn visit_runs(
        &self,
        rows: &[u32],
        scope: Scope,
        visit: &mut impl Visit,
    ) -> Result<ControlFlow<()>> {
        if rows.is_empty() {
            return Ok(ControlFlow::Continue(()));
        }
        let names =
            |attribute, is_wanted: bool| is_wanted.then(|| self.names(attribute)).transpose();
        let waste = match scope.is_judged {
            true => Some((self.findings()?, self.wasted_times()?)),
            false => None,
        };
        let further = || self.sheet(&self.further, RollupKind::RunFurther, FURTHER_COLUMNS);
        let mut reader = RunReader {
            db: self.db,
            keys: self.keys.columns(),
            usages: self.usages()?,
            times: self.times()?,
            facts: self.facts()?.columns(),
            further: scope.with_row.then(further).transpose()?.map(Sheet::columns),
            margins: (scope.with_margins && scope.is_judged).then(|| self.margins()).transpose()?,
            waste,
            programs: names(Attribute::Program, scope.with_program)?,
            job_names: names(Attribute::JobName, scope.with_identity)?,
        };
        let mut run = ScannedRun::default();
        for rows in self.runs_of(rows) {
            reader.read(rows, &mut run)?;
            run.has_all_findings = self.has_all_findings;
            if visit(&mut run)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}

impl CellSource for DayPack<'_> {
    fn rows(&self) -> u32 {
        self.keys.rows()
    }

    /// It has neither [`Attribute::Wait`] nor [`Attribute::Tres`].
    fn key(&self, attribute: Attribute) -> Result<KeyColumn<'_>> {
        let plain = |column| KeyColumn { column, ..KeyColumn::default() };
        Ok(match attribute {
            Attribute::Program | Attribute::JobName => {
                let (column, names) = self.names(attribute)?;
                // A name is numbered only once it is met, since a filter may leave few rows.
                let numbers = vec![OnceCell::new(); names.len()];
                let translate = move |place: u64| {
                    let at = (place as usize).wrapping_sub(1);
                    let number = || self.db.own_names.borrow_mut().number(names[at]);
                    numbers.get(at).map_or(0, |known| *known.get_or_init(number))
                };
                KeyColumn { translation: Some(Box::new(translate)), ..plain(column) }
            }
            Attribute::Causes => {
                KeyColumn { ignored_bits: !Ids::waste().0, ..plain(self.findings()?) }
            }
            _ => plain(self.keys.column(CellKey::position(attribute))),
        })
    }

    fn sums(&self) -> Result<&Sheet> {
        self.sheet(&self.sums, RollupKind::RunSums, CellSums::COUNT)
    }

    fn shares(&self) -> Result<&Sheet> {
        Ok(&self.waste()?.1)
    }
}

pub struct Times<'a>([Column<'a>; TIME_COLUMNS]);

impl Times<'_> {
    fn difference_ms(&self, column: TimeColumn, row: u32) -> i64 {
        unzigzag(self.0[column as usize].get(row))
    }

    pub fn of_run(&self, row: u32) -> Window {
        let start_ms = self.0[TimeColumn::Start as usize].get(row) as i64;
        let end_ms = start_ms.wrapping_add(self.difference_ms(TimeColumn::Length, row));
        Window { start_ms, end_ms }
    }

    fn of_row(&self, row: u32, run: Window) -> Window {
        Window {
            start_ms: run.start_ms.wrapping_add(self.difference_ms(TimeColumn::RowStart, row)),
            end_ms: run.end_ms.wrapping_add(self.difference_ms(TimeColumn::RowEnd, row)),
        }
    }

    /// Of a row and its run.
    fn hull(&self, row: u32) -> Window {
        let run = self.of_run(row);
        run.hull(self.of_row(row, run))
    }
}

pub struct Usages<'a> {
    sums: [Column<'a>; CellSums::COUNT],
    is_cell: Column<'a>,
}

impl Usages<'_> {
    #[inline]
    fn of_row(&self, row: u32) -> Option<Usage> {
        (self.is_cell.get(row) == 1).then(|| CellSums::usage_from(|at| self.sums[at].get(row)))
    }

    /// The usage of a whole run. None if it has no ledger.
    pub fn of_run(&self, rows: Range<u32>) -> Option<Usage> {
        rows.filter_map(|row| self.of_row(row)).reduce(|a, b| [a, b].into_iter().sum())
    }

    pub fn wait_s(&self, mut rows: Range<u32>) -> Option<u64> {
        rows.find_map(|row| CellSums::wait_from(|at| self.sums[at].get(row)))
    }
}

/// Gives what each cause wasted in a run. The runs must be asked for in their order.
pub struct WastedTimes<'a> {
    rows: Column<'a>,
    times_ms: Column<'a>,
    unread: Range<u32>,
}

impl WastedTimes<'_> {
    pub fn of_run(&mut self, first_row: u32) -> impl Iterator<Item = u64> {
        let Self { rows, times_ms, unread } = self;
        let own = unread.clone().find(|&at| rows.get(at) >= first_row.into());
        unread.start = own.unwrap_or(unread.end);
        let own = unread.clone().take_while(move |&at| rows.get(at) == u64::from(first_row));
        own.map(|at| times_ms.get(at))
    }
}

struct RunReader<'a> {
    db: &'a Db<'a>,
    keys: [Column<'a>; CellKey::COUNT],
    usages: Usages<'a>,
    times: Times<'a>,
    facts: [Column<'a>; FACT_COLUMNS],
    further: Option<[Column<'a>; FURTHER_COLUMNS]>,
    margins: Option<([Column<'a>; Margins::PLACES], Column<'a>)>,
    waste: Option<(Column<'a>, WastedTimes<'a>)>,
    programs: Option<(Column<'a>, Vec<&'a str>)>,
    job_names: Option<(Column<'a>, Vec<&'a str>)>,
}

impl<'a> RunReader<'a> {
    /// `run`'s memory is used again.
    fn read(&mut self, rows: Range<u32>, run: &mut ScannedRun) -> Result<()> {
        use Attribute::*;
        let first = rows.start;
        let key = |attribute, row| self.keys[CellKey::position(attribute)].get(row);
        let label = |attribute, row| Some(key(attribute, row) as i64).filter(|&id| id != 0);
        let fact = |column: FactColumn| self.facts[column as usize].get(first);
        let optional = |column| fact(column).checked_sub(1);
        let member = |leader_id, index| {
            Some(Member { leader_id: optional(leader_id)? as u32, index: optional(index)? as u32 })
        };
        let name = |names: &Option<(Column, Vec<&'a str>)>| {
            let (places, list) = names.as_ref()?;
            list.get(places.get(first).checked_sub(1)? as usize).copied()
        };
        let span = self.times.of_run(first);
        *run = ScannedRun {
            at: Cursor { start_ms: span.start_ms, run: fact(FactColumn::Id) as i64 },
            end_ms: span.end_ms,
            cluster: key(Cluster, first) as i64,
            uid: (key(Uid, first) as u32).checked_sub(1),
            user: label(User, first),
            account: label(Account, first),
            partition: label(Partition, first),
            qos: label(Qos, first),
            wckey: label(Wckey, first),
            state: label(State, first),
            wait_s: self.usages.wait_s(rows.clone()),
            cpus: optional(FactColumn::Cpus).map(|cpus| cpus as u32),
            suspended_s: optional(FactColumn::SuspendedS),
            host_memory_bytes: optional(FactColumn::HostMemoryBytes),
            other_tres: optional(FactColumn::OtherTres).map(|id| id as i64),
            identity: Identity {
                job_id_raw: fact(FactColumn::JobId) as u32,
                array: member(FactColumn::ArrayId, FactColumn::ArrayIndex),
                het: member(FactColumn::HetId, FactColumn::HetIndex),
                name: name(&self.job_names).map(Into::into),
            },
            further: (self.further.as_ref())
                .and_then(|columns| further::from_numbers(|at| columns[at].get(first), span)),
            program: name(&self.programs).map_or(0, |it| self.db.own_names.borrow_mut().number(it)),
            findings: std::mem::take(&mut run.findings),
            rows: std::mem::take(&mut run.rows),
            ..ScannedRun::default()
        };
        if fact(FactColumn::WasResized) == 1 {
            run.billing.earlier = runs::by_id(self.db, run.at.run)?.job().earlier.clone();
        }
        run.rows.clear();
        run.rows.extend(rows.filter_map(|row| {
            let ledger = LedgerRow {
                usage: self.usages.of_row(row)?,
                span: self.times.of_row(row, span),
                node: label(Node, row),
                gpu_type: label(GpuType, row),
                is_mig: key(IsMig, row) == 1,
            };
            Some(ScannedRow { ledger, is_reported: key(IsReported, row) == 1, tres: 0 })
        }));
        if let Some((places, switches)) = &self.margins {
            let places = places.each_ref().map(|column| column.get(first) as u8);
            run.findings.margins = Margins { places, switches: Ids(switches.get(first) as u32) };
        }
        run.findings.wasted_ms.clear();
        if let Some((ids, wasted_times)) = &mut self.waste {
            run.findings.ids = Ids(ids.get(first) as u32);
            run.findings.wasted_ms.extend(wasted_times.of_run(first));
        }
        Ok(())
    }
}
