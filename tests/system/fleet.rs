//! `gpuacct fleet`.

use gpuacct_record::{
    CardFault, Device, FaultCause, Fraction, InventoryItem, NodeReport, OutsideProcess, Record, Xid,
};
use serde_json::json;

use crate::support::records::{Job, MARCH_S, Site};
use crate::support::*;

fn inventory(node: &str, devices: Vec<(Option<u32>, Device)>) -> Record {
    let item = |(number, device)| InventoryItem {
        number,
        gpu_type: Some("a100".into()),
        device,
        ..InventoryItem::default()
    };
    let gpus = devices.into_iter().map(item).collect();
    Record::Node(NodeReport {
        cluster: "lab".into(),
        node: node.into(),
        observed_ms: MARCH_S * 1000,
        gpus,
    })
}

fn two_cards(node: &str) -> Record {
    let card = |number| {
        (
            Some(number),
            Device {
                uuid: format!("GPU-{number}"),
                slowdown_temperature_c: Some(89),
                ..Device::default()
            },
        )
    };
    inventory(node, vec![card(0), card(1)])
}

#[test]
fn the_hot_card_the_failing_card_and_the_node_without_work_are_pointed_out() {
    let site = Site::new(&[]);
    let mut records = Job::new(1, "alice", "physics", 0, 12).with(|job| job.gpus = 2).records();
    let Record::Segment(segment) = &mut records[0] else { panic!() };
    segment.gpus[0].metrics.throttled_sw_thermal_ms = Some(3 * 3_600_000);
    segment.gpus[1].xids = [79, 13].map(|code| Xid { at_ms: segment.end_ms, code }).into();
    records.extend(["n1", "n2"].map(two_cards));
    site.ingest(&records);
    site.add(&[Job::new(2, "bob", "physics", 12, 6).with(|job| job.busy_percent = None)]);

    let day = "gpuacct fleet -S 2026-03-01 -E 2026-03-02";
    for _ in ["from the ledger", "from rollups"] {
        let fleet = site.sh(&format!("{day} --json")).json();
        assert_eq!(
            column(&fleet["remarks"], "id"),
            json!(["failing-card", "hot-card", "idle-node"])
        );
        assert_eq!(column(&fleet["remarks"], "place"), json!(["n1 GPU 1", "n1 GPU 0", "n2"]));
        assert_eq!(column(&fleet["rows"], "gpu_seconds"), json!([30.0 * 3600.0, 0.0]));
        assert_eq!(column(&fleet["rows"], "gpu_util_percent"), json!([50.0, null]));
        assert_eq!(
            site.sh(&format!("{day} --by card -N n1 -P -n -o number,allocated_percent,throttled_thermal_percent,faults")).ok(),
            "|||\n0|50|25|0\n1|50||1\n"
        );
        site.sh("gpuacct db rebuild && gpuacct db check").ok();
    }
}

#[test]
fn a_mig_instance_is_a_fraction_of_its_card() {
    let site = Site::new(&[]);
    let card = Device { uuid: "GPU-0".into(), ..Device::default() };
    let slice = Device {
        uuid: "MIG-0".into(),
        card_uuid: Some("GPU-0".into()),
        card_fraction: Some(Fraction { parts: 2, of: 7 }),
        ..Device::default()
    };
    let mut records = Job::new(1, "alice", "physics", 0, 7).records();
    let Record::Segment(segment) = &mut records[0] else { panic!() };
    segment.gpus[0].device = Some(slice.clone());
    records.push(inventory("n1", vec![(None, card), (Some(0), slice)]));
    site.ingest(&records);
    let fleet =
        |by| site.sh(&format!("gpuacct fleet -S 2026-03-01 -E 2026-03-11 -P -n --by {by}")).ok();
    assert_eq!(fleet("card -o uuid,capacity_gpu_hours,gpu_hours"), "GPU-0|240|2\n");
    assert!(fleet("day -o gpu_hours").starts_with("2\n0\n"));
}

#[test]
fn one_mig_type_on_two_kinds_of_card_counts_for_the_card_that_has_it() {
    let site = Site::new(&[]);
    // Both cards are full: n1's with two instances, and n2's with one.
    for (node, card_type, count, wait_s) in [("n1", "a100", 2, 60), ("n2", "h100", 1, 600)] {
        let card = Device { uuid: format!("GPU-{node}"), ..Device::default() };
        let instance = |number| InventoryItem {
            number: Some(number),
            gpu_type: Some("3g.40gb".into()),
            device: Device {
                uuid: format!("MIG-{node}-{number}"),
                card_uuid: Some(card.uuid.clone()),
                card_fraction: Some(Fraction { parts: 3, of: 3 * count }),
                ..Device::default()
            },
            ..InventoryItem::default()
        };
        let mut gpus = Vec::from_iter((0..count).map(instance));
        let job = Job::new(count, "alice", "physics", 0, 24).with(|job| {
            (job.gpus, job.gpu_type) = (count, "3g.40gb");
            job.facts.node_list = Some(node.into());
            job.facts.submit_s = Some(job.facts.start_s - wait_s);
        });
        let mut records = job.records();
        let Record::Segment(segment) = &mut records[0] else { panic!() };
        segment.stay.node = node.into();
        for (gpu, listed) in segment.gpus.iter_mut().zip(&gpus) {
            gpu.device = Some(listed.device.clone());
        }
        gpus.push(InventoryItem {
            number: None,
            gpu_type: Some(card_type.into()),
            device: card,
            ..InventoryItem::default()
        });
        let (cluster, observed_ms) = ("lab".into(), MARCH_S * 1000);
        records.push(Record::Node(NodeReport { cluster, node: node.into(), observed_ms, gpus }));
        site.ingest(&records);
    }
    let demand = &site.sh("gpuacct fleet -S 2026-03-01 -E 2026-03-03 --json").json()["demand"];
    assert_eq!(column(demand, "gpu_type"), json!(["a100", "h100"]));
    assert_eq!(column(demand, "allocated_percent"), json!([50.0, 50.0]));
    assert_eq!(column(demand, "peak_allocated_percent"), json!([100.0, 100.0]));
    assert_near(&demand[0]["median_wait_seconds"], 60.0, 6.0);
    assert_near(&demand[1]["median_wait_seconds"], 600.0, 60.0);
}

#[test]
fn allocation_that_creeps_toward_capacity_and_growing_waits_are_pointed_out() {
    let remarks = |hours: fn(i64) -> i64, wait_s: fn(i64) -> i64| {
        let job = |day: i64| {
            Job::new(day as u32 + 1, "alice", "physics", 24 * day, hours(day)).with(|job| {
                (job.gpus, job.facts.submit_s) = (2, Some(job.facts.start_s - wait_s(day)))
            })
        };
        let site = Site::new(&(0..12).map(job).collect::<Vec<_>>());
        site.ingest(&[two_cards("n1")]);
        column(&site.sh("gpuacct fleet -S 2026-03-01 -E 2026-03-13 --json").json()["remarks"], "id")
    };
    assert_eq!(
        remarks(|day| 12 + day, |day| 60 + 300 * day),
        json!(["near-capacity", "waits-growing"])
    );
    assert_eq!(remarks(|day| 6 + day, |day| 600 + day), json!([]));
}

#[test]
fn hours_on_nodes_without_an_inventory_fill_no_capacity() {
    let measured = |day: i64| Job::new(day as u32 + 1, "alice", "physics", 24 * day, 12);
    let elsewhere = Job::new(99, "bob", "physics", 0, 24 * 12).with(|job| {
        (job.gpus, job.busy_percent, job.facts.node_list) = (64, None, Some("old1".into()));
    });
    let site = Site::new(&(0..12).map(measured).chain([elsewhere]).collect::<Vec<_>>());
    site.ingest(&[two_cards("n1")]);
    let fleet = "gpuacct fleet -S 2026-03-01 -E 2026-03-13";
    assert_eq!(site.sh(&format!("{fleet} --json")).json()["remarks"], json!([]));
    assert_eq!(
        site.sh(&format!("{fleet} --by day -P -n -o allocated_percent")).ok(),
        "25\n".repeat(12)
    );
}

#[test]
fn an_unrepaired_card_is_named_with_its_cluster_whatever_the_period_and_is_mailed_once() {
    let site = Site::new(&[Job::new(1, "alice", "physics", 0, 12)]);
    let Record::Node(report) = two_cards("n1") else { panic!() };
    let at_ms = MARCH_S * 1000;
    let fault = CardFault {
        cluster: "far".into(),
        node: "n1".into(),
        uuid: "GPU-gone".into(),
        number: Some(2),
        cause: FaultCause::Missing,
        first_ms: at_ms,
        last_ms: at_ms,
        cleared: None,
    };
    let far = Record::Node(NodeReport { cluster: "far".into(), ..report });
    site.ingest(&[two_cards("n1"), far, Record::Fault(fault)]);
    let commands = [
        "fleet",
        "fleet -S 2020-01-01 -E 2020-02-01",
        "fleet -s FAILED -M lab",
        "nodes",
        "dashboard -u alice --html -",
    ];
    let named = |command| {
        let ran = site.sh(&format!("gpuacct {command} 2>&1")).ok();
        ran.contains("n1 GPU 2 on far (GPU-gone)")
    };
    assert_eq!(commands.map(named), [true; 5]);
    assert_says(&site.sh("gpuacct fleet --month 2026-03").ok(), "a100 on far: more are not needed");

    site.configure("[notify]\nadmins = ['ops@example.org']\ncommand = ['sh', '-c', 'cat >> mail']");
    site.sh("for _ in 1 2; do gpuacct notify --send --only faults; done").ok();
    assert_eq!(site.sh("grep -c '^Subject: Hardware fault on n1 GPU 2' mail").ok(), "1\n");
    site.sh("gpuacct nodes --repaired n1:2").succeeds_saying("n1 GPU 2 is marked as repaired");
    assert_eq!(commands.map(named), [false; 5]);
}

#[test]
fn a_collector_without_slurmdbd_knows_its_nodes_and_tells_only_admins_of_processes() {
    let cluster = cluster![
        "--collector",
        "--nodes",
        "3",
        "--toml",
        "private = false",
        "--conf",
        "SuspendTime=9999\nSuspendProgram=/bin/true\nResumeProgram=/bin/true"
    ];
    cluster.ended(&cluster.sbatch("alice", "-w n1 --gres=gpu:1", "gpusim load 1"));
    cluster.stop_collector("TERM");
    let process = OutsideProcess {
        cluster: "lab".into(),
        node: "n1".into(),
        uuid: "GPU-0".into(),
        program: "miner".into(),
        last_ms: gpuacct_units::clock::now_ms(),
        ..OutsideProcess::default()
    };
    let mut store = gpuacct_store::Store::open_for_writing(
        &cluster.path("data/gpuacct.db"),
        gpuacct_store::Access::Owner,
    )
    .unwrap();
    store.ingest(&[Record::OutsideProcess(process)]).unwrap();
    store.close().unwrap();
    cluster.sh("root", "scontrol update node=n1 state=drain reason=test; scontrol update node=n3 state=power_down_force");
    wait_until("n3 to power down", || {
        cluster.sh("root", "sinfo -h -n n3 -o %t").contains(['%', '~'])
    });
    Ran::of(&mut cluster.script("start-collector")).ok();

    let remarks = |user| {
        cluster.run(user, "gpuacct fleet -S now-1hour --json", &[]).json()["remarks"].clone()
    };
    let expected = json!(["drained-node", "never-reported", "outside-process"]);
    wait_until("a survey", || column(&remarks("root"), "id") == expected);
    assert_eq!(column(&remarks("alice"), "node"), json!(["n1", "n2"]));
    let page = cluster.sh("root", "gpuacct dashboard --html -");
    assert_says(&page, "n2 has never reported its 4 GPUs");
    assert!(!page.contains("n3"));
}
