//! Classes, the `billing` TRES and allowances, through closed months and corrections.

use gpuacct_protocol::query::*;
use gpuacct_record::{Allocation, JobFacts, Tres};

use super::books::*;

const BY_CLASS: &str = "mapping = 'map.csv'
    rate = [{ per_gpu_hour = 1 }, { class = 'External', per_gpu_hour = 3 }]";

fn cost_in_report(books: &Books) -> Option<String> {
    let report = books.ask(Report { filter: Filter::default(), by: vec![] }).unwrap();
    report.total.cost.map(|cost| cost.rounded_to(books.site.billing.decimals()).to_string())
}

#[test]
fn a_new_class_corrects_nothing_even_when_the_month_is_looked_at_again() {
    let mut books = Books::new(BY_CLASS);
    books.write("map.csv", "account,class\na,external\n");
    books.add([job(1, "a", day_s(3, 31), 30)]);
    books.close(3);
    books.write("map.csv", "account,class\na,internal\nnew,external\n");
    assert_eq!(books.bill(4), "a 6h 6.00");
    assert_eq!(cost_in_report(&books).unwrap(), "78.00");

    // Late jobs have their month's class. An account that was unknown then keeps its first.
    books.add([job(2, "a", day_s(3, 2), 1), job(3, "new", day_s(3, 2), 1)]);
    assert_eq!(books.bill(4), "a 6h 6.00; a 1h 3.00 for 2026-03; new 1h 3.00 for 2026-03");
    books.close(4);
    books.write("map.csv", "account,class\na,external\nnew,internal\n");
    books.configure(&format!("{BY_CLASS}\nfactor = [{{ qos = 'unused', factor = 2 }}]"));
    assert_eq!(books.bill(5), "");
}

#[test]
fn a_broken_mapping_stops_the_bill_and_leaves_the_cost_in_reports_unknown() {
    let mut books = Books::new(BY_CLASS);
    books.add([job(1, "a", day_s(3, 1), 1)]);
    assert!(books.ask(statement_of(3)).unwrap_err().to_string().contains("map.csv"));
    assert_eq!(cost_in_report(&books), None);
}

#[test]
fn the_billing_tres_is_split_at_the_months_end_and_is_never_taken_for_zero() {
    let mut books = Books::new("rate = [{ per_billing_hour = '0.01' }]");
    let with_billing =
        |job: JobFacts| JobFacts { billing: Some(64), observed_ms: job.observed_ms + 1, ..job };
    let old = job(2, "b", day_s(3, 5), 10);
    books.add([with_billing(job(1, "a", day_s(3, 31), 30)), old.clone()]);
    let error = books.ask(statement_of(3)).unwrap_err().to_string();
    assert!(
        error.contains("job 2 is unknown") && error.contains("reconcile -S 2026-03-05"),
        "{error}"
    );
    assert_eq!(cost_in_report(&books), None);

    books.add([with_billing(old)]);
    assert_eq!([books.bill(3), books.bill(4)], ["a 24h 15.36; b 10h 6.40", "a 6h 3.84"]);
    assert_eq!(cost_in_report(&books).unwrap(), "25.60");
}

#[test]
fn yen_have_no_decimals_and_dinars_three() {
    for (currency, expected) in [("JPY", "a 1h 101"), ("KWD", "a 1h 100.556")] {
        let mut books = Books::new(&format!(
            "currency = '{currency}'\nrate = [{{ per_gpu_hour = '100.5555' }}]"
        ));
        books.add([job(1, "a", day_s(3, 1), 1)]);
        assert_eq!(books.bill(3), expected);
    }
}

const YEARLY: &str = "rate = [{ per_gpu_hour = 1 }]
    allowance = [{ account = 'A', amount = 15, per = 'year' }]";

#[test]
fn a_late_job_moves_a_yearly_allowance_to_its_own_month_and_gives_no_more() {
    let mut books = Books::new(YEARLY);
    books.add([
        job(1, "a", day_s(3, 1), 10),
        job(2, "a", day_s(4, 1), 10),
        job(3, "b", day_s(4, 1), 1),
    ]);
    books.close(4);
    books.close(3);
    assert_eq!(
        [books.bill(3), books.bill(4)],
        ["a 10h 10.00; a 0h -10.00", "a 10h 10.00; a 0h -5.00; b 1h 1.00"]
    );
    books.add([job(4, "a", day_s(3, 9), 2)]);
    assert_eq!(
        books.bill(5),
        "a 2h 2.00 for 2026-03; a 0h -2.00 for 2026-03; a 0h 2.00 for 2026-04"
    );
    books.close(5);
    assert_eq!(books.bill(6), "");
}

#[test]
fn a_refund_never_pays_out_what_was_free() {
    let mut books = Books::new(YEARLY);
    books.add([job(1, "a", day_s(3, 1), 10)]);
    books.close(3);
    books.credit(4, refund_of(1)).unwrap();
    assert_eq!(books.bill(4), "a 0h -10.00; a 0h 10.00 for 2026-03");
}

#[test]
fn only_those_who_see_the_whole_account_see_its_allowance_and_credits() {
    let mut books = Books::new(YEARLY);
    books.add([job(1, "a", day_s(3, 1), 10)]);
    books.credit(3, credit_to("a", "1")).unwrap();
    for _ in ["open", "closed"] {
        books.viewer = bo(&["A"], &[]);
        assert_eq!(books.bill(3), "a 10h 10.00; a 0h -10.00; a 0h -1.00");
        books.viewer = bo(&[], &["a"]);
        assert_eq!(books.bill(3), "");
        books.close(3);
    }
}

#[test]
fn each_allocation_of_a_resized_job_pays_for_its_own_cores_and_one_that_is_unknown_fails() {
    let mut books = Books::new("rate = [{ per_tres_hour = { cpu = 1, 'gres/nvme' = '0.5' } }]");
    let first = job(1, "a", day_s(3, 2), 10);
    let tres = Tres { cpus: Some(8), other_tres: Some("gres/nvme=10".into()), ..Tres::default() };
    let until_s = first.start_s + 4 * 3600;
    let earlier = vec![Allocation {
        until_s,
        gpus: first.gpus.clone(),
        tres: Some(tres),
        ..Allocation::default()
    }];
    books.add([JobFacts { cpus: Some(2), other_tres: Some("node=1".into()), earlier, ..first }]);
    for _ in ["without rollups", "with them"] {
        assert_eq!(books.bill(3), "a 10h 64.00");
        books.store.refresh_derived(&books.site, NOW).unwrap();
    }
    books.force_close(3);
    books.configure("rate = [{ per_tres_hour = { cpu = 1, 'gres/nvme' = 1 } }]");
    assert_eq!(books.bill(4), "a 0h 20.00 for 2026-03");
    books.add([JobFacts { cpus: Some(2), ..job(2, "a", day_s(4, 2), 1) }]);
    assert!(books.ask(statement_of(4)).unwrap_err().to_string().contains("AllocTRES of job 2"));
}
