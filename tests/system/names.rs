//! A name that matches nothing is reported by every command that depends on it, and closes no month.

use base64::prelude::*;

use crate::support::records::Site;
use crate::support::*;

/// Physics has 40 A100-hours in `gpu` and 10 H100-hours in `h100`, and Acme 10 A100-hours.
const DUMP: &str = "JobID|Cluster|User|Account|Partition|QOS|WCKey|State|Start|End|JobName|AllocTRES
1|lab|alice|physics|gpu|normal|tok|COMPLETED|2026-03-02T00:00:00|2026-03-02T10:00:00|train|cpu=1,gres/gpu:a100=4,gres/nvme=1
2|far|alice|physics|h100|high||COMPLETED|2026-03-03T00:00:00|2026-03-03T10:00:00|eval|cpu=1,gres/gpu:nvidia_h100_80gb=1
3|lab|bob|acme|gpu|normal||COMPLETED|2026-03-04T00:00:00|2026-03-04T10:00:00|fold|cpu=1,gres/gpu:a100=1
";
const MAPPING: &str =
    "account,user,wckey,project,class\nphysics,,,Tokamak,internal\nacme,,,Acme,\n";
const GENERAL_RATE: &str = "[[billing.rate]]\nper_gpu_hour = 1\n";
const TOTALS: &str = "gpuacct chargeback -a -n --month 2026-03 --totals -o account,amount";

fn site(toml: &str, mapping: &str) -> Site {
    let site = Site::new(&[]);
    std::fs::write(site.path("dump"), DUMP).unwrap();
    site.sh("gpuacct import dump").ok();
    configure(&site, toml, mapping);
    site
}

fn configure(site: &Site, toml: &str, mapping: &str) {
    let files = "[billing]\nmapping = 'payers.csv'\nbudgets = 'awards.csv'";
    site.configure(&format!("timezone = 'UTC'\n{files}\n{GENERAL_RATE}{toml}"));
    std::fs::write(site.path("payers.csv"), mapping).unwrap();
    let awards = "account,from,until,gpu hours\nphysics,2026-01-01,2199-01-01,100\n";
    std::fs::write(site.path("awards.csv"), awards).unwrap();
}

fn close(site: &Site) -> Ran {
    site.sh(&format!("{TOTALS} --close"))
}

/// What `doctor` prints about names, with its lines joined.
fn doctor(ran: Ran) -> String {
    let report: serde_json::Value = serde_json::from_str(&ran.stdout).unwrap();
    let rows = report["rows"].as_array().unwrap().iter().filter(|row| row["topic"] == "names");
    rows.map(|row| format!("{} {}\n", row["grade"], row["message"])).collect()
}

#[test]
fn a_price_that_matches_nothing_is_named_everywhere_and_closes_no_month() {
    let site = site("", MAPPING);
    for (entry, mistake) in [
        (
            "rate]]\npartition = 'gpuu'\nper_gpu_hour = 2",
            "the rate on line 8 names the partition `gpuu`, which no stored job has (did you mean `gpu`?)",
        ),
        // A partition has this name, but no GPU type.
        ("rate]]\ngpu_type = 'h100'\nper_gpu_hour = 4", "(did you mean `nvidia_h100_80gb`?)"),
        ("rate]]\nqos = ['normal', 'hihg']\nper_gpu_hour = 4", "the QOS `hihg`"),
        (
            "rate]]\ncluster = 'lab'\nper_tres_hour = { 'gres/nmve' = 1 }",
            "(did you mean `gres/nvme`?)",
        ),
        ("factor]]\ncluster = 'fra'\nfactor = 2", "the factor on line 8 names the cluster `fra`"),
        ("factor]]\nclass = 'guest'\nfactor = 2", "`guest`, which no row of the mapping has"),
        ("allowance]]\naccount = 'phisics'\namount = 5\nper = 'month'", "the allowance on line 8"),
    ] {
        configure(&site, &format!("[[billing.{entry}"), MAPPING);
        for command in [
            "job 1",
            "jobs -j 1",
            "report -a -S 2026-03",
            "budget",
            "chargeback -a --month 2026-03",
        ] {
            site.sh(&format!("gpuacct {command}")).succeeds_saying(mistake);
        }
        let diagnosis = doctor(site.sh("gpuacct doctor --json"));
        assert!(diagnosis.starts_with("\"problem\"") && diagnosis.contains(mistake), "{diagnosis}");
        for page in ["job 1", "dashboard -S 2026-03", "chargeback -a --month 2026-03"] {
            let page = site.sh(&format!("gpuacct {page} --html -")).ok();
            assert_says(
                &page,
                "Warning: a name in the price list matches nothing, so costs may be wrong.",
            );
        }
        close(&site).fails(1, mistake);
        site.sh("gpuacct credit --job 1 --reason broken").fails(1, mistake);
    }
    site.sh(&format!("{TOTALS} --close --force")).succeeds_saying("--force overrules this");
    assert_eq!(site.sh(TOTALS).stderr, "", "a closed month no longer depends on the prices");
}

#[test]
fn a_selector_takes_a_list_in_either_form() {
    for list in ["['gpu', 'H100']", "'gpu, h100'"] {
        let site =
            site(&format!("[[billing.rate]]\npartition = {list}\nper_gpu_hour = 2"), MAPPING);
        assert_eq!(close(&site).ok(), "acme,20.00\nphysics,100.00\n");
    }
    let factor =
        "[[billing.factor]]\naccount = ['acme', 'physics']\nqos = ['normal']\nfactor = 3\n";
    let site = site(factor, MAPPING);
    assert_eq!(site.sh(TOTALS).ok(), "acme,30.00\nphysics,130.00\n");

    // Physics has charges in both classes, and gets the amount once.
    let allowance = "[[billing.allowance]]\nclass = ['a', 'b']\namount = 8\nper = 'month'";
    configure(&site, allowance, "account,wckey,class\nphysics,tok,a\nphysics,,b\nacme,,b\n");
    assert_eq!(site.sh(TOTALS).ok(), "acme,2.00\nphysics,42.00\n");

    configure(&site, "[[billing.rate]]\nqos = []\nper_gpu_hour = 2", MAPPING);
    site.sh(TOTALS).fails(1, "a name is missing");
    let many = format!("{:?}", Vec::from_iter((0..300).map(|number| format!("n{number}"))));
    configure(
        &site,
        &format!("[[billing.rate]]\nqos = {many}\naccount = {many}\nper_kwh = 1"),
        MAPPING,
    );
    site.sh(TOTALS).fails(1, "over 50,000 combinations");
}

#[test]
fn a_row_of_the_mapping_that_was_meant_for_other_jobs_closes_no_month() {
    let rate = "[[billing.rate]]\nclass = 'commercial'\nper_gpu_hour = 3";
    let site = site("", MAPPING);
    for (row, mistake) in [
        (
            "acme,bob,,,comercial",
            "class `comercial`, which no price has (did you mean `commercial`?)",
        ),
        ("physics,alcie,,Grant,", "the mapping's row on line 5 names the user `alcie`"),
        ("phisics,alice,,Grant,", "(did you mean `physics`?)"),
        ("physics,,tko,Grant,", "the wckey `tko`"),
        ("physics,\"alice,bob\",,Grant,", "the user `alice,bob`"),
    ] {
        configure(&site, rate, &format!("{MAPPING}firm,,,Firm,commercial\n{row}\n"));
        site.sh("gpuacct report -a -S 2026-03 --by project").succeeds_saying(mistake);
        close(&site).fails(1, mistake);
    }
    configure(&site, "", "account,project\nphisics,Tokamak\nacme,Acme\n");
    site.sh("gpuacct report -a -S 2026-03 --by project")
        .succeeds_saying("(did you mean `physics`?)");
    assert_eq!(
        site.sh("gpuacct report -a -S 2026-03 --by user").stderr.matches("phisics").count(),
        0
    );
}

#[test]
fn a_mapping_or_a_column_that_is_lost_after_a_close_closes_no_more_months() {
    let rate = "[[billing.rate]]\nclass = 'internal'\nper_gpu_hour = 3";
    let site = site(rate, MAPPING);
    close(&site).ok();
    let close_april = || site.sh("gpuacct chargeback --month 2026-04 --close --dry-run");
    configure(&site, rate, &MAPPING.replace("internal", ""));
    close_april().ok();

    configure(&site, rate, &MAPPING.replace("class", "Customer type"));
    close_april().fails(1, "the last closed month had a class");
    assert_says(&site.sh("gpuacct doctor --json").stdout, "change no amount: customer_type");
    site.configure(&format!("timezone = 'UTC'\n{GENERAL_RATE}"));
    close_april().fails(1, "the last closed month had a class, project");
}

#[test]
fn names_that_do_no_harm_are_only_pointed_out() {
    let toml = "[[billing.rate]]\nclass = 'external'\nper_gpu_hour = 3
        [[billing.rate]]\ngpu_type = 'b200'\nfrom = 2199-01-01\nper_gpu_hour = 9";
    let site = site(toml, &format!("{MAPPING}firm,,,Firm,external\n"));
    assert_eq!(site.sh(TOTALS).stderr, "");
    let diagnosis = doctor(site.sh("gpuacct doctor --json"));
    assert!(!diagnosis.contains("\"problem\""), "{diagnosis}");
    let closed = close(&site);
    for name in ["`internal`", "`firm`", "`b200`"] {
        assert_says(&diagnosis, name);
        assert_says(&closed.stderr, name);
    }
    assert_eq!(closed.ok(), "acme,10.00\nphysics,50.00\n");
}

#[test]
fn a_name_stays_right_after_a_prune_and_not_after_an_undo() {
    let site = site("[[billing.rate]]\npartition = 'old'\nper_gpu_hour = 2", MAPPING);
    let row =
        "9|lab|bob|acme|old|normal||COMPLETED|2026-01-02T00:00:00|2026-01-02T01:00:00|x|gres/gpu=1";
    std::fs::write(site.path("old"), format!("{}\n{row}\n", DUMP.lines().next().unwrap())).unwrap();
    site.sh("gpuacct import old").ok();
    assert_eq!(site.sh(TOTALS).stderr, "");
    site.sh("gpuacct import --undo 2").ok();
    site.sh(TOTALS).succeeds_saying("the partition `old`");

    site.sh("gpuacct import old && gpuacct chargeback --month 2026-01 --close").ok();
    site.sh("gpuacct db prune --jobs $((($(date +%s) - $(date -d 2026-02-15 +%s)) / 86400))d --force && gpuacct db rebuild").ok();
    site.sh("gpuacct job 9").fails(1, "not found");
    assert_eq!(close(&site).ok(), "acme,10.00\nphysics,50.00\n");
}

#[test]
fn a_typed_name_that_matches_nothing_is_noted_even_beside_one_that_does() {
    let site = site("", MAPPING);
    for (words, mistake) in [
        (
            "report -A acme,phsyics",
            "-A names the account `phsyics`, which no stored job has (did you mean `physics`?)",
        ),
        ("jobs -u Alice", "(did you mean `alice`?)"),
        ("underused -r gpu,a100", "-r names the partition `a100`"),
        ("fleet -q hihg", "(did you mean `high`?)"),
        ("report -M lab,fra", "(did you mean `far`?)"),
        ("jobs -N n9", "-N names the node `n9`"),
        (
            "jobs --name trian,ev*",
            "`trian`, which no job in this period has (did you mean `train`?)",
        ),
        ("chargeback --project physics --html page.html", "(did you mean `Tokamak`?)"),
        ("dashboard --project tokamac --html page.html", "(did you mean `Tokamak`?)"),
    ] {
        let ran = site.sh(&format!("gpuacct {words} -a --month 2026-03"));
        assert_eq!(ran.stderr.matches(" names the ").count(), 1, "{ran:?}");
        ran.succeeds_saying(mistake);
    }
    assert_says(&std::fs::read_to_string(site.path("page.html")).unwrap(), "tokamac`, which");
    site.sh("gpuacct job 1 -M lba").fails(1, "(did you mean `lab`?)");
    let right = "gpuacct jobs -u alice,root -A ACME,physics --project tokamak -r GPU --name train --month 2026-03";
    assert!(!site.sh(right).stderr.contains(" names the "));

    site.sh("gpuacct credit -A phisics --amount 5 --reason x")
        .fails(1, "(did you mean `physics`?)");
    site.sh("gpuacct credit --job 1 --to amce --reason x").fails(1, "or give --force");
    site.sh("gpuacct credit -A library --amount 5 --reason x").succeeds_saying("`library`");
    site.sh("gpuacct credit -A acne --amount 5 --reason x --force").succeeds_saying("`acne`");
}

#[test]
fn awards_exemptions_rights_and_programs_are_checked_too() {
    let toml = "[findings.exempt]\nqos = ['debgu']\n[collector]\ncoordinators = { bob = ['amce'] }
        [notify]\ncommand = ['/nowhere/sendmail']\n[reclaim.exempt]\npartitions = ['gup']";
    let site = site(toml, MAPPING);
    let awards = "account,from,until,gpu hours\nphisics,2026-01-01,2199-01-01,100\n";
    std::fs::write(site.path("awards.csv"), awards).unwrap();
    site.sh("gpuacct budget").succeeds_saying("the award on line 2 names the account `phisics`");
    site.sh("gpuacct underused -a -S 2026-03").succeeds_saying("[findings] names the QOS `debgu`");
    site.sh("gpuacct reclaim --what-if").succeeds_saying("[reclaim] names the partition `gup`");
    site.sh("gpuacct notify").succeeds_saying("there is no program `/nowhere/sendmail`");
    let diagnosis = doctor(site.sh("gpuacct doctor --json"));
    for name in ["`phisics`", "`debgu`", "`amce`", "`gup`"] {
        assert_says(&diagnosis, name);
    }
    assert_eq!(close(&site).ok(), "acme,10.00\nphysics,50.00\n", "no bill depends on those");
}

#[test]
fn a_mistake_in_the_config_is_not_mailed_to_a_project() {
    let site = site("[notify]\nno_digest = ['alcie']", "account,email\nacme,a@example.org\n");
    let month = site.sh("date -u -d \"$(date -u +%Y-%m-15) last month\" +%Y-%m").ok();
    let dump = DUMP.replace("2026-03", month.trim()).replace("\n3|", "\n4|");
    std::fs::write(site.path("later"), dump).unwrap();
    site.sh("gpuacct import later && gpuacct chargeback --close --force").ok();
    let Ran { stdout, stderr, .. } = site.sh("gpuacct notify");
    assert_says(&stderr, "`alcie`");
    let attachment = stdout.split_once("base64\n\n").unwrap().1.split("--gpuacct--").next();
    let page = BASE64_STANDARD.decode(attachment.unwrap().replace('\n', "")).unwrap();
    let page = String::from_utf8(page).unwrap();
    assert!(page.contains("bob") && !page.contains("alcie") && !page.contains("alice"), "{page}");
}

#[test]
fn what_slurm_has_is_no_mistake_and_a_user_learns_no_name_of_others() {
    let prices = "[[billing.rate]]\nper_gpu_hour = 1
        [[billing.rate]]\npartition = 'spare'\nqos = 'long'\naccount = 'other'\ngpu_type = 'l40s'\nper_gpu_hour = 2
        [[billing.factor]]\naccount = 'physics'\nfactor = 2";
    let cluster = cluster![
        "--dbd",
        "--collector",
        "--gres",
        "gpu:l40s:4",
        "--gres-conf",
        "Name=gpu Type=l40s File=@DEV@/nvidia[0-3]",
        "--toml",
        prices
    ];
    cluster.sh("root", "scontrol create PartitionName=spare Nodes=ALL; sacctmgr -i add qos long; sacctmgr -i add account science; sacctmgr -i add account optics parent=science");
    cluster.write("etc/dump", DUMP);
    cluster.sh("root", &format!("gpuacct import {}", cluster.path("etc/dump").display()));
    let check = || cluster.run("root", &format!("{TOTALS} --close --dry-run"), &[]);
    assert_eq!(check().ok(), "acme,10.00\nphysics,100.00\n");
    assert_eq!(
        doctor(cluster.run("root", "gpuacct doctor --json", &[])),
        "\"ok\" \"every name matches something\"\n"
    );

    cluster.edit("etc/gpuacct.toml", "'spare'", "'spaer'");
    check().fails(1, "which neither Slurm nor any stored job has (did you mean `spare`?)");
    cluster.edit("etc/gpuacct.toml", "'spaer'", "'spare'");
    cluster.edit("etc/gpuacct.toml", "'physics'", "'science'");
    check().fails(1, "`science`, which has no jobs of its own");

    let told = cluster.run("alice", "gpuacct job 1", &[]).stderr;
    assert_eq!(told, "gpuacct: a name in the price list matches nothing, so costs may be wrong\n");
    let asked = |account: &str| {
        let ran = cluster.run("alice", &format!("gpuacct jobs -A {account} --month 2026-03"), &[]);
        ran.stderr.replace(account, "NAME")
    };
    assert_eq!(asked("acme"), asked("acmf"), "bob's account reads as one that does not exist");
    assert_says(&asked("phisics"), "no stored job that you may see has (did you mean `physics`?)");
}
