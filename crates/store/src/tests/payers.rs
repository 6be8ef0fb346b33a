//! Payers that change on a date, and charges that are moved to another account.

use gpuacct_billing::bill::{By, StatementLine};
use gpuacct_protocol::change::CreditFor;
use gpuacct_protocol::query::*;

use super::books::*;

const MAPPED: &str = "mapping = 'map.csv'\nrate = [{ per_gpu_hour = 1 }]";
const HEADER: &str = "account,from,until,project,class";
const NEW_ON_THE_10TH: &str = "a,,2026-03-09,Old,\na,2026-03-10,,New,firm\nb,,,B,";

fn map(books: &Books, rows: &str) {
    books.write("map.csv", &format!("{HEADER}\n{rows}"));
}

/// The account `a` has 24 hours on 9 March, and 6 on the 10th.
fn books(billing: &str) -> Books {
    let mut books = Books::new(billing);
    map(&books, NEW_ON_THE_10TH);
    books.add([job(1, "a", day_s(3, 9), 30)]);
    books
}

fn by_project(books: &Books, month: u32) -> String {
    let describe = |it: &StatementLine| {
        format!("{} {}", it.key.keys[0].as_ref().unwrap(), it.billed.amount.unwrap())
    };
    Vec::from_iter(books.lines(month, &[By::Project], false).iter().map(describe)).join("; ")
}

#[test]
fn a_job_is_split_where_its_payer_and_its_class_change() {
    let mut books = books(&format!("{MAPPED}\nfactor = [{{ class = 'firm', factor = 2 }}]"));
    assert_eq!(by_project(&books, 3), "New 12.00; Old 24.00");
    books.close(3);
    assert_eq!(by_project(&books, 3), "New 12.00; Old 24.00");

    // Corrections and refunds go to those who paid, whatever the mapping says by then.
    map(&books, "a,,,Other,");
    books.configure(&format!("{MAPPED}\nfactor = [{{ class = 'firm', factor = 3 }}]"));
    assert_eq!(by_project(&books, 4), "New 6.00");
    books.credit(4, refund_of(1)).unwrap();
    assert_eq!(by_project(&books, 4), "New -18.00; Old -24.00; New 6.00");
}

#[test]
fn reports_follow_the_dates_too() {
    let books = books(MAPPED);
    let report = |projects: &[&str]| {
        let projects = projects.iter().map(|&name| name.into()).collect();
        let filter = Filter { projects, ..Filter::default() };
        let groups = books.ask(Report { filter, by: vec![Dimension::Project] }).unwrap().groups;
        let describe = |it: &Group| {
            format!(
                "{} {} {}h",
                it.keys[0].as_ref().unwrap(),
                it.runs,
                it.usage.allocated_ms / 3_600_000
            )
        };
        Vec::from_iter(groups.iter().map(describe)).join("; ")
    };
    assert_eq!(
        [report(&[]), report(&["old"]), report(&["New"])],
        ["New 1 6h; Old 1 24h", "Old 1 24h", "New 1 6h"]
    );
}

#[test]
fn usage_on_a_day_that_no_row_covers_stops_the_close() {
    let mut books = books(MAPPED);
    map(&books, "a,2026-03-10,,New,");
    assert!(books.apply(closing(3)).unwrap_err().to_string().contains("no payer for a"));
}

#[test]
fn a_credit_and_its_reversal_stay_with_the_payer_that_it_was_made_for() {
    let mut books = books(MAPPED);
    books.credit(4, credit_to("a", "5")).unwrap();
    // This one is made before its account has a payer.
    books.credit(4, credit_to("c", "7")).unwrap();
    map(&books, "a,,,Other,\nc,,,C,");
    assert_eq!(by_project(&books, 4), "C -7.00; New -5.00");
    books.close(4);
    map(&books, "a,,,Other,\nc,,,Other,");
    for number in [1, 2] {
        books.credit(5, CreditFor::Reversal(number)).unwrap();
    }
    assert_eq!(by_project(&books, 5), "C 7.00; New 5.00");
}

#[test]
fn a_transfer_moves_a_jobs_charge_with_its_use_of_awards_and_allowances() {
    let extras =
        "budgets = 'awards.csv'\nallowance = [{ account = 'b', amount = 10, per = 'month' }]";
    let mut books = books(&format!("{MAPPED}\n{extras}"));
    let awards = "account,from,until,gpu hours,amount\na,2026-03-10,2026-12-31,99,\nb,2026-01-01,2026-12-31,99,99";
    books.write("awards.csv", awards);
    let used = |books: &Books| {
        let balances = books.ask(Budgets { accounts: vec![], now: NOW }).unwrap();
        Vec::from_iter(balances.iter().map(|it| it.used.unwrap().normalize().to_string()))
    };
    books.force_close(3);
    for (to, why) in [("A", "billed to a already"), ("typo", "no payer for `typo`")] {
        assert!(books.credit(4, transfer_of(1, to)).unwrap_err().contains(why));
    }
    books.credit(4, transfer_of(1, "B")).unwrap();
    assert_eq!(by_project(&books, 4), "B 30.00; New -6.00; Old -24.00; B -10.00");
    assert_eq!(used(&books), ["0", "30", "20"]);
    assert!(books.credit(4, refund_of(1)).unwrap_err().contains("was moved to b by credit 1"));
    books.close(4);

    books.credit(5, CreditFor::Reversal(1)).unwrap();
    assert_eq!(by_project(&books, 5), "B -30.00; New 6.00; Old 24.00; B 10.00");
    assert_eq!(used(&books), ["6", "0", "0"]);
}

#[test]
fn a_row_for_a_cluster_gives_its_payer_and_class_on_statements_and_in_reports() {
    let mut books = Books::new(&format!("{MAPPED}\nfactor = [{{ class = 'firm', factor = 2 }}]"));
    books.write("map.csv", "account,cluster,project,class\na,,Own,\na,south,Grant,firm");
    books.add([
        on("north", job(1, "a", day_s(3, 1), 40)),
        on("south", job(2, "a", day_s(3, 1), 10)),
    ]);
    for _ in ["from the ledger", "from rollups"] {
        assert_eq!(by_project(&books, 3), "Grant 20.00; Own 40.00");
        for (project, hours) in [("grant", 10), ("own", 40)] {
            let filter = Filter { projects: vec![project.into()], ..Filter::default() };
            let groups = books.ask(Report { filter, by: vec![Dimension::Project] }).unwrap().groups;
            let found = groups.iter().map(|it| it.usage.allocated_ms / 3_600_000);
            assert_eq!(Vec::from_iter(found), [hours]);
        }
        books.store.refresh_derived(&books.site, NOW).unwrap();
    }
    books.close(3);
    books.write("map.csv", "account,project\na,Other");
    assert_eq!(by_project(&books, 3), "Grant 20.00; Own 40.00");
    assert_eq!(by_project(&books, 4), "");
}

#[test]
fn a_closed_month_and_its_refunds_keep_the_other_cells_which_only_who_sees_the_jobs_gets() {
    let mut books = Books::new(MAPPED);
    books.write("map.csv", "account,wckey,project,grant\na,,A,G-1\na,eu,,G-2\nb,,B,secret");
    let of_eu =
        gpuacct_record::JobFacts { wckey: Some("eu".into()), ..job(2, "a", day_s(3, 1), 2) };
    books.add([job(1, "a", day_s(3, 1), 1), of_eu, job(3, "b", day_s(3, 1), 3)]);
    let by_grant = |books: &Books, month| {
        let question = Chargeback { columns: vec!["Grant".into()], ..statement_of(month) };
        let describe = |it: StatementLine| {
            format!("{} {}", it.key.cells[0].as_ref().unwrap(), it.billed.amount.unwrap())
        };
        Vec::from_iter(books.ask(question).unwrap().lines.into_iter().map(describe)).join("; ")
    };
    assert_eq!(books.bill(3), "a 3h 3.00; b 3h 3.00");
    assert_eq!(by_grant(&books, 3), "G-1 1.00; G-2 2.00; secret 3.00");
    books.close(3);
    books.write("map.csv", "account,project,grant\na,A,new\nb,B,");
    books.credit(4, refund_of(2)).unwrap();
    books.viewer = bo(&["a"], &["b"]);
    assert_eq!(by_grant(&books, 3), "G-1 1.00; G-2 2.00");
    assert_eq!(by_grant(&books, 4), "G-2 -2.00");
}

/// Each project's hours in March: by `report`, and then on the statement.
fn hours_by_project(books: &Books, projects: &[&str]) -> [Vec<String>; 2] {
    let projects = projects.iter().map(|&name| name.into()).collect();
    let window = gpuacct_units::period::Zone::UTC.month_window(month(3));
    let filter = Filter { window, projects, ..Filter::default() };
    let describe = |key: Option<&str>, ms| format!("{} {}", key.unwrap(), ms / 3_600_000);
    let groups =
        books.ask(Report { filter: filter.clone(), by: vec![Dimension::Project] }).unwrap().groups;
    let lines = books.ask(Chargeback::new(filter, month(3), vec![By::Project])).unwrap().lines;
    [
        groups
            .iter()
            .map(|it| describe(it.keys[0].as_deref(), it.usage.allocated_ms as i64))
            .collect(),
        lines.iter().map(|it| describe(it.key.keys[0].as_deref(), it.billed.gpu_ms)).collect(),
    ]
}

#[test]
fn reports_on_a_closed_month_name_the_payers_of_its_statement_whatever_the_mapping_becomes() {
    const PROJECTS: [&str; 3] = ["P", "Q", "R"];
    for seed in 0..20 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut books = Books::new(MAPPED);
        let random_job = |job_id| gpuacct_record::JobFacts {
            user: rng.choice(["al", "bo"]).map(Into::into),
            wckey: rng.bool().then(|| "key".into()),
            ..job(
                job_id,
                rng.choice(["a", "b"]).unwrap(),
                day_s(3, rng.i64(-1..32)),
                rng.i64(1..99),
            )
        };
        books.add(Vec::from_iter((1..40).map(random_job)));
        let mut map_at_random = |books: &Books| {
            let day = rng.u32(10..20);
            let own = [
                format!("a,,,,2026-03-{day}"),
                format!("a,,,2026-03-{},", day + 1),
                "b,,,,".into(),
            ];
            let narrow = ["a,bo,,,", "b,bo,,,", "b,,key,,"].into_iter().filter(|_| rng.bool());
            let rows = Vec::from_iter(own.into_iter().chain(narrow.map(Into::into)));
            let rows = rows.iter().map(|row| format!("{row},{}\n", rng.choice(PROJECTS).unwrap()));
            books.write(
                "map.csv",
                &format!("account,user,wckey,from,until,project\n{}", String::from_iter(rows)),
            );
        };
        map_at_random(&books);
        books.close(3);
        for _ in 0..3 {
            for projects in PROJECTS.chunks(1).chain([&[][..]]) {
                let [reported, billed] = hours_by_project(&books, projects);
                assert_eq!(reported, billed, "seed {seed}, {projects:?}");
            }
            map_at_random(&books);
        }
    }
}

#[test]
fn a_run_whose_type_or_start_is_corrected_keeps_its_payer() {
    let first = gpuacct_record::JobFacts { observed_ms: 0, ..job(1, "a", day_s(3, 1), 10) };
    let mut retyped = job(1, "a", day_s(3, 1), 10);
    retyped.gpus[0].gpu_type = Some("h100".into());
    for better in [retyped, job(1, "a", day_s(3, 1) + 60, 10)] {
        let mut books = Books::new(MAPPED);
        map(&books, "a,,,Old,");
        books.add([first.clone()]);
        books.close(3);
        map(&books, "a,,,New,");
        books.add([better]);
        assert!(!by_project(&books, 4).contains("New"), "{}", by_project(&books, 4));
    }
}

#[test]
fn a_late_job_goes_where_its_like_were_billed_on_statements_and_in_reports() {
    use gpuacct_record::JobFacts;
    let mut books = Books::new(MAPPED);
    let map = |books: &Books, project: &str| {
        books.write("map.csv", &format!("account,wckey,project\na,,{project}\na,eu,Grant"));
    };
    map(&books, "Old");
    books.add([job(1, "a", day_s(3, 20), 1)]);
    books.close(3);
    map(&books, "New");
    books.add((2..7).map(|id| job(id, "a", day_s(3, id.into()), 2)));
    books.add([
        JobFacts { wckey: Some("eu".into()), ..job(7, "a", day_s(3, 2), 20) },
        JobFacts { user: Some("bo".into()), ..job(8, "a", day_s(3, 2), 40) },
    ]);
    for _ in ["open", "closed"] {
        assert_eq!(by_project(&books, 4), "Grant 20.00; New 40.00; Old 10.00");
        assert_eq!(hours_by_project(&books, &[])[0], ["Grant 20", "New 40", "Old 11"]);
        assert_eq!(hours_by_project(&books, &["Old"])[0], ["Old 11"]);
        books.close(4);
    }
}

#[test]
fn a_late_job_on_a_day_that_no_row_covers_stops_the_close() {
    let mut books = Books::new(MAPPED);
    map(&books, "a,2026-03-20,,P,");
    books.add([job(1, "a", day_s(3, 22), 10)]);
    books.close(3);
    books.add([job(2, "a", day_s(3, 2), 20)]);
    assert!(books.apply(closing(4)).unwrap_err().to_string().contains("no payer for a"));
    map(&books, "a,,2026-03-19,Early,\na,2026-03-20,,P,");
    books.close(4);
    assert_eq!(by_project(&books, 4), "Early 20.00");
}

#[test]
fn a_transfer_whose_new_payer_changes_stops_only_the_close_of_its_own_month() {
    let mut books = books(MAPPED);
    let rename = |books: &Books, to| map(books, &NEW_ON_THE_10TH.replace(",B,", to));
    books.close(3);
    books.credit(4, transfer_of(1, "b")).unwrap();
    rename(&books, ",Corrected,");
    assert!(books.apply(closing(4)).unwrap_err().to_string().contains("credit 1 (job 1)"));
    rename(&books, ",B,");
    books.close(4);
    rename(&books, ",Later,");
    books.close(5);
}

#[test]
fn a_refund_and_its_allowance_follow_an_edit_of_text_which_stops_no_close() {
    let mut books = Books::new(&format!("{MAPPED}\nallowance = [{{ amount = 6, per = 'month' }}]"));
    let map = |books: &Books, phone: &str| {
        books.write("map.csv", &format!("account,user,project,phone\na,,P,{phone}\na,bo,Q,9"));
    };
    map(&books, "1");
    let of_bo =
        gpuacct_record::JobFacts { user: Some("bo".into()), ..job(3, "a", day_s(3, 3), 10) };
    books.add([job(1, "a", day_s(3, 1), 10), job(2, "a", day_s(3, 2), 2), of_bo]);
    books.credit(3, refund_of(1)).unwrap();
    map(&books, "2");
    books.close(3);
    assert_eq!(by_project(&books, 3), "P 12.00; P -1.00; P -10.00; Q 10.00; Q -5.00");
    let lines =
        books.ask(Chargeback { columns: vec!["phone".into()], ..statement_of(3) }).unwrap().lines;
    assert!(lines.iter().all(|line| line.key.cells[0].as_deref() != Some("1")));
}
