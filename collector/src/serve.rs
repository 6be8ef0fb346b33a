//! Starts the collector's threads, accepts connections, and stops cleanly.

use std::io::Write;
use std::net::ToSocketAddrs;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use gpuacct_config::Config;
use gpuacct_store::Site;
use gpuacct_store::{Access, Store};
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{SignalKind, signal};

use crate::handler::Service;
use crate::{connections, metrics, readers, stale, writer};
use gpuacct_protocol::{Munge, is_service_user};

const MUNGE_THREADS: usize = 4;
const BACKLOG: u32 = 4096;
const TIDY_EVERY: Duration = Duration::from_secs(10);
const DRAIN_TIME: Duration = Duration::from_secs(3);

/// Returns after SIGTERM or SIGINT, with everything that was acknowledged committed.
pub fn run(config: &Config, config_path: Option<&Path>, site: Site) -> Result<()> {
    let watch = stale::ConfigWatch::start(config_path);
    let collector = &config.collector;
    ensure!(
        is_service_user(uzers::get_effective_uid(), collector),
        "nodes would not believe this collector; run it as root or as `{}`, or change `user` under [collector]",
        collector.user
    );
    let munge = Munge::load(collector.munge_socket.as_deref())?;
    munge.encode("")?;

    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().max_blocking_threads(MUNGE_THREADS).build()?;
    let listener = runtime.block_on(async { listen(&collector.listen) }).with_context(|| {
        format!("cannot listen on {}; check `listen` under [collector]", collector.listen)
    })?;
    let store = Store::open_for_writing(&config.database, Access::Owner)?;
    let site = Arc::new(site);
    let readers = readers::Readers::start(&store, &site)?;
    // Before the first record, so that the counters miss none.
    let names_accounts = collector.metrics_accounts;
    let start = || {
        runtime.block_on(
            readers.run(move |reader| metrics::Exporter::start(reader, names_accounts, now_ms())),
        )?
    };
    let exporter = collector.metrics.then(start).transpose()?;
    let (writer, writing) = writer::Writer::start(store, site);
    let service =
        Arc::new(Service::new(collector.clone(), munge, writer, readers, exporter, watch));

    let outcome = runtime.block_on(async {
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        log(format_args!("serving {} on http://{}", config.database.display(), listener.local_addr()?));
        let mut connections = connections::Connections::new(service.clone());
        let mut tidying = tokio::time::interval(TIDY_EVERY);
        let outcome = loop {
            tokio::select! {
                accepted = listener.accept() => connections.admit(accepted).await,
                _ = tidying.tick() => service.writer.tidy(),
                _ = terminate.recv() => break Ok(()),
                _ = interrupt.recv() => break Ok(()),
                () = service.writer.died() => break Err(anyhow::anyhow!("the database's writer has died")),
            }
        };
        drop(listener);
        connections.drain(DRAIN_TIME).await;
        outcome
    });
    service.writer.stop();
    runtime.shutdown_background();
    writing.join().ok().transpose()?;
    log(format_args!("stopped"));
    outcome
}

fn listen(address: &str) -> Result<TcpListener> {
    let address = address.to_socket_addrs()?.next().context("it names no address")?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket.listen(BACKLOG)?)
}

pub fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64
}

/// To stderr, and at most 20 lines a second, since clients cause most of them.
pub fn log(message: std::fmt::Arguments) {
    static SECOND: Mutex<Option<(Instant, u32)>> = Mutex::new(None);
    let mut second = SECOND.lock().unwrap_or_else(PoisonError::into_inner);
    second.take_if(|(start, _)| start.elapsed() >= Duration::from_secs(1));
    let (_, lines) = second.get_or_insert((Instant::now(), 0));
    *lines += 1;
    if *lines <= 20 {
        let _ =
            writeln!(std::io::stderr(), "{}", message.to_string().replace(char::is_control, "?"));
    }
}
