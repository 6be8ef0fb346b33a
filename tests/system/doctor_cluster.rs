//! From the controller, `gpuacct doctor` tells of the whole cluster.

use crate::support::*;

/// A cluster without a config, whose timers and backups are its own. Programs in `work/mocks` come first.
fn start(options: &[&str]) -> Result<Cluster, String> {
    let cluster = Cluster::start(&[&["--setup", "no-config", "--collector"], options].concat())?;
    cluster.sh(
        "root",
        "mkdir mocks; for dir in /etc/cron.d /var/backups; do
            mount -t tmpfs -o mode=755 own $dir
        done",
    );
    Ok(cluster)
}

fn mock(cluster: &Cluster, name: &str, script: &str) {
    cluster.write(&format!("work/mocks/{name}"), &format!("#!/bin/sh\n{script}\n"));
    cluster.sh("root", "chmod +x mocks/*");
}

/// Each of its findings on a topic, as `GRADE: MESSAGE`.
fn findings(cluster: &Cluster, topic: &str) -> Vec<String> {
    let ran = cluster.run("root", "PATH=$PWD/mocks:$PATH gpuacct doctor --json", &[]);
    let found: serde_json::Value = serde_json::from_str(&ran.stdout).unwrap();
    let rows = found["rows"].as_array().unwrap().iter().filter(|row| row["topic"] == topic);
    let text = |value: &serde_json::Value| value.as_str().unwrap().to_owned();
    rows.map(|row| format!("{}: {}", text(&row["grade"]), text(&row["message"]))).collect()
}

#[test]
fn nodes_that_never_reported_or_run_an_old_release_are_named() {
    let cluster = need!(start(&[]));
    cluster.ended(&cluster.sbatch("alice", "-w n1 --gres=gpu:1", "true"));
    assert_eq!(findings(&cluster, "nodes"), ["warning: 1 GPU node never reported: n2"]);
    cluster.sh("root", "scontrol update nodename=n2 state=down reason=test");
    let expected = "ok: 1 GPU node up and reporting, and 1 down or powered off";
    assert_eq!(findings(&cluster, "nodes"), [expected]);

    wait_until("a heartbeat", || cluster.sql::<i64>("SELECT count(*) FROM pulse") == 1);
    cluster.kill_sampler("n1");
    let database = rusqlite::Connection::open(cluster.path("data/gpuacct.db")).unwrap();
    database.execute("UPDATE pulse SET version = '0.1.0'", []).unwrap();
    assert_says(&findings(&cluster, "nodes")[0], "a release older than");

    // None of this may drain a node, nor may a collector that is down.
    cluster.stop_collector("TERM");
    let health_check = cluster.on("n1", "gpuacct doctor --local --node n1 --json").json();
    let topics = column(&health_check["rows"], "topic").to_string();
    assert!(
        ["nodes", "port", "schedule", "backup"].iter().all(|it| !topics.contains(it)),
        "{topics}"
    );
}

#[test]
fn a_port_that_other_hosts_cannot_reach_is_found() {
    let cluster =
        need!(start(&["--nodes", "1", "--toml", "[collector]\nlisten = '127.0.0.1:6840'"]));
    assert_eq!(findings(&cluster, "port"), [""; 0], "one machine needs no more than loopback");
    // An address that is not this host's. Nothing is sent to it.
    mock(&cluster, "sinfo", "echo 'n1|idle|192.0.2.1|Unknown|gpu:4'");
    let expected = "problem: the collector listens only on loopback, which n1 cannot reach";
    assert_eq!(findings(&cluster, "port"), [expected]);

    cluster.stop_collector("TERM");
    std::fs::remove_file(cluster.path("etc/gpuacct.toml")).unwrap();
    Ran::of(&mut cluster.script("start-collector")).ok();
    mock(&cluster, "ufw", "echo Status: inactive");
    mock(&cluster, "firewall-cmd", "echo '  ports: 6817/tcp 6840/tcp'");
    assert_says(&findings(&cluster, "port")[0], "warning: no other host has reached port 6840");
    mock(&cluster, "firewall-cmd", "echo '  ports: 6817/tcp'");
    assert_says(&findings(&cluster, "port")[0], "firewalld has no rule for it");

    cluster.ended(&cluster.sbatch("alice", "--gres=gpu:1", "true"));
    assert_eq!(findings(&cluster, "port"), ["ok: other hosts reach port 6840"]);
}

#[test]
fn timers_that_are_off_or_failing_and_an_old_backup_are_found() {
    let cluster = need!(start(&["--nodes", "1", "--conf", "PrivateData=jobs"]));
    let off = "warning: nothing starts gpuacct-backup: there is no /etc/cron.d/gpuacct-backup";
    assert_eq!(findings(&cluster, "schedule")[1], off);
    assert_says(&findings(&cluster, "backup")[0], "warning: there is no backup");
    cluster.sh("root", "touch /etc/cron.d/gpuacct-backup");
    assert_says(&findings(&cluster, "schedule")[1], "cron is not running");

    cluster.sh("root", "rm /etc/cron.d/*; mkdir -p /run/systemd/system /var/backups/gpuacct");
    cluster.sh("root", "touch /var/backups/gpuacct/gpuacct-2020-01-01.db");
    let systemd = |timer: &str, service: &str| {
        let script = format!(
            "echo UnitFileState=enabled
            case $* in
            *backup.timer) echo ActiveState={timer} ;;
            *backup.service) echo ActiveState={service} ;;
            *) echo ActiveState=active ;;
            esac"
        );
        mock(&cluster, "systemctl", &script);
    };
    systemd("inactive", "inactive");
    assert_says(&findings(&cluster, "schedule")[1], "gpuacct-backup.timer is stopped");
    assert_says(&findings(&cluster, "backup")[0], "warning: the last one, of 2020-01-01, is");
    systemd("active", "failed");
    assert_eq!(
        findings(&cluster, "schedule"),
        [
            "ok: systemd starts gpuacct-collector",
            "ok: systemd starts gpuacct-backup",
            "problem: the last run of gpuacct-backup failed"
        ]
    );
    assert_says(&findings(&cluster, "backup")[0], "problem: the last one, of 2020-01-01, is");
    cluster.sh("root", "gpuacct db backup --keep 7 /var/backups/gpuacct");
    assert_says(&findings(&cluster, "backup")[0], "ok: the last one is of");
}
