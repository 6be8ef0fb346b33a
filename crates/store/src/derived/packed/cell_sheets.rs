//! Cells as three sheets: their keys, their sums, and their shares of waste.

use std::rc::Rc;

use gpuacct_protocol::query::Attribute;
use gpuacct_units::millis::GpuMs;

use crate::db::Db;
use crate::derived::cell_key::CellKey;
use crate::derived::cells::CellSums;
use crate::derived::spread::WasteShare;
use crate::error::Result;
use crate::sheet::{Column, Sheet, SheetWriter};
use crate::tables::rollups::{self, damaged};

/// The columns of a sheet of shares. It has a row for each cause of each cell, in their order.
#[derive(Clone, Copy)]
pub enum ShareColumn {
    /// The cell's row.
    Row,
    TimeMs,
    EnergyMj,
    BillingMs,
    HeldMs,
    /// In a day's pack, what the cause wasted in the whole run.
    RunsTimeMs,
}

pub const SHARE_COLUMNS: usize = ShareColumn::RunsTimeMs as usize + 1;

pub fn push_share(sheet: &mut SheetWriter, row: usize, share: &WasteShare, runs_time_ms: u64) {
    let WasteShare { time, energy_mj, billing_ms, held_ms } = *share;
    sheet.push([row as u64, time.0, energy_mj, billing_ms, held_ms, runs_time_ms]);
}

pub fn share_at(columns: &[Column; SHARE_COLUMNS], position: u32) -> WasteShare {
    let get = |column: ShareColumn| columns[column as usize].get(position);
    WasteShare {
        time: GpuMs(get(ShareColumn::TimeMs)),
        energy_mj: get(ShareColumn::EnergyMj),
        billing_ms: get(ShareColumn::BillingMs),
        held_ms: get(ShareColumn::HeldMs),
    }
}

/// An attribute's values in each row.
#[derive(Default)]
pub struct KeyColumn<'a> {
    pub column: Column<'a>,
    /// Turns what is stored into what a key has, where those differ.
    pub translation: Option<Box<dyn Fn(u64) -> u32 + 'a>>,
    pub ignored_bits: u32,
}

impl KeyColumn<'_> {
    #[inline]
    pub fn get(&self, row: u32) -> u32 {
        let value = self.column.get(row);
        match &self.translation {
            Some(translate) => translate(value),
            None => value as u32 & !self.ignored_bits,
        }
    }
}

/// Stored cells, each of which is a row.
pub trait CellSource {
    fn rows(&self) -> u32;
    fn key(&self, attribute: Attribute) -> Result<KeyColumn<'_>>;
    /// Its columns are those of [`CellSums::values`].
    fn sums(&self) -> Result<&Sheet>;
    fn shares(&self) -> Result<&Sheet>;
}

/// Packs cells in the order of their keys, so that equal sums give equal bytes.
pub fn pack_cells(cells: impl IntoIterator<Item = (CellKey, CellSums)>) -> Result<Vec<u8>> {
    let cells = Vec::from_iter(cells);
    // They are too large to be moved about.
    let mut cells = Vec::from_iter(&cells);
    cells.sort_unstable_by_key(|(key, _)| key);
    let mut sheets = [CellKey::COUNT, CellSums::COUNT, SHARE_COLUMNS].map(SheetWriter::new);
    let [keys, sums, shares] = &mut sheets;
    for (row, (key, cell)) in cells.iter().enumerate() {
        keys.push(key.values().map(u64::from));
        sums.push(cell.values());
        cell.waste.iter().for_each(|share| push_share(shares, row, share, 0));
    }
    write_all(sheets, Vec::new())
}

pub fn write_all(
    sheets: impl IntoIterator<Item = SheetWriter>,
    mut bytes: Vec<u8>,
) -> Result<Vec<u8>> {
    for sheet in sheets {
        sheet.write(&mut bytes).map_err(rollups::unpackable)?;
    }
    Ok(bytes)
}

/// Reads a sheet that has a row for each cell.
pub fn read_cells_sheet(
    bytes: &Rc<[u8]>,
    position: &mut usize,
    column_count: usize,
    rows: u32,
) -> Result<Sheet> {
    let sheet = Sheet::read(bytes, position, column_count).filter(|sheet| sheet.rows() == rows);
    Ok(sheet.ok_or_else(damaged)?)
}

pub struct Rollup {
    keys: Sheet,
    sums: Sheet,
    shares: Sheet,
}

impl Rollup {
    pub fn read(db: &Db, row: i64) -> Result<Self> {
        let (bytes, position) = (&rollups::bytes(db, row)?, &mut 0);
        let keys = Sheet::read(bytes, position, CellKey::COUNT).ok_or_else(damaged)?;
        let sums = read_cells_sheet(bytes, position, CellSums::COUNT, keys.rows())?;
        let shares = Sheet::read(bytes, position, SHARE_COLUMNS).ok_or_else(damaged)?;
        Ok(Self { keys, sums, shares })
    }
}

impl CellSource for Rollup {
    fn rows(&self) -> u32 {
        self.keys.rows()
    }

    fn key(&self, attribute: Attribute) -> Result<KeyColumn<'_>> {
        let column = self.keys.column(CellKey::position(attribute));
        Ok(KeyColumn { column, ..KeyColumn::default() })
    }

    fn sums(&self) -> Result<&Sheet> {
        Ok(&self.sums)
    }

    fn shares(&self) -> Result<&Sheet> {
        Ok(&self.shares)
    }
}
