//! `gpuacct chargeback`, on a made-up history.

use serde_json::json;

use crate::support::records::{Job, Site};
use crate::support::*;

const TARIFF: &str = "timezone = 'UTC'\n[billing]\ncurrency = 'EUR'\nmapping = 'map.csv'\n\
    [[billing.rate]]\nper_gpu_hour = '1.00'\nper_kwh = '0.10'\n";

fn priced(jobs: &[Job]) -> Site {
    let site = Site::new(jobs);
    site.configure(TARIFF);
    map(&site, "account;project;department;cost centre\nphysics;Tokamak;Science;0042\n");
    site
}

fn map(site: &Site, csv: &str) {
    std::fs::write(site.path("map.csv"), csv).unwrap();
}

/// The rows for a month, without the header.
#[track_caller]
fn bill(site: &Site, month: u32, flags: &str) -> String {
    site.sh(&format!("gpuacct chargeback -a -n --month 2026-{month:02} {flags}")).ok()
}

#[test]
fn a_job_is_split_at_month_and_rate_boundaries_in_the_sites_zone() {
    // From 28 March 00:00 UTC for five days: over the short day, a new rate and the month's end.
    let site =
        priced(
            &[Job::new(1, "alice", "physics", 27 * 24, 120).with(|job| job.busy_percent = None)],
        );
    site.configure(
        &(TARIFF.replace("UTC", "Europe/Oslo")
            + "[[billing.rate]]\nfrom = 2026-03-30\nper_gpu_hour = 10"),
    );
    // 23 + 23 hours at 1, and then 48 at 10.
    assert_eq!(
        bill(&site, 3, "-o gpu_hours,amount,energy_kwh,unmeasured_gpu_hours"),
        "94,526.00,,94\n"
    );
    assert_eq!(bill(&site, 4, "-o gpu_hours,amount"), "26,260.00\n");
    assert_eq!(site.sh("gpuacct job 1 --json").json()["rows"][0]["cost"], "786.00");
}

#[test]
fn attempts_are_all_billed_but_suspended_time_and_exempt_states_are_not() {
    let job = |id, start_h, state: &str| {
        Job::new(id, "alice", "physics", start_h, 2)
            .with(|job| (job.busy_percent, job.facts.state) = (None, Some(state.into())))
    };
    let site = priced(&[
        job(1, 0, "REQUEUED"),
        job(1, 3, "COMPLETED")
            .with(|job| (job.facts.restart_count, job.facts.suspended_s) = (Some(1), Some(1800))),
        job(2, 6, "NODE_FAIL"),
        job(3, 9, "COMPLETED").with(|job| job.facts.qos = Some("urgent".into())),
    ]);
    site.configure(
        &(TARIFF.replace("mapping", "exempt_states = ['nf']\nmapping")
            + "[[billing.rate]]\nqos = 'urgent'\nper_gpu_hour = 5"),
    );
    assert_eq!(
        bill(&site, 3, "--detail -o job_id,gpu_hours,amount"),
        "1,2,2.00\n1,1.5,1.50\n3,2,10.00\n"
    );
    site.sh("gpuacct chargeback -a --month 2026-03")
        .succeeds_saying("2.00 GPU-hours of jobs in exempt states");
    assert_eq!(site.sh("gpuacct report -a -S 2026-03-01 --json").json()["total"]["cost"], "13.50");
}

#[test]
fn every_grouping_and_the_detail_add_up_to_one_total() {
    let job = |id: u32| {
        Job::new(
            id,
            ["alice", "bob"][id as usize % 2],
            ["physics", "physics", "bio"][id as usize % 3],
            id.into(),
            1,
        )
    };
    let site = priced(&Vec::from_iter((1..=30).map(job)));
    site.configure(&TARIFF.replace("1.00", "0.3333"));
    for flags in ["", "--by user", "--by project", "--by department,cost-centre", "--detail"] {
        let statement =
            site.sh(&format!("gpuacct chargeback -a --month 2026-03 --json {flags}")).json();
        let cents = |row: &serde_json::Value| {
            row["amount"].as_str().unwrap().replace('.', "").parse::<i64>().unwrap()
        };
        let sum: i64 = statement["rows"].as_array().unwrap().iter().map(cents).sum();
        assert_eq!((sum, &statement["total"]["amount"]), (687 + 343, &json!("10.30")), "{flags}");
        assert_eq!(statement["unmapped_accounts"], json!(["bio"]));
    }
    assert_eq!(
        bill(&site, 3, "--by cost-centre --decimal-mark ,"),
        "2026-03;;a100;10;1;3,43;EUR;0;\n2026-03;0042;a100;20;2;6,87;EUR;0;\n"
    );
    site.sh("gpuacct chargeback -a --month 2026-03").succeeds_saying("not in the mapping: bio");
    assert_eq!(site.sh("gpuacct report -a -S 2026-03-01 --by project,department -P -n -o project,department,jobs").ok(), "Tokamak|Science|20\nbio||10\n");
    map(&site, "account,project\nphysics,A\nPhysics,B\n");
    site.sh("gpuacct chargeback -a --month 2026-03")
        .fails(1, "map.csv, line 3: `physics` is mapped differently on line 2");
}

#[test]
fn a_closed_month_never_changes_and_later_changes_are_corrections() {
    let site = priced(&[Job::new(1, "alice", "physics", 0, 10)]);
    let march = || {
        ["", "--detail --json", "--by department --table", "--format focus"]
            .map(|flags| bill(&site, 3, flags))
    };
    let open = march();
    site.sh("gpuacct chargeback --month 2026-03 --close -A bio").fails(2, "whole month");
    site.sh("gpuacct chargeback --month 2199-01 --close").fails(1, "is not over");
    assert_eq!(bill(&site, 3, "--close"), open[0]);
    assert_eq!(bill(&site, 4, ""), "");

    // A late record, a cheaper rate and a new mapping.
    site.add(&[Job::new(2, "bob", "physics", 5, 2), Job::new(3, "bob", "physics", 800, 1)]);
    site.configure(&TARIFF.replace("1.00", "0.50"));
    map(&site, "account,department\nphysics,Arts\n");
    assert_eq!(march(), open);
    let columns = "--by department -o corrects,department,gpu_hours,amount";
    let april = ",Arts,1,0.51\n2026-03,Arts,2,1.02\n2026-03,Science,0,-5.00\n";
    assert_eq!([bill(&site, 4, columns), bill(&site, 5, columns)], [april, ""]);
    assert_says(
        &bill(&site, 4, "--format focus"),
        "2026-05-01T00:00:00Z,2026-04-01T00:00:00Z,Usage,Correction,\"GPU time, a100\",2026-04-01T00:00:00Z,2026-03-01T00:00:00Z,-10,",
    );

    // A correction is billed once. The next change to March goes on to May.
    bill(&site, 4, "--close");
    assert_eq!([bill(&site, 4, columns), bill(&site, 5, columns)], [april, ""]);
    site.add(&[Job::new(4, "bob", "bio", 7, 4)]);
    assert_eq!(bill(&site, 5, columns), "2026-03,,4,2.04\n");
    site.sh("gpuacct chargeback --month 2026-05 --close").fails(1, "no payer for bio");
    bill(&site, 5, "--close --force");

    // Neither pruning nor a new zone and currency touches a closed month, or refunds it.
    site.sh("gpuacct db prune --jobs 1d").ok();
    site.configure(&TARIFF.replace("UTC", "Asia/Tokyo").replace("EUR", "JPY"));
    assert_eq!((march(), bill(&site, 6, "")), (open, String::new()));
    assert_eq!(bill(&site, 3, "-A bio"), "");
}

#[test]
fn a_name_learnt_after_closing_is_no_correction_under_a_filter_either() {
    let job = Job::new(1, "alice", "physics", 0, 10);
    let site = priced(&[job.clone().with(|job| job.facts.qos = None)]);
    bill(&site, 3, "--close");
    site.add(&[job.with(|job| job.facts.observed_ms += 1)]);
    assert_eq!(site.sh("gpuacct job 1 -P -n -o qos").ok(), "normal\n");
    assert_eq!([bill(&site, 4, ""), bill(&site, 4, "--qos normal")], ["", ""]);
}

#[test]
fn focus_has_the_required_columns_and_a_row_for_each_quantity() {
    let site = priced(&[Job::new(1, "alice", "physics", 0, 10)]);
    site.configure(&format!("{TARIFF}[[billing.factor]]\nfactor = '0.555'"));
    site.sh("gpuacct credit -A physics --amount 2 --month 2026-03 --reason goodwill").ok();
    let export = "gpuacct chargeback -a --month 2026-03 --format focus";
    let focus = site.sh(export).ok();
    let header = focus.lines().next().unwrap().split(',');
    let required = "BilledCost BillingAccountId BillingAccountName BillingCurrency BillingPeriodEnd \
        BillingPeriodStart ChargeCategory ChargeClass ChargeDescription ChargePeriodEnd \
        ChargePeriodStart ContractedCost EffectiveCost InvoiceIssuerName ListCost PricingQuantity \
        PricingUnit ProviderName PublisherName ServiceCategory ServiceName ConsumedQuantity \
        ConsumedUnit ContractedUnitPrice ListUnitPrice SkuId SkuMeter SkuPriceDetails SkuPriceId";
    assert_eq!(Vec::from_iter(header.filter(|name| !name.starts_with("x_"))).join(" "), required);
    std::fs::write(site.path("focus.csv"), focus).unwrap();
    let columns =
        "BilledCost, ChargeCategory, PricingQuantity, ConsumedUnit, ListUnitPrice, ListCost, SkuId";
    assert_eq!(
        site.sh(&format!("sqlite3 :memory: '.import --csv focus.csv f' 'SELECT {columns} FROM f'"))
            .ok(),
        "5.55|Usage|10|GPU-Hours|0.555|5.55|a100/gpu-time\n0.06|Usage|1|Kilowatt-Hours|0.0555|0.0555|a100/energy\n\
         -2.00|Credit||||-2.00|\n"
    );
    for currency in ["SU", "eur", "€", "CPU"] {
        site.configure(&TARIFF.replace("EUR", currency));
        site.sh(&export.replace("03", "04")).fails(1, "ISO 4217");
    }
}

#[test]
fn a_new_carbon_figure_holds_from_its_day_in_every_report() {
    // Each job uses 1 kWh. The second uses half of it before the new figure's first day.
    let task = |job: &mut Job| {
        job.facts.array = Some(gpuacct_record::Member { leader_id: 1, index: job.facts.job_id })
    };
    let site = priced(
        &[1, 2].map(|id| Job::new(id, "alice", "physics", i64::from(id) * 24 - 5, 10).with(task)),
    );
    let dated = "[[billing.carbon]]\nfrom = 2026-03-03\ngrid_gco2e_per_kwh = 100\n";
    site.configure(
        &(TARIFF.replace("mapping", "pue = 2\ngrid_gco2e_per_kwh = 300\nmapping") + dated),
    );
    let json = |command: &str| site.sh(&format!("gpuacct {command} --json")).json();
    for command in ["report -a --month 2026-03", "jobs -a --month 2026-03", "job 1"] {
        assert_eq!(json(command)["total"]["co2e_kg"], 0.6 + 0.4, "{command}");
    }
    assert_eq!(json("job 1_2")["rows"][0]["co2e_kg"], 0.4);
    assert_eq!(json("jobs -a -S 2026-03-03")["rows"][0]["co2e_kg"], 0.1);

    let page = site.sh("gpuacct chargeback -a --year 2026 --project Tokamak --html -").ok();
    assert_says(&page, ">2026-03<td>20.00<td>2.00<td>100.0%<td>1.00");
    assert_says(&page, "a PUE of 2 and 300 g/kWh; from 2026-03-03, a PUE of 2 and 100 g/kWh");

    site.configure(&format!("{TARIFF}{dated}pue = 1"));
    assert!(json("report -a --month 2026-03")["total"]["co2e_kg"].is_null());
    assert_eq!(json("report -a -S 2026-03-03")["total"]["co2e_kg"], 0.05);
}

#[test]
fn co2e_needs_both_figures() {
    let site = priced(&[Job::new(1, "alice", "physics", 0, 10)]);
    assert!(site.sh("gpuacct job 1 --json").json()["rows"][0]["co2e_kg"].is_null());
    site.configure(&TARIFF.replace("mapping", "pue = 1.2\ngrid_gco2e_per_kwh = 250\nmapping"));
    assert_eq!(site.sh("gpuacct report -a -S 2026-03-01 --json").json()["total"]["co2e_kg"], 0.3);
    assert_says(&site.sh("gpuacct job 1").ok(), "CO2e          0.30 kg\n  Cost          10.10 EUR");
}

#[test]
fn the_sites_time_zone_does_not_come_from_the_callers_environment() {
    let site = priced(&[Job::new(1, "alice", "physics", -24, 48)]);
    site.configure(&TARIFF.replace("timezone = 'UTC'", ""));
    let in_zone = |zone| site.sh(&format!("TZ={zone} gpuacct chargeback -a --month 2026-03")).ok();
    assert_eq!(in_zone("America/Los_Angeles"), in_zone("Asia/Tokyo"));
}

#[test]
fn a_project_is_not_shown_the_budget_of_an_account_that_has_its_name() {
    let site = priced(&[Job::new(1, "alice", "physics", 0, 1), Job::new(2, "bob", "course", 0, 1)]);
    site.configure(&TARIFF.replace("mapping", "budgets = 'awards.csv'\nmapping"));
    let awards = "account,from,until,amount\nphysics,2026-01-01,2199-01-01,500\nphsyics,2026-01-01,2199-01-01,5";
    std::fs::write(site.path("awards.csv"), awards).unwrap();
    let has_budget = |project: &str| {
        let page = format!("gpuacct chargeback -a --month 2026-03 --html - --project {project}");
        site.sh(&page).ok().matches("The account physics has").count()
    };
    map(&site, "account,project\nphysics,Tokamak\ncourse,Physics\n");
    assert_eq!(["Tokamak", "Physics"].map(has_budget), [1, 0]);
    // Both have a page, since the names differ in case.
    map(&site, "account,project\ncourse,Physics\n");
    assert_eq!(has_budget("physics"), 1);
    site.sh("gpuacct budget").succeeds_saying("names the account `phsyics`");
}

#[test]
fn a_close_says_what_it_freezes_and_asks_on_a_terminal() {
    let site = priced(&[Job::new(1, "alice", "physics", 0, 10)]);
    let close = "gpuacct chargeback --month 2026-03 --close";
    site.sh(&format!("env -u GPUACCT_CONFIG {close} --db gpuacct.db"))
        .fails(1, "no config file was found");
    let answer = |word: &str| site.sh(&format!("echo {word} | script -qec '{close}' /dev/null"));
    let said = answer("n").stdout;
    assert_says(
        &said,
        "2026-03, in the time zone UTC, has 10.00 GPU-hours of 1 account, and 10.10 EUR",
    );
    assert_says(&said, "2026-03 was not closed");
    assert_says(&answer("y").ok(), "2026-03 is now closed");
}

#[test]
fn refunds_and_transfers_show_on_the_job_and_on_the_plain_statement() {
    let site = priced(&[1, 2].map(|id| Job::new(id, "alice", "physics", 0, 10)));
    map(&site, "account,project\nphysics,Tokamak\nbio,Cells\n");
    let credit = |flags: &str| site.sh(&format!("gpuacct credit --month 2026-04 {flags}"));
    credit("--job 1 --reason 'The node failed in the night'").ok();
    assert_eq!(
        credit("--job 2 --to bio --reason Typo").ok(),
        "credit 2: 10.10 EUR comes off the bill of physics for 2026-04, and is added to that of bio\n"
    );
    credit("-A physics --amount 1 --to bio --reason x").fails(2, "--to");
    assert_says(&site.sh("gpuacct job 1").ok(), "refunded: 10.10 EUR, by credit 1");
    assert_eq!(site.sh("gpuacct job 2 --json").json()["rows"][0]["credits"][0]["to"], "bio");
    assert_says(
        &bill(&site, 4, ""),
        "10.10,EUR,0,,credit,\"Typo (credit 2, job 2 moved from physics to bio)\"",
    );
    assert_says(&bill(&site, 4, "--table"), "The node failed in the night (credit 1, job 1)");

    // A month that format 12 closed keeps its columns.
    bill(&site, 4, "--close");
    site.sh("sqlite3 gpuacct.db 'UPDATE statement SET prints_reasons = 0'").ok();
    assert_says(&bill(&site, 4, ""), "2026-04,bio,,0,,10.10,EUR,0,\n");
}
