//! The rows of stays. A stay is the time that one job spent on one node.

use std::sync::LazyLock;

use gpuacct_analysis::gather::Sighting;
use gpuacct_record::{ExitCode, HostUsage, Segment, Status, Stay};
use gpuacct_units::period::Window;
use rusqlite::{Result, params, params_from_iter};

use super::columns::{Code, Columns, columns, insert_sql};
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
        problem: Option<LabelId>,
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
    let key = KeyColumns {
        job_id: stay.job_id,
        cluster: db.label(&stay.cluster)?,
        node: db.label(&stay.node)?,
        seen_ms: stay.seen_ms,
    };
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
        problem: db.maybe_label(&segment.problem)?,
    };
    db.run(&UPSERT, params_from_iter(key.values().into_iter().chain(latest.values())))?;
    Ok(SavedStay { id: known.map_or_else(|| db.last_row_id(), |(id, _)| id), is_latest: true })
}

/// Every stay under a job id, oldest first.
pub fn of_job(db: &Db, cluster: LabelId, job_id: u32) -> Result<Vec<StayRow>> {
    static SELECT: LazyLock<String> = LazyLock::new(|| {
        let names = [KeyColumns::NAMES, LatestColumns::NAMES].concat().join(", ");
        format!("SELECT id, run, {names} FROM stay WHERE job_id = ? AND cluster = ?")
    });
    let mut stays = db.all(&SELECT, params![job_id, cluster], |row| {
        let mut row = Columns::new(row);
        let id = row.take()?;
        let run = row.take()?;
        let key = KeyColumns::read(&mut row)?;
        let latest = LatestColumns::read(&mut row)?;
        let stay = Stay {
            cluster: db.text(cluster)?,
            job_id,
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
            },
            problem: db.maybe_text(latest.problem)?,
        })
    })?;
    stays.sort_by_cached_key(|row| (row.sighting.stay.seen_ms, row.sighting.stay.node.clone()));
    Ok(stays)
}
