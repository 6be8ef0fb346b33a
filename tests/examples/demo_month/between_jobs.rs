//! What becomes of the site's nodes and cards while no job holds them.

use gpuacct_protocol::change::Outages;
use gpuacct_record::{CardEnergy, OutsideEnergy, OutsideProcess, Record};
use gpuacct_slurm::node_state::NodeState;
use gpuacct_slurm::sacctmgr::Outage;
use gpuacct_units::millis::{DAY_MS, HOUR_MS};
use gpuacct_units::period::{Window, Zone};

use super::jobs::Job;
use super::records::device;
use super::site::{CARDS_PER_NODE, CLUSTER, Card, DRAINED, L40S, POOLS, SQUATTED_CARD};

/// Slurm powers an L40S node down when it has been idle for this long.
const SUSPEND_MS: i64 = HOUR_MS;

/// When the jobs ran that held any of some cards.
fn held(jobs: &[Job], is_meant: impl Fn(&Card) -> bool) -> Vec<Window> {
    let own = jobs.iter().filter(|job| job.cards.iter().any(&is_meant));
    own.map(|job| Window { start_ms: job.start_s * 1000, end_ms: job.end_s * 1000 }).collect()
}

/// The events that slurmdbd has of `window`.
pub fn outages(jobs: &[Job], window: Window) -> Outages {
    let outage = |card: Card, state, span: Window| Outage {
        cluster: CLUSTER.into(),
        node: card.node_name(),
        state,
        start_s: span.start_ms / 1000,
        end_s: Some(span.end_ms / 1000),
    };
    let [start_ms, end_ms] = DRAINED.1.map(|day| window.start_ms + day * DAY_MS);
    let mut outages = vec![outage(DRAINED.0, NodeState::Drained, Window { start_ms, end_ms })];
    for node in (0..POOLS[L40S].nodes).filter(|&node| node != DRAINED.0.node) {
        let mut spans = held(jobs, |card| (card.pool, card.node) == (L40S, node));
        spans.sort_by_key(|span| span.start_ms);
        let mut idle_since_ms = window.start_ms;
        for span in spans {
            let off = Window { start_ms: idle_since_ms + SUSPEND_MS, end_ms: span.start_ms };
            if off.length_ms() > 0 {
                outages.push(outage(
                    Card { pool: L40S, node, number: 0 },
                    NodeState::PoweredDown,
                    off,
                ));
            }
            idle_since_ms = idle_since_ms.max(span.end_ms);
        }
    }
    Outages { clusters: vec![CLUSTER.into()], window, outages }
}

/// Each card's energy outside jobs, and the one process that belongs to no job.
pub fn records(jobs: &[Job], outages: &Outages, zone: &Zone) -> Vec<Record> {
    let mut records = vec![squatter(outages.window.end_ms)];
    for (pool, kind) in POOLS.iter().enumerate() {
        for (node, number) in
            (0..kind.nodes).flat_map(|it| (0..CARDS_PER_NODE).map(move |n| (it, n)))
        {
            records.push(idle_energy(Card { pool, node, number }, jobs, outages, zone));
        }
    }
    records
}

fn idle_energy(
    card: Card,
    jobs: &[Job],
    Outages { window, outages, .. }: &Outages,
    zone: &Zone,
) -> Record {
    let node = card.node_name();
    let mut taken = held(jobs, |other| *other == card);
    let off = outages.iter().filter(|it| it.node == node && it.state == NodeState::PoweredDown);
    taken.extend(
        off.filter_map(|it| Some(Window { start_ms: it.start_s * 1000, end_ms: it.end_s? * 1000 })),
    );
    let mut cards = Vec::new();
    let mut start_ms = window.start_ms;
    while start_ms < window.end_ms {
        let day = zone.day_window(start_ms).clamp(*window);
        let measured_ms = day.length_ms() - day.covered_ms(taken.iter().copied());
        let energy_mj = (POOLS[card.pool].idle_watts * measured_ms as f64) as u64;
        cards.push(CardEnergy {
            uuid: device(card).uuid,
            start_ms,
            end_ms: day.end_ms,
            measured_ms,
            energy_mj,
        });
        start_ms = day.end_ms;
    }
    Record::OutsideEnergy(OutsideEnergy { cluster: CLUSTER.into(), node, cards })
}

fn squatter(now_ms: i64) -> Record {
    Record::OutsideProcess(OutsideProcess {
        cluster: CLUSTER.into(),
        node: SQUATTED_CARD.node_name(),
        uuid: device(SQUATTED_CARD).uuid,
        number: Some(SQUATTED_CARD.number as u32),
        pid: 48_113,
        uid: 21_003,
        user: Some("course03".into()),
        program: "python3".into(),
        memory_bytes: Some(6 << 30),
        first_ms: now_ms - HOUR_MS / 2,
        last_ms: now_ms,
        has_ended: false,
    })
}
