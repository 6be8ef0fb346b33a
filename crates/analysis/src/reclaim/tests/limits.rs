//! Which limits hold for a job, and which configs are mistakes.

use fastrand::Rng;
use serde_json::{Value, json};

use super::policy;
use crate::findings::Exempt;
use crate::reclaim::Policy;
use crate::reclaim::exemptions::mentions;

#[test]
fn a_limit_for_a_qos_leaves_the_other_keys_of_the_partition() {
    let policy = policy(
        r#"{"cancel_after": "2h", "limit": [{"partition": "p", "cancel_after": "never"}, {"qos": "q", "max_excuse": "8h"}]}"#,
    );
    let limits = policy.limits("p", "q");
    assert_eq!((limits.grace_ms, limits.max_excuse_ms()), (None, 8 * 3_600_000));
}

#[test]
fn limits_differ_by_partition_and_qos_and_must_leave_time_after_the_warning() {
    let policy = policy(
        r#"{"cancel_after": "2h", "limit": [{"qos": "long", "cancel_after": "never"},
            {"partition": "debug", "warn_after": "10m", "cancel_after": "15m"}]}"#,
    );
    let minutes = |partition, qos| {
        let limits = policy.limits(partition, qos);
        (limits.warn_ms / 60_000, limits.grace_ms.map(|ms| ms / 60_000))
    };
    assert_eq!(
        [minutes("a", "b"), minutes("Debug", "b"), minutes("debug", "long")],
        [(60, Some(60)), (10, Some(5)), (10, None)]
    );
    for wrong in [
        r#"{"cancel_after": "1h"}"#,
        r#"{"cancel_after": "2h", "limit": [{"warn_after": "3h"}]}"#,
        r#"{"limit": [{"qos": "a", "warn_after": "3h"}, {"partition": "b", "cancel_after": "2h"}]}"#,
        r#"{"limit": [{"partition": "a,"}]}"#,
    ] {
        assert!(serde_json::from_str::<Policy>(wrong).is_err());
    }
}

#[test]
fn a_limit_takes_lists_of_names() {
    let policy =
        policy(r#"{"limit": [{"partition": ["a", "B"], "qos": ["q"], "warn_after": "5m"}]}"#);
    let minutes = |(partition, qos)| policy.limits(partition, qos).warn_ms / 60_000;
    assert_eq!([("a", "q"), ("b", "q"), ("c", "q"), ("a", "")].map(minutes), [5, 5, 60, 60]);
}

/// Whether every pair of names leaves time after the warning, found by trying each.
fn is_sound(limits: &[Value]) -> bool {
    let hours = |partition: &str, qos: &str, key: &str, default: u32| {
        let fits = |selector: &Value, name| selector.is_null() || selector == name;
        let applies = |it: &&Value| {
            fits(&it["partition"], partition) && fits(&it["qos"], qos) && !it[key].is_null()
        };
        let rank = |it: &&Value| (!it["qos"].is_null(), !it["partition"].is_null());
        let text = limits.iter().filter(applies).max_by_key(rank).and_then(|it| it[key].as_str());
        text.map_or(default, |text| text.trim_end_matches('h').parse().unwrap_or(u32::MAX))
    };
    let names = ["a", "b", "c", "other"];
    names.iter().flat_map(|partition| names.map(|qos| (partition, qos))).all(|(partition, qos)| {
        hours(partition, qos, "warn_after", 1) < hours(partition, qos, "cancel_after", u32::MAX)
    })
}

#[test]
fn the_quick_check_of_the_limits_agrees_with_trying_every_pair() {
    let mut rng = Rng::with_seed(1);
    let mut counts = [0, 0];
    for _ in 0..3000 {
        let limits = Vec::from_iter((0..rng.usize(..8)).map(|_| {
            let names = [None, None, Some("a"), Some("b"), Some("c")];
            json!({
                "partition": rng.choice(names),
                "qos": rng.choice(names),
                "warn_after": rng.choice([None, None, Some("1h"), Some("2h"), Some("3h")]),
                "cancel_after": rng.choice([None, None, Some("2h"), Some("3h"), Some("never")]),
            })
        }));
        let is_taken = serde_json::from_value::<Policy>(json!({"limit": limits})).is_ok();
        assert_eq!(is_taken, is_sound(&limits), "{limits:#?}");
        counts[usize::from(is_taken)] += 1;
    }
    assert!(counts.iter().all(|&count| count > 300), "{counts:?}");
}

#[test]
fn one_mistake_is_named_among_ten_thousand_limits() {
    let of_partition = (0..5000)
        .map(|at| json!({"partition": format!("p{at}"), "cancel_after": format!("{}h", 2 + at)}));
    let of_qos = (0..5000).map(|at| json!({"qos": format!("q{at}"), "warn_after": "90m"}));
    let mut limits = Vec::from_iter(of_partition.chain(of_qos));
    serde_json::from_value::<Policy>(json!({"limit": limits})).unwrap();
    limits.push(json!({"qos": "slow", "warn_after": "2h"}));
    let error = serde_json::from_value::<Policy>(json!({"limit": limits})).unwrap_err();
    assert!(error.to_string().contains("in partition `p0` in QOS `slow`"), "{error}");
}

#[test]
fn the_names_of_every_table_are_checked() {
    let policy = policy(
        r#"{"exempt": {"partitions": ["MAIN", "interactve"]}, "limit": [{"partition": "gpu"}]}"#,
    );
    let of_findings = Exempt { partitions: vec!["main debug".into()], ..Exempt::default() };
    assert_eq!(
        Vec::from_iter(mentions(&policy, &of_findings).iter().map(ToString::to_string)),
        [
            "[reclaim] names the partition `MAIN`",
            "[reclaim] names the partition `interactve`",
            "[findings] names the partition `main debug`",
            "[[reclaim.limit]] names the partition `gpu`",
        ]
    );
}
