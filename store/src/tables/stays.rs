//! The rows that hold what nodes measured: stays, their segments, and what hangs off those.

use std::sync::LazyLock;

use gpuacct_analysis::gather::Sighting;
use gpuacct_analysis::ledger::{Reported, ppm};
use gpuacct_record::{
    BusySources, ExitCode, Fraction, Gauges, GpuSegment, HostUsage, IdleStretches, Metrics,
    Progress, Segment, Stay, Timeline, Xid,
};
use gpuacct_units::period::Window;
use rusqlite::{Result, Row, ToSql, params, params_from_iter};

use crate::columns::{Code, Columns, placeholders};
use crate::names::{Db, LabelId};
use crate::rollup::Basis;

/// What the latest record of a stay decides.
const LATEST: &str = "revision, last_segment, end_ms, status, restart_count, slurm_start_s, uid,
    user, account, partition, node_list, exit_code, cpu_ms, peak_host_memory_bytes, problem";

static GPU: LazyLock<String> = LazyLock::new(|| {
    format!(
        "position, number, gpu_type, share_parts, share_of, device, energy_method, lost,
         leading_idle_ms, trailing_idle_ms, longest_idle_ms, spot_util_ms, video_busy_ms, {}",
        Metrics::NAMES.join(", ")
    )
});

#[derive(Clone, Debug)]
pub struct StayRow {
    pub id: i64,
    pub run: Option<i64>,
    pub node: LabelId,
    pub sighting: Sighting,
    pub exit_code: Option<ExitCode>,
    last_segment: u32,
    host: HostUsage,
    problem: Option<String>,
}

/// Returns the stay's id, unless this copy of the segment or a later one was already stored.
pub fn save(db: &Db, segment: &Segment) -> Result<Option<i64>> {
    let (id, is_latest) = save_stay(db, segment)?;
    let key = params![id, segment.index];
    let sql = "SELECT revision FROM segment WHERE stay = ? AND position = ?";
    match db.first(sql, key, |row| row.get::<_, u32>(0))? {
        Some(revision) if revision >= segment.revision => return Ok(None),
        Some(_) => drop(db.run("DELETE FROM segment WHERE stay = ? AND position = ?", key)?),
        None => {}
    }
    let Segment { index, revision, start_ms, end_ms, suspended_ms, .. } = segment;
    db.run(
        "INSERT INTO segment (stay, position, revision, start_ms, length_ms, suspended_ms)
         VALUES (?, ?, ?, ?, ?, ?)",
        params![id, index, revision, start_ms, end_ms - start_ms, suspended_ms],
    )?;
    db.stale.borrow_mut().push((Basis::Segments, Window { start_ms: *start_ms, end_ms: *end_ms }));
    if is_latest {
        save_extras(db, id, segment)?;
    }
    for gpu in &segment.gpus {
        save_gpu(db, id, *index, gpu)?;
    }
    Ok(Some(id))
}

/// What only the latest record of a stay tells.
fn save_extras(db: &Db, stay: i64, segment: &Segment) -> Result<()> {
    db.run("DELETE FROM timeline WHERE stay = ?", [stay])?;
    db.run("DELETE FROM gauge WHERE stay = ?", [stay])?;
    db.run("DELETE FROM progress WHERE stay = ?", [stay])?;
    for gpu in &segment.gpus {
        if let Some(timeline) = &gpu.timeline {
            db.run(
                "INSERT INTO timeline VALUES (?, ?, ?)",
                params![stay, gpu.number, timeline.to_bytes()],
            )?;
        }
        if let Some(now) = gpu.gauges.filter(|_| !segment.status.is_over()) {
            db.run(
                "INSERT INTO gauge VALUES (?, ?, ?, ?, ?, ?)",
                params![
                    stay,
                    gpu.number,
                    now.busy_percent,
                    now.memory_bytes,
                    now.power_mw,
                    now.temperature_c
                ],
            )?;
        }
    }
    for Progress { unit, rank, count, at_ms } in &segment.progress {
        db.run(
            "INSERT OR REPLACE INTO progress VALUES (?, ?, ?, ?, ?)",
            params![stay, unit, rank, count, at_ms],
        )?;
    }
    Ok(())
}

/// Also tells whether this is the latest record of the stay so far.
fn save_stay(db: &Db, segment: &Segment) -> Result<(i64, bool)> {
    static UPSERT: LazyLock<String> = LazyLock::new(|| {
        let new = LATEST.split(',').map(|column| format!("excluded.{}", column.trim()));
        format!(
            "INSERT INTO stay (job_id, cluster, node, seen_ms, {LATEST}) VALUES (?, ?, ?, ?, {})
             ON CONFLICT DO UPDATE SET ({LATEST}) = ({})",
            placeholders(LATEST),
            new.collect::<Vec<_>>().join(", ")
        )
    });
    let stay = &segment.stay;
    let key = params![stay.job_id, db.label(&stay.cluster)?, db.label(&stay.node)?, stay.seen_ms];
    let known: Option<(i64, u32)> = db.first(
        "SELECT id, revision FROM stay WHERE job_id = ? AND cluster = ? AND node = ? AND seen_ms = ?",
        key,
        |row| row.try_into(),
    )?;
    if let Some((id, _)) = known.filter(|&(_, revision)| revision >= segment.revision) {
        return Ok((id, false));
    }
    let latest = params![
        segment.revision,
        segment.index,
        segment.end_ms,
        Code(segment.status),
        stay.restart_count,
        stay.slurm_start_s,
        stay.uid,
        db.maybe_label(&stay.user)?,
        db.maybe_label(&stay.account)?,
        db.maybe_label(&stay.partition)?,
        db.maybe_label(&stay.node_list)?,
        segment.exit_code.map(Code),
        segment.host.cpu_ms,
        segment.host.peak_memory_bytes,
        db.maybe_label(&segment.problem)?,
    ];
    db.run(&UPSERT, params_from_iter(key.iter().chain(latest)))?;
    Ok((known.map_or_else(|| db.last_insert_rowid(), |(id, _)| id), true))
}

fn save_gpu(db: &Db, stay: i64, position: u32, gpu: &GpuSegment) -> Result<()> {
    static INSERT: LazyLock<String> = LazyLock::new(|| {
        format!("INSERT INTO gpu_segment (stay, {}) VALUES (?, {})", *GPU, placeholders(&GPU))
    });
    let identity = params![
        stay,
        position,
        gpu.number,
        db.maybe_label(&gpu.gpu_type)?,
        gpu.share.parts,
        gpu.share.of,
        gpu.device.as_ref().map(|device| db.device_id(device)).transpose()?,
        gpu.energy_method.map(Code),
        gpu.lost,
        gpu.idle.map(|idle| idle.leading_ms),
        gpu.idle.map(|idle| idle.trailing_ms),
        gpu.idle.map(|idle| idle.longest_ms),
        gpu.busy_sources.map(|sources| sources.spot_ms),
        gpu.busy_sources.and_then(|sources| sources.video_ms),
    ];
    let metrics = gpu.metrics.values();
    let values = identity.iter().copied().chain(metrics.iter().map(|value| value as &dyn ToSql));
    db.run(&INSERT, params_from_iter(values))?;
    for xid in &gpu.xids {
        db.run(
            "INSERT OR IGNORE INTO xid (stay, position, number, at_ms, code) VALUES (?, ?, ?, ?, ?)",
            params![stay, position, gpu.number, xid.at_ms, xid.code],
        )?;
    }
    Ok(())
}

/// Every stay under a job id, oldest first.
pub fn of_job(db: &Db, cluster: LabelId, job_id: u32) -> Result<Vec<StayRow>> {
    static SELECT: LazyLock<String> = LazyLock::new(|| {
        format!(
            "SELECT id, run, node, seen_ms, {LATEST} FROM stay WHERE job_id = ? AND cluster = ?"
        )
    });
    let mut stays = db.all(&SELECT, params![job_id, cluster], |row| {
        let mut row = Columns::new(row);
        let (id, run, node, seen_ms) = (row.take()?, row.take()?, row.take()?, row.take()?);
        let (_revision, last_segment) = (row.take::<u32>()?, row.take()?);
        let span = Window { start_ms: seen_ms, end_ms: row.take()? };
        let status = row.take_code()?;
        let stay = Stay {
            cluster: db.text(cluster)?,
            job_id,
            node: db.text(node)?,
            seen_ms,
            restart_count: row.take()?,
            slurm_start_s: row.take()?,
            uid: row.take()?,
            user: db.maybe_text(row.take()?)?,
            account: db.maybe_text(row.take()?)?,
            partition: db.maybe_text(row.take()?)?,
            node_list: db.maybe_text(row.take()?)?,
        };
        Ok(StayRow {
            id,
            run,
            node,
            sighting: Sighting { stay, span, status },
            last_segment,
            exit_code: row.take_maybe_code()?,
            host: HostUsage { cpu_ms: row.take()?, peak_memory_bytes: row.take()? },
            problem: db.maybe_text(row.take()?)?,
        })
    })?;
    stays.sort_by_cached_key(|row| (row.sighting.stay.seen_ms, row.sighting.stay.node.clone()));
    Ok(stays)
}

impl StayRow {
    /// In order, without Xids and timelines.
    pub fn segments(&self, db: &Db) -> Result<Vec<Segment>> {
        static GPUS: LazyLock<String> = LazyLock::new(|| {
            format!("SELECT {} FROM gpu_segment WHERE stay = ? ORDER BY position, number", *GPU)
        });
        let mut gpus = db.all(&GPUS, [self.id], |row| read_gpu(db, row))?.into_iter().peekable();
        let sql = "SELECT position, revision, start_ms, start_ms + length_ms, suspended_ms
                   FROM segment WHERE stay = ? ORDER BY position";
        db.all(sql, [self.id], |row| {
            let (index, revision, start_ms, end_ms, suspended_ms) = row.try_into()?;
            let next_own = || gpus.next_if(|(position, _)| *position == index).map(|(_, gpu)| gpu);
            Ok(Segment {
                stay: self.sighting.stay.clone(),
                index,
                revision,
                start_ms,
                end_ms,
                suspended_ms,
                status: self.sighting.status,
                exit_code: self.exit_code,
                host: self.host,
                problem: self.problem.clone(),
                gpus: std::iter::from_fn(next_own).collect(),
                progress: Vec::new(),
            })
        })
    }

    pub fn segments_with_xids(&self, db: &Db) -> Result<Vec<Segment>> {
        let mut segments = self.segments(db)?;
        let sql = "SELECT position, number, at_ms, code FROM xid WHERE stay = ?";
        for (index, number, at_ms, code) in
            db.all(sql, [self.id], |row| <(u32, _, _, _)>::try_from(row))?
        {
            let segment = segments.iter_mut().find(|segment| segment.index == index);
            gpu_in(segment, number).into_iter().for_each(|gpu| gpu.xids.push(Xid { at_ms, code }));
        }
        Ok(segments)
    }

    /// With the timelines, gauges and progress put on the last segment.
    pub fn full_segments(&self, db: &Db) -> Result<Vec<Segment>> {
        let mut segments = self.segments_with_xids(db)?;
        let Some(last) = segments.last_mut() else { return Ok(segments) };
        let sql = "SELECT number, points FROM timeline WHERE stay = ?";
        for (number, points) in db.all(sql, [self.id], |row| <(u32, Vec<u8>)>::try_from(row))? {
            gpu_in(Some(last), number)
                .into_iter()
                .for_each(|gpu| gpu.timeline = Timeline::from_bytes(&points));
        }
        let sql = "SELECT number, busy_percent, memory_bytes, power_mw, temperature_c FROM gauge WHERE stay = ?";
        for (number, busy_percent, memory_bytes, power_mw, temperature_c) in
            db.all(sql, [self.id], |row| row.try_into())?
        {
            let gauges = Some(Gauges { busy_percent, memory_bytes, power_mw, temperature_c });
            gpu_in(Some(last), number).into_iter().for_each(|gpu| gpu.gauges = gauges);
        }
        last.progress = db.all(
            "SELECT unit, rank, count, at_ms FROM progress WHERE stay = ?",
            [self.id],
            |row| {
                let (unit, rank, count, at_ms) = row.try_into()?;
                Ok(Progress { unit, rank, count, at_ms })
            },
        )?;
        Ok(segments)
    }

    pub fn reported_gpus(&self, db: &Db) -> Result<Vec<Reported>> {
        let sql = "SELECT number, gpu_type, share_parts, share_of FROM gpu_segment
                   WHERE stay = ? AND position = ?";
        db.all(sql, params![self.id, self.last_segment], |row| {
            let (number, gpu_type, parts, of) = row.try_into()?;
            let (node, gpu_type) = (self.sighting.stay.node.clone(), db.maybe_text(gpu_type)?);
            Ok(Reported { node, number, gpu_type, share_ppm: ppm(Fraction { parts, of }) })
        })
    }
}

fn gpu_in(segment: Option<&mut Segment>, number: u32) -> Option<&mut GpuSegment> {
    segment?.gpus.iter_mut().find(|gpu| gpu.number == number)
}

fn read_gpu(db: &Db, row: &Row) -> Result<(u32, GpuSegment)> {
    let mut row = Columns::new(row);
    let position = row.take()?;
    let gpu = GpuSegment {
        number: row.take()?,
        gpu_type: db.maybe_text(row.take()?)?,
        share: Fraction { parts: row.take()?, of: row.take()? },
        device: row.take::<Option<i64>>()?.map(|id| db.device(id)).transpose()?,
        energy_method: row.take_maybe_code()?,
        lost: row.take()?,
        idle: match (row.take()?, row.take()?, row.take()?) {
            (Some(leading_ms), Some(trailing_ms), Some(longest_ms)) => {
                Some(IdleStretches { leading_ms, trailing_ms, longest_ms })
            }
            _ => None,
        },
        busy_sources: match (row.take()?, row.take()?) {
            (Some(spot_ms), video_ms) => Some(BusySources { spot_ms, video_ms }),
            _ => None,
        },
        metrics: Metrics::try_from_fn(|| row.take())?,
        xids: Vec::new(),
        timeline: None,
        gauges: None,
    };
    Ok((position, gpu))
}
