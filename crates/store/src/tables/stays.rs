//! The rows of stays. A stay is the time that one job spent on one node.

use std::sync::LazyLock;

use gpuacct_analysis::gather::Sighting;
use gpuacct_record::{ExitCode, HostUsage, InputUsage, NodeSize, Segment, Status, Stay};
use gpuacct_units::period::Window;
use rusqlite::{Result, Row, named_params, params, params_from_iter};

use super::columns::{Code, Columns, columns, from_json, insert_sql, to_json};
use super::labels::LabelId;
use crate::db::Db;

columns! {
    /// What identifies a stay.
    struct KeyColumns {
        job_id: u32,
        cluster: LabelId,
        node: LabelId,
        seen_ms: i64,
    }
}

impl KeyColumns {
    fn of(db: &Db, stay: &Stay) -> Result<Self> {
        Ok(Self {
            job_id: stay.job_id,
            cluster: db.label(&stay.cluster)?,
            node: db.label(&stay.node)?,
            seen_ms: stay.seen_ms,
        })
    }
}

columns! {
    /// What the latest record of a stay decides.
    struct LatestColumns {
        revision: u32,
        last_segment: u32,
        end_ms: i64,
        status: Code<Status>,
        restart_count: Option<u32>,
        slurm_start_s: Option<i64>,
        uid: Option<u32>,
        user: Option<LabelId>,
        account: Option<LabelId>,
        partition: Option<LabelId>,
        node_list: Option<LabelId>,
        exit_code: Option<Code<ExitCode>>,
        cpu_ms: Option<u64>,
        peak_host_memory_bytes: Option<u64>,
        peak_without_cache_bytes: Option<u64>,
        input_cpu_ms_per_s: Option<u64>,
        storage_wait_ms_per_s: Option<u64>,
        storage_bytes_per_s: Option<u64>,
        read_bytes_per_s: Option<u64>,
        problem: Option<LabelId>,
        node_size: Option<LabelId>,
    }
}

/// A stored stay, without its segments.
#[derive(Clone, Debug)]
pub struct StayRow {
    pub id: i64,
    pub run: Option<i64>,
    pub node: LabelId,
    pub sighting: Sighting,
    pub exit_code: Option<ExitCode>,
    pub last_segment: u32,
    pub host: HostUsage,
    pub problem: Option<String>,
    pub node_size: Option<NodeSize>,
}

/// The stay that a segment belongs to.
pub struct SavedStay {
    pub id: i64,
    /// Whether the segment is the latest record of the stay so far.
    pub is_latest: bool,
}

/// Inserts or updates the stay of a segment.
pub fn save(db: &Db, segment: &Segment) -> Result<SavedStay> {
    static SELECT: LazyLock<String> = LazyLock::new(|| {
        format!("SELECT id, revision FROM stay WHERE {} = ?", KeyColumns::NAMES.join(" = ? AND "))
    });
    static UPSERT: LazyLock<String> = LazyLock::new(|| {
        let insert = insert_sql("stay", &[KeyColumns::NAMES, LatestColumns::NAMES].concat());
        let updates: Vec<_> =
            LatestColumns::NAMES.iter().map(|name| format!("{name} = excluded.{name}")).collect();
        format!("{insert} ON CONFLICT DO UPDATE SET {}", updates.join(", "))
    });
    let stay = &segment.stay;
    let key = KeyColumns::of(db, stay)?;
    let known: Option<(i64, u32)> = db.first(&SELECT, key.values(), |row| row.try_into())?;
    if let Some((id, _)) = known.filter(|&(_, revision)| revision >= segment.revision) {
        return Ok(SavedStay { id, is_latest: false });
    }
    let latest = LatestColumns {
        revision: segment.revision,
        last_segment: segment.index,
        end_ms: segment.end_ms,
        status: Code(segment.status),
        restart_count: stay.restart_count,
        slurm_start_s: stay.slurm_start_s,
        uid: stay.uid,
        user: db.maybe_label(&stay.user)?,
        account: db.maybe_label(&stay.account)?,
        partition: db.maybe_label(&stay.partition)?,
        node_list: db.maybe_label(&stay.node_list)?,
        exit_code: segment.exit_code.map(Code),
        cpu_ms: segment.host.cpu_ms,
        peak_host_memory_bytes: segment.host.peak_memory_bytes,
        peak_without_cache_bytes: segment.host.peak_without_cache_bytes,
        input_cpu_ms_per_s: segment.host.input.cpu_ms_per_s,
        storage_wait_ms_per_s: segment.host.input.storage_wait_ms_per_s,
        storage_bytes_per_s: segment.host.input.storage_bytes_per_s,
        read_bytes_per_s: segment.host.input.read_bytes_per_s,
        problem: db.maybe_label(&segment.problem)?,
        node_size: db.maybe_label(&segment.node_size.as_ref().map(to_json).transpose()?)?,
    };
    db.run(&UPSERT, params_from_iter(key.values().into_iter().chain(latest.values())))?;
    Ok(SavedStay { id: known.map_or_else(|| db.last_row_id(), |(id, _)| id), is_latest: true })
}

fn select(condition: &str) -> String {
    let names = [KeyColumns::NAMES, LatestColumns::NAMES].concat().join(", ");
    format!("SELECT id, run, {names} FROM stay WHERE {condition}")
}

/// The stays of a run, oldest first.
pub fn of_run(db: &Db, run: Option<i64>) -> Result<Vec<StayRow>> {
    static SELECT: LazyLock<String> = LazyLock::new(|| select("run = ?"));
    let mut stays = db.all(&SELECT, [run], |row| read(db, row))?;
    sort(&mut stays);
    Ok(stays)
}

/// Puts the oldest first.
pub fn sort(stays: &mut [StayRow]) {
    stays.sort_by_cached_key(|row| (row.sighting.stay.seen_ms, row.sighting.stay.node.clone()));
}

pub fn find(db: &Db, stay: &Stay) -> Result<Option<StayRow>> {
    static SELECT: LazyLock<String> =
        LazyLock::new(|| select(&format!("{} = ?", KeyColumns::NAMES.join(" = ? AND "))));
    db.first(&SELECT, KeyColumns::of(db, stay)?.values(), |row| read(db, row))
}

pub fn by_id(db: &Db, id: i64) -> Result<StayRow> {
    static SELECT: LazyLock<String> = LazyLock::new(|| select("id = ?"));
    db.one(&SELECT, [id], |row| read(db, row))
}

/// Up to `limit` of a run's stays, whichever come first.
pub fn some_of_run(db: &Db, run: Option<i64>, limit: usize) -> Result<Vec<StayRow>> {
    static SELECT: LazyLock<String> = LazyLock::new(|| select("run = ? LIMIT ?"));
    db.all(&SELECT, params![run, limit], |row| read(db, row))
}

/// Whether the node of `stay` has another stay that is in `run`, or in no run yet.
pub fn has_sibling(db: &Db, stay: &StayRow, run: Option<i64>) -> Result<bool> {
    let sql = "SELECT 1 FROM stay WHERE job_id = :job_id AND cluster = :cluster AND node = :node
               AND id != :id AND coalesce(run, :run) = :run";
    let values = named_params! {
        ":job_id": stay.sighting.stay.job_id,
        ":cluster": db.label(&stay.sighting.stay.cluster)?,
        ":node": stay.node,
        ":id": stay.id,
        ":run": run,
    };
    Ok(db.first(sql, values, |_| Ok(()))?.is_some())
}

pub fn assign(db: &Db, id: i64, run: i64) -> Result<()> {
    db.run("UPDATE stay SET run = ? WHERE id = ?", [run, id]).map(drop)
}

/// What a run's stays come to.
pub struct Extent {
    /// Each status that at least one has.
    pub statuses: Vec<Status>,
    pub end_ms: i64,
}

/// Finds the [`Extent`] from an index, without reading the stays.
pub fn extent(db: &Db, run: Option<i64>) -> Result<Extent> {
    let mut extent = Extent { statuses: vec![], end_ms: 0 };
    for status in [Status::Ended, Status::Running, Status::Suspended, Status::Lost] {
        let sql = "SELECT max(end_ms) FROM stay WHERE run = ? AND status = ?";
        if let Some(end_ms) = db.one(sql, params![run, Code(status)], |row| row.get(0))? {
            extent.statuses.push(status);
            extent.end_ms = extent.end_ms.max(end_ms);
        }
    }
    Ok(extent)
}

fn read(db: &Db, row: &Row) -> Result<StayRow> {
    let mut row = Columns::new(row);
    let id = row.take()?;
    let run = row.take()?;
    let key = KeyColumns::read(&mut row)?;
    let latest = LatestColumns::read(&mut row)?;
    let stay = Stay {
        cluster: db.text(key.cluster)?,
        job_id: key.job_id,
        node: db.text(key.node)?,
        seen_ms: key.seen_ms,
        restart_count: latest.restart_count,
        slurm_start_s: latest.slurm_start_s,
        uid: latest.uid,
        user: db.maybe_text(latest.user)?,
        account: db.maybe_text(latest.account)?,
        partition: db.maybe_text(latest.partition)?,
        node_list: db.maybe_text(latest.node_list)?,
    };
    let span = Window { start_ms: key.seen_ms, end_ms: latest.end_ms };
    Ok(StayRow {
        id,
        run,
        node: key.node,
        sighting: Sighting { stay, span, status: latest.status.0 },
        last_segment: latest.last_segment,
        exit_code: latest.exit_code.map(|Code(code)| code),
        host: HostUsage {
            cpu_ms: latest.cpu_ms,
            peak_memory_bytes: latest.peak_host_memory_bytes,
            peak_without_cache_bytes: latest.peak_without_cache_bytes,
            input: InputUsage {
                cpu_ms_per_s: latest.input_cpu_ms_per_s,
                storage_wait_ms_per_s: latest.storage_wait_ms_per_s,
                storage_bytes_per_s: latest.storage_bytes_per_s,
                read_bytes_per_s: latest.read_bytes_per_s,
            },
        },
        problem: db.maybe_text(latest.problem)?,
        node_size: db.maybe_text(latest.node_size)?.map(|json| from_json(&json)).transpose()?,
    })
}
