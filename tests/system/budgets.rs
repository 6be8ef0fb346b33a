//! Budgets and rights under real Slurm, with slurmdbd and a collector.

use serde_json::json;

use crate::support::*;

const HEADER: &str = "JobID|Cluster|User|Account|State|Start|End|AllocTRES";

/// Imports 30 GPU-hours of alice's, which ended an hour ago.
fn import_job(cluster: &Cluster, job_id: u32, account: &str) {
    let times = "$((now - 4 * 3600))|$((now - 3600))";
    let row = format!("{job_id}|lab|alice|{account}|COMPLETED|{times}|gres/gpu=10");
    cluster.sh(
        "root",
        &format!("now=$(date +%s); printf '%s\\n' '{HEADER}' \"{row}\" | gpuacct import -"),
    );
}

fn write_awards(cluster: &Cluster) {
    let awards = "account,from,until,gpu hours\nphysics,2026-01-01,2199-01-01,40\nother,2026-01-01,2199-01-01,9";
    cluster.write("etc/awards.csv", awards);
}

#[test]
fn slurmdbds_members_see_a_budget_and_its_coordinators_the_jobs() {
    let cluster = cluster!["--dbd", "--collector", "--toml", "[billing]\nbudgets = 'awards.csv'"];
    write_awards(&cluster);
    cluster.sh("root", "sacctmgr -i add account sub parent=physics");
    import_job(&cluster, 901, "other");
    import_job(&cluster, 902, "sub");
    let budgets = || cluster.run("bob", "gpuacct budget --json", &[]).json()["rows"].take();
    wait_until("bob's membership, and the sub-account", || budgets()[0]["used"] == 30.0);
    let in_ten_days = cluster.sh("root", "date -u -d +10days +%F");
    let row = &budgets()[0];
    assert_eq!(column(&budgets(), "account"), json!(["physics"]));
    assert_eq!(
        json!([row["unit"], row["used"], row["left"], row["runs_out"]]),
        json!(["gpu_hours", 30.0, 10.0, in_ten_days.trim()])
    );

    import_job(&cluster, 903, "physics");
    let jobs = || cluster.sh("bob", "gpuacct jobs -a -S now-1day -P -n -o job_id 2>/dev/null");
    assert_eq!(jobs(), "");
    cluster.sh("root", "sacctmgr -i add coordinator account=physics names=bob");
    wait_until("bob's new role", || jobs() == "902\n903\n");
    cluster.sh("root", "sacctmgr -i delete coordinator account=physics names=bob");
    wait_until("the end of bob's role", || jobs().is_empty());
}

#[test]
fn a_file_counts_sub_accounts_also_once_deleted_and_says_when_slurmdbd_is_silent() {
    let cluster = cluster!["--dbd", "--toml", "[billing]\nbudgets = 'awards.csv'"];
    write_awards(&cluster);
    cluster.sh("root", "sacctmgr -i add account sub parent=physics");
    cluster.sh("root", "sacctmgr -i add account deep parent=sub");
    import_job(&cluster, 901, "physics");
    import_job(&cluster, 902, "deep");
    let shown = "gpuacct budget -A physics -P -n -o used,lacks_sub_accounts";
    assert_eq!(cluster.sh("root", shown), "60|false\n");
    // slurmdbd forgets a new account altogether, unless it has had a job.
    cluster.sh("root", "sacctmgr -i add user alice account=deep");
    wait_until("the job", || cluster.run("alice", "srun -A deep true", &[]).status == Some(0));
    wait_until("its end", || {
        !cluster.sh("root", "sacct -a -n -A deep -s CD -S now-1hour -E now").is_empty()
    });
    cluster
        .sh("root", "sacctmgr -i delete user alice account=deep; sacctmgr -i delete account deep");
    assert_eq!(cluster.sh("root", shown), "60|false\n");

    cluster.sh("root", "mkdir silent && ln -s /bin/false silent/sacctmgr");
    let ran = cluster.run("root", &format!("PATH=$PWD/silent:$PATH {shown}"), &[]);
    assert_eq!(ran.stdout, "30|true\n");
    ran.succeeds_saying("may be too low");
}

#[test]
fn the_manuals_recipe_puts_cpu_jobs_on_the_statement() {
    let cluster = cluster!["--dbd", "--toml", "[[billing.rate]]\nper_gpu_hour = 1"];
    import_job(&cluster, 901, "physics");
    cluster.sh("alice", "srun -A physics -n 1 sleep 2");
    let sacct = "sacct -a -X -n -P -r main -s CD -S now-1hour -E now -o CPUTimeRAW";
    let seconds: u32 =
        wait_for("the job in sacct", || cluster.sh("root", sacct).trim().parse().ok());

    let manual = include_str!("../../docs/billing.md");
    let recipe = manual.split("```").find(|block| block.contains("CPUTimeRAW")).unwrap();
    let month = cluster.sh("root", "date -u +%Y-%m");
    let recipe = recipe["text".len()..]
        .replace("-r cpu -S 2026-03-01 -E 2026-04-01", "-r main -S now-1hour -E now")
        .replace("2026-03", month.trim())
        .replace("0.02", "3600");
    assert_says(
        &cluster.sh("root", &format!("exec 2>&1; {recipe}")),
        "is added to the bill of physics",
    );
    let bill =
        format!("gpuacct chargeback -a --month {} -n -o account,amount,reason", month.trim());
    assert_says(&cluster.sh("root", &bill), &format!("physics,{seconds}.00,\"CPU jobs"));
}

#[test]
fn the_printed_commands_set_slurms_limit_which_is_shown_where_there_is_no_award() {
    let cluster = cluster![
        "--dbd",
        "--toml",
        "[billing]\nbudgets = 'awards.csv'",
        "--conf",
        "PriorityType=priority/multifactor"
    ];
    write_awards(&cluster);
    import_job(&cluster, 901, "physics");
    cluster.sh("root", "gpuacct budget --sacctmgr | sh -e");
    cluster.write("etc/awards.csv", "account,from,until,gpu hours\nother,2026-01-01,2199-01-01,9");
    let expected = "other|gpu_hours|9|0|award\nphysics|gpu_hours|10|0|slurm\n";
    let shown = "gpuacct budget -P -n -o account,unit,limit,used,source";
    wait_until("Slurm's limit", || cluster.sh("root", shown) == expected);
}

#[test]
fn the_collector_follows_its_config_and_signs_credits_with_the_callers_name() {
    let cluster = cluster!["--collector", "--toml", "[[billing.rate]]\nper_gpu_hour = 1"];
    import_job(&cluster, 901, "physics");
    let refund = "gpuacct credit --job 901 --reason test";
    cluster.run("bob", refund, &[]).fails(1, "needs an admin");
    cluster.run("bob", "gpuacct credit --list", &[]).fails(1, "needs an admin");
    // Users keep a copy, as they would on another host.
    cluster.sh("root", "cp $GPUACCT_CONFIG ../etc/users.toml");
    let as_bob =
        |words: &str| cluster.run("bob", &format!("GPUACCT_CONFIG=../etc/users.toml {words}"), &[]);
    let cost = || as_bob("gpuacct job 901 -P -n -o cost").stdout;

    cluster.edit("etc/gpuacct.toml", "[collector]", "[collector]\nadmins = ['bob']");
    cluster.edit("etc/gpuacct.toml", "per_gpu_hour = 1", "per_gpu_hour = 2");
    wait_until("the new config", || cost() == "60.00\n");
    cluster.edit("etc/gpuacct.toml", "per_gpu_hour = 2", "per_gpu_hour = 3,5");
    wait_until("the warning", || as_bob("gpuacct jobs").stderr.contains("goes by the old one"));
    assert_eq!(cost(), "60.00\n");
    as_bob(refund).fails(1, "goes by the old one");

    cluster.edit("etc/gpuacct.toml", "3,5", "3.5");
    wait_until("the mended config", || cost() == "105.00\n");
    as_bob(refund).ok();
    assert_eq!(as_bob("gpuacct credit --list -P -n -o by,amount").ok(), "bob|105.00\n");
    let own = cluster
        .sh("alice", "gpuacct chargeback --month $(date -u +%Y-%m) -n -o kind,amount 2>/dev/null");
    assert_says(&own, "credit,-105.00");
}
