//! What happened on each card, from the nodes' own segments.

use std::ops::ControlFlow;

use foldhash::HashMap;
use gpuacct_analysis::fleet::CardLoad;
use gpuacct_protocol::query::{Filter, Predicate};
use gpuacct_units::period::Window;
use serde::{Deserialize, Serialize};

use super::context::Context;
use super::scan::{Scope, scan};
use crate::db::Db;
use crate::error::Result;
use crate::rollup_kind::RollupKind;
use crate::tables::labels::LabelId;
use crate::tables::stays::{self, StayRow};
use crate::tables::{rollups, segments};

/// How far outside its run, by Slurm's clock, a segment is looked for.
const SLACK_MS: i64 = 2 * 3_600_000;

/// A card or MIG instance, as one partition used it. Rollups store these fields, in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CardKey {
    pub cluster: LabelId,
    pub node: LabelId,
    pub partition: Option<LabelId>,
    pub gpu_type: Option<LabelId>,
    pub device: Option<i64>,
}

pub type Loads = HashMap<CardKey, CardLoad>;

/// The load on each card, from rollups where it can be. The filter's clusters and partitions are
/// ignored, since the caller can pick those from the keys.
pub fn loads(context: &Context, filter: &Filter) -> Result<Loads> {
    let filter = Filter { clusters: vec![], partitions: vec![], ..filter.clone() };
    let wants_every_run = context.predicate(&filter)? == Predicate::All(vec![]);
    let kind = wants_every_run.then_some(RollupKind::Cards);
    let mut loads = Loads::default();
    for part in rollups::cover(context.db, kind, filter.window)? {
        match part.row {
            Some(row) => add_rollup(context.db, row, &mut loads)?,
            None => add_segments(
                context,
                &Filter { window: part.window, ..filter.clone() },
                &mut loads,
            )?,
        }
    }
    Ok(loads)
}

pub fn add_rollup(db: &Db, row: i64, loads: &mut Loads) -> Result<()> {
    Ok(rollups::read(db, row, |(key, load): (CardKey, CardLoad)| {
        loads.entry(key).or_default().absorb(&load)
    })?)
}

/// The load on each card, without the help of rollups.
pub fn from_segments(context: &Context, filter: &Filter) -> Result<Loads> {
    let mut loads = Loads::default();
    add_segments(context, filter, &mut loads)?;
    Ok(loads)
}

fn add_segments(context: &Context, filter: &Filter, loads: &mut Loads) -> Result<()> {
    let db = context.db;
    if db.first("SELECT 1 FROM stay", [], |_| Ok(()))?.is_none() {
        return Ok(());
    }
    let window = filter.window;
    let around = Window { start_ms: window.start_ms - SLACK_MS, end_ms: window.end_ms + SLACK_MS };
    scan(context, &Filter { window: around, ..filter.clone() }, Scope::default(), |run| {
        if run.rows.iter().any(|row| row.is_reported) {
            for stay in stays::of_run(db, Some(run.at.run))? {
                if stay.sighting.span.overlap_ms(window) >= 0 {
                    add_stay(db, run.cluster, &stay, window, loads)?;
                }
            }
        }
        Ok(ControlFlow::Continue(()))
    })
}

fn add_stay(
    db: &Db,
    cluster: LabelId,
    stay: &StayRow,
    window: Window,
    loads: &mut Loads,
) -> Result<()> {
    let partition = db.maybe_label(&stay.sighting.stay.partition)?;
    let segments = segments::of_stay(db, stay)?;
    for (at, segment) in segments.iter().enumerate() {
        let span = Window { start_ms: segment.start_ms, end_ms: segment.end_ms };
        let held_ms = span.length_ms() - segment.suspended_ms;
        let is_last = at + 1 == segments.len();
        for gpu in &segment.gpus {
            let Some(load) = CardLoad::of(gpu, span, held_ms, is_last, window) else { continue };
            let device = gpu.device.as_ref().map(|device| db.device_id(device)).transpose()?;
            let gpu_type = db.maybe_label(&gpu.gpu_type)?;
            let key = CardKey { cluster, node: stay.node, partition, gpu_type, device };
            loads.entry(key).or_default().absorb(&load);
        }
    }
    Ok(())
}
