//! Closed months: what corrects them, what guards them, and what may be pruned.

use gpuacct_billing::bill::By;
use gpuacct_protocol::change::{
    BeginImport, CloseMonth, Done, ImportRows, Prunable, Prune, UndoImport,
};
use gpuacct_protocol::query::*;
use gpuacct_record::{FactsSource, Heartbeat, JobFacts, Record, Segment, Status};
use gpuacct_units::millis::WallMs;

use super::books::*;

const ONE_EUR: &str = "currency = 'EUR'\nrate = [{ per_gpu_hour = 1 }]";

/// March is closed, with ten hours of the account `a`.
fn closed_march(billing: &str) -> Books {
    let mut books = Books::new(billing);
    books.add([job(1, "a", day_s(3, 2), 10)]);
    books.close(3);
    books
}

fn prune(books: &mut Books, before_s: i64, is_forced: bool) -> Result<u64, String> {
    let change =
        Prune { what: Prunable::Jobs, before: WallMs(before_s * 1000), is_forced, dry_run: false };
    books.apply(change).map(|pruned| pruned.removed).map_err(|error| error.to_string())
}

#[test]
fn a_month_closed_without_rates_blocks_nothing_and_is_not_billed_later() {
    let mut books = closed_march("");
    books.configure("rate = [{ from = 2026-04-01, per_gpu_hour = 2 }]");
    books.add([job(2, "a", day_s(4, 2), 1), job(3, "a", day_s(3, 9), 4)]);
    assert_eq!(books.bill(4), "a 1h 2.00; a 4h ? for 2026-03");
    books.close(4);
    assert_eq!(books.bill(5), "");
}

#[test]
fn a_removed_rate_is_no_refund_and_late_usage_is_billed_when_it_is_back() {
    let mut books = closed_march(ONE_EUR);
    for billing in ["", "rate = [{ gpu_type = 'h100', per_gpu_hour = 9 }]"] {
        books.configure(billing);
        assert_eq!(books.bill(4), "");
    }
    books.add([job(2, "a", day_s(3, 9), 4)]);
    books.force_close(4);
    books.configure(ONE_EUR);
    assert_eq!([books.bill(4), books.bill(5)], ["a 4h ? for 2026-03", "a 0h 4.00 for 2026-03"]);
}

#[test]
fn a_correction_never_mixes_currencies() {
    let mut books = closed_march(ONE_EUR);
    let crowns = "currency = 'NOK'\nrate = [{ per_gpu_hour = 11.5 }]\n";
    books.configure(crowns);
    assert_eq!(books.bill(4), "");
    books.add([job(2, "b", day_s(3, 9), 4)]);
    books.configure(&format!("{crowns}exempt_states = ['COMPLETED']"));
    assert_eq!(books.bill(4), "a -10h ? for 2026-03");
    books.configure(crowns);
    assert_eq!(books.bill(4), "b 4h ? for 2026-03");
}

#[test]
fn a_month_that_named_no_currency_has_the_first_that_was_named() {
    let mut books = closed_march("rate = [{ per_gpu_hour = 2 }]");
    books.configure(ONE_EUR);
    books.close(4);
    books.configure("currency = 'NOK'\nrate = [{ per_gpu_hour = 11.5 }]");
    assert_eq!([books.bill(4), books.bill(5)], ["a 0h -10.00 for 2026-03", ""]);
}

#[test]
fn a_rate_for_a_later_month_does_not_open_a_closed_one() {
    let mut books = closed_march(ONE_EUR);
    // March's jobs can no longer be read, so any look at them fails.
    books.store.connection.execute("UPDATE statement_item SET items = x''", []).unwrap();
    books.configure("rate = [{ per_gpu_hour = 1 }, { from = 2026-04-01, per_gpu_hour = 2 }]");
    assert_eq!(books.bill(4), "");
    books.configure("rate = [{ per_gpu_hour = 1 }, { from = 2026-03-31, per_gpu_hour = 2 }]");
    assert!(books.ask(statement_of(4)).is_err());
}

#[test]
fn a_charge_without_a_payer_stops_the_close_unless_it_is_forced() {
    let mut books = Books::new(&format!("mapping = 'map.csv'\n{ONE_EUR}"));
    books.write("map.csv", "account,project\na,A\n");
    books.add([job(1, "a", day_s(3, 2), 1), job(2, "b", day_s(3, 2), 1)]);
    let error = books.apply(closing(3)).unwrap_err().to_string();
    assert!(error.contains("no payer for b; add the rows, or give --force"), "{error}");
    let forced = CloseMonth { is_forced: true, ..closing(3) };
    assert_eq!(books.apply(forced).unwrap(), Done::Now);
}

#[test]
fn records_that_arrive_while_a_month_is_closed_are_billed_once() {
    let mut books = closed_march(ONE_EUR);
    let begun = books.store.begin_close(&books.site, closing(4)).unwrap().unwrap();
    books.add([job(2, "in", day_s(4, 2), 1), job(3, "in", day_s(3, 2), 2)]);
    let prepared = books.store.prepare_close(&books.site, begun).unwrap();
    books.add([job(4, "late", day_s(4, 2), 3), job(5, "late", day_s(3, 2), 4)]);
    books.store.finish_close(prepared).unwrap();
    assert_eq!(books.bill(4), "in 1h 1.00; in 2h 2.00 for 2026-03");
    assert_eq!(books.bill(5), "late 4h 4.00 for 2026-03; late 3h 3.00 for 2026-04");
}

#[test]
fn a_close_that_another_has_overtaken_stores_nothing() {
    let mut books = Books::new(ONE_EUR);
    let begun = books.store.begin_close(&books.site, closing(4)).unwrap().unwrap();
    let prepared = books.store.prepare_close(&books.site, begun).unwrap();
    books.close(3);
    assert!(books.store.finish_close(prepared).unwrap_err().to_string().contains("try again"));
    assert_eq!(books.apply(closing(4)).unwrap(), Done::Now);
}

#[test]
fn pruning_ends_the_corrections_of_only_the_months_that_lose_a_job() {
    let mut books = closed_march(ONE_EUR);
    // This one ends as April begins.
    books.add([job(2, "a", day_s(3, 31), 24), job(3, "a", day_s(4, 28), 1)]);
    books.close(4);
    books.add([job(4, "a", day_s(4, 29), 8)]);
    assert_eq!(prune(&mut books, day_s(4, 10), false), Ok(2));
    assert_eq!(books.bill(5), "a 8h 8.00 for 2026-04");
}

#[test]
fn pruning_never_drops_a_pending_correction() {
    let repriced = "currency = 'EUR'\nrate = [{ per_gpu_hour = 2 }]";
    for (billing, late_hours) in [(ONE_EUR, 8), (repriced, 0)] {
        let mut books = closed_march(ONE_EUR);
        books.configure(billing);
        books.add([job(2, "a", day_s(3, 29), late_hours)]);
        let april = books.bill(4);
        assert!(prune(&mut books, day_s(3, 10), true).unwrap_err().contains("close 2026-04 first"));
        books.close(4);
        assert_eq!(prune(&mut books, day_s(3, 10), false), Ok(1));
        assert_eq!([books.bill(4), books.bill(5)], [april, String::new()]);
    }
}

#[test]
fn pruning_spares_open_months_unless_it_is_forced_or_nothing_is_billed() {
    let mut books = closed_march(ONE_EUR);
    books.add([job(2, "a", day_s(4, 1), 40 * 24)]);
    let error = prune(&mut books, day_s(6, 1), false).unwrap_err();
    assert!(error.contains("from 2026-04, 2026-05") && error.contains("--force"), "{error}");
    assert_eq!(prune(&mut books, day_s(6, 1), true), Ok(2));

    let mut books = Books::new("");
    books.add([job(1, "a", day_s(3, 2), 1)]);
    assert_eq!(prune(&mut books, day_s(6, 1), false), Ok(1));
}

#[test]
fn any_damage_to_a_closed_month_fails_the_check() {
    for damage in [
        "UPDATE statement SET currency = 'EUS'",
        "UPDATE statement SET end_ms = end_ms + 1",
        "UPDATE statement_item SET items = substr(items, 2) WHERE grain = 0",
        "UPDATE statement_item SET usage_period = '2026-02' WHERE grain = 1",
        "DELETE FROM statement_item WHERE grain = 2",
    ] {
        let books = closed_march(ONE_EUR);
        assert_eq!(books.ask(Check {}).unwrap().lines(), [""; 0]);
        books.store.connection.execute(damage, []).unwrap();
        let problems = books.ask(Check {}).unwrap().problems;
        assert_eq!(problems, ["the statement of 2026-03 is not as it was closed"], "{damage}");
    }
}

#[test]
fn the_pages_of_a_long_statement_are_in_order_and_from_one_snapshot() {
    let mut books = Books::new(ONE_EUR);
    books.add((1..=70).map(|id| job(id, ["b", "a", "c"][id as usize % 3], day_s(3, 2), 1)));
    let whole = books.lines(3, &[By::Account], true);
    assert_eq!(whole.len(), 70);
    assert!(whole.is_sorted_by(|a, b| a.key < b.key));

    let page_after = |books: &Books, count: usize| {
        let after = whole[..count].last().map(|line| line.key.clone());
        books.ask(Chargeback { in_detail: true, after, ..statement_of(3) }).unwrap().lines
    };
    assert_eq!(page_after(&books, 21), whole[21..37]);
    books.add([job(99, "b", day_s(3, 1), 1), job(98, "c", day_s(3, 1), 1)]);
    assert_eq!(page_after(&books, 37), whole[37..53]);
}

#[test]
fn a_new_time_zone_corrects_no_closed_month() {
    let billing = "rate = [{ per_gpu_hour = 1 }, { from = 2026-03-15, per_gpu_hour = 2 }]";
    for is_zone_stored in [true, false] {
        let mut books = Books::new(billing);
        books.add([job(1, "a", day_s(3, 14), 48)]);
        books.close(3);
        if !is_zone_stored {
            books.store.connection.execute("UPDATE statement SET zone = NULL", []).unwrap();
        }
        books.configure_in("Asia/Tokyo", billing);
        assert_eq!(books.bill(4), "");
        books.add([job(2, "b", day_s(3, 14), 48)]);
        assert_eq!(books.bill(4), "b 48h 72.00 for 2026-03");
    }
}

#[test]
fn a_new_fiscal_year_corrects_no_closed_month() {
    let billing = |first: u8| {
        format!("{ONE_EUR}\nyear_starts = {first}\nallowance = [{{ amount = 100, per = 'year' }}]")
    };
    let mut books = Books::new(&billing(3));
    books.add([3, 4, 5].map(|month| job(month, "a", day_s(month, 5), 100)));
    books.close(3);
    books.close(4);
    // The months are as format 12 stored them, until the first refresh.
    let forget = "UPDATE statement SET year_starts = NULL";
    books.store.connection.execute(forget, []).unwrap();
    books.store.refresh_derived(&books.site, NOW).unwrap();
    // The year that begins in April has given nothing yet.
    books.configure(&billing(4));
    assert_eq!(books.bill(5), "a 100h 100.00; a 0h -100.00");
    books.configure(&billing(2));
    assert_eq!(books.bill(5), "a 100h 100.00");
}

#[test]
fn a_pruned_month_is_still_corrected_for_the_jobs_that_began_after_those_removed() {
    let mut books =
        Books::new(&format!("{ONE_EUR}\nallowance = [{{ amount = 20, per = 'month' }}]"));
    books.add([job(1, "a", day_s(3, 2), 10)]);
    let import = |books: &mut Books, hours| {
        let import = books.apply(BeginImport(Default::default())).unwrap().number;
        let rows = vec![job(2, "a", day_s(3, 20), hours)];
        assert_eq!(books.apply(ImportRows { import: Some(import), rows }).unwrap().remarks, []);
    };
    import(&mut books, 80);
    books.close(3);
    assert_eq!(prune(&mut books, day_s(3, 15), false), Ok(1));
    books.apply(UndoImport { import: 1, now: NOW }).unwrap();
    assert_eq!(books.bill(4), "a -80h -80.00 for 2026-03; a 0h 10.00 for 2026-03");
    books.close(4);
    import(&mut books, 8);
    assert_eq!(books.bill(5), "a 8h 8.00 for 2026-03; a 0h -8.00 for 2026-03");
    assert!(prune(&mut books, day_s(4, 1), false).unwrap_err().contains("close 2026-05 first"));
    books.close(5);
    assert_eq!(prune(&mut books, day_s(4, 1), false), Ok(1));
    assert_eq!(books.bill(6), "");
}

#[test]
fn what_looks_wrong_is_told_beforehand_and_stops_a_close_unless_it_is_forced() {
    let unconfirmed = JobFacts { source: FactsSource::Squeue, ..job(2, "a", day_s(4, 2), 1) };
    let start_ms = day_s(4, 9) * 1000;
    let running =
        Segment { status: Status::Running, ..Segment::made_up(3, "n1", start_ms, start_ms + 1000) };
    let heartbeat = Heartbeat {
        cluster: "lab".into(),
        node: "n2".into(),
        at_ms: start_ms,
        ..Heartbeat::default()
    };
    type Mishap<'a> = &'a dyn Fn(&mut Books);
    let mishaps: [(Mishap, _); 4] = [
        (&|books| books.configure(""), "no rates, although 2026-03 had some"),
        (
            &|books| books.add([unconfirmed.clone()]),
            "not confirmed 1 run; run `gpuacct reconcile -S 2026-04-01",
        ),
        (
            &|books| drop(books.store.ingest(&[Record::Segment(running.clone())]).unwrap()),
            "month's end: n1;",
        ),
        (
            &|books| drop(books.store.ingest(&[Record::Heartbeat(heartbeat.clone())]).unwrap()),
            "month's end: n2;",
        ),
    ];
    for (mishap, doubt) in mishaps {
        let mut books = closed_march(ONE_EUR);
        let review = |books: &Books| books.ask(CloseReview { month: month(4) }).unwrap();
        assert_eq!(review(&books).unwrap().doubts, [""; 0]);
        mishap(&mut books);
        assert!(review(&books).unwrap().doubts.concat().contains(doubt), "{doubt}");
        assert!(books.apply(closing(4)).unwrap_err().to_string().contains(doubt));
        books.apply(CloseMonth { is_forced: true, ..closing(4) }).unwrap();
        assert_eq!(review(&books), None);
    }
}
