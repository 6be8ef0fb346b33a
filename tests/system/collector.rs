//! `gpuacct serve`: nothing lost, nothing doubled, and nobody kept waiting.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use gpuacct_link::handshake::Role;
use gpuacct_link::wire::{self, RecordOutcome, Route};
use gpuacct_protocol::query::{Filter, Question, Running};
use gpuacct_record::envelope::Format;
use rustix::process::{Pid, Signal, kill_process};
use rustls::ClientConnection;
use serde_json::json;

use crate::handshake::{ALICE, End, ROOT, SACK_SOCKET, client, records, rest_of};
use crate::queries::with_history;
use crate::support::records::Job;
use crate::support::*;

/// A collector on this host's loopback, where the test itself can talk to it. It uses the
/// cluster's credentials and database.
struct Server {
    process: Child,
    address: String,
}

impl Server {
    fn start(cluster: &Cluster, address: &str) -> Self {
        cluster.write(
            "etc/host.toml",
            &format!(
                "database = '../data/gpuacct.db'\n[collector]\nmunge_socket = '{}'",
                cluster.path("run/munge.sock").display()
            ),
        );
        let mut command = Command::new("sh");
        // Few descriptors, so that the limit on connections is within a test's reach.
        command.args(["-c", "ulimit -n 200; exec $0 serve --config $1 --listen $2"]);
        command.args([cluster.path("bin/gpuacct"), cluster.path("etc/host.toml")]).arg(address);
        command.env("SLURM_SACK_SOCKET", cluster.path(SACK_SOCKET));
        let mut process = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut log = BufReader::new(process.stderr.take().unwrap()).lines().map_while(Result::ok);
        // The thread that asks slurmdbd may log first.
        let mut start = log.by_ref().inspect(|line| eprintln!("{line}"));
        let address = start.find_map(|line| Some(line.split_once("http://")?.1.into())).unwrap();
        thread::spawn(move || log.for_each(drop));
        Self { process, address }
    }

    /// Sends a request as root, and returns the whole response.
    fn post(&self, cluster: &Cluster, path: &str, body: &[u8]) -> String {
        let end = End::client(TcpStream::connect(&self.address).unwrap());
        let credential = end.credential(cluster, ROOT, Role::Client);
        end.post(&credential, path, body)
    }

    /// Sends the header of a request, and no body.
    fn begin(
        &self,
        cluster: &Cluster,
        uid: u32,
        route: Route,
        length: usize,
    ) -> End<ClientConnection> {
        let mut end = End::client(TcpStream::connect(&self.address).unwrap());
        end.begin(&end.credential(cluster, uid, Role::Client), &route.path(), length);
        end
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

#[test]
fn jobs_that_end_during_an_outage_arrive_once() {
    let cluster = cluster!["--collector"];
    let mode = std::fs::metadata(cluster.path("data/gpuacct.db-wal")).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
    cluster.run("alice", "gpuacct --db ../data/gpuacct.db jobs", &[]).fails(1, "Permission denied");

    cluster.stop_collector("TERM");
    assert!(cluster.read("log/collector.log").ends_with("stopped\n"));
    cluster
        .run("alice", "gpuacct jobs", &[])
        .fails(1, "the collector at http://127.0.0.1:6840 does not answer");
    let jobs = ["-N2", "-w n1"].map(|nodes| {
        let job = cluster.sbatch(
            "alice",
            &format!("{nodes} --gres=gpu:1"),
            "srun gpusim load 2 --busy 80",
        );
        cluster.await_state(&job, "COMPLETED");
        job
    });
    assert_says(&cluster.log_of("n1").concat(), "records wait in");
    // The spool outlives the sampler.
    cluster.kill_sampler("n1");
    cluster.start_sampler("n1", "");

    Ran::of(&mut cluster.script("start-collector")).ok();
    cluster.assert_true(&cluster.ended(&jobs[0]), 1, "n2", 0);
    cluster.assert_true(&cluster.ended(&jobs[1]), 0, "n1", 0);
    assert_eq!(cluster.sh("alice", "gpuacct report -S now-1hour -P -n -o user,jobs"), "alice|2\n");

    cluster.sh("root", "kill -STOP $(cat ../run/collector.pid)");
    cluster.run("alice", "gpuacct jobs", &[]).fails(1, "does not answer (timeout");
}

#[test]
fn sigkill_at_random_points_loses_and_doubles_nothing() {
    const SENDERS: u32 = 4;
    let cluster = cluster![];
    let mut server = Server::start(&cluster, "127.0.0.1:0");
    let (client, is_killing) = (client(&cluster, &server.address), AtomicBool::new(true));
    let acknowledged: u32 = thread::scope(|scope| {
        // Like a node, each sends a record until it is acknowledged, and then never again.
        let send = |sender: u32| {
            let mut count = 0;
            while is_killing.load(Ordering::Relaxed) && count < 20_000 {
                let records = records(1 + count * SENDERS + sender);
                let outcomes = wait_for("an acknowledgement", || client.ingest(&records).ok());
                assert_eq!(outcomes, [RecordOutcome::Stored, RecordOutcome::Stored]);
                count += 1;
            }
            count
        };
        let senders: Vec<_> =
            (0..SENDERS).map(|sender| scope.spawn(move || send(sender))).collect();
        let (mut rng, address) = (fastrand::Rng::with_seed(1), server.address.clone());
        for _ in 0..15 {
            let target = cluster.sql::<i64>("SELECT count(*) FROM run") + rng.i64(1..10);
            wait_until("more records", || cluster.sql::<i64>("SELECT count(*) FROM run") >= target);
            let _ = (server.process.kill(), server.process.wait());
            server = Server::start(&cluster, &address);
        }
        is_killing.store(false, Ordering::Relaxed);
        senders.into_iter().map(|sender| sender.join().unwrap()).sum()
    });
    kill_process(Pid::from_child(&server.process), Signal::TERM).unwrap();
    assert!(server.process.wait().unwrap().success());

    let total = &cluster.gpuacct("report -a -S 2026-01-01 --json").json()["total"];
    assert_eq!(
        (&total["jobs"], &total["energy_joules"]),
        (&json!(acknowledged), &json!(360e3 * f64::from(acknowledged)))
    );
    assert_eq!(cluster.gpuacct("db check").ok(), format!("ok: {acknowledged} runs checked\n"));
}

#[test]
fn bad_and_newer_records_block_no_others() {
    let cluster = cluster!["--collector"];
    let mut newer_field = serde_json::to_value(&records(1)[0]).unwrap();
    newer_field["segment"]["added_later"] = json!(7);
    let sealed =
        |version, value: &serde_json::Value| Format { name: "gpuacct-record", version }.seal(value);
    let newer_field = sealed(2, &newer_field);
    let older = sealed(1, &serde_json::to_value(&records(4)[0]).unwrap());
    let implausible =
        Job::new(2, "alice", "physics", 0, 1).with(|job| job.facts.cluster.clear()).records()[1]
            .encode();

    // On a node: what is refused is set aside with its reason, and what is newer waits, whole.
    cluster.sh("root", "mkdir -p ../nodes/n1; mkdir -m 700 ../nodes/n1/spool");
    for (name, bytes) in [("1", &implausible), ("2", &newer_field), ("3", &older)] {
        std::fs::write(cluster.path(&format!("nodes/n1/spool/{name}")), bytes).unwrap();
    }
    cluster.start_sampler("n1", "");
    cluster.rows_when("4", |_| true);
    let why = wait_for("a reason", || {
        cluster.files_in("nodes/n1/rejected").into_iter().find(|name| name.ends_with(".why"))
    });
    wait_until("the reason", || {
        cluster.read(&format!("nodes/n1/rejected/{why}")) == "its cluster name is out of range\n"
    });

    assert_eq!(std::fs::read(cluster.path("nodes/n1/spool/2")).unwrap(), newer_field);

    // From a newer node: what cannot be read yet is neither stored nor refused.
    cluster.stop_collector("TERM");
    let server = Server::start(&cluster, "127.0.0.1:0");
    let body = [
        sealed(3, &json!({})),
        sealed(2, &json!({"new_kind": {}})),
        newer_field,
        records(3)[0].encode(),
    ]
    .concat();
    let reply = server.post(&cluster, &Route::Ingest.path(), &body);
    let outcomes: Vec<RecordOutcome> =
        serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1).unwrap();
    assert!(
        matches!(
            outcomes[..],
            [
                RecordOutcome::Later(_),
                RecordOutcome::Later(_),
                RecordOutcome::Later(_),
                RecordOutcome::Stored
            ]
        ),
        "{outcomes:?}"
    );
}

#[test]
fn a_question_from_another_release_is_refused_with_the_host_to_upgrade() {
    let cluster = cluster![];
    let server = Server::start(&cluster, "127.0.0.1:0");
    let to = |path: String| server.post(&cluster, &path, b"");
    for route in ["query", "change"] {
        assert_says(&to(format!("/v1/{route}")), "upgrade gpuacct on this host");
        assert_says(&to(format!("/v{}/{route}", wire::VERSION + 1)), wire::NO_SUCH_ROUTE);
    }

    let mut question = json!(Running { filter: Filter::default() }.into_request());
    question["running"]["filter"]["added_later"] = json!(["python"]);
    let body = question.to_string().into_bytes();
    let reply = server.post(&cluster, &Route::Query.path(), &body);
    assert_says(&reply, "the field `added_later`");
    assert_says(&reply, "upgrade gpuacct on the collector's host");

    // A collector of an earlier release has no route for this one's questions.
    let earlier = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = client(&cluster, &earlier.local_addr().unwrap().to_string());
    let asking = thread::spawn(move || client.post::<()>(Route::Query, b"{}", wire::QUERY_TIME));
    let (mut end, _) = End::server(&earlier);
    end.answer(&end.credential(&cluster, ROOT, Role::Collector)).unwrap();
    let why = "there is no such route; is this collector an older release?";
    write!(end.stream, "HTTP/1.1 404 Not Found\r\ncontent-length: {}\r\n\r\n{why}", why.len())
        .unwrap();
    let error = asking.join().unwrap().unwrap_err().to_string();
    assert_says(&error, "upgrade gpuacct on the collector's host");
}

#[test]
fn limits_are_refused_and_slow_clients_do_not_stall_ingest() {
    let cluster = cluster![];
    let server = Server::start(&cluster, "127.0.0.1:0");
    let huge = rest_of(&mut server.begin(&cluster, ROOT, Route::Ingest, 1 << 30).stream);
    assert_says(&huge, "413 Payload Too Large");

    // One user starts more queries than their share, and never finishes sending them.
    let mut stalled: Vec<_> =
        (0..9).map(|_| server.begin(&cluster, ALICE, Route::Query, 100).stream).collect();
    // Once one is refused, the others are under way, and no longer count as silent.
    wait_until("the refusal", || {
        stalled.iter().map(|tls| &tls.sock).any(|stream| {
            stream.set_nonblocking(true).unwrap();
            let has_answer = stream.peek(&mut [0]).is_ok();
            stream.set_nonblocking(false).unwrap();
            has_answer
        })
    });
    // More connections than the collector can hold say nothing at all.
    let mut silent: Vec<_> =
        (0..300).map(|_| TcpStream::connect(&server.address).unwrap()).collect();
    assert_eq!(
        client(&cluster, &server.address).ingest(&records(1)).unwrap(),
        [RecordOutcome::Stored, RecordOutcome::Stored]
    );

    let mut statuses: Vec<String> =
        stalled.iter_mut().map(|stream| rest_of(stream)[9..12].to_owned()).collect();
    statuses.sort();
    assert_eq!(statuses.join(" "), "408 408 408 408 408 408 408 408 429");
    assert!(
        silent.iter_mut().all(|stream| !rest_of(stream).contains("200")),
        "each has been closed"
    );
}

#[test]
fn backup_check_and_prune_work_while_serving() {
    let cluster = cluster!["--collector"];
    with_history(&cluster);
    let job = cluster.sbatch("alice", "-w n2 --gres=gpu:1 -J recent", "touch started; await go");
    cluster.rows_when(&job, |rows| rows.iter().any(|row| row["gpus"][0]["timeline"].is_object()));
    let db = |words: &str| cluster.run("root", &format!("gpuacct db {words}"), &[]);

    db("backup copy.db").ok();
    db("backup copy.db").fails(1, "exists");
    assert_eq!(cluster.sh("root", "gpuacct --db copy.db db check"), "ok: 5 runs checked\n");
    assert!(db("prune --jobs 30d --dry-run").ok().starts_with("would remove 4 runs"));
    assert!(db("prune --jobs 30d").ok().starts_with("removed 4 runs"));
    assert!(
        db("prune --jobs 0d --timelines 0d").ok().starts_with("removed 0 runs"),
        "a running job stays"
    );

    cluster.open_gate("go");
    let mut run = cluster.ended(&job);
    assert!(db("prune --timelines 0d").ok().starts_with("removed 1 timeline"));
    run["gpus"][0]["timeline"].take();
    assert_eq!(cluster.ended(&job), run);
    assert_eq!(db("check").ok(), "ok: 1 run checked\n");

    let broken = cluster.run("root", "sqlite3 copy.db 'UPDATE ledger SET busy_ms = 1 WHERE run = 2'; gpuacct --db copy.db db check", &[]);
    assert_says(&broken.stdout, "differ from its records");
    broken.fails(1, "db rebuild");
}
