//! Each kind of fault, from its first sign to its end, and what is added up outside jobs.

use gpuacct_record::Remedy;
use gpuacct_units::millis::DAY_MS;

use super::*;

const NOON_MS: i64 = 21_000 * DAY_MS + DAY_MS / 2;

/// A watch, and the cards that its looks find.
struct Node {
    watch: CardWatch,
    now: Moment,
    cards: Vec<SeenCard>,
    lost_cards: usize,
}

fn address(bus: u32) -> PciAddress {
    PciAddress { domain: 0, bus, device: 0 }
}

fn card(uuid: &str, bus: u32) -> SeenCard {
    SeenCard {
        uuid: uuid.into(),
        address: Some(address(bus)),
        holders: Some(vec![]),
        ..SeenCard::default()
    }
}

impl Node {
    fn new() -> Self {
        let mut node = Self {
            watch: CardWatch { cluster: Some("lab".into()), ..CardWatch::default() },
            now: Moment { wall_ms: NOON_MS, boot_ms: 60_000 },
            cards: vec![card("A", 0), card("B", 1)],
            lost_cards: 0,
        };
        node.look();
        node
    }

    fn pass(&mut self, length_ms: i64) {
        self.now.wall_ms += length_ms;
        self.now.boot_ms += length_ms;
    }

    fn look(&mut self) {
        self.pass(1000);
        for card in &mut self.cards {
            (card.at, card.figures.at_ms) = (self.now, self.now.wall_ms);
        }
        let (at, cards, lost_cards) = (self.now, self.cards.clone(), self.lost_cards);
        let look = Look { at, is_thorough: true, cards, lost_cards, ..Look::default() };
        self.watch.note_look(&look, &|_| vec![], &Zone::UTC);
    }

    fn log(&mut self, bus: u32, code: u32) {
        self.pass(1000);
        let xid = LoggedXid { sequence: 7, at_ms: self.now.wall_ms, address: address(bus), code };
        self.watch.note_log(vec![xid]);
    }

    fn restart(&mut self) {
        self.watch = serde_json::from_str(&serde_json::to_string(&self.watch).unwrap()).unwrap();
    }

    fn reboot(&mut self) {
        self.restart();
        self.now = Moment { wall_ms: self.now.wall_ms + 600_000, boot_ms: 60_000 };
        self.watch.after_reboot();
    }

    fn repair(&mut self, uuid: &str) {
        self.watch.note_repairs(&[(uuid.into(), self.now.wall_ms)].into());
    }

    /// Such as `A xid-48`.
    fn faults(&self) -> Vec<String> {
        let states = self.watch.states(|_| false);
        let named = |it: &CardState| {
            Vec::from_iter(it.faults.iter().map(|cause| format!("{} {}", it.uuid, cause.name())))
        };
        states.iter().flat_map(named).collect()
    }

    fn records(&mut self) -> Vec<Record> {
        let records = self.watch.take_records("n1", self.now, &Zone::UTC);
        assert!(records.iter().all(|record| record.check().is_ok()), "{records:?}");
        records
    }

    fn fault_records(&mut self) -> Vec<CardFault> {
        let fault = |record| if let Record::Fault(fault) = record { Some(fault) } else { None };
        self.records().into_iter().filter_map(fault).collect()
    }

    fn remedies(&mut self) -> Vec<Remedy> {
        self.fault_records().iter().filter_map(|fault| Some(fault.cleared?.by)).collect()
    }
}

const NONE: [&str; 0] = [];

#[test]
fn nothing_that_a_program_can_cause_is_a_fault() {
    let mut node = Node::new();
    for code in [13, 31, 43, 45, 68, 109, 8, 32, 92, 63, 154, 999] {
        node.log(0, code);
        node.watch.note_xid("A", code, node.now.wall_ms);
    }
    node.pass(120_000);
    node.log(0, 145);
    // Another container's card.
    node.log(9, 79);
    assert_eq!(node.faults(), NONE);
    node.log(0, 154);
    assert_eq!(node.faults(), ["A xid-145"]);
}

#[test]
fn a_fault_of_memory_outlasts_a_reboot_and_one_of_firmware_does_not() {
    let mut node = Node::new();
    node.log(0, 48);
    node.log(1, 119);
    node.restart();
    node.look();
    assert_eq!(node.faults(), ["A xid-48", "B xid-119"]);
    node.reboot();
    node.look();
    assert_eq!(node.faults(), ["A xid-48"]);
    node.repair("A");
    assert_eq!(node.faults(), NONE);
    assert_eq!(node.remedies(), [Remedy::Repaired, Remedy::Recovered]);
}

#[test]
fn a_diskless_node_gets_its_faults_back_from_the_database_once() {
    let mut node = Node::new();
    node.log(0, 48);
    node.log(1, 119);
    let known = KnownFaults { open: node.fault_records(), ..KnownFaults::default() };
    node.reboot();
    node.watch = CardWatch { cluster: Some("lab".into()), ..CardWatch::default() };
    assert!(node.watch.needs_database());
    for _ in 0..2 {
        node.watch.note_known(known.clone(), "n1");
        node.look();
        assert_eq!(node.faults(), ["A xid-48"]);
    }
    assert_eq!(node.remedies(), [Remedy::Recovered]);
}

#[test]
fn a_repair_covers_a_late_copy_of_an_xid_but_not_a_new_one() {
    let mut node = Node::new();
    node.log(0, 48);
    let repaired_ms = node.now.wall_ms;
    node.repair("A");
    node.watch.note_xid("A", 48, repaired_ms - 10);
    assert_eq!(node.faults(), NONE);
    node.log(0, 48);
    node.watch.note_repairs(&[("A".into(), repaired_ms)].into());
    assert_eq!(node.faults(), ["A xid-48"]);
}

#[test]
fn a_storm_of_xids_makes_one_fault_and_a_record_a_minute() {
    let mut node = Node::new();
    let mut records = Vec::new();
    for _ in 0..600 {
        node.log(0, 79);
        records.extend(node.fault_records());
    }
    assert_eq!(records.len(), 10);
    assert!(records.iter().all(|fault| fault.first_ms == records[0].first_ms));
    node.pass(60_000);
    assert_eq!(node.fault_records()[0].last_ms, node.now.wall_ms - 60_000);
}

#[test]
fn only_new_ecc_errors_are_a_fault() {
    let faults_after = |counts: &[u64]| {
        let mut node = Node::new();
        for &count in counts {
            node.cards[0].figures.ecc_uncorrected = Some(count);
            node.look();
            node.restart();
        }
        node.faults().len()
    };
    assert_eq!([&[3, 3][..], &[3, 0], &[0, u64::MAX, 0]].map(faults_after), [0; 3]);
    assert_eq!([&[0, 5][..], &[3, 1], &[0, 1, 0]].map(faults_after), [1; 3]);
}

#[test]
fn a_reset_ends_a_pending_remap_and_nothing_ends_a_failed_one() {
    let mut node = Node::new();
    node.cards[0].remap = Some(Remap { is_pending: true, has_failed: false });
    node.cards[1].remap = Some(Remap { is_pending: false, has_failed: true });
    node.look();
    assert_eq!(node.faults(), ["A remap-pending", "B remap-failed"]);
    node.cards[0].remap = Some(Remap::default());
    node.repair("B");
    assert!(node.watch.is_suspicious());
    node.look();
    assert_eq!(node.faults(), ["B remap-failed"]);
}

#[test]
fn a_card_is_lost_only_at_the_second_look_and_stays_so_through_a_reboot() {
    let mut node = Node::new();
    let lose = |node: &mut Node, looks| {
        (node.cards, node.lost_cards) = (vec![card("A", 0)], 1);
        (0..looks).for_each(|_| node.look());
        let faults = node.faults();
        (node.cards, node.lost_cards) = (vec![card("A", 0), card("B", 1)], 0);
        faults
    };
    assert_eq!(lose(&mut node, 1), NONE);
    node.look();
    assert_eq!(lose(&mut node, 2), ["B lost"]);
    // It was only a long reset.
    node.look();
    assert_eq!(node.faults(), NONE);
    lose(&mut node, 2);
    node.reboot();
    node.look();
    assert_eq!(node.faults(), ["B lost"]);
}

#[test]
fn a_replaced_card_clears_itself_and_leaves_its_successor_its_own_faults() {
    let mut node = Node::new();
    node.log(1, 48);
    node.reboot();
    node.cards[1] = card("C", 1);
    node.log(1, 79);
    node.look();
    assert_eq!(node.faults(), ["C xid-79"]);
    assert_eq!(node.remedies(), [Remedy::Replaced]);
}

#[test]
fn a_missing_card_is_not_replaced_by_a_neighbour_that_gets_its_address() {
    let mut node = Node::new();
    node.reboot();
    node.cards = vec![card("B", 0)];
    node.look();
    node.look();
    assert_eq!(node.faults(), ["A missing"]);
    node.log(0, 48);
    node.repair("A");
    node.look();
    node.look();
    assert_eq!(node.faults(), ["B xid-48"]);
}

#[test]
fn a_card_is_spare_only_if_every_number_of_slurms_leads_to_another() {
    let mut node = Node::new();
    let device = Device { uuid: "A".into(), ..Device::default() };
    let items = [InventoryItem { number: Some(0), device, ..InventoryItem::default() }];
    for (gpu_count, is_spare) in [(None, false), (Some(2), false), (Some(1), true)] {
        node.watch.note_inventory(&items, gpu_count);
        assert_eq!(node.watch.cards["B"].is_spare, is_spare);
    }
}

#[test]
fn a_lasting_process_is_reported_when_found_every_hour_and_when_gone() {
    let mut node = Node::new();
    let mut seen = Vec::new();
    for minute in 0..=100 {
        let holder = Holder { pid: 9, age_ms: minute * 60_000, ..Holder::default() };
        node.cards[0].holders = Some(Vec::from_iter((minute < 100).then_some(holder)));
        node.pass(59_000);
        node.look();
        for record in node.records() {
            let Record::OutsideProcess(process) = record else { panic!("{record:?}") };
            seen.push((minute, process.has_ended));
        }
    }
    assert_eq!(seen, [(1, false), (46, false), (91, false), (100, true)]);
}

#[test]
fn energy_is_split_at_midnight_and_a_reset_counter_is_unknown_time() {
    let mut node = Node::new();
    let hour_ms = DAY_MS / 24;
    node.pass(11 * hour_ms - 2000);
    for energy_mj in [500, 900, 100, 150] {
        node.cards[0].energy_mj = Some(energy_mj);
        node.look();
        node.pass(4 * hour_ms - 1000);
    }
    let sums = node.records().into_iter().map(|record| match record {
        Record::OutsideEnergy(it) => {
            (it.cards[0].measured_ms as i64 / hour_ms, it.cards[0].energy_mj)
        }
        other => panic!("{other:?}"),
    });
    assert_eq!(Vec::from_iter(sums), [(1, 100), (7, 350)]);
}
