//! `gpuacct doctor` finds the usual mistakes, and says how to fix each.

use serde_json::{Value, json};

use crate::support::*;

fn doctor(cluster: &Cluster, flags: &str) -> Ran {
    cluster.run("root", &format!("unshare -u sh -c 'hostname n1; gpuacct doctor {flags}'"), &[])
}

/// With a file changed, it must fail with these words, and a fix.
#[track_caller]
fn assert_finds(cluster: &Cluster, (file, from, to): (&str, &str, &str), words: &str) {
    let good = cluster.edit(file, from, to);
    let ran = doctor(cluster, "--quiet");
    cluster.write(file, &good);
    assert_eq!(ran.status, Some(1), "{ran:#?}");
    assert_says(&ran.stdout, words);
    assert_eq!(
        ran.stdout.lines().count(),
        2 * ran.stdout.matches(" fix: ").count(),
        "{}",
        ran.stdout
    );
}

#[test]
fn a_sound_node_passes_and_shows_where_each_number_leads() {
    let cluster = cluster!["--cards", "a100:2,h100:0,t4:3,a100:1"];
    cluster.ended(&cluster.sbatch("alice", "-N2 --gres=gpu:1", "true"));
    let found = doctor(&cluster, "--json").json();
    let (machine, _) = cluster.simulator("n1");
    let uuids: Value = (0..4).map(|minor| machine.card(minor).unwrap().uuid.clone()).collect();
    assert_eq!(
        (column(&found["gpus"], "uuid"), column(&found["gpus"], "number")),
        (uuids, json!([0, 1, 2, 3]))
    );
    let page = doctor(&cluster, "").ok();
    assert_says(
        &page,
        "1 x Tesla T4: utilisation, memory, energy counter, power, PCIe traffic, temperature, throttling, ECC errors; but no SM activity, NVLink traffic",
    );
    assert_says(&page, "dev/nvidia3");
    assert!(!doctor(&cluster, "--quiet").ok().contains("PROBLEM"));
    assert_says(&cluster.sh("alice", "gpuacct doctor"), "fix: run it as root");
}

#[test]
fn each_usual_mistake_is_found() {
    let cluster =
        cluster!["--collector", "--toml", "[[billing.rate]]\ngpu_type = 'a100'\nper_gpu_hour = 1"];
    doctor(&cluster, "").ok();
    for (change, words) in [
        (("etc/gpuacct.toml", "timezone", "timzone"), "line 2: unknown key `timzone`"),
        (("etc/slurm.conf", "PrologFlags=", "#PrologFlags="), "fix: add PrologFlags=Alloc"),
        (("etc/plugstack.conf", "optional", "#optional"), "does not load the plugin"),
        (("etc/plugstack.conf", "optional", "required"), "the plugin is not `optional`"),
        (("etc/plugstack.conf", "libgpuacct_spank", "libgpuacct"), "does not exist"),
        (("etc/plugstack.conf", "bin/gpuacct-sampler", "bin/none"), "bin/none failed"),
        (("etc/gpuacct.toml", "libnvidia-ml.so.1", "none.so"), "fix: install the NVIDIA driver"),
        (("etc/gres.conf", "nvidia[0-3]", "nvidia[1-4]"), "nvidia4, which is no card that answers"),
        (("etc/gpuacct.toml", "munge.sock", "none.sock"), "fix: start munged"),
        (("etc/gpuacct.toml", ":6840", ":6841"), "`gpuacct setup` starts it"),
    ] {
        assert_finds(&cluster, change, words);
    }
    cluster.edit("etc/gpuacct.toml", "per_gpu_hour", "per_gpu_our");
    assert_says(&doctor(&cluster, "--local").ok(), "unknown key `per_gpu_our`");
    cluster.edit("etc/gpuacct.toml", "per_gpu_our", "per_gpu_hour");
    let other =
        "sed \"s/'a100'/'h100'/; s/^url/admins = ['alcie']\\n&/\" $GPUACCT_CONFIG >other.toml";
    cluster.sh("root", other);
    let finds = |words| doctor(&cluster, "--config other.toml").stdout.contains(words);
    wait_until("the missing rate", || finds("no rate covers GPU type a100"));
    assert!(finds("there is no user `alcie`"));

    let skewed = format!("{} gpuacct doctor", with_clock("+100"));
    assert_says(&cluster.run("alice", &skewed, &[]).stdout, " s from the collector's");

    cluster.sh("root", "mkdir -p ../nodes/n1/rejected; touch ../nodes/n1/rejected/x");
    cluster.edit("etc/gpuacct.toml", ":6840", ":6841");
    assert_says(&doctor(&cluster, "--local").ok(), "1 file set aside");
    cluster.fault("n1", "2 lost");
    assert_eq!(doctor(&cluster, "--local").status, Some(1));
}

#[test]
fn daemons_that_have_not_been_restarted_are_found() {
    let cluster = cluster!["--collector"];
    let stack = cluster.edit("etc/plugstack.conf", "optional", "#optional");
    let conf = cluster.edit("etc/slurm.conf", "PrologFlags=", "#PrologFlags=");
    cluster.sh("root", "scontrol reconfigure");
    for node in ["n1", "n2"] {
        Ran::of(cluster.script("stop-slurmd").arg(node)).ok();
        Ran::of(cluster.script("start-slurmd").arg(node)).ok();
    }
    cluster.write("etc/plugstack.conf", &stack);
    cluster.write("etc/slurm.conf", &conf);
    cluster.edit("etc/gpuacct.toml", "[collector]", "[collector]\nmetrics_accounts = true");
    let found = doctor(&cluster, "").stdout;
    assert_says(&found, "fix: restart the collector");
    assert_says(&found, "the running slurmd has not loaded the plugin");
    assert_says(&found, "the running slurmctld has other PrologFlags");
}
