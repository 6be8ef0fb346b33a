//! The processes that hold one card outside any job.

use gpuacct_record::{OutsideProcess, Record};
use serde::{Deserialize, Serialize};

use super::{Holder, Place};

/// A younger process is not reported, since it may be an admin's quick test.
const MIN_AGE_MS: i64 = 30_000;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Outsiders(Vec<Outsider>);

#[derive(Debug, Serialize, Deserialize)]
struct Outsider {
    holder: Holder,
    first_ms: i64,
    last_ms: i64,
    has_ended: bool,
    /// Its `last_ms` in the last record.
    reported_ms: Option<i64>,
}

impl Outsiders {
    pub fn present(&self) -> impl Iterator<Item = &Holder> {
        self.0.iter().filter(|it| !it.has_ended).map(|it| &it.holder)
    }

    pub fn lasting_count(&self) -> u32 {
        self.present().filter(|holder| holder.age_ms >= MIN_AGE_MS).count() as u32
    }

    /// Takes all the processes that a look has found.
    pub fn note<'a>(&mut self, holders: impl Iterator<Item = &'a Holder>, at_ms: i64) {
        let mut earlier: Vec<_> = self.0.extract_if(.., |it| !it.has_ended).collect();
        for holder in holders {
            // Process ids are used again.
            let is_same = |it: &mut Outsider| {
                (it.holder.pid, it.holder.uid) == (holder.pid, holder.uid)
                    && it.holder.age_ms <= holder.age_ms
            };
            let old = earlier.extract_if(.., is_same).next();
            let most_bytes = old.as_ref().and_then(|it| it.holder.memory_bytes);
            self.0.push(Outsider {
                holder: Holder {
                    memory_bytes: holder.memory_bytes.max(most_bytes),
                    ..holder.clone()
                },
                first_ms: old.as_ref().map_or(at_ms, |it| it.first_ms),
                last_ms: old.as_ref().map_or(at_ms, |it| it.last_ms.max(at_ms)),
                has_ended: false,
                reported_ms: old.and_then(|it| it.reported_ms),
            });
        }
        let reported = earlier.into_iter().filter(|it| it.reported_ms.is_some());
        self.0.extend(reported.map(|it| Outsider { has_ended: true, ..it }));
    }

    pub(super) fn take_records(&mut self, place: Place) -> Vec<Record> {
        // Well before the hour is over, since the next look may be 13 minutes away.
        let is_due = |it: &&mut Outsider| match it.reported_ms {
            None => it.holder.age_ms >= MIN_AGE_MS,
            Some(ms) => it.has_ended || it.last_ms - ms >= OutsideProcess::REPEAT_MS * 3 / 4,
        };
        let record = |it: &mut Outsider| {
            it.reported_ms = Some(it.last_ms);
            let Holder { pid, uid, user, program, memory_bytes, .. } = it.holder.clone();
            Record::OutsideProcess(OutsideProcess {
                cluster: place.cluster.into(),
                node: place.node.into(),
                uuid: place.uuid.into(),
                number: place.number,
                pid,
                uid,
                user,
                program,
                memory_bytes,
                first_ms: it.first_ms,
                last_ms: it.last_ms,
                has_ended: it.has_ended,
            })
        };
        let records = self.0.iter_mut().filter(is_due).map(record).collect();
        self.0.retain(|it| !it.has_ended);
        records
    }
}
