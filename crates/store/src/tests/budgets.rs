//! The use of awards.

use gpuacct_billing::budget::Balance;
use gpuacct_protocol::change::CreditFor;
use gpuacct_protocol::change::{Prunable, Prune};
use gpuacct_protocol::query::*;
use gpuacct_units::millis::WallMs;

use super::books::*;

const AWARDS: &str = "account,from,until,gpu hours,amount
    a,2026-03-02,2026-03-31,100,
    a,2026-04-01,2026-12-31,,500
    b,2026-01-01,2026-12-31,100,";

/// The account `a` has 48 hours on 1 and 2 March, and 48 around the end of March.
fn books(billing: &str) -> Books {
    let mut books = Books::new(&format!("budgets = 'awards.csv'\n{billing}"));
    books.write("awards.csv", AWARDS);
    books.add([
        job(1, "A", day_s(3, 1), 48),
        job(2, "a", day_s(3, 31), 48),
        job(3, "c", day_s(4, 1), 1),
    ]);
    books
}

/// What each award has used, and its account lately, on 10 April.
fn used(books: &Books) -> Vec<String> {
    let describe = |Balance { used, recent, .. }: Balance| {
        let [used, recent] =
            [used, recent].map(|it| it.map_or("?".into(), |it| it.normalize().to_string()));
        format!("{used} {recent}")
    };
    let balances =
        books.ask(Budgets { accounts: vec![], now: WallMs(day_s(4, 10) * 1000) }).unwrap();
    balances.into_iter().map(describe).collect()
}

#[test]
fn an_award_counts_from_its_first_day_through_its_last() {
    assert_eq!(used(&books("rate = [{ per_gpu_hour = 2 }]")), ["48 48", "48 96", "0 0"]);
    assert_eq!(used(&books("")), ["48 48", "? ?", "0 0"]);
}

#[test]
fn refunds_credits_and_allowances_give_an_award_back_what_they_are_worth() {
    let mut books =
        books("rate = [{ per_gpu_hour = 2 }]\nallowance = [{ amount = 5, per = 'month' }]");
    books.credit(4, credit_to("a", "3")).unwrap();
    assert_eq!(used(&books)[..2], ["48 48", "40 96"]);
    books.credit(4, refund_of(2)).unwrap();
    assert_eq!(used(&books)[..2], ["24 48", "-3 96"]);
}

#[test]
fn members_see_their_own_accounts_totals_and_none_of_its_jobs() {
    let mut books = books("");
    books.viewer = bo(&[], &["A"]);
    assert_eq!(used(&books), ["48 48", "? ?"]);
    assert_eq!(books.ask(JobList::new(Filter::default(), Depth::Summary)).unwrap().runs, []);
    books.viewer = bo(&[], &[]);
    assert_eq!(used(&books), [""; 0]);
}

#[test]
fn an_award_whose_jobs_were_pruned_has_an_unknown_use_even_if_the_month_was_open() {
    let mut books = books("");
    books
        .apply(Prune {
            what: Prunable::Jobs,
            before: WallMs(day_s(3, 10) * 1000),
            is_forced: true,
            dry_run: false,
        })
        .unwrap();
    assert_eq!(used(&books)[0], "? 48");
}

#[test]
fn a_credit_and_its_reversal_leave_every_award_as_it_was() {
    let mut books = books("rate = [{ per_gpu_hour = 2 }]");
    let before = used(&books);
    books.credit(3, credit_to("a", "1000")).unwrap();
    books.credit(4, CreditFor::Reversal(1)).unwrap();
    assert_eq!(used(&books), before);
}

#[test]
fn money_that_was_billed_in_another_currency_makes_the_use_unknown() {
    let mut books = books("currency = 'EUR'\nrate = [{ per_gpu_hour = 2 }]");
    books.close(4);
    books.configure("budgets = 'awards.csv'\ncurrency = 'JPY'\nrate = [{ per_gpu_hour = 2 }]");
    assert_eq!(used(&books), ["48 48", "? ?", "0 0"]);
}

#[test]
fn case_does_not_count_in_any_alphabet() {
    let mut books = Books::new("budgets = 'awards.csv'\nrate = [{ per_gpu_hour = 2 }]");
    let awards =
        ["Økonomi", "LAB-Å", "физика"].map(|name| format!("\n{name},2026-01-01,2026-12-31,500"));
    books.write("awards.csv", &format!("account,from,until,amount{}", awards.concat()));
    let accounts = ["Økonomi", "øKONOMI", "okonomi", "Åkonomi", "lab-å", "lab-a", "ФИЗИКА"];
    books.add((1..).zip(accounts).map(|(id, account)| job(id, account, day_s(4, 1), 1)));
    for _ in ["from the ledger", "from rollups"] {
        assert_eq!(used(&books), ["2 2", "4 4", "2 2"]);
        books.store.refresh_derived(&books.site, WallMs(day_s(6, 1) * 1000)).unwrap();
    }
    books.credit(4, credit_to("Физика", "1")).unwrap();
    books.viewer = bo(&[], &["фИЗИКА"]);
    assert_eq!(used(&books), ["1 2"]);
}
