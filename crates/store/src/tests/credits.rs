//! Refunds, credits and charges.

use gpuacct_billing::bill::{By, StatementLine};
use gpuacct_protocol::change::CreditFor;
use gpuacct_protocol::change::{Prunable, Prune};
use gpuacct_protocol::query::{Credits, Filter, OutdatedRefunds};
use gpuacct_record::JobFacts;
use gpuacct_slurm::job_id::JobId;
use gpuacct_units::millis::WallMs;
use gpuacct_units::period::Window;

use super::books::*;

const ONE_EUR: &str = "currency = 'EUR'\nrate = [{ per_gpu_hour = 1 }]";

#[track_caller]
fn assert_refused(books: &mut Books, month: u32, what: CreditFor, why: &str) {
    let error = books.credit(month, what).unwrap_err();
    assert!(error.contains(why), "{error}");
}

#[test]
fn a_job_is_refunded_once_with_all_its_attempts_and_again_only_after_a_reversal() {
    let mut books = Books::new(ONE_EUR);
    books.add([job(1, "a", day_s(3, 30), 2), job(1, "a", day_s(3, 31), 30)]);
    books.close(3);
    assert_refused(&mut books, 3, refund_of(1), "2026-03 is closed; give --month 2026-04");
    assert_eq!(books.credit(4, refund_of(1)), Ok(1));
    assert_eq!(books.bill(4), "a 6h 6.00; a 0h -32.00");
    books.close(4);
    assert_refused(&mut books, 5, refund_of(1), "refunded already, by credit 1");

    assert_eq!(books.credit(5, CreditFor::Reversal(1)), Ok(2));
    assert_eq!(books.bill(5), "a 0h 32.00");
    assert_refused(&mut books, 5, CreditFor::Reversal(1), "reversed already, by credit 2");
    assert_refused(&mut books, 5, CreditFor::Reversal(2), "cannot itself be reversed");
    assert_eq!(books.credit(5, refund_of(1)), Ok(3));
    let list = books.ask(Credits {}).unwrap();
    assert_eq!(Vec::from_iter(list.iter().map(|it| it.reversed_by)), [Some(2), None, None]);
    for sql in ["DELETE FROM credit", "UPDATE credit SET amount = '1'"] {
        assert!(books.store.connection.execute(sql, []).is_err());
    }
}

#[test]
fn a_refund_is_what_was_billed_with_its_corrections() {
    for (billing, expected) in [
        ("currency = 'EUR'\nrate = [{ per_gpu_hour = 2 }]", "a 0h -20.00; a 0h 10.00 for 2026-03"),
        ("currency = 'EUR'\nrate = [{ from = 2026-04-01, per_gpu_hour = 2 }]", "a 0h -10.00"),
    ] {
        let mut books = Books::new(ONE_EUR);
        books.add([job(1, "a", day_s(3, 1), 10)]);
        books.close(3);
        books.configure(billing);
        books.credit(4, refund_of(1)).unwrap();
        assert_eq!(books.bill(4), expected);
    }
}

#[test]
fn a_job_that_is_unclear_unfinished_or_free_is_not_refunded() {
    let mut books = Books::new(&format!("{ONE_EUR}\nexempt_states = ['NODE_FAIL']"));
    books.add([
        job(1, "a", day_s(1, 1), 1),
        job(1, "a", day_s(3, 1), 5),
        job(2, "a", day_s(3, 1), 1),
        JobFacts { cluster: "other".into(), ..job(2, "a", day_s(3, 1), 1) },
        job(3, "a", day_s(3, 1), 1).unfinished(),
        JobFacts { state: Some("NODE_FAIL".into()), ..job(4, "a", day_s(3, 1), 1) },
    ]);
    for (id, why) in
        [(1, "-S and -E"), (2, "-M"), (3, "has not ended"), (4, "cost nothing"), (5, "not found")]
    {
        assert_refused(&mut books, 4, refund_of(id), why);
    }
    let window = Window { start_ms: day_s(2, 1) * 1000, ..Window::ALL_TIME };
    books
        .credit(4, CreditFor::Job { id: JobId::Plain(1), clusters: vec![], window, to: None })
        .unwrap();
    assert_eq!(books.bill(4), "a 0h -5.00");
}

#[test]
fn an_account_is_credited_or_charged_in_the_sites_currency_only() {
    let mut books = Books::new(ONE_EUR);
    books.add([job(1, "a", day_s(2, 1), 1)]);
    books.close(2);
    books.credit(3, credit_to("A", "2.5")).unwrap();
    books.credit(3, credit_to("a", "-7")).unwrap();
    assert_eq!(books.bill(3), "a 0h -2.50; a 0h 7.00");
    for amount in ["0", "0.001"] {
        assert_refused(&mut books, 3, credit_to("a", amount), "at most 2 decimals");
    }
    books.configure(&ONE_EUR.replace("EUR", "NOK"));
    assert_eq!(books.bill(3), "a 0h ?; a 0h ?");
    assert_refused(&mut books, 3, refund_of(1), "another currency");
}

/// The error of closing a month, or nothing.
fn refusal_to_close(books: &mut Books, month: u32) -> String {
    let outcome = books.apply(closing(month));
    outcome.err().map(|error| error.to_string()).unwrap_or_default()
}

#[test]
fn a_refund_whose_job_has_changed_is_neither_made_again_nor_closed_until_it_is_reversed() {
    let first = JobFacts { observed_ms: 0, ..job(1, "a", day_s(3, 1), 10) };
    let changes: [&dyn Fn(&mut Books); 4] = [
        &|books| books.configure(&ONE_EUR.replace("= 1", "= 2")),
        &|books| books.add([job(1, "b", day_s(3, 1), 10)]),
        &|books| books.add([job(1, "a", day_s(3, 1), 12)]),
        &|books| books.configure(&format!("{ONE_EUR}\nexempt_states = ['COMPLETED']")),
    ];
    for change in changes {
        let mut books = Books::new(ONE_EUR);
        books.add([first.clone()]);
        books.close(3);
        books.credit(4, refund_of(1)).unwrap();
        books.close(4);
        change(&mut books);
        assert_refused(&mut books, 5, refund_of(1), "credit --reverse 1");
        assert!(refusal_to_close(&mut books, 5).contains("credit 1 (job 1)"));
        let question = OutdatedRefunds { filter: Filter::default(), is_thorough: false };
        assert_eq!(books.ask(question).unwrap()[0].number, 1);
        books.credit(5, CreditFor::Reversal(1)).unwrap();
        assert_eq!(refusal_to_close(&mut books, 5), "");
    }
}

#[test]
fn a_refund_follows_its_job_to_the_payer_that_the_mapping_gives_before_the_close() {
    let mut books = Books::new(&format!("{ONE_EUR}\nmapping = 'map.csv'"));
    books.write("map.csv", "account,project\nb,Q");
    books.add([job(1, "a", day_s(3, 1), 10)]);
    books.credit(3, refund_of(1)).unwrap();
    books.write("map.csv", "account,project\na,P");
    assert!(refusal_to_close(&mut books, 3).contains("credit 1 (job 1)"));
    books.credit(3, CreditFor::Reversal(1)).unwrap();
    books.credit(3, refund_of(1)).unwrap();
    books.close(3);
    books.write("map.csv", "account,project\na,Renamed");
    assert_eq!(refusal_to_close(&mut books, 4), "");
}

#[test]
fn a_credit_is_not_put_where_nobody_will_see_it() {
    let mut books = Books::new(ONE_EUR);
    books.add([job(1, "a", day_s(4, 1), 1)]);
    assert_refused(&mut books, 3, refund_of(1), "ran in 2026-04");
    books.close(3);
    assert_refused(&mut books, 2, credit_to("a", "1"), "give --month 2026-04");
}

#[test]
fn a_reversal_is_not_dated_before_its_credit() {
    let mut books = Books::new(ONE_EUR);
    books.add([job(1, "a", day_s(3, 1), 1)]);
    books.credit(4, refund_of(1)).unwrap();
    books.credit(4, credit_to("a", "1")).unwrap();
    for (month, number) in [(1, 1), (3, 1), (3, 2)] {
        assert_refused(&mut books, month, CreditFor::Reversal(number), "before 2026-04");
    }
    assert_eq!(books.credit(4, CreditFor::Reversal(1)), Ok(3));
}

#[test]
fn an_allowance_goes_to_the_payers_whose_charges_it_covers_and_is_never_paid_out() {
    let allowance = "mapping = 'map.csv'\nallowance = [{ amount = 20, per = 'month' }]";
    let mut books = Books::new(&format!("{ONE_EUR}\n{allowance}"));
    books.write("map.csv", "account,user,project\na,,P\na,al,Q\na,bo,R");
    let of_bo = JobFacts { user: Some("bo".into()), ..job(2, "a", day_s(3, 20), 20) };
    books.add([job(1, "a", day_s(3, 1), 10), of_bo]);
    let by_project = |books: &Books, month| {
        let describe = |it: &StatementLine| {
            format!("{} {}", it.key.keys[0].as_ref().unwrap(), it.billed.amount.unwrap())
        };
        Vec::from_iter(books.lines(month, &[By::Project], false).iter().map(describe))
    };
    assert_eq!(by_project(&books, 3), ["Q 10.00", "Q -6.67", "R 20.00", "R -13.33"]);
    books.close(3);
    let before_ms = day_s(3, 10) * 1000;
    books
        .apply(Prune {
            what: Prunable::Jobs,
            before: WallMs(before_ms),
            is_forced: false,
            dry_run: false,
        })
        .unwrap();
    books.credit(4, refund_of(2)).unwrap();
    assert_eq!(by_project(&books, 4), ["R -20.00", "Q -3.33", "R 13.33"]);
}

const FREE_100: &str = "allowance = [{ amount = 100, per = 'month' }]";

#[test]
fn the_allowance_of_a_refunded_job_comes_back_on_the_refunds_statement() {
    for order in [[3, 4], [4, 3]] {
        let mut books = Books::new(&format!("{ONE_EUR}\n{FREE_100}"));
        books.add([job(1, "a", day_s(3, 5), 80)]);
        books.credit(4, refund_of(1)).unwrap();
        let expected = ["a 80h 80.00; a 0h -80.00", "a 0h -80.00; a 0h 80.00 for 2026-03", ""];
        for month in order {
            assert_eq!([3, 4, 5].map(|month| books.bill(month)), expected);
            books.close(month);
        }
        assert_eq!([3, 4, 5].map(|month| books.bill(month)), expected);
    }
}

#[test]
fn a_refund_on_a_jobs_first_month_does_not_raise_the_bill_of_its_second() {
    let mut books = Books::new(&format!("{ONE_EUR}\n{FREE_100}"));
    books.add([job(1, "a", day_s(3, 31), 30)]);
    let april = books.bill(4);
    books.credit(3, refund_of(1)).unwrap();
    assert_eq!(books.bill(3), "a 24h 24.00; a 0h -30.00; a 0h 6.00 for 2026-04");
    books.close(3);
    assert_eq!(books.bill(4), april);
}
