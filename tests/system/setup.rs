//! `gpuacct setup` under real Slurm, on a host with neither systemd nor packages. `scripts/vm-test` has both.

use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::json;

use crate::promises::{formats, unpacked};
use crate::support::*;

const DATABASE: &str = "/var/lib/gpuacct-collector/gpuacct.db";
/// Prints all that setup could have changed, but for the database.
const STATE: &str = "find ../etc /etc/cron.d /etc/passwd /var/backups -type f -printf '%p %T@ %s\\n' | sort; pgrep -f '[g]puacct serve' || true";

/// A Slurm that knows nothing of gpuacct, on a host with an /etc and users of its own.
fn bare_slurm(options: &[&str]) -> Result<Cluster, String> {
    let cluster =
        Cluster::start(&[&["--setup", "no-config", "--prolog-flags", ""], options].concat())?;
    cluster.sh(
        "root",
        "cd ..; mkdir own-etc own-etc-work; cp /etc/hosts /etc/ld.so.cache own-etc
        for file in passwd group; do grep -v ^gpuacct /etc/$file >own-etc/$file; done
        touch own-etc/shadow own-etc/gshadow
        mount -t overlay -o lowerdir=/etc,upperdir=$PWD/own-etc,workdir=$PWD/own-etc-work etc /etc
        mkdir -p /etc/cron.d
        for dir in /etc/cron.d /var/backups /var/log; do mount -t tmpfs -o mode=755 own $dir; done
        chown root data; rm etc/plugstack.conf; sed -i /PlugStackConfig/d etc/slurm.conf",
    );
    restart_slurm(&cluster);
    Ok(cluster)
}

fn restart_slurm(cluster: &Cluster) {
    cluster.sh("root", "pid=$(cat ../run/slurmctld.pid); kill $pid; while [ -e /proc/$pid ]; do sleep 0.05; done; slurmctld");
    wait_until("slurmctld", || cluster.run("root", "scontrol ping", &[]).stdout.contains("UP"));
    for node in ["n1", "n2"] {
        Ran::of(cluster.script("stop-slurmd").arg(node)).ok();
        Ran::of(cluster.script("start-slurmd").arg(node)).ok();
    }
    wait_until("idle nodes", || cluster.sh("root", "sinfo -h -N -o %t") == "idle\nidle\n");
}

/// Runs a job of alice's on both nodes, and checks that only she sees its measurements.
#[track_caller]
fn measured_job(cluster: &Cluster) -> String {
    let job = cluster.sbatch("alice", "-N2 --gres=gpu:1", "srun gpusim load 3 --busy 70");
    let run = cluster.ended(&job);
    assert_eq!(column(&run["gpus"], "node"), json!(["n1", "n2"]));
    assert!(number(&run["gpu_util_percent"]) > 20.0, "{run:#}");
    assert_says(&cluster.sh("alice", &format!("gpuacct job {job}")), "alice");
    assert_eq!(cluster.sh("bob", "gpuacct jobs -a -P -n"), "");
    job
}

/// Does what cron would with one of setup's files.
fn run_cron(cluster: &Cluster, name: &str) {
    let line = cluster.sh("root", &format!("tail -n 1 /etc/cron.d/gpuacct-{name}"));
    let [.., user, command] = line.splitn(7, ' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
    let detach = if name == "collector" { "setsid -f" } else { "" };
    cluster
        .run(
            user,
            &format!("env -i PATH=/usr/bin:/bin {detach} sh -c \"$1\" >/dev/null 2>&1"),
            &[command],
        )
        .ok();
}

#[test]
fn setup_and_the_restarts_that_it_names_are_all_that_a_cluster_needs() {
    let cluster = need!(bare_slurm(&[]));
    // An old file from another system, which slurm.conf includes through a link.
    fs::write(cluster.path("etc/real.conf"), b"# Bj\xf8rn\r\nPrologFlags=Serial # his\r\n")
        .unwrap();
    cluster.sh("root", "cd ../etc; chown alice:bob real.conf; chmod 664 real.conf; ln -s real.conf site.conf; echo Include site.conf >>slurm.conf");
    let before = cluster.sh("root", STATE);
    cluster.run("alice", "gpuacct setup", &[]).fails(1, "as root");
    cluster
        .run("root", "install -o alice ../bin/gpuacct .; ./gpuacct setup", &[])
        .fails(1, "another user owns");
    for user in ["alice", "root"] {
        let shown = cluster.sh(user, "gpuacct setup --dry-run");
        for part in [
            "ctl is Slurm's controller",
            "+ PrologFlags=Alloc,Serial",
            "useradd",
            "Nothing was changed",
        ] {
            assert_says(&shown, part);
        }
    }
    assert_eq!(cluster.sh("root", STATE), before);

    let daemons = "cat ../run/slurm*.pid";
    let pids = cluster.sh("root", daemons);
    let said = cluster.sh("root", "umask 077; gpuacct setup");
    for part in [
        "`gpuacct doctor` says",
        "Restart slurmctld on ctl.",
        "Restart slurmd on n1,n2.",
        "Start cron",
    ] {
        assert_says(&said, part);
    }
    assert_eq!(cluster.sh("root", daemons), pids);
    assert_eq!(
        fs::read(cluster.path("etc/real.conf")).unwrap(),
        b"# Bj\xf8rn\r\nPrologFlags=Alloc,Serial # his\r\n"
    );
    assert_says(&cluster.read("etc/.site.conf.gpuacct-backup1"), "PrologFlags=Serial");
    assert_eq!(
        cluster.sh("root", &format!("stat -c '%U %a' ../etc/real.conf ../etc/plugstack.conf {DATABASE} /var/backups/gpuacct /var/backups/gpuacct/*")),
        "alice 664\nroot 644\ngpuacct 600\nroot 700\nroot 600\n"
    );
    assert_eq!(cluster.path("data").metadata().unwrap().uid(), 64740);

    let after = cluster.sh("root", STATE);
    assert_says(&cluster.sh("root", "gpuacct setup"), "nothing to change");
    run_cron(&cluster, "collector");
    wait_until("the second collector to leave", || cluster.sh("root", STATE) == after);

    restart_slurm(&cluster);
    let job = measured_job(&cluster);
    let on_node = cluster.on("n1", "gpuacct setup").ok();
    assert_says(&on_node, "n1 is a node");
    assert_says(&on_node, "nothing to change");

    // As after a reboot.
    cluster.sh("root", "pid=$(cat ../data/collector.pid); kill -KILL $pid; while [ -e /proc/$pid ]; do sleep 0.05; done");
    run_cron(&cluster, "collector");
    wait_until("the collector", || cluster.run("alice", "gpuacct jobs", &[]).status == Some(0));
    run_cron(&cluster, "backup");
    assert_says(
        &cluster.sh("root", &format!("gpuacct --db /var/backups/gpuacct/* job {job}")),
        "alice",
    );

    assert_says(&cluster.sh("root", "gpuacct setup --remove"), "Restart slurmd on n1,n2.");
    assert_eq!(
        cluster
            .sh("root", "ls /etc/cron.d; pgrep -f '[g]puacct serve' || true; rm ../bin/*gpuacct*"),
        ""
    );
    restart_slurm(&cluster);
    let ran = cluster.run("alice", "srun --gres=gpu:1 echo done", &[]);
    assert!(ran.stdout == "done\n" && !ran.stderr.contains("error"), "{ran:?}");
    assert_eq!(cluster.sql::<i64>("SELECT count(*) FROM jobs"), 1);
}

#[test]
fn a_controller_without_the_plugin_leaves_every_host_quiet_under_configless_slurm() {
    let cluster = need!(bare_slurm(&["--setup", "configless"]));
    cluster.sh("root", "mv ../bin/libgpuacct_spank.so ..");
    let conf = cluster.read("etc/slurm.conf");
    assert_says(
        &cluster.on("n1", "env -u SLURM_CONF gpuacct setup").ok(),
        "Run `gpuacct setup` on its host",
    );
    assert_eq!(cluster.read("etc/slurm.conf"), conf);

    assert_says(&cluster.sh("root", "gpuacct setup"), "does not fetch its config");
    restart_slurm(&cluster);
    assert!(!cluster.read("log/slurmctld.log").contains("plugstack"));
    for login in ["", "env -u SLURM_CONF SLURM_CONF_SERVER=ctl"] {
        let ran = cluster.run("alice", &format!("{login} srun echo done"), &[]);
        assert!(ran.stdout == "done\n" && !ran.stderr.contains("error"), "{ran:?}");
    }
    assert_says(&cluster.sh("root", "gpuacct setup"), "nothing to change");

    // What the nodes' package brings.
    cluster.sh(
        "root",
        "cd ..; mkdir -p own-lib/gpuacct own-lib-work
        echo optional $PWD/libgpuacct_spank.so sampler=$PWD/bin/gpuacct-sampler >own-lib/gpuacct/plugstack.conf
        mount -t overlay -o lowerdir=/usr/lib,upperdir=$PWD/own-lib,workdir=$PWD/own-lib-work lib /usr/lib",
    );
    restart_slurm(&cluster);
    measured_job(&cluster);
}

#[test]
fn on_a_terminal_setup_asks_and_offers_the_history() {
    need!(program("script"));
    let cluster = need!(bare_slurm(&["--dbd"]));
    cluster.sh("alice", "srun --gres=gpu:1 sleep 1");
    wait_until("sacct", || cluster.sh("root", "sacct -a -X -n -o State").contains("COMPLETED"));
    let answer = |answers: &str| {
        cluster.run("root", "printf \"$1\" | script -qec 'gpuacct setup' /dev/null", &[answers])
    };
    let before = cluster.sh("root", STATE);
    assert_says(&answer("n\\n").stdout, "nothing was changed");
    assert_eq!(cluster.sh("root", STATE), before);

    assert_says(&answer("y\\ny\\n").ok(), "1 run added");
    cluster.sh("alice", "srun --gres=gpu:1 sleep 1");
    wait_until("the nightly reconcile", || {
        cluster.run("root", "env -i PATH=/usr/bin:/bin sh -c \"$(tail -n 1 /etc/cron.d/gpuacct-reconcile | cut -d' ' -f7-)\"", &[]);
        cluster.sql::<i64>("SELECT count(*) FROM jobs") == 2
    });
}

#[test]
fn a_run_that_fails_is_finished_by_the_next_with_the_old_database() {
    let cluster = need!(bare_slurm(&[]));
    let old = unpacked(&formats()[1]);
    let reports = "gpuacct jobs -a -S 2026-01-01 -P -o jobid,gpu_seconds,energy_joules; gpuacct chargeback -a --month 2026-03; gpuacct credit --list -P";
    let expected = old.sh(reports).ok();
    fs::copy(old.path("gpuacct.db"), cluster.path("nodes/gpuacct.db")).unwrap();
    let config = fs::read_to_string(old.path("gpuacct.toml")).unwrap();
    let config =
        String::from_iter(config.split_inclusive('\n').filter(|it| !it.starts_with("database")));
    cluster.run("root", "mkdir /etc/gpuacct; printf %s \"$1\" >/etc/gpuacct/gpuacct.toml; chmod 600 /etc/gpuacct/*", &[&config]).ok();

    cluster.run("root", "gpuacct setup", &[]).fails(1, "cannot read /etc/gpuacct/gpuacct.toml");
    let said = cluster.sh("root", "chmod 644 /etc/gpuacct/*; gpuacct setup");
    assert!(said.contains("Restart slurmctld") && !said.contains("useradd"), "{said}");
    assert_eq!(cluster.read("etc/slurm.conf").matches("PrologFlags").count(), 1);
    assert_eq!(cluster.sh("root", reports), expected);
    assert_eq!(
        cluster.sh(
            "bob",
            "find /var/lib/gpuacct -maxdepth 1 -name '*.db*' ! -name '*.sent' -readable"
        ),
        ""
    );
    assert_says(&cluster.sh("root", "gpuacct setup"), "nothing to change");
}

#[test]
fn a_restore_stops_the_collector_and_starts_it_again() {
    let cluster = need!(bare_slurm(&[]));
    cluster.sh("root", "gpuacct setup");
    restart_slurm(&cluster);
    let first = measured_job(&cluster);
    cluster.sh("root", "gpuacct db backup copy.db");
    let second = measured_job(&cluster);
    cluster
        .run("root", &format!("gpuacct --db {DATABASE} db restore copy.db"), &[])
        .fails(1, "is in use");

    let said = cluster.sh("root", "gpuacct db restore copy.db");
    let jobs = || cluster.sh("alice", "gpuacct jobs -P -n -o jobid");
    assert_eq!(jobs(), format!("{first}\n"));
    cluster.sh("root", said.rsplit('`').nth(1).unwrap());
    assert_eq!(jobs(), format!("{first}\n{second}\n"));
    cluster.sh("root", "gpuacct db check");
}

/// What `doctor` prints on the controller, without the lines that are ok.
fn complaints(cluster: &Cluster) -> String {
    cluster.run("root", "gpuacct doctor --quiet | tr -s ' \\n' ' '", &[]).stdout
}

#[test]
fn no_copy_of_a_removed_line_is_left_where_slurm_reads_it() {
    let cluster = need!(bare_slurm(&[]));
    cluster.sh(
        "root",
        "cd ../etc; mkdir spank; echo \"include $PWD/spank/*\" >plugstack.conf; bin=$(realpath ../bin)
        echo required $bin/libgpuacct_spank.so sampler=$bin/gpuacct-sampler | tee spank/a >spank/gpuacct.conf
        gpuacct setup --remove; rm ../bin/*gpuacct*",
    );
    // What the node's package does with its own file, and with rpm's copy of it.
    let script = ". \"$1\"; cd ../etc; DROP_IN=$PWD/spank/own.conf
        echo required /gone/libgpuacct_spank.so | tee $DROP_IN >$DROP_IN.rpmsave
        node_removed; cat spank/*; put_drop_in_back; cat spank/*; node_removed";
    let scriptlets = include_str!("../../packaging/scriptlets.sh");
    cluster.write("work/scriptlets.sh", scriptlets);
    let read = cluster.run("root", script, &["./scriptlets.sh"]).ok();
    assert_eq!(read, "required /gone/libgpuacct_spank.so\n");
    restart_slurm(&cluster);
    assert_eq!(cluster.sh("alice", "srun echo done"), "done\n");
}

#[test]
fn a_lost_database_a_failed_backup_and_a_full_disk_are_told_of() {
    let cluster = need!(bare_slurm(&[]));
    let backup = "gpuacct db backup --keep 7 /var/backups/gpuacct";
    let stop = "pid=$(cat /var/lib/gpuacct-collector/collector.pid); kill $pid; while [ -e /proc/$pid ]; do sleep 0.05; done";
    cluster.sh(
        "root",
        "mount -t tmpfs -o size=20m,mode=700 own /var/lib/gpuacct-collector; gpuacct setup",
    );
    restart_slurm(&cluster);
    let job = cluster.sbatch("alice", "--gres=gpu:1", "true");
    wait_until("the job", || cluster.sh("alice", "gpuacct jobs -P").contains("COMPLETED"));

    cluster.sh("root", &format!("{backup}; {stop}; rm {DATABASE}*"));
    for command in ["gpuacct setup --dry-run", "gpuacct setup"] {
        assert_says(&cluster.sh("root", command), "Records are missing");
    }
    assert_says(&complaints(&cluster), "gpuacct db restore /var/backups/gpuacct/gpuacct-");
    cluster.run("root", backup, &[]).fails(1, "has lost records");
    cluster.sh("root", "gpuacct db merge /var/backups/gpuacct/*");
    assert_says(&cluster.sh("alice", &format!("gpuacct job {job}")), "alice");
    assert_says(&complaints(&cluster), "the last one failed");
    cluster.sh("root", backup);
    assert!(!complaints(&cluster).contains("the last one"));

    cluster.run("root", "cat /dev/zero >/var/lib/gpuacct-collector/fill", &[]);
    wait_until("a failure to store", || {
        cluster.sh("alice", "srun --gres=gpu:1 true");
        complaints(&cluster).contains("could not write to its database")
    });
    assert_says(&complaints(&cluster), &format!("the disk of {DATABASE} has"));
    let users = cluster.run("alice", "gpuacct doctor", &[]).stdout;
    assert!(!users.contains("could not write"), "{users}");

    cluster.sh("root", &format!("rm /var/lib/gpuacct-collector/fill; {stop}"));
    let damage = format!(
        "page=$(sqlite3 {DATABASE} \"SELECT rootpage - 1 FROM sqlite_schema WHERE name = 'device'\")
        sqlite3 {DATABASE} 'PRAGMA wal_checkpoint(TRUNCATE)'
        dd if=/dev/zero of={DATABASE} bs=$(sqlite3 {DATABASE} 'PRAGMA page_size') seek=$page count=1 conv=notrunc"
    );
    cluster.run("root", &damage, &[]).ok();
    cluster.run("root", backup, &[]).fails(1, "malformed");
    assert_says(&complaints(&cluster), "the last one failed");
}

#[test]
fn the_cron_file_of_a_failed_setup_is_brought_up_to_date() {
    let cluster = need!(bare_slurm(&[]));
    let config = "database = '/var/lib/gpuacct/gpuacct.db'\n[collector]\nurl = 'http://ctl:6840'";
    let script = "mkdir /etc/gpuacct; touch /var/lib/gpuacct/x; echo \"$1\" >/etc/gpuacct/gpuacct.toml; gpuacct setup";
    cluster.run("root", script, &[config]).fails(1, "failed");
    cluster.sh("root", "rm /etc/gpuacct/gpuacct.toml");
    assert_says(&complaints(&cluster), "/etc/cron.d/gpuacct-collector no longer fits");
    assert_says(&cluster.sh("root", "gpuacct setup"), "up to date");
    assert_says(
        &cluster.sh("root", "cat /etc/cron.d/*"),
        "/var/lib/gpuacct-collector/collector.pid",
    );
    assert!(!complaints(&cluster).contains("no longer fits"));
    assert_says(&cluster.sh("root", "gpuacct setup"), "nothing to change");
}

#[test]
fn a_site_that_followed_the_released_manual_only_gains_a_backup() {
    let cluster = cluster!["--collector"];
    cluster.sh("root", "for dir in /etc/cron.d /var/backups /var/lib; do mount -t tmpfs -o mode=755 own $dir || [ ! -e $dir ]; done");
    let files = "cat ../etc/slurm.conf ../etc/plugstack.conf ../etc/gpuacct.toml; pgrep -f '[g]puacct serve'";
    let before = cluster.sh("root", files);
    let said = cluster.sh("root", "gpuacct setup");
    assert!(said.contains("db backup") && !said.contains("serve"), "{said}");
    assert_eq!(cluster.sh("root", files), before);
    assert_eq!(
        cluster.sh("root", "gpuacct --db /var/backups/gpuacct/* db check"),
        "ok: 0 runs checked\n"
    );
}
