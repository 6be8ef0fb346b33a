//! `gpuacct top`, and what else a private collector shows of running jobs.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn top_shows_what_each_gpu_is_doing_now_and_only_to_those_who_may_see_it() {
    let cluster = cluster!["--collector"];
    cluster.sbatch(
        "alice",
        "-w n1 --gres=gpu:2 -J secret",
        "gpusim load 6 --busy 90; gpusim load 600 --on 1 --busy 40 --memory-mib 2048 --watts 100",
    );
    cluster.sbatch("bob", "-w n2 --gres=gpu:1", "await never");
    let top =
        |user| cluster.run(user, "gpuacct top -a --json --sort job_id", &[]).json()["rows"].take();
    let rows = wait_for("the second phase", || {
        Some(top("alice")).filter(|rows| rows[0]["idle_seconds"].as_f64() > Some(6.0))
    });
    assert_eq!(column(&rows, "now_util_percent"), json!([0.0, 40.0]));
    assert_eq!(column(&rows, "now_memory_bytes"), json!([0, 2u64 << 30]));
    assert_near(&rows[1]["now_power_watts"], 167.0, 5.0);
    assert_eq!(rows[1]["idle_seconds"], 0.0);
    assert!(number(&rows[0]["age_seconds"]) < 60.0);
    assert_eq!(column(&top("root"), "job_id"), json!(["1", "1", "2"]));
    assert_eq!(top("carol"), Value::Array(vec![]));
    assert_says(&cluster.sh("alice", "gpuacct top | cat"), "2 GPUs in jobs of yours");

    let seen = cluster.sh("bob", "gpuacct dashboard --html -; gpuacct fleet --json");
    assert!(seen.contains(">bob") && !seen.contains("alice") && !seen.contains("secret"));
    let fleet = cluster.run("bob", "gpuacct fleet --json", &[]).json();
    assert_eq!((&fleet["rows"][0]["gpu_seconds"], &fleet["remarks"]), (&json!(0.0), &json!([])));

    cluster
        .sh("alice", "setsid -f script -qfc 'gpuacct top -i 1' screen </dev/null >/dev/null 2>&1");
    wait_until("two frames", || cluster.read("work/screen").matches("\x1b[H").count() >= 2);
    assert_says(&cluster.read("work/screen"), "Idle for");
}
