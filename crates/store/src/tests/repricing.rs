//! After an edit of a price, a statement's lines are what its jobs' corrections add up to, though
//! they are worked out from subtotals.

use std::collections::BTreeMap;

use fastrand::Rng;
use gpuacct_billing::bill::{Billed, By};
use gpuacct_record::JobFacts;

use super::books::*;

fn config(rng: &mut Rng) -> String {
    let [first, later, factor] = [(); 3].map(|()| rng.u32(1_000..9_999));
    format!(
        "mapping = 'map.csv'
        rate = [{{ per_gpu_hour = '1.{first}' }}, {{ from = 2026-01-10, per_gpu_hour = '2.{later}' }}]
        factor = [{{ qos = 'low', factor = '0.{factor}' }}]"
    )
}

fn random_job(rng: &mut Rng, job_id: u32) -> JobFacts {
    let (uid, user) = rng.choice([(1, "al"), (2, "bo")]).unwrap();
    let account = rng.choice(["whole", "by-user", "by-wckey"]).unwrap();
    JobFacts {
        uid: Some(uid),
        user: Some(user.into()),
        qos: rng.bool().then(|| "low".into()),
        wckey: rng.bool().then(|| "key".into()),
        ..job(job_id, account, day_s(1, rng.i64(1..30)) + rng.i64(0..9_999), rng.i64(1..99))
    }
}

fn assert_lines_add_up(books: &Books, month: u32, seed: u64) {
    for by in [&[By::Project][..], &[By::Project, By::User]] {
        let sums = |in_detail| {
            let mut sums = BTreeMap::<_, Billed>::new();
            for mut line in books.lines(month, by, in_detail) {
                line.key.run = None;
                sums.entry(line.key).or_default().add(&line.billed);
            }
            Vec::from_iter(sums.into_iter().map(|(key, it)| (key, it.gpu_ms, it.cost, it.amount)))
        };
        let lines = sums(false);
        assert!(lines.iter().any(|(key, ..)| key.corrects.is_some()));
        assert_eq!(lines, sums(true), "seed {seed}");
    }
}

#[test]
fn subtotals_and_runs_give_the_same_corrections() {
    for seed in 0..4 {
        let rng = &mut Rng::with_seed(seed);
        let mut books = Books::new(&config(rng));
        let rows = "whole,,,P\nby-user,,,Q\nby-user,bo,,R\nby-wckey,,,S\nby-wckey,,key,T";
        books.write("map.csv", &format!("account,user,wckey,project\n{rows}"));
        let mut jobs = Vec::from_iter((1..=30).map(|id| random_job(rng, id)));
        books.add(jobs.clone());
        for month in 1..=3 {
            books.force_close(month);
            books.configure(&config(rng));
            assert_lines_add_up(&books, month + 1, seed);

            let changed = rng.choice(&mut jobs).unwrap();
            changed.observed_ms += 1;
            changed.qos = changed.qos.is_none().then(|| "low".into()).or(Some("high".into()));
            books.add([changed.clone(), random_job(rng, 100 + month)]);
            books.store.refresh_derived(&books.site, NOW).unwrap();
            assert_lines_add_up(&books, month + 1, seed);
        }
    }
}
