//! The manual's price lists give the amounts that it says, and every price can be explained.

use serde_json::json;

use crate::support::records::{Job, Site};
use crate::support::*;

const APRIL_H: i64 = 31 * 24;

/// A site with the price list under a heading of the manual.
fn site_with(heading: &str, jobs: &[Job]) -> Site {
    let page = std::fs::read_to_string(repository().join("docs/prices.md")).unwrap();
    let section = page.split(&format!("### {heading}")).nth(1).unwrap();
    let list = section.split("```").nth(1).unwrap().strip_prefix("toml").unwrap();
    let site = Site::new(jobs);
    site.configure(&format!("timezone = 'UTC'{list}"));
    let payers = "account,class\nuni,Academic\nfirm,commercial\nprof,faculty\n";
    std::fs::write(site.path("payers.csv"), payers).unwrap();
    site
}

fn ten_hours(job_id: u32, account: &str) -> Job {
    Job::new(job_id, "alice", account, 0, 10)
}

fn in_partition(job: Job, name: &str) -> Job {
    job.with(|job| job.facts.partition = Some(name.into()))
}

fn amounts(site: &Site, month: u32, key: &str) -> String {
    let flags = if key == "job_id" { "--detail" } else { "--totals" };
    let words = format!("chargeback -a -n --month 2026-{month:02} {flags} -o {key},amount");
    site.sh(&format!("gpuacct {words}")).ok().trim().replace('\n', " ")
}

#[test]
fn the_greatest_of_gpus_cores_and_memory() {
    let site =
        site_with("The greatest", &[ten_hours(1, "a").with(|job| job.facts.billing = Some(24))]);
    assert_eq!(amounts(&site, 3, "account"), "a,12.00");
}

#[test]
fn cores_memory_and_local_disk() {
    let site = site_with("Cores, memory", &[]);
    let row = |id, tres: &str| {
        format!("{id}|lab|al|a|COMPLETED|2026-03-03T08:00:00|2026-03-03T18:00:00|{tres}\n")
    };
    let dump = [
        "JobID|Cluster|User|Account|State|Start|End|AllocTRES\n".into(),
        row(1, "cpu=10,gres/gpu=1,gres/nvme=100,mem=64G,node=1"),
        row(2, "cpu=1,gres/gpu=2,mem=8192M,node=1"),
    ];
    std::fs::write(site.path("dump"), dump.concat()).unwrap();
    site.sh("gpuacct import dump").ok();
    assert_eq!(amounts(&site, 3, "job_id"), "1,770.00 2,1218.00");
    assert_eq!(site.sh("gpuacct job 1 -P -n -o cost").ok(), "770.00\n");
    assert_eq!(
        site.sh("gpuacct report -a --month 2026-03 --json").json()["total"]["cost"],
        "1988.00"
    );
    assert_eq!(
        site.sh("gpuacct chargeback -a -n --month 2026-03 -o calculation").ok(),
        "30 GPU-h x 60 + 110 cpu-h x 1 + 1000 gres/nvme-h x 0.006 + 720 GiB-h x 0.1\n"
    );
    site.configure("[[billing.rate]]\nper_tres_hour = { memory = 1 }");
    site.sh("gpuacct jobs").fails(1, "`memory` can have no price here");
}

#[test]
fn classes_of_customer() {
    let site =
        site_with("Classes", &[ten_hours(1, "own"), ten_hours(2, "uni"), ten_hours(3, "firm")]);
    assert_eq!(amounts(&site, 3, "account"), "firm,24.30 own,8.00 uni,11.50");
    assert_eq!(site.sh("gpuacct job 3 -P -n -o cost").ok(), "24.30\n");
}

#[test]
fn service_units_with_a_free_partition() {
    let mig = |id| {
        ten_hours(id, "a").with(|job| (job.gpu_type, job.busy_percent) = ("a100_1g.10gb", None))
    };
    let jobs = [
        ten_hours(1, "a"),
        in_partition(ten_hours(2, "a"), "preempt"),
        mig(3),
        in_partition(mig(4), "preempt"),
    ];
    assert_eq!(
        amounts(&site_with("Service units", &jobs), 3, "job_id"),
        "1,400.00 2,0.00 3,60.00 4,0.00"
    );
}

#[test]
fn condo_owners_and_a_yearly_allowance() {
    let mut jobs = vec![
        in_partition(ten_hours(1, "chemistry"), "condo"),
        in_partition(ten_hours(2, "guest"), "condo"),
    ];
    jobs.extend(
        [(3, 62), (4, 93), (5, 123)].map(|(id, day)| Job::new(id, "al", "prof", day * 24, 100)),
    );
    let site = site_with("Condo owners", &jobs);
    let found = [3, 5, 6, 7].map(|month| amounts(&site, month, "account"));
    assert_eq!(found, ["chemistry,0.00 guest,15.00", "prof,0.00", "prof,100.00", "prof,0.00"]);
}

#[test]
fn factors_by_qos_and_a_price_that_changes() {
    let premium = ten_hours(1, "a").with(|job| job.facts.qos = Some("premium".into()));
    let flexible = Job::new(2, "al", "a", APRIL_H, 10)
        .with(|job| (job.facts.qos, job.facts.cluster) = (Some("flex".into()), "old".into()));
    let site = site_with("Factors by QOS", &[premium, flexible]);
    assert_eq!([3, 4].map(|month| amounts(&site, month, "account")), ["a,3000", "a,231"]);
    assert_eq!(site.sh("gpuacct report -a -S 2026-03-01 --json").json()["total"]["cost"], "3231");
}

#[test]
fn a_line_shows_its_prices_and_their_place_in_the_config_also_once_it_is_closed() {
    let low = ten_hours(2, "a").with(|job| job.facts.qos = Some("low".into()));
    let site = Site::new(&[ten_hours(1, "a"), low]);
    let list = "timezone = 'UTC'\n[[billing.rate]]\nper_gpu_hour = '1.20'\n\n[[billing.factor]]\nqos = 'low'\nfactor = 0.5";
    site.configure(list);
    let ask = |flags: &str| site.sh(&format!("gpuacct chargeback -a -n {flags}")).ok();
    for close in ["", "--close"] {
        assert_eq!(
            ask(&format!("--month 2026-03 {close} -o unit_price,factor,config_lines,calculation")),
            "1.20,,3 6,10 GPU-h x 1.20 x 0.5 + 10 GPU-h x 1.20\n"
        );
        assert_eq!(
            ask("--month 2026-03 --detail -o name,qos,partition,state,end,factor,config_lines"),
            "job1,normal,main,COMPLETED,2026-03-01T10:00:00Z,1,3\n\
             job2,low,main,COMPLETED,2026-03-01T10:00:00Z,0.5,3 6\n"
        );
    }
    site.configure(&list.replace("0.5", "0.25"));
    assert_eq!(
        ask("--month 2026-04 -o amount,calculation"),
        "-3.00,10 GPU-h x 1.20 x 0.25 + -10 GPU-h x 1.20 x 0.5\n"
    );
}

#[test]
fn doctor_points_out_shadows_mig_under_a_free_qos_and_a_misspelt_class() {
    let site = Site::new(&[]);
    site.configure(
        "[billing]\nrate = [\n{ gpu_type = 'h100', per_gpu_hour = 4 },\n{ gpu_type = '1g.5gb', per_gpu_hour = 1 },\n\
         { qos = 'free', per_gpu_hour = 0 },\n{ class = 'extrnal', per_gpu_hour = 2 }]",
    );
    let found = site.sh("gpuacct doctor").stdout;
    let found = found.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_says(&found, "line 7 shadows the one on line 4, for class extrnal, gpu_type h100");
    assert_says(&found, "line 6 is free for qos free, but MIG still pays the rate on line 5");
    assert_says(&found, "the class `extrnal`, which no row of the mapping has");
}

#[test]
fn slurms_billing_tres_is_billed_as_the_node_reports_it_and_as_sacct_has_it() {
    let cluster = cluster![
        "--dbd",
        "--toml",
        "[[billing.rate]]\nper_billing_hour = 3600",
        "--conf",
        "PriorityFlags=MAX_TRES"
    ];
    cluster.sh("root", "scontrol update PartitionName=$(sinfo -h -o %R | head -1) TRESBillingWeights=CPU=1,GRES/gpu=7");
    let job = cluster.sbatch("alice", "-N2 --gres=gpu:2", "sleep 2");
    let run = cluster.ended(&job);
    let expected = format!("{:.2}", 28.0 * number(&run["elapsed_seconds"]));
    assert_eq!(run["cost"], expected);

    let sacct = "sacct -a -X -P -o JobID,Cluster,State,Start,End,AllocTRES";
    wait_until("slurmdbd", || cluster.sh("root", sacct).contains("COMPLETED"));
    cluster.sh("root", "gpuacct --db reconciled.db reconcile");
    cluster.sh("root", "sacct -a -X --json | gpuacct --db imported.db import -");
    for name in ["reconciled", "imported"] {
        let jobs = cluster.run("root", &format!("gpuacct --db {name}.db job {job} --json"), &[]);
        assert_eq!(column(&jobs.json()["rows"], "cost"), json!([expected]), "{name}");
    }
}

#[test]
fn a_limited_list_is_sorted_by_the_costs_that_it_shows() {
    let site = Site::new(&[1, 2, 3].map(|id| Job::new(id, "alice", "a", 0, id.into())));
    site.configure("[billing]\ncurrency = 'EUR'\n[[billing.rate]]\nper_gpu_hour = '0.0001'");
    let list = "gpuacct jobs -a -S 2026-02 --sort cost -nPo job_id,cost";
    assert_eq!(site.sh(list).ok(), "1|0.00\n2|0.00\n3|0.00\n");
    assert_eq!(site.sh(&format!("{list} --limit 2")).ok(), "1|0.00\n2|0.00\n");
}

#[test]
fn a_correction_does_not_explain_jobs_that_stay_free() {
    let site = Site::new(&[ten_hours(1, "a"), in_partition(ten_hours(2, "a"), "free")]);
    let set_rate = |rate| {
        site.configure(&format!(
            "timezone = 'UTC'\n[billing]\ncurrency = 'EUR'\n[[billing.rate]]\nper_gpu_hour = '{rate}'\n\
             [[billing.factor]]\npartition = 'free'\nfactor = '0'"
        ))
    };
    set_rate(1);
    site.sh("gpuacct chargeback -a --month 2026-03 --close --force").ok();
    set_rate(2);
    let april = "gpuacct chargeback -a --month 2026-04 -n -o amount,factor,calculation";
    let before_close = site.sh(april).ok();
    site.sh("gpuacct chargeback -a --month 2026-04 --close --force").ok();
    assert_says(&before_close, "x 2");
    assert_eq!(before_close, site.sh(april).ok());
}
