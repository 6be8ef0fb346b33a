//! Whom each end of a connection believes. The tests play the other end by hand, on the cluster's own
//! loopback. `scripts/slurm-matrix` runs them with auth/slurm too.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::thread;

use gpuacct_config::Collector;
use gpuacct_link::handshake::{Binding, Message, Role};
use gpuacct_link::trust::PACKAGE_UID;
use gpuacct_link::wire::Route;
use gpuacct_link::{Client, Credentials, Scheme, tls};
use gpuacct_record::Record;
use rustix::thread::{LinkNameSpaceType, Uid, move_into_link_name_space, set_thread_uid};
use rustls::{ClientConnection, ServerConnection, StreamOwned};

use crate::support::records::Job;
use crate::support::*;

const COLLECTOR: &str = "127.0.0.1:6840";
pub const ROOT: u32 = 0;
pub const ALICE: u32 = 61001;
const BOB: u32 = 61002;
/// The socket of auth/slurm that can be reached from outside the cluster's mounts.
pub const SACK_SOCKET: &str = "run/n1/slurm/sack.socket";

/// The cluster's daemons, and never this machine's own.
fn credentials(cluster: &Cluster) -> Credentials {
    Credentials::at(vec![cluster.path(SACK_SOCKET)], Some(cluster.path("run/munge.sock")))
}

pub fn client(cluster: &Cluster, address: &str) -> Client {
    // By uid, since this process does not see the cluster's users.
    let config = Collector { user: PACKAGE_UID.to_string(), ..Collector::default() };
    Client::with(&format!("http://{address}"), &config, credentials(cluster))
}

pub fn records(job_id: u32) -> Vec<Record> {
    Job::new(job_id, "alice", "physics", 0, 1).records()
}

/// Runs `work` on a thread that `prepare` has changed for good.
fn on_own_thread<T: Send>(prepare: impl FnOnce() + Send, work: impl FnOnce() -> T + Send) -> T {
    let both = || {
        prepare();
        work()
    };
    thread::scope(|scope| scope.spawn(both).join().unwrap())
}

fn as_user<T: Send>(uid: u32, work: impl FnOnce() -> T + Send) -> T {
    on_own_thread(|| set_thread_uid(Uid::from_raw(uid)).unwrap(), work)
}

/// Runs `work` where 127.0.0.1 is the cluster's.
fn in_network<T: Send>(cluster: &Cluster, work: impl FnOnce() -> T + Send) -> T {
    let init = cluster.read("run/init.pid");
    let network = File::open(format!("/proc/{}/ns/net", init.split(' ').next().unwrap())).unwrap();
    let kind = Some(LinkNameSpaceType::Network);
    on_own_thread(|| move_into_link_name_space(network.as_fd(), kind).unwrap(), work)
}

fn connect(cluster: &Cluster) -> TcpStream {
    in_network(cluster, || TcpStream::connect(COLLECTOR).unwrap())
}

/// One end of a TLS connection, before any credential.
pub struct End<Side> {
    pub stream: StreamOwned<Side, TcpStream>,
    binding: Binding,
}

impl<Side> End<Side> {
    /// The credential that `uid` gets for this connection.
    pub fn credential(&self, cluster: &Cluster, uid: u32, role: Role) -> Message {
        let credentials = credentials(cluster);
        let scheme = credentials.schemes()[0];
        let payload = self.binding.payload(role);
        Message::Credential(
            scheme,
            as_user(uid, || credentials.make(scheme, &payload, None).unwrap()),
        )
    }
}

impl End<ClientConnection> {
    pub fn client(mut socket: TcpStream) -> Self {
        let mut connection = tls::client().unwrap();
        connection.complete_io(&mut socket).unwrap();
        let binding = Binding::of(&connection).unwrap();
        Self { stream: StreamOwned::new(connection, socket), binding }
    }

    /// Sends a credential, and the header of a request.
    pub fn begin(&mut self, credential: &Message, path: &str, length: usize) {
        credential.write(&mut self.stream).unwrap();
        let head = format!("POST {path} HTTP/1.1\r\ncontent-length: {length}\r\n\r\n");
        self.stream.write_all(head.as_bytes()).unwrap();
    }

    /// Returns the whole response.
    pub fn post(mut self, credential: &Message, path: &str, body: &[u8]) -> String {
        self.begin(credential, path, body.len());
        // A refusal does not wait for the body.
        let _ = self.stream.write_all(body);
        rest_of(&mut self.stream)
    }
}

impl End<ServerConnection> {
    /// Accepts a client, and reads which scheme it asks for.
    pub fn server(listener: &TcpListener) -> (Self, Message) {
        let (mut socket, _) = listener.accept().unwrap();
        let mut connection = ServerConnection::new(tls::server_config().unwrap()).unwrap();
        connection.complete_io(&mut socket).unwrap();
        let binding = Binding::of(&connection).unwrap();
        let mut stream = StreamOwned::new(connection, socket);
        let ask = Message::read(&mut stream).unwrap();
        (Self { stream, binding }, ask)
    }

    /// Sends a credential. Returns the client's, unless it hangs up without having said anything more.
    pub fn answer(&mut self, credential: &Message) -> Option<(Scheme, String)> {
        credential.write(&mut self.stream).unwrap();
        loop {
            match Message::read(&mut self.stream) {
                Ok(Message::Ask(_)) => {
                    Message::Refusal("\x1b[2J".into()).write(&mut self.stream).unwrap()
                }
                Ok(Message::Credential(scheme, theirs)) => return Some((scheme, theirs)),
                other => {
                    assert_eq!(other.unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
                    return None;
                }
            }
        }
    }
}

/// All that still arrives. A refusal can be followed by a reset.
pub fn rest_of(stream: &mut impl Read) -> String {
    let mut bytes = Vec::new();
    let _ = stream.read_to_end(&mut bytes);
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Opens another port in the cluster, and writes a config that names it as the collector's.
fn other_port(cluster: &Cluster) -> TcpListener {
    let listener = in_network(cluster, || TcpListener::bind("127.0.0.1:0").unwrap());
    let (address, munge) = (listener.local_addr().unwrap(), cluster.path("run/munge.sock"));
    let config = format!("[collector]\nurl = 'http://{address}'\nmunge_socket = {munge:?}");
    cluster.write("etc/other.toml", &config);
    listener
}

/// Alice lists her jobs through [`other_port`], which `serve` answers.
fn list_jobs<T>(cluster: &Cluster, serve: impl FnOnce() -> T) -> (Ran, T) {
    let command = "gpuacct --config ../etc/other.toml jobs -S 2026-01-01 -A physics -o account";
    thread::scope(|scope| {
        let listing = scope.spawn(|| cluster.run("alice", command, &[]));
        let served = serve();
        (listing.join().unwrap(), served)
    })
}

/// Passes bytes on until the sender has finished, and returns them.
fn pass_on(mut from: &TcpStream, mut to: &TcpStream) -> Vec<u8> {
    let mut seen = Vec::new();
    let mut piece = [0; 4096];
    while let Ok(count @ 1..) = from.read(&mut piece) {
        seen.extend(&piece[..count]);
        let _ = to.write_all(&piece[..count]);
    }
    let _ = to.shutdown(Shutdown::Write);
    seen
}

#[test]
fn a_relay_that_passes_bytes_on_can_read_none() {
    let cluster = cluster!["--collector"];
    let relay = other_port(&cluster);
    let client = client(&cluster, &relay.local_addr().unwrap().to_string());
    let relay_one = || {
        let (near, far) = (relay.accept().unwrap().0, connect(&cluster));
        thread::scope(|scope| {
            let replies = scope.spawn(|| pass_on(&far, &near));
            [pass_on(&near, &far), replies.join().unwrap()].concat()
        })
    };
    let seen = thread::scope(|scope| {
        let relaying = scope.spawn(relay_one);
        in_network(&cluster, || client.ingest(&records(1))).unwrap();
        relaying.join().unwrap()
    });
    assert_eq!(cluster.sql::<i64>("SELECT count(*) FROM run"), 1);
    assert!(seen.len() > records(1)[0].encode().len());
    for word in ["alice", "physics", "stored", "credential", "HTTP/"] {
        assert!(!String::from_utf8_lossy(&seen).contains(word), "{word}");
    }
}

#[test]
fn a_relay_that_decrypts_is_found_out_before_anything_is_sent() {
    let cluster = cluster!["--collector"];
    let relay = other_port(&cluster);
    let (listing, sent) = list_jobs(&cluster, || {
        let (mut near, ask) = End::server(&relay);
        let mut far = End::client(connect(&cluster));
        ask.write(&mut far.stream).unwrap();
        near.answer(&Message::read(&mut far.stream).unwrap())
    });
    listing.fails(1, "the credential was made for another connection");
    assert_eq!(sent, None);
}

#[test]
fn only_a_trusted_uid_on_the_port_is_told_anything() {
    let cluster = cluster![];
    let port = other_port(&cluster);
    let attempt = |credential: &dyn Fn(&End<ServerConnection>) -> Message| {
        list_jobs(&cluster, || {
            let (mut end, _) = End::server(&port);
            end.answer(&credential(&end))
        })
    };
    let run_as = |uid| attempt(&|end| end.credential(&cluster, uid, Role::Collector));
    let scheme = credentials(&cluster).schemes()[0];
    for ((listing, sent), why) in [
        (run_as(BOB), "it runs as uid 61002"),
        (
            attempt(&|end| end.credential(&cluster, ROOT, Role::Client)),
            "made for another connection",
        ),
        (attempt(&|_| Message::Credential(scheme, "MUNGE:e30.e30.e30:".into())), " on this host: "),
        (attempt(&|_| Message::Refusal("\x1b[2J".into())), " on its host: ?[2J"),
    ] {
        listing.fails(1, why);
        assert_eq!(sent, None, "{why}");
    }

    // What the client then sends is of use to nobody else.
    let (scheme, sent) = run_as(PACKAGE_UID).1.unwrap();
    let verify = |uid| as_user(uid, || credentials(&cluster).verify(scheme, &sent));
    assert!(verify(BOB).is_err());
    assert_eq!(verify(PACKAGE_UID).unwrap().uid, ALICE);

    let is_believed = |uid| run_as(uid).1.is_some();
    cluster.edit("etc/passwd", "gpuacct:", "dora:");
    assert!(!is_believed(PACKAGE_UID), "an ordinary user has the packages' uid");
    cluster.edit("etc/passwd", "dora:*:64740", "dora:*:61009");
    assert!(is_believed(PACKAGE_UID), "nobody has it");
    cluster.edit("etc/slurm.conf", "SlurmUser=root", "SlurmUser=bob");
    assert!(is_believed(BOB) && is_believed(ROOT));
}

#[test]
fn a_node_keeps_its_records_from_a_user_who_takes_the_port() {
    let cluster = cluster!["--collector"];
    cluster.stop_collector("TERM");
    let job = cluster.sbatch("alice", "-w n1 --gres=gpu:1", "gpusim load 1 --busy 80");
    cluster.await_state(&job, "COMPLETED");
    let port = in_network(&cluster, || TcpListener::bind(COLLECTOR).unwrap());
    wait_until("the node to say why", || {
        let (mut end, _) = End::server(&port);
        assert_eq!(end.answer(&end.credential(&cluster, BOB, Role::Collector)), None);
        cluster.read("nodes/n1/sampler.log").contains("it runs as uid 61002")
    });
    drop(port);
    Ran::of(&mut cluster.script("start-collector")).ok();
    cluster.assert_true(&cluster.ended(&job), 0, "n1", 0);
}

#[test]
fn a_replayed_credential_and_an_ordinary_user_send_no_records() {
    let cluster = cluster!["--collector"];
    let open = || End::client(connect(&cluster));
    let send = |end: End<ClientConnection>, credential: &Message, job_id| {
        end.post(credential, &Route::Ingest.path(), &records(job_id)[0].encode())
    };
    let end = open();
    let good = end.credential(&cluster, ROOT, Role::Client);
    assert_says(&send(end, &good, 1), "[\"stored\"]");
    assert_says(&send(open(), &good, 2), "401 Unauthorized");

    // munged would not stop this one, since it has never been used.
    let stolen = open().credential(&cluster, ROOT, Role::Client);
    assert_says(&send(open(), &stolen, 3), "made for another connection");

    let scheme = credentials(&cluster).schemes()[0];
    let mut end = open();
    Message::Ask(scheme).write(&mut end.stream).unwrap();
    let collectors_own = Message::read(&mut end.stream).unwrap();
    assert_says(&send(end, &collectors_own, 4), "made for another connection");

    let end = open();
    let alices = end.credential(&cluster, ALICE, Role::Client);
    assert_says(&send(end, &alices, 5), "uid 61001 may not send records");
    let made_up = Message::Credential(scheme, "MUNGE:e30.e30.e30:".into());
    assert_says(&send(open(), &made_up, 6), "401 Unauthorized");
    assert_eq!(cluster.sql::<String>("SELECT group_concat(job_id) FROM run"), "1");
}

#[test]
fn only_a_few_of_a_users_connections_stay_open_and_each_keeps_its_uid() {
    let cluster = cluster!["--collector"];
    let ping = |uid| {
        let mut end = End::client(connect(&cluster));
        end.credential(&cluster, uid, Role::Client).write(&mut end.stream).unwrap();
        end.stream.write_all(b"GET /v1/ping HTTP/1.1\r\n\r\n").unwrap();
        let lines = io::BufRead::lines(io::BufReader::new(&mut end.stream)).map(Result::unwrap);
        let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
        assert_says(&head[0], "200 OK");
        (!head.contains(&"connection: close".into())).then_some(end)
    };
    let mut open = Vec::new();
    wait_until("a connection that is closed after its reply", || {
        ping(ALICE).map(|end| open.push(end)).is_none()
    });
    assert!(open.len() >= 8);

    let mut bobs = ping(BOB).unwrap();
    let head = format!("POST {} HTTP/1.1\r\ncontent-length: 0\r\n\r\n", Route::Ingest.path());
    bobs.stream.write_all(head.as_bytes()).unwrap();
    assert_says(&rest_of(&mut bobs.stream), "uid 61002 may not send records");
}

#[test]
fn a_release_without_tls_is_refused_with_the_host_to_upgrade() {
    let cluster = cluster!["--collector"];
    for path in ["/v1/ingest", "/v1/query", &Route::Query.path(), &Route::Change.path()] {
        let mut older = connect(&cluster);
        write!(older, "POST {path} HTTP/1.1\r\ncontent-length: 0\r\n\r\n").unwrap();
        let response = rest_of(&mut older);
        assert!(response.starts_with("HTTP/1.1 422"), "{response}");
        assert_says(&response, "upgrade gpuacct on this host");
    }
    assert_eq!(cluster.read("log/collector.log").matches("runs an older release").count(), 1);

    let older = other_port(&cluster);
    let (listing, sent) = list_jobs(&cluster, || {
        let (mut stream, _) = older.accept().unwrap();
        stream.write_all(b"HTTP/1.1 400 Bad Request\r\ncontent-length: 0\r\n\r\n").unwrap();
        rest_of(&mut stream)
    });
    listing.fails(1, "upgrade gpuacct on the collector's host");
    assert!(!sent.contains("HTTP"));
}

#[test]
fn under_auth_slurm_a_job_is_measured_and_private_with_no_munge_and_no_config() {
    let cluster = cluster!["--setup", "auth-slurm", "--setup", "no-config", "--collector"];
    assert_eq!(cluster.sh("root", "grep -lx munged /proc/[0-9]*/comm || true"), "");
    let job = cluster.sbatch("alice", "-w n1 --gres=gpu:1", "gpusim load 2 --busy 80");
    cluster.assert_true(&cluster.ended(&job), 0, "n1", 0);
    let jobs = |user| cluster.sh(user, "gpuacct jobs -P -n -o user");
    assert_eq!([jobs("alice"), jobs("bob")], ["alice\n", ""]);
    cluster.run("bob", "gpuacct db check", &[]).fails(1, "needs an admin");
    assert_says(&cluster.run("bob", "gpuacct doctor", &[]).stdout, "auth/slurm makes and verifies");
}
