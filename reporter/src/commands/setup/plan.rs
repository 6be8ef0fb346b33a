//! Works out what a host still needs. It reads nothing and changes nothing.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use gpuacct_config::DEFAULT_PATH;
use gpuacct_config::destination::DEFAULT_DATABASE;
use gpuacct_link::trust::PACKAGE_UID;
use gpuacct_slurm::plugin_arguments::Arguments;
use gpuacct_units::text;

use super::host::{Collector, Database, Host, Plugin, Scheduler, Slurm, is_same_host};
use super::own_files::{self, HEADER, Outdated};
use super::services::{self, Service};
use super::slurm_files;
use super::step::{Action, Plan, words};

const IMPORT: [&str; 3] = ["reconcile", "-S", "now-365days"];

/// Slurm's files are changed before the collector starts, which is the step most likely to fail.
/// Until it runs, records wait on the nodes.
pub fn plan(host: &Host) -> Result<Plan> {
    require_plugins_config(host)?;
    let mut plan = Plan::default();
    // An old database that is still to be merged may have all that is missing.
    if let Some(loss) = host.loss.as_ref().filter(|_| host.old_database.is_none()) {
        plan.leave(format!("Records are missing: {}; {}.", loss.problem, loss.fix()), &[]);
    }
    let mut edited = Vec::new();
    if let Some(slurm) = &host.slurm {
        edited = edit_slurm(&mut plan, host, slurm);
    }
    let user = match host.collector() {
        Some(collector) => prepare_collector(&mut plan, host, collector)?,
        None => String::new(),
    };
    schedule(&mut plan, host, &user);
    if let Some(collector) = host.collector() {
        start_collector(&mut plan, host, collector, &user);
    }
    let is_first = host.keeps_database() && !host.has_backup;
    if let Some(slurm) = &host.slurm
        && (is_first || !edited.is_empty())
    {
        // A run that was cut short has edited them, and has not said what follows from that.
        edited.extend(host.edited_before.iter().filter(|_| is_first).cloned());
        edited.sort();
        edited.dedup();
        leave_other_hosts(&mut plan, host, slurm, &edited);
    }
    fill_database(&mut plan, host);
    leave_database(&mut plan, host);
    if !plan.steps.is_empty() {
        require_plain_paths(host)?;
    }
    Ok(plan)
}

/// Returns the files that change.
fn edit_slurm(plan: &mut Plan, host: &Host, slurm: &Slurm) -> Vec<PathBuf> {
    let Some(files) = &slurm.files else { return vec![] };
    let mut edits = slurm_files::add_prolog_flag(host, slurm, files);
    edits.extend(slurm_files::add_plugin(host, files));
    let paths = edits.iter().map(|edit| edit.path.clone()).collect();
    for edit in edits {
        plan.write(edit.purpose, &edit.path, edit.text, host);
    }
    paths
}

/// Gives the collector a user and a directory, and returns the user.
fn prepare_collector(plan: &mut Plan, host: &Host, collector: &Collector) -> Result<String> {
    let is_usual = collector.user == gpuacct_config::Collector::default().user;
    let is_in_use = collector.uid.is_some() && collector.uid == collector.directory_owner;
    // If the package's uid is someone else's, each host has given `gpuacct` a uid of its own. They
    // all believe SlurmUser, whose uid is the same everywhere. But root is never made to listen.
    let is_ambiguous = is_usual
        && !is_in_use
        && collector.is_package_uid_taken
        && collector.uid != Some(PACKAGE_UID)
        && !host.is_alone();
    let slurm_user = host.slurm.as_ref().and_then(|it| it.conf.value("SlurmUser"));
    let user = match slurm_user.filter(|name| is_ambiguous && !["root", "0"].contains(name)) {
        Some(slurm_user) => slurm_user,
        None => &collector.user,
    };
    if collector.running.is_some() || host.is_answered {
        return Ok(user.into());
    }
    if is_ambiguous && user == collector.user {
        let text = format!(
            "The uid {PACKAGE_UID} is taken, so {user} may have another uid on each host. Put the one that it has here in every host's config, in quotes, as `user` under [collector]:"
        );
        plan.leave(text, &[&format!("id -u {user}")]);
    }
    let directory = collector.database.parent().unwrap_or(Path::new("/")).to_string_lossy();
    if user == collector.user && collector.uid.is_none() {
        ensure!(is_usual, "there is no user {user}; add it, or correct `user` under [collector]");
        let uid = format!("--uid {PACKAGE_UID}");
        let useradd = format!(
            "useradd {} --system -K SYS_UID_MAX={PACKAGE_UID} --user-group --no-create-home \
             --home-dir {directory} --shell /sbin/nologin {user}",
            if collector.is_package_uid_taken { "" } else { &uid }
        );
        let useradd = useradd.split_whitespace().map(Into::into).collect();
        plan.add("Add the collector's user", Action::Run(useradd));
    }
    if collector.directory_owner.is_none() {
        let install = words(&["install", "-d", "-m", "700", "-o", user, &directory]);
        plan.add("Give the database a private directory", Action::Run(install));
    }
    Ok(user.into())
}

fn belongs_here(service: Service, host: &Host) -> bool {
    match service {
        Service::Collector => host.collector().is_some(),
        Service::Reconcile => {
            host.slurm.as_ref().is_some_and(Slurm::has_slurmdbd)
                && (host.collector().is_some() || host.keeps_database() && host.is_primary())
        }
        Service::Backup => host.keeps_database(),
    }
}

/// Has systemd or cron run the services that this host needs. `user` is the collector's.
fn schedule(plan: &mut Plan, host: &Host, user: &str) {
    // A collector that runs in some way of the site's own is left alone.
    let is_the_sites = host.is_answered && host.collector().is_some_and(|it| it.running.is_none());
    let is_needed = |&service: &Service| {
        belongs_here(service, host) && !(service == Service::Collector && is_the_sites)
    };
    let needed = Vec::from_iter(Service::ALL.into_iter().filter(is_needed));
    if !matches!(host.scheduler, Scheduler::Systemd(_)) {
        update_own_files(plan, host, user);
    }
    match &host.scheduler {
        Scheduler::Systemd(_) => schedule_with_systemd(plan, host, user, &needed),
        _ if needed.is_empty() => {}
        Scheduler::Cron { is_running } => {
            for &service in &needed {
                let text = services::cron_text(service, user, host);
                write_once(plan, host, service.purpose(), &service.cron_file(), text);
            }
            if !is_running {
                let text = "Start cron. Until it runs, nothing makes the nightly backup, or starts the collector after a reboot.";
                plan.leave(text, &[]);
            }
        }
        Scheduler::Neither => {
            let lines =
                Vec::from_iter(needed.iter().map(|&it| services::cron_line(it, user, host)));
            let text = "This host has neither systemd nor /etc/cron.d. Install cron and run setup again, or have your own scheduler do as these lines of cron's would:";
            plan.leave(text, &Vec::from_iter(lines.iter().map(String::as_str)));
        }
    }
}

fn schedule_with_systemd(plan: &mut Plan, host: &Host, user: &str, needed: &[Service]) {
    let Scheduler::Systemd(units) = &host.scheduler else { return };
    let steps_before = plan.steps.len();
    update_own_files(plan, host, user);
    for &service in needed {
        for (name, packaged) in
            service.units().iter().filter(|(name, _)| !units.contains_key(*name))
        {
            let text = services::unit_text(packaged, host);
            write_once(
                plan,
                host,
                "Add a unit that the package would bring",
                &services::unit_file(name),
                text,
            );
        }
        // A service that the site has turned on works as it is.
        let is_on = units.get(service.switch()).is_some_and(|unit| unit.is_active)
            && !is_own(host, &services::unit_file(service.switch()));
        if let Some(text) = services::drop_in_text(service, user, host).filter(|_| !is_on) {
            write_once(plan, host, "Fit a unit to this host", &service.drop_in(), text);
        }
    }
    if plan.steps.len() > steps_before {
        plan.add("Have systemd read them", Action::Run(words(&["systemctl", "daemon-reload"])));
    }
    let has_sampler = host.is_node() && units.contains_key(services::SAMPLER);
    let switches = needed.iter().map(|service| (service.switch(), service.purpose()));
    for (name, purpose) in
        switches.chain(has_sampler.then_some((services::SAMPLER, "Keep the sampler running")))
    {
        let unit = units.get(name).copied().unwrap_or_default();
        if unit.is_masked {
            continue;
        } else if name == services::COLLECTOR && !unit.is_enabled {
            plan.add(purpose, Action::Run(words(&["systemctl", "enable", name])));
        } else if name != services::COLLECTOR && !(unit.is_enabled && unit.is_active) {
            plan.add(purpose, Action::Run(words(&["systemctl", "enable", "--now", name])));
        }
    }
}

/// Setup's own files that it would not write in that way now.
pub fn outdated_files(host: &Host) -> Result<Vec<Outdated>> {
    let user = host.collector().map(|it| prepare_collector(&mut Plan::default(), host, it));
    let user = user.transpose()?.unwrap_or_default();
    let services = Service::ALL.into_iter().filter(|&service| belongs_here(service, host));
    Ok(services.flat_map(|service| own_files::outdated(service, &user, host)).collect())
}

/// Brings those of setup's files up to date that nobody has edited, and points the others out.
fn update_own_files(plan: &mut Plan, host: &Host, user: &str) {
    for service in Service::ALL {
        if !belongs_here(service, host) {
            for path in service.files().filter(|path| is_own(host, path)) {
                let text = "By this config, the host no longer needs a file that setup wrote. If that is right, stop what it starts, and run:";
                plan.leave(text, &[&format!("rm {}", path.display())]);
            }
            continue;
        }
        let steps_before = plan.steps.len();
        for file in own_files::outdated(service, user, host) {
            match &file.text {
                text if file.is_edited => {
                    let lines = text.iter().flat_map(|it| it.lines());
                    let lines = Vec::from_iter(lines.filter(|line| !line.starts_with('#')));
                    let advice = "It has been edited, so it stays. Correct it, or delete it and run setup again.";
                    let wanted = if lines.is_empty() { "" } else { " Setup would write:" };
                    plan.leave(format!("{}. {advice}{wanted}", file.problem()), &lines);
                }
                Some(text) => {
                    let purpose = "Bring a file that setup wrote up to date";
                    plan.write(purpose, &file.path, text.clone().into_bytes(), host);
                }
                None => plan.add("Remove a file that setup wrote", Action::Delete(file.path)),
            }
        }
        let running = host.collector().and_then(|it| it.running).filter(|it| !it.is_outdated);
        if service == Service::Collector
            && plan.steps.len() > steps_before
            && let Some(running) = running
        {
            let text = "The collector still runs as it was started. Restart it:";
            plan.leave(text, &[&format!("{} && gpuacct setup", running.stop_command())]);
        }
    }
}

pub fn is_own(host: &Host, path: &Path) -> bool {
    host.file(path).is_some_and(|text| text.starts_with(HEADER.as_bytes()))
}

/// Writes one of setup's own files, unless it is there. An interrupted run can leave it empty.
fn write_once(plan: &mut Plan, host: &Host, purpose: &str, path: &Path, text: String) {
    if host.file(path).is_none_or(<[u8]>::is_empty) {
        plan.write(purpose, path, text.into_bytes(), host);
    }
}

fn start_collector(plan: &mut Plan, host: &Host, collector: &Collector, user: &str) {
    match collector.running {
        Some(running) if running.is_outdated => {
            plan.add("Stop the collector, whose program has been replaced", Action::Stop(running));
        }
        None if !host.is_answered => {}
        _ => return,
    }
    let action = match host.scheduler {
        Scheduler::Systemd(_) => Action::StartUnit,
        _ => Action::StartDetached { user: user.into(), command: services::serve_command(host) },
    };
    plan.add("Start the collector", action);
}

/// Brings earlier jobs into the database, and makes its first backup.
fn fill_database(plan: &mut Plan, host: &Host) {
    if let Some(old) = host.old_database.as_deref().filter(|_| host.collector().is_some()) {
        let merge = words(&["send-database", &old.to_string_lossy()]);
        plan.add(
            "Give the collector the jobs, closed months and credits of the old database",
            Action::Gpuacct(merge),
        );
    }
    if host.has_backup || !(host.collector().is_some() || host.has_database()) {
        return;
    }
    if host.slurm.as_ref().is_some_and(Slurm::has_slurmdbd) {
        // Where months may have been billed, older jobs would come as corrections.
        if host.can_ask && !host.has_database() && host.old_database.is_none() {
            plan.add(
                "Import the last year's jobs from sacct, if you wish",
                Action::OfferImport(words(&IMPORT)),
            );
        } else {
            let text = "If you want the GPU jobs from before gpuacct, import them from sacct:";
            plan.leave(text, &[&format!("gpuacct {}", IMPORT.join(" "))]);
        }
    }
    plan.add("Make the first backup", Action::Gpuacct(words(&services::BACKUP)));
}

/// Says what the other hosts need, and which daemons to restart.
fn leave_other_hosts(plan: &mut Plan, host: &Host, slurm: &Slurm, edited: &[PathBuf]) {
    match &host.plugin {
        None if host.is_alone() => plan.leave("Install the package gpuacct-node.", &[]),
        _ if host.is_alone() => {}
        Some(Plugin::Elsewhere { library, sampler }) => {
            let text = "Put these files at the same paths on every node and login host. On a host without the plugin, srun prints errors:";
            let files = [library, sampler, &host.program].into_iter().chain(&host.unusual_config);
            plan.leave(text, &Vec::from_iter(files.filter_map(|file| file.to_str())));
        }
        _ => plan.leave("Install the packages on every node with GPUs, if you have not yet.", &[]),
    }
    if let Some(collector) = host.collector().filter(|_| !host.is_alone()) {
        let port = collector.url.rsplit(':').next().unwrap_or_default();
        let text = format!(
            "If {} has a firewall, open TCP port {port} to the nodes and login hosts.",
            host.name
        );
        plan.leave(text, &[]);
    }
    leave_restarts(plan, host, slurm, edited);
    let check = "srun --gres=gpu:1 sleep 5 && gpuacct jobs && gpuacct doctor";
    plan.leave("Try a job, and check the cluster:", &[check]);
}

/// Says where the `edited` files have to go, and what has to be restarted to read them.
pub fn leave_restarts(plan: &mut Plan, host: &Host, slurm: &Slurm, edited: &[PathBuf]) {
    let controllers = slurm.controllers();
    let nodes = match &slurm.nodes()[..] {
        [] => "every node".into(),
        lists if lists.len() > 4 => "every node".into(),
        lists => lists.join(","),
    };
    if !edited.is_empty() && !host.is_alone() {
        let files =
            text::some_of(&Vec::from_iter(edited.iter().map(|it| it.display().to_string())));
        let is_handed_out = slurm.conf.has_flag("SlurmctldParameters", "enable_configless")
            && slurm.conf.value("PlugStackConfig").is_none();
        let others = controllers.iter().filter(|name| !is_same_host(name, &host.name));
        let others = String::from_iter(others.map(|name| format!("{name}, ")));
        let hosts = match is_handed_out {
            true if others.is_empty() => {
                "any host that does not fetch its config from slurmctld".into()
            }
            true => format!("{others}and any host that does not fetch its config from slurmctld"),
            false => format!("{others}the nodes and the login hosts, unless they share the files"),
        };
        plan.leave(format!("Copy {files} to {hosts}. If a tool such as Ansible writes the files, give it the change."), &[]);
    }
    let has_systemd = matches!(host.scheduler, Scheduler::Systemd(_));
    let mut restart = |daemon: &str, hosts: &str| {
        let command = format!("systemctl restart {daemon}");
        let lines = Vec::from_iter(has_systemd.then_some(&*command));
        plan.leave(format!("Restart {daemon} on {hosts}. Running jobs go on."), &lines);
    };
    if !edited.is_empty() {
        restart("slurmctld", &controllers.join(","));
    }
    restart("slurmd", &nodes);
}

/// Says what is left where the collector is not here.
fn leave_database(plan: &mut Plan, host: &Host) {
    match &host.database {
        Database::File { path, .. } if host.is_primary() => {
            let text = "A collector would keep each user's jobs private, and hold those of every node. For one, take `database` out of the config on every host, and run:";
            let merge = format!("gpuacct db merge {}", path.display());
            let is_merged_by_setup = path == Path::new(DEFAULT_DATABASE);
            plan.leave(text, &["gpuacct setup", &merge][..if is_merged_by_setup { 1 } else { 2 }]);
        }
        Database::CollectorAt(url) if !host.is_answered => {
            plan.leave(
                format!("The collector at {url} does not answer. Run `gpuacct setup` on its host."),
                &[],
            );
        }
        _ => {}
    }
}

/// Going by another config than the nodes, setup could start a collector that they never use.
fn require_plugins_config(host: &Host) -> Result<()> {
    let files = host.slurm.iter().flat_map(|slurm| &slurm.files);
    let lines = files.flat_map(|files| &files.plugstack.plugin_lines);
    let mut named = lines.filter_map(|words| Arguments::parse(&words[2..]).config);
    match named.find(|path| path != DEFAULT_PATH).filter(|_| host.unusual_config.is_none()) {
        Some(path) => {
            bail!("the plugin's line names the config {path}; give setup `--config {path}`")
        }
        None => Ok(()),
    }
}

/// The paths go into plugstack.conf, units and cron's files, which have no common way to quote.
fn require_plain_paths(host: &Host) -> Result<()> {
    let slurm = host.slurm.as_ref();
    let paths = [
        Some(&host.program),
        host.unusual_config.as_ref(),
        host.collector().map(|it| &it.database),
        slurm.and_then(|it| it.commands.as_ref()),
        slurm.and_then(|it| it.files.as_ref()?.conf.first()),
    ];
    let is_plain = |c: char| c.is_alphanumeric() || "/._-+@".contains(c);
    match paths.into_iter().flatten().find(|path| !path.to_string_lossy().chars().all(is_plain)) {
        Some(path) => bail!(
            "{} cannot be named in the files of Slurm, systemd and cron; use a path with only letters, digits and /._-+@",
            path.display()
        ),
        None => Ok(()),
    }
}
