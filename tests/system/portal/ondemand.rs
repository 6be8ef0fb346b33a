//! The Open OnDemand app under Passenger, in a real browser, as two users.

use std::path::Path;

use super::{HOSTILE, follow, text};
use crate::support::browser::Browser;
use crate::support::*;

const PASSENGER: &str = "/usr/lib/apache2/modules/mod_passenger.so";

/// Like OnDemand, it runs a copy of the app as each user.
fn start_portal(cluster: &Cluster) {
    let dir = cluster.path("portal").display().to_string();
    let mut conf = format!(
        "ServerName portal\nListen 127.0.0.1:8080\nPidFile {dir}/pid\nErrorLog {dir}/log\nDocumentRoot {dir}\n\
         User nobody\nGroup nogroup\n"
    );
    for module in ["mpm_event", "authz_core", "alias", "env", "passenger"] {
        conf += &format!("LoadModule {module}_module /usr/lib/apache2/modules/mod_{module}.so\n");
    }
    conf += &format!(
        "PassengerRoot /usr/lib/ruby/vendor_ruby/phusion_passenger/locations.ini\nPassengerInstanceRegistryDir {dir}\n\
         PassengerDisableSecurityUpdateCheck on\nPassengerDisableAnonymousTelemetry on\nPassengerLoadShellEnvvars off\n\
         SetEnv GPUACCT_PROGRAM {dir}/../bin/gpuacct\nSetEnv GPUACCT_CONFIG {dir}/../etc/gpuacct.toml\n"
    );
    for user in ["alice", "bob"] {
        std::fs::create_dir_all(format!("{dir}/{user}/public")).unwrap();
        std::fs::copy(
            repository().join("packaging/ondemand/config.ru"),
            format!("{dir}/{user}/config.ru"),
        )
        .unwrap();
        conf += &format!(
            "Alias /{user}/gpuacct {dir}/{user}/public\n<Location /{user}/gpuacct>\nPassengerBaseURI /{user}/gpuacct\n\
             PassengerAppRoot {dir}/{user}\nPassengerUser {user}\n</Location>\n"
        );
    }
    cluster.write("portal/conf", &conf);
    cluster.sh("root", &format!("apache2 -f {dir}/conf </dev/null >>{dir}/log 2>&1"));
    wait_until("Apache", || cluster.path("portal/pid").exists());
}

#[test]
fn each_user_sees_their_own_pages_and_a_coordinator_goes_from_project_to_user_to_job() {
    let has_passenger =
        Path::new(PASSENGER).exists() && std::env::var_os("GPUACCT_SLURM_ROOT").is_none();
    need!(
        has_passenger
            .then_some(())
            .ok_or("it needs Passenger, beside this machine's own Slurm".to_owned())
    );
    let settings = "coordinators.bob = ['physics']\nmembers.alice = ['physics']\n[findings]\nmin_runtime = '1s'\n\
                    [billing]\nbudgets = 'awards.csv'";
    let cluster = cluster!["--collector", "--toml", settings];
    cluster.write("etc/awards.csv", "account,from,until,gpu hours\nphysics,2020-01-01,2199-01-01,500\nbio,2020-01-01,2199-01-01,77\n");
    let idle =
        cluster.sbatch("alice", &format!("-A physics --gres=gpu:1 -J '{HOSTILE}'"), "sleep 3");
    let running =
        cluster.sbatch("alice", "-A physics --gres=gpu:1 -J training", "gpusim load 600 --busy 90");
    let secret = cluster.sbatch("bob", "-A bio --gres=gpu:1 -J secret", "gpusim load 2 --busy 90");
    cluster.ended(&idle);
    cluster.ended(&secret);
    cluster.measured(&running);
    start_portal(&cluster);
    let mut browser =
        need!(Browser::beside(cluster.read("run/init.pid").split(' ').next().unwrap()));

    browser.go("http://127.0.0.1:8080/alice/gpuacct");
    let home = text(&mut browser);
    assert!(home.contains("Recent jobs"), "{home}\n{}", cluster.read("portal/log"));
    let (now, recent) = home.split_once("Recent jobs").unwrap();
    assert!(
        now.contains("training") && !now.contains(HOSTILE) && recent.contains(HOSTILE),
        "{home}"
    );
    assert!(
        recent.contains("No GPU was used")
            && !home.contains("secret")
            && !home.contains("Dashboard"),
        "{home}"
    );
    assert_says(&follow(&mut browser, &idle), "never-used");
    let projects = follow(&mut browser, "My projects");
    assert!(
        projects.contains("GPU-hours, 2020-01-01 to 2199-01-01")
            && projects.contains("500.00")
            && !projects.contains("bio"),
        "{projects}"
    );
    for address in
        [format!("job/{secret}"), "dashboard?user=bob".into(), "dashboard?account=bio".into()]
    {
        browser.go(&format!("http://127.0.0.1:8080/alice/gpuacct/{address}"));
        let shown = text(&mut browser);
        assert!(shown.contains("may see") && !shown.contains("secret"), "{shown}");
    }

    browser.go("http://127.0.0.1:8080/bob/gpuacct/");
    assert!(text(&mut browser).contains("secret") && !text(&mut browser).contains("training"));
    for words in ["Dashboard", "7 days", "physics", "alice"] {
        follow(&mut browser, words);
    }
    assert_eq!(browser.eval("location.search"), "?project=physics&user=alice&days=7");
    follow(&mut browser, "List all these jobs");
    assert_says(&follow(&mut browser, &running), "training");
    browser.go(&format!("http://127.0.0.1:8080/bob/gpuacct/jobs?q={running}"));
    assert_eq!(browser.eval("location.pathname"), format!("/bob/gpuacct/job/{running}"));

    let cgi = |variables: &str| {
        cluster.sh("alice", &format!("REQUEST_METHOD=GET REMOTE_USER=bob {variables} gpuacct web"))
    };
    assert!(cgi(&format!("PATH_INFO=/job/{secret}")).starts_with("Status: 404 "));
}
