//! The plans for made-up hosts.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use gpuacct_config::destination::COLLECTOR_DATABASE;
use gpuacct_config::{JobMail, Notify};
use gpuacct_link::trust::PACKAGE_UID;
use rustix::process::Pid;

use super::collector::Running;
use super::host::{Collector, Database, Host, Plugin, Scheduler, Slurm, SlurmFiles, Unit};
use super::removal::{self, Package};
use super::services::Service;
use super::step::{Action, Plan};
use crate::plugstack::Plugstack;

const CONF: &str = "/etc/slurm/slurm.conf";
const PLUGSTACK: &str = "/etc/slurm/plugstack.conf";
const CLUSTER: &str = "SlurmctldHost=head\nSlurmUser=slurm\nNodeName=DEFAULT\nNodeName=gpu[1-4]\n";
const DBD: &str = "AccountingStorageType=accounting_storage/slurmdbd\n";

/// The controller just after the package's installation, with `more` in its slurm.conf.
fn controller(more: &str) -> Host {
    let text = format!("{CLUSTER}{more}");
    let code = text.lines().filter_map(|line| line.split('#').next());
    let plugstack = Plugstack { files: vec![PLUGSTACK.into()], ..Plugstack::default() };
    let slurm = Slurm {
        conf: code.flat_map(str::split_whitespace).map(String::from).collect(),
        files: Some(SlurmFiles { conf: vec![CONF.into()], plugstack }),
        ..Slurm::default()
    };
    Host {
        name: "head".into(),
        program: "/usr/bin/gpuacct".into(),
        slurm: Some(slurm),
        database: Database::CollectorHere(Collector {
            url: "http://head:6840".into(),
            database: COLLECTOR_DATABASE.into(),
            user: "gpuacct".into(),
            uid: Some(PACKAGE_UID),
            is_package_uid_taken: true,
            ..Collector::default()
        }),
        scheduler: units(Unit::default()),
        files: BTreeMap::from([(CONF.into(), text.into_bytes())]),
        ..Host::default()
    }
}

/// The same, once setup has run there.
fn finished(more: &str) -> Host {
    let mut host = controller(&format!("PrologFlags=Alloc\n{more}"));
    slurm_files(&mut host).plugstack.includes_package = true;
    collector(&mut host).running =
        Some(Running { is_unit: true, pid: Pid::INIT, is_outdated: false });
    let on = Unit { is_enabled: true, is_active: true, is_masked: false };
    Host { is_answered: true, has_backup: true, scheduler: units(on), ..host }
}

fn units(state: Unit) -> Scheduler {
    let names = Service::ALL.into_iter().flat_map(Service::units);
    Scheduler::Systemd(names.map(|(name, _)| (name.to_string(), state)).collect())
}

fn collector(host: &mut Host) -> &mut Collector {
    let Database::CollectorHere(collector) = &mut host.database else { panic!("it is elsewhere") };
    collector
}

fn slurm_files(host: &mut Host) -> &mut SlurmFiles {
    host.slurm.as_mut().unwrap().files.as_mut().unwrap()
}

fn plan(host: &Host) -> Plan {
    super::plan::plan(host).unwrap()
}

/// The first line of each step's details.
fn steps(plan: &Plan) -> Vec<String> {
    plan.steps.iter().map(|step| step.action.details().remove(0)).collect()
}

fn left(plan: &Plan) -> String {
    plan.left.iter().map(|task| format!("{}\n{}\n", task.text, task.lines.join("\n"))).collect()
}

fn written(plan: &Plan, file: &str) -> Option<String> {
    plan.steps.iter().find_map(|step| match &step.action {
        Action::Write { path, new, .. } if path == Path::new(file) => {
            Some(String::from_utf8_lossy(new).into())
        }
        _ => None,
    })
}

#[test]
fn a_new_controller_gets_everything_and_slurm_is_left_to_the_admin() {
    let plan = plan(&Host { can_ask: true, ..controller(&format!("{DBD}SlurmctldHost=standby")) });
    assert_eq!(
        steps(&plan),
        [
            "edit /etc/slurm/slurm.conf",
            "create /etc/slurm/plugstack.conf",
            "install -d -m 700 -o gpuacct /var/lib/gpuacct-collector",
            "systemctl enable gpuacct-collector.service",
            "systemctl enable --now gpuacct-reconcile.timer",
            "systemctl enable --now gpuacct-backup.timer",
            "systemctl start gpuacct-collector.service",
            "gpuacct reconcile -S now-365days",
            "gpuacct db backup --keep 7 /var/backups/gpuacct",
        ]
    );
    assert!(
        written(&plan, PLUGSTACK)
            .unwrap()
            .ends_with("\n include /usr/lib/gpuacct/plugstack.conf\n")
    );
    for part in
        ["to standby, the nodes", "slurmctld on head,standby", "slurmd on gpu[1-4].", "port 6840"]
    {
        assert!(left(&plan).contains(part), "{part}: {}", left(&plan));
    }
}

#[test]
fn a_finished_host_needs_nothing_until_its_program_is_replaced() {
    let mut host = finished(DBD);
    let second = plan(&host);
    assert!(second.steps.is_empty() && second.left.is_empty(), "{second:?}");
    collector(&mut host).running.as_mut().unwrap().is_outdated = true;
    let expected =
        ["stop", "start"].map(|verb| format!("systemctl {verb} gpuacct-collector.service"));
    assert_eq!(steps(&plan(&host)), expected);
}

#[test]
fn a_run_that_was_cut_short_still_names_the_restarts() {
    let plan = plan(&Host { has_backup: false, edited_before: vec![CONF.into()], ..finished("") });
    assert_eq!(plan.steps.len(), 1);
    assert!(left(&plan).contains("Restart slurmctld") && left(&plan).contains("Copy"), "{plan:?}");
}

#[test]
fn the_sites_prolog_flags_and_line_ends_are_kept() {
    for (more, expected) in [
        ("PrologFlags=Serial # old\r\n", Some("PrologFlags=Alloc,Serial # old\r\n")),
        ("prologflags=\"\"\n", Some("prologflags=\"Alloc\"\n")),
        ("PrologFlags=X11\nPrologFlags=Serial", Some("PrologFlags=X11\nPrologFlags=Alloc,Serial")),
        ("#PrologFlags=Alloc\r\n", Some("starts.\r\nPrologFlags=Alloc\r\n")),
        ("PrologFlags=Serial,Contain\n", None),
    ] {
        let text = written(&plan(&controller(more)), CONF);
        assert_eq!(text.is_some(), expected.is_some(), "{more}");
        assert!(
            text.is_none_or(|it| it.starts_with(CLUSTER) && it.ends_with(expected.unwrap())),
            "{more}"
        );
    }
}

#[test]
fn without_slurmdbd_nothing_asks_sacct() {
    let plan = plan(&Host { can_ask: true, ..controller("") });
    assert!(!(steps(&plan).concat() + &left(&plan)).contains("reconcile"));
}

#[test]
fn a_node_or_a_backup_controller_gets_slurms_files_and_no_collector() {
    let more = "SlurmctldHost=standby(10.0.0.2)";
    for (name, role) in [("standby", "a backup controller"), ("login1", "a login host")] {
        let database = Database::CollectorAt("http://head:6840".into());
        let mut host = Host { name: name.into(), database, ..controller(more) };
        assert!(host.role().contains(role));
        assert_eq!(steps(&plan(&host)).len(), 2);
        assert_eq!(written(&plan(&host), CONF), written(&plan(&controller(more)), CONF));
        host.slurm.as_mut().unwrap().files = None;
        assert!(plan(&host).steps.is_empty() && left(&plan(&host)).contains("does not answer"));
    }
    assert!(plan(&Host::default()).steps.is_empty());
}

#[test]
fn a_read_only_file_is_left_to_the_admin_with_its_change() {
    let plan = plan(&Host { read_only: vec![CONF.into()], ..controller("") });
    assert!(written(&plan, CONF).is_none() && left(&plan).contains("+ PrologFlags=Alloc"));
}

#[test]
fn the_collector_runs_as_a_user_that_every_host_believes() {
    let drop_in = Service::Collector.drop_in();
    for (uid, is_package_uid_taken, directory_owner, runs_as_slurm) in [
        (None, false, None, false),
        (Some(998), false, None, false),
        (Some(998), true, None, true),
        (None, true, None, true),
        (Some(998), true, Some(998), false),
    ] {
        let mut host = controller("");
        let own = collector(&mut host);
        *own = Collector { uid, is_package_uid_taken, directory_owner, ..own.clone() };
        let plan = plan(&host);
        let text = written(&plan, drop_in.to_str().unwrap());
        assert_eq!(text.is_some_and(|it| it.contains("User=slurm")), runs_as_slurm, "{plan:?}");
        let adds_user = steps(&plan).concat().contains("useradd --uid 64740");
        assert_eq!(adds_user, uid.is_none() && !runs_as_slurm);
    }
    let mut host = controller("SlurmUser=root");
    collector(&mut host).uid = Some(998);
    let plan = plan(&host);
    assert!(!steps(&plan).concat().contains("root") && left(&plan).contains("id -u gpuacct"));
}

#[test]
fn without_packages_the_units_are_written_for_this_program() {
    let plugin =
        Plugin::Elsewhere { library: "/opt/libgpuacct_spank.so".into(), sampler: "/opt/s".into() };
    let mut host = Host {
        program: "/opt/gpuacct".into(),
        unusual_config: Some("/opt/g.toml".into()),
        plugin: Some(plugin),
        scheduler: Scheduler::default(),
        ..controller("")
    };
    collector(&mut host).database = "/data/g/g.db".into();
    let plan = plan(&host);
    for (file, part) in [
        (PLUGSTACK, "optional /opt/libgpuacct_spank.so sampler=/opt/s config=/opt/g.toml\n"),
        ("/etc/systemd/system/gpuacct-collector.service", "ExecStart=/opt/gpuacct serve"),
        (
            "/etc/systemd/system/gpuacct-collector.service.d/10-setup.conf",
            "ReadWritePaths=/data/g\n",
        ),
        (
            "/etc/systemd/system/gpuacct-backup.service.d/10-setup.conf",
            "=GPUACCT_CONFIG=/opt/g.toml",
        ),
        ("/etc/systemd/system/gpuacct-backup.timer", "OnCalendar"),
    ] {
        assert!(written(&plan, file).unwrap().contains(part), "{file}");
    }
    host.program = "/opt/100% new/gpuacct".into();
    assert!(super::plan::plan(&host).is_err());
}

#[test]
fn a_config_that_only_the_plugin_names_is_asked_for() {
    let mut host = controller("");
    let line = super::step::words(&["optional", "libgpuacct_spank.so", "config=/opt/g.toml"]);
    slurm_files(&mut host).plugstack.plugin_lines.push(line);
    assert!(super::plan::plan(&host).unwrap_err().to_string().contains("--config /opt/g.toml"));
    host.unusual_config = Some("/opt/g.toml".into());
    assert!(written(&plan(&host), PLUGSTACK).is_none());
}

#[test]
fn own_files_follow_the_host_unless_they_were_edited() {
    let drop_in = Service::Backup.drop_in();
    for (scheduler, file) in [
        (Scheduler::Cron { is_running: true }, "/etc/cron.d/gpuacct-backup"),
        (Scheduler::default(), "/etc/systemd/system/gpuacct-backup.service"),
    ] {
        let unusual_config = Some("/opt/g.toml".into());
        let mut host =
            Host { program: "/old/gpuacct".into(), unusual_config, scheduler, ..finished("") };
        host.slurm.as_mut().unwrap().commands = Some("/usr/bin".into());
        for step in plan(&host).steps {
            if let Action::Write { path, new, .. } = step.action {
                host.files.insert(path, new);
            }
        }
        let mut edited = host.clone();
        let edit = |host: &mut Host, from: &str, to: &str| {
            let text = String::from_utf8_lossy(&host.files[Path::new(file)]).replace(from, to);
            host.files.insert(file.into(), text.into());
        };
        edit(&mut edited, "--keep 7 /var/backups/gpuacct", "--keep 30 /srv/copies");
        for host in [&host, &edited] {
            assert!(written(&plan(host), file).is_none() && plan(host).left.is_empty());
        }

        (host.program, edited.program) = ("/new/gpuacct".into(), "/new/gpuacct".into());
        host.unusual_config = None;
        assert!(written(&plan(&host), file).unwrap().contains("/new/gpuacct db backup"));
        let removes = steps(&plan(&host)).contains(&format!("rm {}", drop_in.display()));
        assert_eq!(removes, host.files.contains_key(&drop_in));
        assert!(written(&plan(&edited), file).is_none());
        assert!(left(&plan(&edited)).contains(&format!("{file} no longer fits")));
        edit(&mut edited, "/old/", "/new/");
        assert!(!left(&plan(&edited)).contains(file));

        host.database = Database::CollectorAt("http://other:6840".into());
        assert!(left(&plan(&host)).contains(&format!("rm {file}")));
    }
}

#[test]
fn the_first_backup_and_crons_are_those_of_the_unit() {
    let (_, unit) = Service::Backup.units()[0];
    assert!(unit.contains(&super::services::BACKUP.join(" ")));
}

#[test]
fn without_any_scheduler_the_collector_starts_and_the_rest_is_spelt_out() {
    let plan = plan(&Host { scheduler: Scheduler::Neither, ..controller(DBD) });
    assert!(steps(&plan).concat().contains("as gpuacct: /usr/bin/gpuacct serve --pid-file"));
    for part in
        ["* * * * * gpuacct", "root /usr/bin/gpuacct reconcile", "root /usr/bin/gpuacct db backup"]
    {
        assert!(left(&plan).contains(part), "{part}");
    }
}

#[test]
fn a_collector_of_the_sites_own_making_and_a_masked_timer_are_left_alone() {
    let mut host =
        Host { scheduler: units(Unit { is_masked: true, ..Unit::default() }), ..finished(DBD) };
    collector(&mut host).running = None;
    assert!(plan(&host).steps.is_empty());
}

#[test]
fn removal_gives_slurm_its_mail_back_and_takes_the_plugin_out() {
    let mut host = finished("MailProg=/usr/bin/gpuacct-mail # ours\n");
    let stack = "optional other.so\nrequired /usr/lib/gpuacct/libgpuacct_spank.so\n";
    host.files.insert(PLUGSTACK.into(), stack.into());
    let plan = removal::plan(&host);
    assert_eq!(written(&plan, PLUGSTACK).unwrap(), "optional other.so\n");
    assert!(written(&plan, CONF).is_none() && left(&plan).contains("Give MailProg"));
    host.has_mail_program = true;
    assert!(!written(&removal::plan(&host), CONF).unwrap().contains("MailProg"));
    host.job_mail.chain = vec!["/usr/bin/smail".into()];
    assert!(written(&removal::plan(&host), CONF).unwrap().ends_with("=/usr/bin/smail # ours\n"));

    let plan = removal::before_package(&host, Package::GpuacctNode);
    assert_eq!(written(&plan, PLUGSTACK).unwrap(), stack.replace("required", "optional"));
    assert_eq!(removal::before_package(&host, Package::Gpuacct).steps.len(), 1);
    assert!(removal::before_package(&finished(""), Package::Gpuacct).steps.is_empty());
}

#[test]
fn the_stand_in_sends_a_users_text_as_text() {
    let send = |job_mail: &JobMail, notify: &Notify| {
        let mut sh = Command::new("sh");
        sh.args(["-c", &removal::mail_stand_in(job_mail, notify), "gpuacct-mail", "-s"]);
        let output = sh.args(["Name=$(x) %s\nBcc: eve", "alice,-oQ *,bob@b.org"]).output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    };
    let notify = Notify {
        command: vec!["cat".into()],
        from: Some("Ada's <a@a.org>".into()),
        domain: Some("a.org".into()),
        ..Notify::default()
    };
    let subject = "Name=$(x) %s Bcc: eve";
    assert_eq!(
        send(&JobMail::default(), &notify),
        format!(
            "From: Ada's <a@a.org>\nTo: alice@a.org, bob@b.org\nSubject: {subject}\n\n{subject}\n"
        )
    );
    let chain = JobMail { chain: vec!["printf".into(), "%s|".into()], ..JobMail::default() };
    assert_eq!(send(&chain, &notify), format!("-s|{subject}|alice,bob@b.org|"));
}
