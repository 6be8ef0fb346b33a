//! What happened on each card, from the nodes' own segments.

use std::ops::ControlFlow;

use foldhash::HashMap;
use gpuacct_analysis::fleet::Load;
use gpuacct_units::period::Window;
use serde::{Deserialize, Serialize};

use super::scan::{Scope, scan};
use super::{Context, Filter};
use crate::names::LabelId;
use crate::rollup::{self, Sheet};
use crate::{Result, stays};

/// How far outside its run, by Slurm's clock, a segment is looked for.
const SLACK_MS: i64 = 2 * 3_600_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Seat {
    pub cluster: LabelId,
    pub node: LabelId,
    pub partition: Option<LabelId>,
    pub gpu_type: Option<LabelId>,
    pub device: Option<i64>,
}

pub type Loads = HashMap<Seat, Load>;

/// Of the filter's clusters and partitions, the caller picks the seats that it wants.
pub fn loads(context: &Context, filter: &Filter, reuses: bool) -> Result<Loads> {
    let filter = Filter { clusters: vec![], partitions: vec![], ..filter.clone() };
    let is_unfiltered = filter.predicate(context.viewer) == super::Predicate::All(vec![]);
    let sheet = (reuses && is_unfiltered).then_some(Sheet::Cards);
    let mut loads = Loads::default();
    let mut add = |(seat, load): (Seat, Load)| loads.entry(seat).or_default().absorb(&load);
    for part in rollup::cover(context.db, sheet, filter.window)? {
        match part.row {
            Some(row) => rollup::read(context.db, row, &mut add)?,
            None => scan_segments(context, &filter, part.window, &mut add)?,
        }
    }
    Ok(loads)
}

fn scan_segments(
    context: &Context,
    filter: &Filter,
    window: Window,
    mut sink: impl FnMut((Seat, Load)),
) -> Result<()> {
    let db = context.db;
    if db.first("SELECT 1 FROM stay", [], |_| Ok(()))?.is_none() {
        return Ok(());
    }
    let around = Window { start_ms: window.start_ms - SLACK_MS, end_ms: window.end_ms + SLACK_MS };
    scan(context, &Filter { window: around, ..filter.clone() }, Scope::default(), |run| {
        let is_measured = run.rows.iter().any(|(_, is_reported)| *is_reported);
        let stays = if is_measured { stays::of_job(db, run.cluster, run.job_id)? } else { vec![] };
        let is_near = |row: &&stays::StayRow| {
            row.run == Some(run.at.run) && row.sighting.span.overlap_ms(window) >= 0
        };
        for row in stays.iter().filter(is_near) {
            let partition = db.maybe_label(&row.sighting.stay.partition)?;
            let segments = row.segments_with_xids(db)?;
            for (at, segment) in segments.iter().enumerate() {
                let span = Window { start_ms: segment.start_ms, end_ms: segment.end_ms };
                let (held_ms, is_last) =
                    (span.length_ms() - segment.suspended_ms, at + 1 == segments.len());
                for gpu in &segment.gpus {
                    let Some(load) = Load::of(gpu, span, held_ms, is_last, window) else {
                        continue;
                    };
                    let device =
                        gpu.device.as_ref().map(|device| db.device_id(device)).transpose()?;
                    let gpu_type = db.maybe_label(&gpu.gpu_type)?;
                    sink((
                        Seat { cluster: run.cluster, node: row.node, partition, gpu_type, device },
                        load,
                    ));
                }
            }
        }
        Ok(ControlFlow::Continue(()))
    })
}
