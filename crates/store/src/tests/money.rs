//! With any prices, allowances, payers, credits, transfers, late records, undone imports and order of
//! closing, the statements add up. No refund raises a bill, and no award has a negative use.

use std::collections::BTreeMap;

use fastrand::Rng;
use gpuacct_billing::bill::{By, Kind, StatementLine};
use gpuacct_protocol::change::{BeginImport, CloseMonth, CreditFor, ImportRows, UndoImport};
use gpuacct_protocol::query::Credits;
use gpuacct_protocol::query::*;
use gpuacct_record::*;
use gpuacct_units::millis::WallMs;
use rust_decimal::Decimal;

use super::books::*;

const ACCOUNTS: [&str; 3] = ["a", "b", "c"];
/// Jobs run in the first four months. The last one takes what is left to correct.
const MONTHS: u32 = 6;
const AWARDS: &str = "account,from,until,gpu hours,amount
    a,2026-01-15,2026-03-09,999,999
    a,2026-03-10,2026-12-31,999,999
    b,2026-02-28,2026-04-02,999,999
    c,2026-01-01,2026-12-31,999,999";

/// A mapping in which the payers of `a` and `b` change on some day, and one cluster has its own.
fn random_mapping(rng: &mut Rng) -> String {
    let mut rows =
        String::from("account,cluster,user,from,until,project,class\na,,bo,,,Q,\nc,,,,,R,outside");
    for account in ACCOUNTS {
        rows += &format!("\n{account},south,,,,{},", rng.choice(["P", "T", "U"]).unwrap());
    }
    for (account, class) in [("a", ""), ("b", "outside")] {
        let day = month(rng.u32(1..=4)).first_day()
            + time::Duration::days(rng.choice([0, 1, 9, 27]).unwrap());
        let before = day.previous_day().unwrap();
        rows += &format!("\n{account},,,,{before},P,{class}\n{account},,,{day},,S,{class}");
    }
    rows
}

/// A price list. Its numbers are ten-thousandths, and the allowances whole units.
struct Prices {
    base: i64,
    /// For every class from 10 March, unless one below applies.
    later: i64,
    outside: i64,
    /// The account `c` pays for the billing TRES, and a tenth of this for each core.
    billing: i64,
    low_factor: i64,
    monthly: i64,
    yearly: i64,
}

fn decimal(ten_thousandths: i64) -> Decimal {
    Decimal::new(ten_thousandths, 4)
}

impl Prices {
    fn random(rng: &mut Rng) -> Self {
        let [base, later, outside, billing, low_factor] = [(); 5].map(|()| rng.i64(0..20_000));
        Self {
            base,
            later,
            outside,
            billing,
            low_factor,
            monthly: rng.i64(0..30),
            yearly: rng.i64(0..150),
        }
    }

    fn config(&self) -> String {
        let [base, later, outside, billing, low] =
            [self.base, self.later, self.outside, self.billing, self.low_factor].map(decimal);
        let core = decimal(self.billing / 10);
        format!(
            "mapping = 'map.csv'\nbudgets = 'awards.csv'\nyear_starts = 4
            rate = [{{ per_gpu_hour = '{base}' }}, {{ from = 2026-03-10, per_gpu_hour = '{later}' }},
                {{ class = 'outside', per_gpu_hour = '{outside}' }}, {{ account = 'c', per_billing_hour = '{billing}', per_tres_hour = {{ cpu = '{core}' }} }}]
            factor = [{{ qos = 'low', factor = '{low}' }}]
            allowance = [{{ account = 'a', amount = {}, per = 'month' }}, {{ class = 'outside', amount = {}, per = 'year' }}]",
            self.monthly, self.yearly
        )
    }

    /// What the hour of a job that begins at `time_s` costs, worked out without the product's code.
    fn of_hour(&self, job: &JobFacts, time_s: i64) -> Decimal {
        let gpus = i64::from(job.gpus[0].amount.parts);
        let price = match job.account.as_deref() {
            Some("c") => {
                self.billing * i64::from(job.billing.unwrap())
                    + self.billing / 10 * i64::from(job.cpus.unwrap())
            }
            Some("b") => self.outside * gpus,
            _ if time_s >= day_s(3, 10) => self.later * gpus,
            _ => self.base * gpus,
        };
        decimal(price) * if job.qos.is_some() { decimal(self.low_factor) } else { Decimal::ONE }
    }
}

fn random_job(rng: &mut Rng, job_id: u32) -> JobFacts {
    let start_s =
        day_s(rng.u32(1..=4), rng.choice([1, 9, 27, 28]).unwrap()) + 3600 * rng.i64(0..24);
    let gpu_type = rng.choice(["x", "y"]).map(Into::into);
    let (uid, user) = rng.choice([(1, "al"), (2, "bo"), (3, "cy")]).unwrap();
    let hours = rng.i64(1..if start_s > day_s(4, 20) { 24 } else { 120 });
    JobFacts {
        cluster: rng.choice(["north", "south"]).unwrap().into(),
        uid: Some(uid),
        user: Some(user.into()),
        qos: rng.bool().then(|| "low".into()),
        cpus: Some(rng.u32(1..33)),
        billing: Some(rng.u32(1..9)),
        gpus: vec![GpuCount { gpu_type, amount: Fraction::whole(rng.u32(1..4)) }],
        ..job(job_id, rng.choice(ACCOUNTS).unwrap(), start_s, hours)
    }
}

fn total(lines: &[StatementLine]) -> Decimal {
    lines.iter().map(|line| line.billed.amount.unwrap()).sum()
}

/// The detail adds up to its line, every grouping has one total, and the charges explain each amount.
fn assert_consistent(books: &Books, month: u32) {
    let by_key = |in_detail| {
        let mut sums = BTreeMap::<_, Decimal>::new();
        for mut line in books.lines(month, &[By::Account, By::User], in_detail) {
            line.key.run = None;
            *sums.entry(line.key).or_default() += line.billed.amount.unwrap();
        }
        sums
    };
    let lines = by_key(false);
    assert_eq!(by_key(true), lines);
    for by in [&[][..], &[By::Account], &[By::Project], &[By::User]] {
        let question = Chargeback { by: by.into(), is_explained: true, ..statement_of(month) };
        let grouped = books.ask(question).unwrap().lines;
        assert_eq!(total(&grouped), lines.values().sum::<Decimal>());
        for line in grouped.iter().filter(|line| line.key.kind == Kind::Usage) {
            assert!(line.charges.explaining(line.billed.cost).is_some(), "{line:?}");
        }
    }
}

/// The price of all usage, less the allowances and the credits.
fn expected_total(prices: &Prices, jobs: &[JobFacts], books: &Books) -> Decimal {
    let mut exact = BTreeMap::<_, Decimal>::new();
    for job in jobs {
        for time_s in (job.start_s..job.end_s.unwrap()).step_by(3600) {
            let number = (1..=MONTHS).rfind(|&number| day_s(number, 1) <= time_s).unwrap();
            let key = (job.account.clone().unwrap(), month(number), job.gpus[0].gpu_type.clone());
            *exact.entry(key).or_default() += prices.of_hour(job, time_s);
        }
    }
    let cents = |exact: Decimal| {
        (exact * Decimal::from(100) + Decimal::new(5, 1)).floor() / Decimal::from(100)
    };
    let mut owed = BTreeMap::<_, Decimal>::new();
    for ((account, month, _), cost) in exact {
        *owed.entry((account, month)).or_default() += cents(cost);
    }
    let credits = books.ask(Credits {}).unwrap();
    let credited = credits.iter().filter(|it| it.moved_to().is_none()).map(|it| it.amount);
    let mut total = owed.values().sum::<Decimal>() - credited.sum::<Decimal>();
    for part in credits.iter().flat_map(|credit| &credit.refunded) {
        let key = (part.item.key.account.clone().unwrap(), part.usage_month);
        *owed.entry(key).or_default() -= part.item.billed.amount.unwrap();
    }
    let mut by_period = BTreeMap::<_, Decimal>::new();
    for ((account, usage_month), amount) in owed {
        let period = if account == "a" {
            usage_month
        } else {
            month(if usage_month < month(4) { 1 } else { 4 })
        };
        *by_period.entry((account, period)).or_default() += amount.max(Decimal::ZERO);
    }
    for ((account, _), amount) in by_period {
        total -= amount.min(if account == "a" { prices.monthly } else { prices.yearly }.into());
    }
    total
}

/// Closes a month even if a job has changed since its refund.
fn close_anyway(books: &mut Books, number: u32) {
    books.apply(CloseMonth { is_forced: true, ..closing(number) }).unwrap();
}

fn totals(books: &Books) -> Vec<Decimal> {
    (1..=MONTHS).map(|number| total(&books.lines(number, &[], false))).collect()
}

fn assert_no_use_is_negative(books: &Books, seed: u64) {
    let now = WallMs(day_s(5, 3) * 1000);
    for balance in books.ask(Budgets { accounts: vec![], now }).unwrap() {
        let least = balance.used.unwrap().min(balance.recent.unwrap());
        assert!(least >= Decimal::ZERO, "seed {seed}: {balance:?}");
    }
}

/// Another time zone and fiscal year change no correction. The first `count` months are closed.
fn assert_closed_months_stand(books: &mut Books, config: &str, count: u32, seed: u64) {
    let corrections = |books: &Books| {
        let mut lines = books.lines(count + 1, &[By::Project], false);
        lines.retain(|line| line.key.corrects.is_some_and(|it| it <= month(count)));
        lines
    };
    let before = corrections(books);
    books.configure_in("America/Denver", &config.replace("year_starts = 4", "year_starts = 2"));
    assert_eq!(corrections(books), before, "seed {seed}");
    books.configure(config);
}

fn try_seed(seed: u64) {
    let rng = &mut Rng::with_seed(seed);
    let mut prices = Prices::random(rng);
    let mut books = Books::new(&prices.config());
    books.write("map.csv", &random_mapping(rng));
    books.write("awards.csv", AWARDS);
    let mut imported = BTreeMap::new();
    let mut jobs = Vec::new();
    let mut closed = BTreeMap::new();
    for _ in 0..30 {
        let number = rng.u32(1..MONTHS);
        // A credit is refused if its month is closed, or if its job is refunded or missing.
        match rng.u8(..17) {
            0..=3 => {
                for _ in 0..3 {
                    jobs.push(random_job(rng, jobs.len() as u32 + 1));
                    books.add(jobs.last().cloned());
                }
            }
            4 if !jobs.is_empty() => {
                let job = rng.choice(&mut jobs).unwrap();
                job.observed_ms += 1;
                job.account = rng.choice(ACCOUNTS).map(Into::into);
                job.end_s = Some(job.start_s + 3600 * rng.i64(1..24));
                books.add([job.clone()]);
            }
            5 => {
                prices = Prices::random(rng);
                books.configure(&prices.config());
            }
            6 | 10 => {
                let before = totals(&books);
                if books.credit(number, refund_of(rng.u32(1..12))).is_ok() {
                    let after = totals(&books);
                    assert!(
                        after.iter().zip(&before).all(|(a, b)| a <= b),
                        "seed {seed}: {before:?} {after:?}"
                    );
                    assert_no_use_is_negative(&books, seed);
                }
            }
            7 => {
                let amount = Decimal::new(rng.i64(-999..999), 2).to_string();
                let _ = books.credit(number, credit_to(rng.choice(ACCOUNTS).unwrap(), &amount));
            }
            8 => drop(books.credit(number, CreditFor::Reversal(rng.u64(1..4)))),
            9 => books.store.refresh_derived(&books.site, NOW).unwrap(),
            11 => drop(
                books.credit(number, transfer_of(rng.u32(1..12), rng.choice(ACCOUNTS).unwrap())),
            ),
            12 => books.write("map.csv", &random_mapping(rng)),
            13 => match imported.pop_first() {
                Some((import, _)) => drop(books.apply(UndoImport { import, now: NOW }).unwrap()),
                None => {
                    let import = books.apply(BeginImport(Default::default())).unwrap().number;
                    let job = random_job(rng, 1000 + import as u32);
                    books
                        .apply(ImportRows { import: Some(import), rows: vec![job.clone()] })
                        .unwrap();
                    imported.insert(import, job);
                }
            },
            _ => {
                let before = books.lines(number, &[By::Project], true);
                close_anyway(&mut books, number);
                assert_eq!(books.lines(number, &[By::Project], true), before, "seed {seed}");
                closed.entry(number).or_insert(before);
            }
        }
    }
    jobs.extend(imported.into_values());
    assert_no_use_is_negative(&books, seed);
    let mut sum = Decimal::ZERO;
    for number in 1..=MONTHS {
        assert_consistent(&books, number);
        let lines = books.lines(number, &[By::Project], true);
        assert!(closed.get(&number).is_none_or(|then| *then == lines), "seed {seed}");
        sum += total(&lines);
    }
    assert_eq!(sum, expected_total(&prices, &jobs, &books), "seed {seed}");

    for number in 1..=MONTHS {
        close_anyway(&mut books, number);
        if number == 3 {
            assert_closed_months_stand(&mut books, &prices.config(), number, seed);
        }
    }
    assert_eq!(books.bill(MONTHS + 1), "", "seed {seed}");
    let sql = "SELECT coalesce(sum(round(amount * 100)), 0) FROM billed";
    let cents: f64 = books.store.connection.query_row(sql, [], |row| row.get(0)).unwrap();
    assert_eq!(Decimal::new(cents as i64, 2), sum, "seed {seed}");
    assert_eq!(books.ask(Check {}).unwrap().lines(), [""; 0], "seed {seed}");
}

#[test]
fn all_statements_add_up_to_the_price_of_all_usage_less_allowances_and_credits() {
    let seeds = std::env::var("GPUACCT_MONEY_SEEDS").map_or(3, |count| count.parse().unwrap());
    (0..seeds).for_each(try_seed);
}
