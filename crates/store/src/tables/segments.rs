//! The rows that hold what nodes measured: segments, their GPUs, and what hangs off those.

use std::sync::LazyLock;

use gpuacct_analysis::findings::Ids;
use gpuacct_analysis::ledger::{Reported, ppm};
use gpuacct_record::{
    BusySources, EnergyMethod, Fraction, Gauges, GpuSegment, IdleStretches, Metrics, Progress,
    Segment, Timeline, Xid,
};
use gpuacct_units::period::Window;
use rusqlite::{Result, Row, ToSql, named_params, params, params_from_iter};

use super::columns::{Code, Columns, columns, insert_sql};
use super::labels::LabelId;
use super::stays::{self, SavedStay, StayRow};
use super::steps;
use crate::db::Db;
use crate::rollup_kind::Basis;

columns! {
    struct SegmentColumns {
        position: u32,
        revision: u32,
        start_ms: i64,
        length_ms: i64,
        suspended_ms: u64,
    }
}

columns! {
    /// The columns of `gpu_segment` before its metrics.
    struct GpuColumns {
        position: u32,
        number: u32,
        gpu_type: Option<LabelId>,
        share_parts: u32,
        share_of: u32,
        device: Option<i64>,
        energy_method: Option<Code<EnergyMethod>>,
        lost: bool,
        leading_idle_ms: Option<u64>,
        trailing_idle_ms: Option<u64>,
        longest_idle_ms: Option<u64>,
        spot_util_ms: Option<u64>,
        video_busy_ms: Option<u64>,
    }
}

/// Stores a segment, and returns its stay's id. None if this revision of the segment or a later
/// one was already stored.
pub fn save(db: &Db, segment: &Segment) -> Result<Option<i64>> {
    static INSERT: LazyLock<String> =
        LazyLock::new(|| insert_sql("segment", &[&["stay"], SegmentColumns::NAMES].concat()));
    let SavedStay { id: stay, is_latest } = stays::save(db, segment)?;
    let key = params![stay, segment.index];
    let sql = "SELECT revision FROM segment WHERE stay = ? AND position = ?";
    match db.first(sql, key, |row| row.get::<_, u32>(0))? {
        Some(revision) if revision >= segment.revision => return Ok(None),
        Some(_) => drop(db.run("DELETE FROM segment WHERE stay = ? AND position = ?", key)?),
        None => {}
    }
    let row = SegmentColumns {
        position: segment.index,
        revision: segment.revision,
        start_ms: segment.start_ms,
        length_ms: segment.end_ms - segment.start_ms,
        suspended_ms: segment.suspended_ms,
    };
    db.run(&INSERT, params_from_iter(params![stay].iter().chain(&row.values())))?;
    db.mark_stale(Basis::Segments, Window { start_ms: segment.start_ms, end_ms: segment.end_ms });
    if is_latest {
        save_latest(db, stay, segment)?;
    }
    for gpu in &segment.gpus {
        save_gpu(db, stay, segment.index, gpu)?;
    }
    Ok(Some(stay))
}

/// Stores what is kept only from the latest record of a stay: steps, timelines, gauges and progress.
fn save_latest(db: &Db, stay: i64, segment: &Segment) -> Result<()> {
    steps::save(db, stay, segment)?;
    db.run("DELETE FROM timeline WHERE stay = ?", [stay])?;
    db.run("DELETE FROM gauge WHERE stay = ?", [stay])?;
    db.run("DELETE FROM progress WHERE stay = ?", [stay])?;
    for gpu in &segment.gpus {
        if let Some(timeline) = &gpu.timeline {
            db.run(
                "INSERT INTO timeline (stay, number, points) VALUES (:stay, :number, :points)",
                named_params! { ":stay": stay, ":number": gpu.number, ":points": timeline.to_bytes() },
            )?;
        }
        if let Some(gauges) = gpu.gauges.filter(|_| !segment.status.is_over()) {
            db.run(
                "INSERT INTO gauge (stay, number, busy_percent, memory_bytes, power_mw, temperature_c, quiet_ms)
                 VALUES (:stay, :number, :busy_percent, :memory_bytes, :power_mw, :temperature_c, :quiet_ms)",
                named_params! {
                    ":stay": stay,
                    ":number": gpu.number,
                    ":busy_percent": gauges.busy_percent,
                    ":memory_bytes": gauges.memory_bytes,
                    ":power_mw": gauges.power_mw,
                    ":temperature_c": gauges.temperature_c,
                    ":quiet_ms": gauges.quiet_ms.and_then(|ms| i64::try_from(ms).ok()),
                },
            )?;
        }
    }
    for Progress { unit, rank, count, at_ms } in &segment.progress {
        db.run(
            "INSERT OR REPLACE INTO progress (stay, unit, rank, count, at_ms)
             VALUES (:stay, :unit, :rank, :count, :at_ms)",
            named_params! { ":stay": stay, ":unit": unit, ":rank": rank, ":count": count, ":at_ms": at_ms },
        )?;
    }
    Ok(())
}

/// Puts back the pruned timelines of a stay, if this is the latest record of it.
pub fn restore_timelines(db: &Db, segment: &Segment) -> Result<()> {
    let Some(stay) = stays::find(db, &segment.stay)? else { return Ok(()) };
    for gpu in &segment.gpus {
        let Some(timeline) = &gpu.timeline else { continue };
        let added = db.run(
            "INSERT OR IGNORE INTO timeline (stay, number, points)
             SELECT id, ?, ? FROM stay WHERE id = ? AND revision = ?",
            params![gpu.number, timeline.to_bytes(), stay.id, segment.revision],
        )?;
        if added > 0 {
            note_timeline_change(db, stay.id)?;
        }
    }
    Ok(())
}

pub fn delete_timeline(db: &Db, row: i64) -> Result<()> {
    let sql = "DELETE FROM timeline WHERE rowid = ? RETURNING stay";
    db.all(sql, [row], |row| row.get(0))?
        .into_iter()
        .try_for_each(|stay| note_timeline_change(db, stay))
}

/// A pack has the findings that depend on a timeline.
fn note_timeline_change(db: &Db, stay: i64) -> Result<()> {
    let sql = "SELECT run.start_ms FROM stay JOIN run ON run.id = stay.run WHERE stay.id = ? AND findings & ?";
    if let Some(start_ms) = db.first(sql, params![stay, Ids::UNSETTLED.0], |row| row.get(0))? {
        db.mark_stale(Basis::Runs, Window { start_ms, end_ms: start_ms });
    }
    Ok(())
}

fn save_gpu(db: &Db, stay: i64, position: u32, gpu: &GpuSegment) -> Result<()> {
    static INSERT: LazyLock<String> = LazyLock::new(|| {
        insert_sql("gpu_segment", &[&["stay"], GpuColumns::NAMES, Metrics::NAMES].concat())
    });
    let row = GpuColumns {
        position,
        number: gpu.number,
        gpu_type: db.maybe_label(&gpu.gpu_type)?,
        share_parts: gpu.share.parts,
        share_of: gpu.share.of,
        device: gpu.device.as_ref().map(|device| db.device_id(device)).transpose()?,
        energy_method: gpu.energy_method.map(Code),
        lost: gpu.lost,
        leading_idle_ms: gpu.idle.map(|idle| idle.leading_ms),
        trailing_idle_ms: gpu.idle.map(|idle| idle.trailing_ms),
        longest_idle_ms: gpu.idle.map(|idle| idle.longest_ms),
        spot_util_ms: gpu.busy_sources.map(|sources| sources.spot_ms),
        video_busy_ms: gpu.busy_sources.and_then(|sources| sources.video_ms),
    };
    let metrics = gpu.metrics.values();
    let metrics = metrics.iter().map(|value| value as &dyn ToSql);
    let values = [&stay as &dyn ToSql].into_iter().chain(row.values()).chain(metrics);
    db.run(&INSERT, params_from_iter(values))?;
    for xid in &gpu.xids {
        db.run(
            "INSERT OR IGNORE INTO xid (stay, position, number, at_ms, code)
             VALUES (:stay, :position, :number, :at_ms, :code)",
            named_params! {
                ":stay": stay,
                ":position": position,
                ":number": gpu.number,
                ":at_ms": xid.at_ms,
                ":code": xid.code,
            },
        )?;
    }
    Ok(())
}

/// A GPU, and the position of its segment in the stay.
struct PlacedGpu {
    position: u32,
    gpu: GpuSegment,
}

fn read_gpu(db: &Db, row: &Row) -> Result<PlacedGpu> {
    let mut columns = Columns::new(row);
    let row = GpuColumns::read(&mut columns)?;
    let idle = || {
        Some(IdleStretches {
            leading_ms: row.leading_idle_ms?,
            trailing_ms: row.trailing_idle_ms?,
            longest_ms: row.longest_idle_ms?,
        })
    };
    let gpu = GpuSegment {
        number: row.number,
        gpu_type: db.maybe_text(row.gpu_type)?,
        share: Fraction { parts: row.share_parts, of: row.share_of },
        device: row.device.map(|id| db.device(id)).transpose()?,
        energy_method: row.energy_method.map(|Code(method)| method),
        lost: row.lost,
        idle: idle(),
        busy_sources: row
            .spot_util_ms
            .map(|spot_ms| BusySources { spot_ms, video_ms: row.video_busy_ms }),
        metrics: Metrics::try_from_fn(|| columns.take())?,
        xids: Vec::new(),
        timeline: None,
        gauges: None,
    };
    Ok(PlacedGpu { position: row.position, gpu })
}

/// A stay's segments in order, with their Xids but without timelines, gauges or progress. The last
/// has the steps.
pub fn of_stay(db: &Db, stay: &StayRow) -> Result<Vec<Segment>> {
    static GPUS: LazyLock<String> = LazyLock::new(|| {
        let names = [GpuColumns::NAMES, Metrics::NAMES].concat().join(", ");
        format!("SELECT {names} FROM gpu_segment WHERE stay = ? ORDER BY position, number")
    });
    static SEGMENTS: LazyLock<String> = LazyLock::new(|| {
        let names = SegmentColumns::NAMES.join(", ");
        format!("SELECT {names} FROM segment WHERE stay = ? ORDER BY position")
    });
    let mut gpus = db.all(&GPUS, [stay.id], |row| read_gpu(db, row))?.into_iter().peekable();
    let mut segments = db.all(&SEGMENTS, [stay.id], |row| {
        let row = SegmentColumns::read(&mut Columns::new(row))?;
        let next_own = || gpus.next_if(|next| next.position == row.position).map(|next| next.gpu);
        Ok(Segment {
            stay: stay.sighting.stay.clone(),
            index: row.position,
            revision: row.revision,
            start_ms: row.start_ms,
            end_ms: row.start_ms + row.length_ms,
            suspended_ms: row.suspended_ms,
            status: stay.sighting.status,
            exit_code: stay.exit_code,
            host: stay.host,
            problem: stay.problem.clone(),
            gpus: std::iter::from_fn(next_own).collect(),
            progress: Vec::new(),
            node_size: stay.node_size,
            steps: Default::default(),
        })
    })?;
    db.all("SELECT position, number, at_ms, code FROM xid WHERE stay = ?", [stay.id], |row| {
        let position: u32 = row.get("position")?;
        if let Some(segment) = segments.iter_mut().find(|segment| segment.index == position)
            && let Some(gpu) = gpu_in(segment, row.get("number")?)
        {
            gpu.xids.push(Xid { at_ms: row.get("at_ms")?, code: row.get("code")? });
        }
        Ok(())
    })?;
    if let Some(last) = segments.last_mut() {
        last.steps = steps::of_stay(db, stay)?;
    }
    Ok(segments)
}

/// The same as [`of_stay`], with the timelines, gauges and progress put on the last segment.
pub fn with_timelines(db: &Db, stay: &StayRow) -> Result<Vec<Segment>> {
    let mut segments = of_stay(db, stay)?;
    let Some(last) = segments.last_mut() else { return Ok(segments) };
    db.all("SELECT number, points FROM timeline WHERE stay = ?", [stay.id], |row| {
        if let Some(gpu) = gpu_in(last, row.get("number")?) {
            gpu.timeline = Timeline::from_bytes(row.get_ref("points")?.as_blob()?);
        }
        Ok(())
    })?;
    let sql = "SELECT number, busy_percent, memory_bytes, power_mw, temperature_c, quiet_ms FROM gauge WHERE stay = ?";
    db.all(sql, [stay.id], |row| {
        if let Some(gpu) = gpu_in(last, row.get("number")?) {
            gpu.gauges = Some(Gauges {
                busy_percent: row.get("busy_percent")?,
                memory_bytes: row.get("memory_bytes")?,
                power_mw: row.get("power_mw")?,
                temperature_c: row.get("temperature_c")?,
                quiet_ms: row.get("quiet_ms")?,
            });
        }
        Ok(())
    })?;
    let sql = "SELECT unit, rank, count, at_ms FROM progress WHERE stay = ?";
    last.progress = db.all(sql, [stay.id], |row| {
        Ok(Progress {
            unit: row.get("unit")?,
            rank: row.get("rank")?,
            count: row.get("count")?,
            at_ms: row.get("at_ms")?,
        })
    })?;
    Ok(segments)
}

/// The GPUs of a stay's last segment.
pub fn reported_gpus(db: &Db, stay: &StayRow) -> Result<Vec<Reported>> {
    let sql = "SELECT number, gpu_type, share_parts, share_of FROM gpu_segment WHERE stay = ? AND position = ?";
    db.all(sql, params![stay.id, stay.last_segment], |row| {
        Ok(Reported {
            node: stay.sighting.stay.node.clone(),
            number: row.get("number")?,
            gpu_type: db.maybe_text(row.get("gpu_type")?)?,
            share_ppm: ppm(Fraction { parts: row.get("share_parts")?, of: row.get("share_of")? }),
        })
    })
}

fn gpu_in(segment: &mut Segment, number: u32) -> Option<&mut GpuSegment> {
    segment.gpus.iter_mut().find(|gpu| gpu.number == number)
}
