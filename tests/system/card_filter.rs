//! `--card`, which finds the jobs that held a card.

use gpuacct_record::{Device, Fraction, InventoryItem, NodeReport, Record};

use crate::support::records::{Job, MARCH_S, Site};
use crate::support::*;

fn device(uuid: &str) -> Device {
    let is_instance = uuid.starts_with("MIG");
    Device {
        uuid: uuid.into(),
        card_uuid: is_instance.then(|| "GPU-split".into()),
        card_fraction: is_instance.then_some(Fraction { parts: 1, of: 2 }),
        ..Device::default()
    }
}

/// n1 has the card `GPU-new`, which replaced `GPU-old`, and two instances of `GPU-split`. The old
/// card went to n2.
fn site() -> Site {
    let site = Site::new(&[Job::new(9, "al", "x", 0, 1).with(|job| job.busy_percent = None)]);
    let held = [
        (1, "n1", 0, "GPU-old"),
        (2, "n1", 0, "GPU-new"),
        (3, "n1", 1, "MIG-a"),
        (4, "n1", 2, "MIG-b"),
        (5, "n2", 0, "GPU-old"),
    ];
    for (job_id, node, number, uuid) in held {
        let job = Job::new(job_id, "al", "x", job_id.into(), 1);
        let mut records = job.with(|job| job.facts.node_list = Some(node.into())).records();
        let Record::Segment(segment) = &mut records[0] else { panic!("no segment") };
        segment.gpus[0].number = number;
        segment.gpus[0].device = Some(device(uuid));
        site.ingest(&records);
    }
    let item = |(number, uuid)| InventoryItem {
        number: Some(number),
        device: device(uuid),
        ..InventoryItem::default()
    };
    let gpus = (0..).zip(["GPU-new", "MIG-a", "MIG-b", "GPU-spare"]).map(item).collect();
    let (cluster, node) = ("lab".into(), "n1".into());
    site.ingest(&[Record::Node(NodeReport { cluster, node, observed_ms: MARCH_S * 1000, gpus })]);
    site
}

#[test]
fn a_card_is_found_by_its_place_or_uuid_with_its_mig_instances_and_a_typo_is_a_mistake() {
    let site = site();
    let jobs =
        |card| site.sh(&format!("gpuacct jobs -a -S 2026-03-01 -P -n -o job_id --card {card}"));
    for (card, expected) in [
        ("n1:0", "1\n2\n"),
        ("n2:0", "5\n"),
        ("gpu-OLD", "1\n5\n"),
        ("n1:2", "3\n4\n"),
        ("MIG-a", "3\n4\n"),
        ("GPU-split,GPU-new", "2\n3\n4\n"),
        ("n1:3", ""),
    ] {
        let found = jobs(card);
        assert!(!found.stderr.contains("names the card"), "{card}: {}", found.stderr);
        assert_eq!(found.ok(), expected, "{card}");
    }
    assert_says(&jobs("GPU-nwe").stderr, "did you mean `GPU-new`");
    for card in ["n1:4", "N1:0", "n2:1"] {
        assert_says(&jobs(card).stderr, &format!("--card names the card `{card}`, which no node"));
    }
    assert_says(&jobs("n1").stderr, "such as n1:0");
}
