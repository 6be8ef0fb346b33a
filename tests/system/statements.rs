//! Credits, and statements for a quarter, for Excel, as a page and by mail.

use base64::prelude::*;
use gpuacct_record::{Record, Xid};
use serde_json::json;

use crate::support::browser::Browser;
use crate::support::records::{HOUR_S, Job, MARCH_S, Site};
use crate::support::*;

const CONFIG: &str = "timezone = 'Europe/Oslo'
    notify = { command = ['sh', '-c', 'cat >>mail'], digest = false }
    [billing]
    currency = 'EUR'
    mapping = 'map.csv'
    budgets = 'awards.csv'
    year_starts = 4
    rate = [{ per_gpu_hour = '0.333' }]";

fn site(jobs: &[Job]) -> Site {
    let site = Site::new(jobs);
    site.configure(CONFIG);
    let mapping = "account,project,cost centre,leader,email\n\
        physics,Tokamak <b>,0042,Zoë,lead@example.org\nbio,Cells,7,,\n";
    std::fs::write(site.path("map.csv"), mapping).unwrap();
    let awards = "account,from,until,amount\nphysics,2026-01-01,2199-01-01,100\n";
    std::fs::write(site.path("awards.csv"), awards).unwrap();
    site
}

/// One hour on the second day of each month from March to June.
fn spring() -> Vec<Job> {
    let job = |(id, day): (u32, i64)| Job::new(id, "alice", "physics", day * 24, 1);
    (1..).zip([1, 32, 62, 93]).map(job).collect()
}

#[test]
fn a_quarter_and_a_fiscal_year_are_the_sum_of_their_months_as_billed() {
    let site = site(&spring());
    site.sh(
        "gpuacct chargeback --month 2026-03 --close && gpuacct chargeback --month 2026-04 --close",
    )
    .ok();
    site.add(&[Job::new(9, "bob", "physics", 0, 3)]);
    site.sh("gpuacct credit -A physics --amount 0.10 --reason goodwill --month 2026-06").ok();
    let ask = |flags: &str| site.sh(&format!("gpuacct chargeback -a -n {flags}")).ok();
    assert_eq!(
        ask("--quarter 2026-Q2 -o period,kind,gpu_hours,amount,corrects"),
        "2026-Q2,usage,3,0.99,\n2026-Q2,credit,0,-0.10,\n2026-Q2,usage,3,1.00,2026-03\n"
    );
    assert_eq!(ask("--year 2026 --totals -o period,account,amount"), "2026,physics,1.89\n");
    assert_eq!(ask("--year 2025 --totals -o amount"), "0.33\n");
    assert_eq!(
        ask("--month 2026-q2 --detail -o period,job_id,amount"),
        "2026-04,2,0.33\n2026-05,3,0.33\n2026-05,9,1.00\n2026-06,4,0.33\n2026-06,,-0.10\n"
    );
    site.sh("gpuacct chargeback -a --quarter 2026-Q2")
        .succeeds_saying("not closed, and can still change: 2026-05, 2026-06");
    site.sh("gpuacct chargeback --quarter 2026-Q2 --close").fails(2, "one month at a time");
    let sql = "SELECT period, project, amount, currency FROM billed";
    assert_eq!(
        site.sh(&format!("sqlite3 -readonly gpuacct.db '{sql}'")).ok(),
        "2026-03|Tokamak <b>|0.33|EUR\n2026-04|Tokamak <b>|0.33|EUR\n"
    );
    assert_says(&ask("--month 2026-06 --format focus"), ",Credit,,goodwill (credit 1),");

    site.configure(&CONFIG.replace("EUR", "NOK"));
    site.sh("gpuacct chargeback -a --quarter 2026-Q2").fails(1, "another currency");
}

#[test]
fn excel_gets_a_byte_order_mark_local_times_and_its_leading_zeros() {
    let words =
        "chargeback -a --month 2026-03 --detail --by cost-centre --excel -o cost_centre,start";
    let csv = site(&spring()).sh(&format!("gpuacct {words}")).ok();
    assert_eq!(csv, "\u{feff}cost_centre,start\n\"=\"\"0042\"\"\",2026-03-02 01:00:00\n");
}

#[test]
fn the_jobs_that_a_fault_ended_are_offered_until_they_are_refunded() {
    let ending = |id, state: &str| {
        Job::new(id, "alice", "physics", 0, 10).with(|job| job.facts.state = Some(state.into()))
    };
    let site = site(&[ending(1, "NODE_FAIL"), ending(2, "FAILED")]);
    for job in [ending(3, "FAILED"), ending(4, "COMPLETED")] {
        let mut records = job.records();
        let Record::Segment(segment) = &mut records[0] else { panic!("no segment") };
        segment.gpus[0].xids.push(Xid { at_ms: segment.end_ms - 1000, code: 79 });
        site.ingest(&records);
    }
    let candidates =
        "gpuacct credit --candidates -S 2026-03-01T05:00 -P -n -o job_id,fault,cost | sort";
    assert_eq!(site.sh(candidates).ok(), "1|node|3.33\n3|gpu|3.33\n");
    let said = site.sh("gpuacct credit --job 3 --reason '=Xid 79' --month 2026-04").ok();
    assert_eq!(said, "credit 1: 3.33 EUR comes off the bill of physics for 2026-04\n");
    assert_eq!(site.sh(candidates).ok(), "1|node|3.33\n");
    assert_eq!(
        site.sh("gpuacct chargeback -a -n --month 2026-04 --by user -o user,amount,reason").ok(),
        "alice,-3.33,\"'=Xid 79 (credit 1, job 3)\"\n"
    );

    site.sh("gpuacct credit --job 1").fails(2, "--reason");
    site.sh("gpuacct credit --job 1 --reason x --amount 1").fails(2, "--amount");
    site.sh("gpuacct credit --job 1 --reason x -o nonsense").fails(2, "nonsense");
    site.sh("gpuacct credit -A phisics --amount 1 --reason x").fails(1, "did you mean");
    site.sh("gpuacct credit -A phisics --amount 1 --reason x --force").ok();
    assert_eq!(
        column(&site.sh("gpuacct credit --list --json").json()["rows"], "amount"),
        json!(["3.33", "1.00"])
    );
}

#[test]
fn a_projects_page_has_its_prices_users_trend_and_budget_and_nothing_of_others() {
    let mut jobs = spring();
    jobs.extend([
        Job::new(8, "bob", "physics", 40 * 24, 9),
        Job::new(9, "carol", "bio", 40 * 24, 1),
    ]);
    let site = site(&jobs);
    site.sh("gpuacct chargeback -a --month 2026-04 --project 'tokamak <b>' --html page.html").ok();
    let mut browser = match Browser::open(&site.path("page.html")) {
        Ok(browser) => browser,
        Err(why) => return skip(&why),
    };
    browser.assert_well_behaved();
    let text = browser.eval("document.body.innerText.replace(/\\s+/g, ' ')");
    for part in [
        "Tokamak <b> GPU statement for 2026-04, from HPC centre, to Zoë This is a draft",
        "10 GPU-h × 0.333 10.00 3.33",
        "bob 9.00 3.00 EUR alice 1.00 0.33 EUR",
        "2026-03 1.00 0.33 EUR 2026-04 10.00 3.33 EUR",
        "has used 4.33 EUR, and has 95.67 EUR left",
    ] {
        assert_says(text.as_str().unwrap(), part);
    }
    assert!(!text.as_str().unwrap().contains("carol"));
}

#[test]
fn a_statement_names_its_factors_and_cost_centres_and_adds_its_parts_up() {
    let mut jobs = spring();
    jobs.extend([
        Job::new(7, "alice", "physics", 0, 10).with(|job| job.facts.qos = Some("low".into())),
        Job::new(8, "bob", "physics", 0, 3),
        Job::new(9, "carol", "bio", 0, 2),
    ]);
    let site = site(&jobs);
    site.configure(&format!("{CONFIG}\nfactor = [{{ qos = 'low', factor = '0.5' }}]"));
    let mapping = "account,user,project,cost centre\nphysics,,Tokamak,0042\nphysics,bob,,0077\nbio,,Cells,7\n";
    std::fs::write(site.path("map.csv"), mapping).unwrap();
    site.sh("gpuacct credit -A physics --amount -25 --reason Storage --month 2026-03").ok();
    site.sh("gpuacct chargeback --month 2026-03 --close").ok();
    let page = || site.sh("gpuacct chargeback -a --month 2026-03 --html -").ok();
    let total = "Grand total<td><td>16.00<td>28.67 EUR";
    for part in [
        "10 GPU-h × 0.333 × 0.5 = 1.665 (factor 0.5 for qos low)",
        "+ 1 GPU-h × 0.333 = 0.333",
        "Cost centre: <b>0042, 0077</b>",
        "Charge: Storage (entry 1)",
        "Subtotal for the cost centre 0042<td>11.00<td>27.00",
        total,
    ] {
        assert_says(&page(), part);
    }
    for (file, warning) in
        [("awards.csv", "Budgets are left out"), ("map.csv", "energy are left out")]
    {
        std::fs::write(site.path(file), "nonsense").unwrap();
        assert_says(&page(), warning);
        assert_says(&page(), total);
    }
}

#[test]
fn a_statement_is_mailed_once_when_its_month_is_closed_and_a_budget_warns_once_at_each_level() {
    let now_h = (std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64 - MARCH_S) / HOUR_S;
    let gpus = |id, count| {
        Job::new(id, "alice", "physics", now_h - 45 * 24, 1)
            .with(|job| (job.gpus, job.busy_percent) = (count, None))
    };
    let site = site(&[gpus(1, 240)]);
    let mail = || site.sh("rm -f mail; gpuacct notify --send && touch mail && cat mail").ok();
    assert_eq!(mail(), "");
    for (id, count, percent) in [(2, 1, 80), (3, 60, 100)] {
        site.add(&[gpus(id, count)]);
        let subject = format!("To: lead@example.org\nSubject: physics has used {percent}% of its");
        assert_says(&mail(), &subject);
        assert_eq!(mail(), "");
    }

    let month = site.sh("gpuacct job 1 -P -n -o start").ok()[..7].to_owned();
    site.sh(&format!("gpuacct chargeback --close --month {month}")).ok();
    let statement = mail();
    assert_says(&statement, &format!("To: lead@example.org\nSubject: GPU statement for {month}"));
    assert_says(&statement, "is billed 100.23 EUR");
    let encoded =
        statement.split_once("base64\n\n").unwrap().1.replace("--gpuacct--", "").replace('\n', "");
    let page = String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap()).unwrap();
    assert!(page.contains("301 GPU-h × 0.333") && !page.contains("draft"), "{page}");
    assert_eq!(mail(), "");
}

#[test]
fn a_step_is_not_refunded_and_more_columns_keep_a_credits_reason() {
    let site = site(&spring());
    site.sh("gpuacct credit --job 1.0 --reason r").fails(2, "that is a step");
    site.sh("gpuacct credit --job 1 --reason r --month 2026-03").ok();
    let printed = site.sh("gpuacct chargeback -a --month 2026-03 -o +project").ok();
    assert_says(&printed, ",kind,reason,project\n");
}

#[test]
fn a_refund_whose_job_has_changed_is_pointed_out_before_the_close() {
    let site = site(&spring());
    site.sh("gpuacct credit --job 1 --reason r --month 2026-03").ok();
    site.configure(&CONFIG.replace("0.333", "2"));
    for command in [
        "budget",
        "chargeback -a --month 2026-03",
        "chargeback -a --month 2026-03 --html -",
        "doctor",
    ] {
        let said = site.sh(&format!("gpuacct {command} 2>&1 | tr -s ' \\n' ' '")).ok();
        assert_says(&said, "changed since it was refunded or moved");
    }
}

#[test]
fn what_covers_a_pruned_time_says_so_unless_it_is_a_closed_statement() {
    let site = site(&spring());
    site.sh("gpuacct chargeback --month 2026-03 --close").ok();
    site.sh(
        "gpuacct db prune --jobs $((($(date +%s) - $(date -d 2026-04-15 +%s)) / 86400))d --force",
    )
    .ok();
    let says_so = |command: &str| {
        site.sh(&format!("gpuacct {command} 2>&1 | tr -s ' \\n' ' '"))
            .ok()
            .contains("have been pruned")
    };
    for command in [
        "report -a -S 2026-01-01",
        "report -a --month 2026-03 --json",
        "report -a --month 2026-05 --change",
        "jobs -a --month 2026-03",
        "underused -a --month 2026-03",
        "fleet --month 2026-03",
        "job 1",
        "dashboard -S 2026-01-01 --html -",
        "credit --candidates --month 2026-03",
        "chargeback -a --month 2026-04",
    ] {
        assert!(says_so(command), "{command}");
    }
    for command in ["report -a --month 2026-05", "chargeback -a --month 2026-03"] {
        assert!(!says_so(command), "{command}");
    }
}
