//! The use of awards.

use gpuacct_billing::budget::Balance;
use gpuacct_protocol::change::CreditFor;
use gpuacct_protocol::change::{Prunable, Prune};
use gpuacct_protocol::query::*;
use gpuacct_slurm::account_tree::AccountTree;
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
    assert_eq!(used(&books)[..2], ["48 48", "40 91"]);
    books.credit(4, refund_of(2)).unwrap();
    assert_eq!(used(&books)[..2], ["24 0", "0 0"]);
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

const FREE_100: &str =
    "rate = [{ per_gpu_hour = 1 }]\nallowance = [{ amount = 100, per = 'month' }]";

fn with_awards(billing: &str, rows: &str) -> Books {
    let books = Books::new(&format!("budgets = 'awards.csv'\n{billing}"));
    books.write("awards.csv", &format!("account,from,until,gpu hours,amount\n{rows}"));
    books
}

#[test]
fn an_allowance_goes_to_the_awards_whose_use_it_covered() {
    let awards =
        "a,2026-02-15,2026-12-31,,50\nb,2026-01-01,2026-02-14,,500\nb,2026-02-15,2026-12-31,,50";
    let mut books = with_awards(FREE_100, awards);
    books.add([job(1, "a", day_s(2, 5), 80), job(2, "b", day_s(2, 20), 80)]);
    assert_eq!(used(&books), ["0 0"; 3]);
    books.add([job(3, "a", day_s(2, 20), 30), job(4, "b", day_s(2, 5), 60)]);
    assert_eq!(used(&books), ["10 0", "0 0", "40 0"]);
}

#[test]
fn a_job_without_a_price_leaves_the_other_accounts_known() {
    let billing = FREE_100.replace("per_gpu", "gpu_type = 'a100', per_gpu");
    let mut books =
        with_awards(&billing, "a,2026-01-01,2026-12-31,,50\nb,2026-01-01,2026-12-31,,50");
    let mut unpriced = job(2, "b", day_s(2, 5), 1);
    unpriced.gpus[0].gpu_type = Some("h100".into());
    books.add([job(1, "a", day_s(2, 5), 180), unpriced]);
    assert_eq!(used(&books), ["80 0", "? ?"]);
}

fn runs_out(books: &Books) -> Option<String> {
    let question = Budgets { accounts: vec![], now: WallMs(day_s(4, 10) * 1000) };
    let balance = books.ask(question).unwrap().remove(0);
    balance.runs_out(time::macros::date!(2026 - 04 - 10)).map(|day| day.to_string())
}

#[test]
fn use_that_is_free_sets_no_pace() {
    let mut books = with_awards(FREE_100, "a,2026-01-01,2026-12-31,,50");
    books.add([job(1, "a", day_s(4, 5), 80)]);
    assert_eq!(runs_out(&books), None);
}

#[test]
fn a_new_awards_pace_is_of_the_days_since_it_or_its_accounts_first_job_began() {
    let mut books = with_awards("", "a,2026-04-07,2026-12-31,1000,");
    books.add((1..=8).map(|id| job(id, "a", day_s(4, 7), 72)));
    assert_eq!(runs_out(&books).unwrap(), "2026-04-12");
    // 600 hours in twelve days.
    books.add([job(9, "a", day_s(3, 29), 24)]);
    assert_eq!(runs_out(&books).unwrap(), "2026-04-18");
}

#[test]
fn a_refund_across_a_closed_months_end_stays_whole_in_a_new_time_zone() {
    let billing = "rate = [{ per_gpu_hour = 1 }]";
    let mut books = with_awards(billing, "a,2026-01-01,2026-12-31,,50");
    books.add([job(1, "a", day_s(2, 1) - 6 * 3600, 10)]);
    books.close(1);
    books.credit(4, refund_of(1)).unwrap();
    books.configure_in("America/Denver", &format!("budgets = 'awards.csv'\n{billing}"));
    assert_eq!(used(&books), ["0 0"]);
}

/// Each award's use on 10 April.
fn only_used(books: &Books) -> Vec<String> {
    used(books).iter().map(|it| it.split(' ').next().unwrap().into()).collect()
}

#[test]
fn an_award_for_a_cluster_counts_only_that_clusters_use_refunds_and_allowance() {
    let mut books = Books::new(&format!("budgets = 'awards.csv'\n{FREE_100}"));
    let rows = ["north", "south", ""].map(|it| format!("\na,{it},2026-01-01,9999-12-31,500,900"));
    books.write("awards.csv", &format!("account,cluster,from,until,hours,amount{}", rows.concat()));
    books.add([
        on("north", job(1, "a", day_s(2, 1), 150)),
        on("south", job(2, "a", day_s(2, 1), 50)),
    ]);
    // The hours and then the money: on all clusters, on north and on south.
    assert_eq!(only_used(&books), ["200", "150", "50", "100", "75", "25"]);
    books.credit(4, refund_of(2)).unwrap();
    books.credit(4, credit_to("a", "5")).unwrap();
    assert_eq!(only_used(&books), ["150", "150", "0", "45", "50", "0"]);
}

#[test]
fn an_award_counts_the_accounts_below_its_own_as_they_are_billed() {
    let awards = "lab,2026-01-01,2026-12-31,500,\nscience,2026-01-01,2026-12-31,500,900";
    let mut books = with_awards(FREE_100, awards);
    let tree = "lab|root||\nlab|science||root\nlab|lab||science\nlab|sub||lab\nlab|arts||root\nfar|sub||arts";
    books.site.accounts = AccountTree::parse(tree).into();
    let accounts = [("science", 1), ("lab", 10), ("SUB", 130), ("arts", 7)];
    books.add((1..).zip(accounts).map(|(id, (name, hours))| job(id, name, day_s(2, 1), hours)));
    books.add([on("far", job(5, "sub", day_s(3, 1), 3))]);
    books.credit(4, credit_to("sub", "-2")).unwrap();
    assert_eq!(only_used(&books), ["140", "141", "32"]);
    books.credit(4, refund_of(3)).unwrap();
    assert_eq!(only_used(&books), ["10", "11", "2"]);

    books.viewer = bo(&[], &["sub"]);
    assert_eq!(only_used(&books), [""; 0]);
    books.viewer = bo(&[], &["lab"]);
    assert_eq!(only_used(&books), ["10"]);

    books.site.accounts = AccountTree::unknown().into();
    assert!(books.ask(Budgets { accounts: vec![], now: NOW }).unwrap()[0].lacks_sub_accounts);
}

#[test]
fn monthly_charges_set_the_pace_and_amounts_that_come_off_do_not() {
    let awards = "a,2026-01-01,2026-12-31,,1000\na,2026-02-01,2026-12-31,,1000";
    let mut books = with_awards("rate = [{ per_gpu_hour = 1 }]", awards);
    books.add([job(1, "a", day_s(4, 1), 10)]);
    books.credit(1, credit_to("a", "-50")).unwrap();
    assert_eq!(used(&books), ["60 10", "10 10"]);
    // February stands in until March is charged.
    books.credit(2, credit_to("a", "-200")).unwrap();
    assert_eq!(used(&books)[0], "260 210");
    let of_march = books.credit(3, credit_to("a", "-300")).unwrap();
    books.credit(4, credit_to("a", "-5")).unwrap();
    books.credit(3, credit_to("a", "100")).unwrap();
    assert_eq!(used(&books), ["465 310", "10 10"]);
    assert_eq!(runs_out(&books).unwrap(), "2026-05-31");
    books.credit(3, CreditFor::Reversal(of_march)).unwrap();
    books.close(3);
    assert_eq!(used(&books)[0], "165 15");
}

#[test]
fn an_outdated_refund_is_told_only_to_those_who_may_see_it() {
    let mut books = books("rate = [{ per_gpu_hour = 2 }]");
    books.credit(4, refund_of(1)).unwrap();
    let doubts = |books: &Books| {
        let balances = books.ask(Budgets { accounts: vec!["a".into()], now: NOW }).unwrap();
        let question = OutdatedRefunds { filter: Filter::default(), is_thorough: true };
        let flags = Vec::from_iter(balances.iter().map(|it| it.has_outdated_refund));
        (flags, books.ask(question).unwrap().len())
    };
    assert_eq!(doubts(&books), (vec![false, false], 0));
    books.configure("budgets = 'awards.csv'\nrate = [{ per_gpu_hour = 1 }]");
    assert_eq!(doubts(&books), (vec![true, false], 1));
    books.viewer = bo(&["a"], &[]);
    assert_eq!(doubts(&books), (vec![true, false], 1));
    books.viewer = bo(&[], &["a"]);
    assert_eq!(doubts(&books), (vec![false, false], 0));
}
