//! Queries through the collector: what each user may see, and answers that come in pages.

use crate::support::records::Job;
use crate::support::*;

/// alice has job 1 in physics, bob 2 in physics and 3 in biology, and a namesake of job 1 on another cluster.
pub fn with_history(cluster: &Cluster) {
    let job = |job_id, user, uid, account| {
        Job::new(job_id, user, account, job_id.into(), 1).with(|job| job.facts.uid = uid)
    };
    let jobs = [
        job(1, "alice", Some(61001), "physics"),
        job(2, "bob", Some(61002), "physics"),
        job(3, "bob", None, "biology").with(|job| job.gpu_type = "secret"),
        job(1, "bob", Some(61002), "biology").with(|job| job.facts.cluster = "far".into()),
    ];
    cluster.sh("root", "mkdir -p ../nodes/n1; mkdir -m 700 ../nodes/n1/spool");
    for (position, record) in jobs.iter().flat_map(Job::records).enumerate() {
        std::fs::write(cluster.path(&format!("nodes/n1/spool/{position}")), record.encode())
            .unwrap();
    }
    cluster.start_sampler("n1", "");
    wait_until("the spool to empty", || cluster.files_in("nodes/n1/spool").is_empty());
}

const QUESTIONS: [&str; 10] = [
    "job 1 2 3",
    "job 1 2 3 --json",
    "jobs -a -S 2026-03-01",
    "jobs -j 1,2,3 --csv",
    "jobs -u bob,61002 -S 2026-03-01 --json",
    "report -a -S 2026-03-01 --by user,gpu-type,cluster --json",
    "underused -a -S 2026-03-01 --limit 1",
    "chargeback -a --month 2026-03",
    "chargeback -a --month 2026-03 --detail --by user",
    "chargeback -A physics,biology -a --month 2026-03 --json",
];

const RATES: &str = "[[billing.rate]]\ngpu_type = 'a100'\nper_gpu_hour = '1'";

fn answers(cluster: &Cluster, user: &str, flags: &str) -> Vec<String> {
    QUESTIONS
        .map(|words| format!("{:?}", cluster.run(user, &format!("gpuacct {flags} {words}"), &[])))
        .into()
}

#[test]
fn the_collector_answers_exactly_as_the_file_does() {
    let cluster = cluster!["--collector", "--toml", RATES];
    with_history(&cluster);
    assert_eq!(answers(&cluster, "root", ""), answers(&cluster, "root", "--db ../data/gpuacct.db"));
    let users = |clusters| {
        cluster.sh("root", &format!("gpuacct job 1 {clusters} -n -o cluster,user -P | sort"))
    };
    assert_eq!([users(""), users("-M far")], ["far|bob\nlab|alice\n", "far|bob\n"]);
}

#[test]
fn a_user_cannot_tell_whether_others_jobs_exist() {
    let cluster = cluster![
        "--collector",
        "--toml",
        "admins = ['bob']\n[collector.coordinators]\ncarol = ['physics']",
        "--toml",
        RATES
    ];
    with_history(&cluster);
    let seen_by = |user| {
        cluster
            .sh(user, "gpuacct jobs -a -S 2026-03-01 -n -P -o cluster,job_id | sort | tr '\\n' ' '")
    };
    assert_eq!(
        ["alice", "carol", "bob"].map(seen_by),
        ["lab|1 ", "lab|1 lab|2 ", "far|1 lab|1 lab|2 lab|3 "]
    );
    for words in [
        "chargeback --month 2026-03 --close",
        "db check",
        "db prune --jobs 1d",
        "db prune --jobs 1d --dry-run",
    ] {
        cluster.run("carol", &format!("gpuacct {words}"), &[]).fails(1, "this needs an admin");
    }

    // A client's own config decides nothing.
    cluster.write(
        "work/own.toml",
        &cluster
            .read("etc/gpuacct.toml")
            .replace("admins = ['bob']", "admins = ['alice']\nprivate = false"),
    );
    let among_others = answers(&cluster, "alice", "--config own.toml");
    cluster.stop_collector("TERM");
    let before = cluster.edit("etc/gpuacct.toml", "admins", "private = false\nadmins");
    Ran::of(&mut cluster.script("start-collector")).ok();
    assert_eq!(seen_by("alice"), seen_by("bob"));
    cluster.run("alice", "gpuacct db prune --jobs 1d", &[]).fails(1, "this needs an admin");

    // Every byte that alice got is what she would get if she were the only user.
    cluster.stop_collector("TERM");
    cluster.write("etc/gpuacct.toml", &before);
    cluster.sh("gpuacct", "sqlite3 ../data/gpuacct.db 'PRAGMA foreign_keys = ON; DELETE FROM run WHERE uid IS NOT 61001;
        DELETE FROM stay WHERE run NOT IN (SELECT id FROM run)'");
    Ran::of(&mut cluster.script("start-collector")).ok();
    assert_eq!(among_others, answers(&cluster, "alice", ""));
}

#[test]
fn a_caller_who_may_see_only_part_is_told_so_in_every_report() {
    let cluster =
        cluster!["--collector", "--toml", "[collector.coordinators]\ncarol = ['Physics']"];
    with_history(&cluster);
    for report in [
        "jobs -S 2026-03-01",
        "report -S 2026-03-01",
        "underused -S 2026-03-01",
        "fleet -S 2026-03-01",
        "chargeback --month 2026-03",
        "top",
        "dashboard -S 2026-03-01 --html -",
    ] {
        let has_formats = !report.contains("--html");
        for format in if has_formats { &["--table", "--csv", "--json"][..] } else { &[""] } {
            for (user, filter, is_partial) in [
                ("alice", "-a -A physics", true),
                ("alice", "-a -A nobody-has-this", true),
                ("alice", "-u alice", false),
                ("carol", "-a -A physics", false),
                ("carol", "-a", report.starts_with("fleet")),
                ("carol", "-a -A physics,biology", true),
                ("carol", "-u bob", true),
            ] {
                let words = format!("gpuacct {report} {format} {filter}");
                let ran = cluster.run(user, &words, &[]);
                let is_told = |text: &str| text.contains("may be only part");
                assert_eq!(is_told(&ran.stdout) || is_told(&ran.stderr), is_partial, "{words}");
                match *format {
                    "--json" => assert_eq!(ran.json()["partial"] == true, is_partial, "{words}"),
                    "--csv" => assert!(!is_told(&ran.ok()), "{words}"),
                    _ => drop(ran.ok()),
                }
            }
        }
    }
}

#[test]
fn a_large_array_comes_in_pages_to_several_queries_at_once() {
    let cluster = cluster!["--collector"];
    let mut dump = "JobID|JobIDRaw|Cluster|User|State|Start|End|AllocTRES\n".to_owned();
    for task in 0..2500 {
        let (id, start_s) = (10 + task, 1_772_400_000 + task % 7);
        dump +=
            &format!("10_{task}|{id}|lab|alice|COMPLETED|{start_s}|{}|gres/gpu=1\n", start_s + 36);
    }
    cluster.write("work/dump", &dump);
    cluster.sh("root", "gpuacct import dump");

    let summary = cluster.sh("alice", "gpuacct job 10");
    assert_says(&summary, "2500 COMPLETED");
    assert_says(&summary, "25.00 GPU-hours");
    let answer = cluster.run("alice", "gpuacct job 10 10_3 --json -o job_id", &[]).json();
    assert_eq!(answer["rows"].as_array().unwrap().len(), 2500);
    assert_eq!(answer["arrays"][0]["tasks"], 2500);
    assert_says(&cluster.sh("alice", "gpuacct job 10 --html -"), "the first 1024 of 2500");
    let at_once =
        "for _ in 1 2 3 4 5; do gpuacct job 10 --csv -n -o job_id | sort -u | wc -l & done; wait";
    assert_eq!(cluster.sh("alice", at_once), "2500\n".repeat(5));
}

#[test]
fn a_closed_month_is_as_private_as_an_open_one() {
    let cluster =
        cluster!["--collector", "--toml", "[collector.coordinators]\ncarol = ['physics']"];
    with_history(&cluster);
    let statements = || {
        ["alice", "bob", "carol"].map(|user| {
            cluster.sh(user, "gpuacct chargeback -a --month 2026-03 --detail -n -P -o job_id")
        })
    };
    let open = statements();
    assert_eq!(open, ["1\n", "1\n3\n2\n", "1\n2\n"]);
    cluster.sh("root", "gpuacct chargeback --month 2026-03 --close");
    assert_eq!(statements(), open);
}
