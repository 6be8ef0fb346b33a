//! Starts the collector's threads, accepts connections, and stops cleanly.

use std::net::ToSocketAddrs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use gpuacct_config::Config;
use gpuacct_link::{Credentials, trust};
use gpuacct_store::{Access, Store};
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{SignalKind, signal};

use crate::handler::Service;
use crate::handshake::Greeter;
use crate::settings::LiveSettings;
use crate::slurm_accounts::SlurmAccounts;
use crate::{access, clock, connections, logger, metrics, readers, surveys, writer};

const CREDENTIAL_THREADS: usize = 4;
const BACKLOG: u32 = 4096;
const REFRESH_EVERY: Duration = Duration::from_secs(10);
const DRAIN_TIME: Duration = Duration::from_secs(3);

/// Runs the collector on `address`. It returns after SIGTERM or SIGINT, with everything that was
/// acknowledged committed.
pub fn run(config: &Config, config_path: Option<&Path>, address: &str) -> Result<()> {
    logger::start();
    let settings = LiveSettings::start(config, config_path);
    let collector = &config.collector;
    ensure!(
        trust::may_be_collector(uzers::get_effective_uid(), collector),
        "nodes would not believe this collector; run it as `{}` or as SlurmUser, or change `user` under [collector]",
        collector.user
    );
    let credentials = Credentials::new(collector);
    let scheme = credentials.working_scheme();
    let greeter = Greeter::new(credentials)?;

    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().max_blocking_threads(CREDENTIAL_THREADS).build()?;
    let listener = runtime
        .block_on(async { listen(address) })
        .with_context(|| format!("cannot listen on {address}; check `listen` under [collector]"))?;
    let database = config.collector_database();
    let store = Store::open_for_writing(database, Access::Owner)?;
    let readers = readers::Readers::start(&store, &settings)?;
    // The exporter starts before the first record, so that the counters miss none.
    let names_accounts = collector.metrics_accounts;
    let start =
        || {
            runtime.block_on(readers.run(move |reader| {
                metrics::Exporter::start(reader, names_accounts, clock::now().0)
            }))?
        };
    let exporter = collector.metrics.then(start).transpose()?;
    let (writer, writing) = writer::WriteQueue::start(store, settings.clone());
    let access = access::Access { slurm: SlurmAccounts::start(settings.clone()), settings };
    let service = Arc::new(Service::new(access, writer, readers, exporter));

    let outcome = runtime.block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        log::info!("serving {} on http://{}", database.display(), listener.local_addr()?);
        // It is no reason to stop, since slurmctld may start after the collector.
        if let Err(error) = scheme {
            log::warn!("no client can connect yet: {error}");
        }
        let mut connections = connections::Connections::new(greeter, service.clone());
        tokio::spawn(surveys::keep_surveying(service.clone()));
        let mut refreshing = tokio::time::interval(REFRESH_EVERY);
        let outcome = loop {
            tokio::select! {
                accepted = listener.accept() => connections.admit(accepted).await,
                _ = refreshing.tick() => service.writer.refresh_derived(),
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
    log::info!("stopped");
    outcome
}

fn listen(address: &str) -> Result<TcpListener> {
    let address = address.to_socket_addrs()?.next().context("it names no address")?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket.listen(BACKLOG)?)
}
