//! The web view's page of every card now.

use gpuacct_record::*;

use crate::support::browser::Browser;
use crate::support::records::Site;
use crate::support::*;

const HOSTILE: &str = "<img src=x onerror=alert(1)>";

/// Made-up nodes of four cards. A job holds the first three of each, and the last card of n0 has failed.
fn site(nodes: u32) -> Site {
    let now_ms = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    let mut records = Vec::new();
    for at in 0..nodes {
        let (cluster, node) = ("lab".to_owned(), format!("n{at}"));
        let device = |number| Device { uuid: format!("GPU-{at}-{number}"), ..Device::default() };
        let item = |number| InventoryItem {
            number: Some(number),
            device: device(number),
            ..Default::default()
        };
        let figures = CardFigures {
            at_ms: now_ms - 9000,
            busy_percent: Some(0),
            power_mw: Some(60_000),
            ..Default::default()
        };
        let state = |number| CardState {
            uuid: device(number).uuid,
            number: Some(number),
            is_in_job: number < 3,
            faults: Vec::from_iter(((at, number) == (0, 3)).then_some(FaultCause::Xid(79))),
            figures: Some(figures.clone()),
            ..CardState::default()
        };
        let mut segment =
            Segment::made_up(100 + at, &node, now_ms - 60_000, now_ms).with_gpus(3, |gpu| {
                gpu.device = Some(device(gpu.number));
                gpu.gauges = Some(Gauges {
                    busy_percent: Some(90),
                    power_mw: Some(400_000),
                    ..Gauges::default()
                });
            });
        segment.status = Status::Running;
        segment.stay.user = Some(if at == 1 { HOSTILE.into() } else { format!("user{at}") });
        let gpus = (0..4).map(item).collect();
        let cards = (0..4).map(state).collect();
        records.extend([
            Record::Node(NodeReport {
                cluster: cluster.clone(),
                node: node.clone(),
                observed_ms: now_ms - 90_000,
                gpus,
            }),
            Record::Heartbeat(Heartbeat {
                cluster,
                node,
                at_ms: now_ms,
                cards,
                ..Default::default()
            }),
            Record::Segment(segment),
        ]);
    }
    let site = Site::new(&[]);
    site.ingest(&records);
    site
}

fn page(site: &Site, query: &str) -> String {
    site.sh(&format!("REQUEST_METHOD=GET PATH_INFO=/cards QUERY_STRING={query} gpuacct web")).ok()
}

/// The page's text, with a space between cells.
fn shown(site: &Site, query: &str) -> Result<String, String> {
    std::fs::write(site.path("page.html"), page(site, query).split_once("\r\n\r\n").unwrap().1)
        .unwrap();
    let mut browser = Browser::open(&site.path("page.html"))?;
    assert_eq!(browser.eval("document.images.length"), 0);
    Ok(browser.eval("document.body.innerText.replace(/\\s+/g, ' ')").as_str().unwrap().into())
}

#[test]
fn each_card_has_its_holder_its_figures_and_its_health() {
    let text = need!(shown(&site(2), ""));
    for part in [
        "In jobs 6 of 8 cards Free 2 Busy 90.0%",
        "Power 2.52 kW Need attention 1 1 failing",
        "n0:0 100 user0 90 No fault reported 400",
        "n0:3 free - 0 Failing: Xid 79 60",
        &format!("n1:2 101 {HOSTILE} 90"),
    ] {
        assert_says(&text, part);
    }
}

#[test]
fn thousands_of_cards_are_a_map_whose_nodes_lead_to_their_cards() {
    let site = site(1024);
    let all = page(&site, "");
    assert_eq!(all.matches(r#"title="GPU "#).count(), 4096);
    assert!(all.len() < 500_000, "{}", all.len());
    assert_says(&all, r#"href="/cards?node=n700""#);
    assert_says(&all, "Failing: Xid 79");
    assert!(page(&site, "node=n7000").starts_with("Status: 404 "));
    let node = need!(shown(&site, "node=n700"));
    assert_says(&node, "n700:1 800 user700 90");
    assert!(!node.contains("n70:"), "{node}");
}

#[test]
fn an_admin_sees_who_holds_a_card_and_nobody_else_gets_the_page() {
    let cluster =
        cluster!["--collector", "--toml", "admins = ['carol']\ncoordinators.bob = ['physics']"];
    let job = cluster.sbatch(
        "alice",
        "-w n1 -A physics --gres=gpu:1 -J secret",
        "gpusim load 600 --busy 90",
    );
    cluster.measured(&job);
    let page = |user| cluster.sh(user, "REQUEST_METHOD=GET PATH_INFO=/cards gpuacct web");
    wait_until("the job on the page", || {
        let page = page("carol");
        [&format!(r#"href="/job/{job}""#), "secret", "alice", "90% busy"]
            .iter()
            .all(|it| page.contains(*it))
    });
    for user in ["alice", "bob"] {
        let page = page(user);
        assert!(page.starts_with("Status: 404 ") && !page.contains("secret"), "{page}");
    }
}
