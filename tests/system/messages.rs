//! `gpuacct progress`, with which jobs report their work, and `gpuacct notify`, which sends mail.

use gpuacct_units::period::Zone;
use serde_json::json;

use crate::support::records::{HOUR_S, Job, MARCH_S, Site};
use crate::support::*;

#[test]
fn progress_leads_the_summary_comes_only_from_the_owner_and_changes_no_bill() {
    let cluster = cluster!["--toml", "[[billing.rate]]\nper_gpu_hour = '3600'"];
    let step = "gpusim load 4 --busy 90; (echo hello; seq $((1000 * (SLURM_PROCID + 1)))) | gpuacct progress - tokens";
    let script = format!(
        "srun sh -c '{step}'; gpuacct progress 2 epochs --add; gpuacct progress 1 epochs --add; touch told; await go"
    );
    let job = cluster.sbatch("alice", "-N2 --gres=gpu:1", &script);
    cluster.await_file("told");
    let forged = format!("SLURM_JOB_ID={job} SLURMD_NODENAME=n1 gpuacct progress 999 tokens");
    cluster.run("bob", &forged, &[]).fails(1, "is not a GPU job of yours");
    cluster.run("alice", "gpuacct progress 1 tokens", &[]).fails(1, "not inside a Slurm job");
    cluster.run("alice", "gpuacct progress 1 '=cmd()'", &[]).fails(2, "a unit is a word");
    cluster.open_gate("go");

    let run = cluster.ended(&job);
    assert_eq!(column(&run["progress"], "unit"), json!(["epochs", "tokens"]));
    assert_eq!(column(&run["progress"], "count"), json!([3, 3000]));
    let (tokens, seconds) = (&run["progress"][1], number(&run["elapsed_seconds"]));
    assert_eq!(column(&tokens["ranks"], "node"), json!(["n1", "n2"]));
    assert_near(&tokens["per_second"], 3000.0 / seconds, 0.001);
    assert_near(&tokens["per_kwh"], 3000.0 * 3.6e6 / number(&run["energy_joules"]), 1.0);
    assert_near(&tokens["cost_per_unit"], 2.0 * seconds / 3000.0, 1e-9);
    assert_eq!(run["cost"], format!("{:.2}", 2.0 * seconds));
    assert_eq!(cluster.output_of(&job).matches("hello\n").count(), 2);
    let page = cluster.gpuacct(&format!("job {job}")).ok();
    assert!(page.lines().nth(1).unwrap().starts_with("  Throughput"), "{page}");
    assert_says(&page, "(rank 0 on n1)");

    let pipe = "(echo hello; seq 200000) | gpuacct --config nope.toml progress - tokens";
    let cpu_only = format!("srun -w n1 bash -eo pipefail -c 'gpuacct progress 1 steps; {pipe}'");
    assert_eq!(cluster.run("alice", &cpu_only, &[]).ok().lines().count(), 200_001);

    cluster.kill_sampler("n1");
    cluster.run("alice", &forged, &[]).succeeds_saying("the last count was not recorded");
}

#[test]
fn an_idle_job_and_a_fault_are_each_reported_once() {
    let notify = "[notify]\ncommand = ['sh', '-c', 'test ! -e broken && cat >>mail']\nidle_after = '5s'\ndomain = 'example.org'";
    let cluster = cluster!["--collector", "--toml", notify];
    let idle = "sbatch -w n1 --gres=gpu:1 -J \"$1\" --wrap 'sleep 600'";
    cluster.run("alice", idle, &["x\nBcc: eve@example.org\n\n."]).ok();
    cluster.sbatch("bob", "-w n2 --gres=gpu:1", "gpusim fault 0 xid 79; gpusim load 600 --busy 90");
    let due = || cluster.sh("root", "gpuacct notify");
    wait_until("both messages", || due().matches("\nSubject: ").count() == 2);
    assert_eq!(cluster.read("work/mail"), "");
    cluster.run("alice", "gpuacct notify", &[]).fails(1, "this needs an admin");

    cluster
        .run("root", "touch broken; gpuacct notify --send", &[])
        .fails(1, "2 messages could not be sent");
    cluster.sh(
        "root",
        "rm broken; gpuacct notify --send & gpuacct notify --send; wait; gpuacct notify --send",
    );
    let mail = cluster.read("work/mail");
    let mut recipients: Vec<_> =
        mail.lines().filter(|line| line.starts_with("To:") || line.starts_with("Bcc")).collect();
    recipients.sort_unstable();
    assert_eq!(recipients, ["To: alice@example.org", "To: root"], "{mail}");
    assert_says(&mail, "Subject: Hardware fault on n2 GPU 0");
    assert_says(&mail, "scancel 1");
    assert_eq!(due(), "");
}

#[test]
fn each_user_gets_one_digest_of_last_week_and_the_admins_a_summary() {
    let now_s = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64;
    let today = Zone::UTC.local((now_s - HOUR_S) * 1000);
    let wednesday_s = today.unix_timestamp()
        - 24 * HOUR_S * (i64::from(today.weekday().number_days_from_monday()) + 5);
    let job = |id, user, busy| {
        Job::new(id, user, "physics", (wednesday_s - MARCH_S) / HOUR_S, 10)
            .with(|job| job.busy_percent = Some(busy))
    };
    let site = Site::new(&[
        job(1, "alice", 10),
        job(2, "bob", 90),
        job(3, "eve\nBcc: x", 0),
        job(4, "|sh", 0),
    ]);
    site.configure("timezone = 'UTC'\n[notify]\ncommand = ['sh', '-c', 'cat >>mail']\nadmins = ['ops@example.org']");
    site.sh("gpuacct notify --send && gpuacct notify --send")
        .succeeds_saying("is not a plain mail address");
    let mail = std::fs::read_to_string(site.path("mail")).unwrap();
    let headers: Vec<_> =
        mail.lines().filter(|line| line.starts_with("To:") || line.starts_with("Bcc")).collect();
    assert_eq!(headers, ["To: alice", "To: bob", "To: ops@example.org"]);
    assert_says(&mail, "Wasted: 9.00 GPU-hours. By cause, in GPU-hours: low-utilization 9.00.");
    assert_says(&mail, "Job 1 (job1) on lab, low-utilization:");
    assert_says(&mail, "amounts to 2.90 GPUs");
}

#[test]
fn an_owner_is_told_once_of_each_severe_finding_and_only_a_few_times_a_day() {
    let toml = "[findings]\nmin_runtime = '2s'\n[notify]\ncommand = ['sh', '-c', 'cat >>mail']
        [billing]\ncurrency = 'EUR'\n[[billing.rate]]\nper_gpu_hour = 2";
    let cluster = cluster!["--collector", "--nodes", "4", "--toml", toml];
    let one_of_two = "gpusim load 600 --on ${SLURM_JOB_GPUS%,*} --busy 90";
    cluster.sbatch("alice", "--gres=gpu:2 --array=0-2", one_of_two);
    for _ in 0..6 {
        cluster.sbatch("bob", "--gres=gpu:1", "gpusim load 600 --busy 1 --memory-mib 20000");
    }
    cluster.sbatch("carol", "--gres=gpu:1", "gpusim load 600 --busy 90");
    cluster.sbatch("carol", "--gres=gpu:1", "sleep 600");
    let wasteful = "gpuacct jobs -s RUNNING --finding unused-gpus,idle-loaded,never-used -P -n";
    wait_until("the findings", || cluster.sh("root", wasteful).lines().count() == 10);

    cluster.sh("root", "gpuacct notify --send; gpuacct notify --send");
    let mail = cluster.read("work/mail");
    let to = |user| mail.matches(&format!("To: {user}\n")).count();
    assert_eq!(["alice", "bob", "carol"].map(to), [1, 5, 0], "{mail}");
    let words = Vec::from_iter(mail.split_whitespace()).join(" ");
    assert_says(&words, "3 tasks of your array");
    assert_says(&words, "each further hour of the 3 GPUs concerned costs 3.00 GPU-hours, 6.00 EUR");
    assert_eq!(cluster.sh("root", "squeue -h -r -t R | wc -l").trim(), "11");
}
