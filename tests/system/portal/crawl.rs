//! Follows the web view's links as an ordinary user, a coordinator and an admin, under real Slurm.

use std::collections::{BTreeMap, BTreeSet};

use gpuacct_units::clock::now_ms;

use super::HOSTILE;
use crate::support::*;

/// Pages by their addresses, each with its CGI headers.
type Pages = BTreeMap<String, String>;

fn fetch(cluster: &Cluster, user: &str, addresses: &[&str]) -> Pages {
    let script = r#"for it; do
        case $it in *\?*) query=${it#*\?} ;; *) query= ;; esac
        REQUEST_METHOD=GET PATH_INFO=${it%%\?*} QUERY_STRING=$query gpuacct web; printf '\0'
    done"#;
    let output = cluster.run(user, script, addresses).ok();
    addresses.iter().map(|&it| it.into()).zip(output.split('\0').map(Into::into)).collect()
}

fn page(cluster: &Cluster, user: &str, address: &str) -> String {
    fetch(cluster, user, &[address]).remove(address).unwrap()
}

fn links(html: &str) -> Vec<String> {
    let html = html.replace("&#38;", "&");
    let hrefs = html.split(" href=\"").skip(1).filter_map(|rest| rest.split(['"', '#']).next());
    hrefs.filter(|href| !href.is_empty() && !href.starts_with("data:")).map(Into::into).collect()
}

/// An address without its values, but with its period. Periods have no end, and filters combine in very many ways.
fn shape(address: &str) -> String {
    let (path, query) = address.split_once('?').unwrap_or((address, ""));
    let names = query.split('&').map(|pair| match pair.split_once('=') {
        Some((name, _)) if !["days", "month"].contains(&name) => name,
        _ => pair,
    });
    let kind = if path.starts_with("/job/") { "/job" } else { path };
    format!("{kind}?{}", Vec::from_iter(names).join("&"))
}

/// Fetches every page of the default period that has up to one filter, and every link on those. Of
/// links that add a period or a second filter, it fetches one of each shape.
fn crawl(cluster: &Cluster, user: &str) -> Pages {
    let is_main =
        |address: &str| !["&", "days=", "month=", "before="].iter().any(|it| address.contains(it));
    let mut pages = Pages::new();
    let mut shapes = BTreeSet::new();
    let mut next = BTreeSet::from(["/".to_owned()]);
    while !next.is_empty() {
        let fetched = fetch(cluster, user, &Vec::from_iter(next.iter().map(String::as_str)));
        pages.extend(fetched.clone());
        next.clear();
        for (address, html) in fetched {
            assert!(html.starts_with("Status: 200"), "{address}, as {user}: {}", visible(&html));
            for link in links(&html).into_iter().filter(|_| is_main(&address)) {
                assert!(link.starts_with('/'), "{address} leads to {link}");
                let is_wanted = is_main(&link) || shapes.insert(shape(&link));
                next.extend((is_wanted && !pages.contains_key(&link)).then_some(link));
            }
        }
    }
    pages
}

/// The text in a page's `main`.
fn visible(html: &str) -> String {
    let main = html.split_once("<main").unwrap().1.split_once("</main>").unwrap().0;
    main.split('<').filter_map(|part| Some(part.split_once('>')?.1)).collect::<Vec<_>>().join(" ")
}

/// Carol's 55 earlier jobs, which fill a page.
fn import_history(cluster: &Cluster) {
    let mut dump =
        "JobID|Cluster|User|Account|State|Start|End|NodeList|AllocTRES|JobName\n".to_owned();
    for index in 0..55 {
        let start_s = now_ms() / 1000 - 86_400 + index;
        let end_s = start_s + 60;
        dump += &format!(
            "900_{index}|lab|carol|hidden-lab|FAILED|{start_s}|{end_s}|n1|gres/gpu=1|hidden-old\n"
        );
    }
    cluster.write("work/dump", &dump);
    cluster.sh("root", "gpuacct import dump");
}

#[test]
fn no_link_is_broken_and_none_leaks_and_a_queued_job_is_shown_as_queued() {
    let settings = "coordinators.bob = ['physics']\nmembers.alice = ['physics']\n[findings]\nmin_runtime = '1s'\n\
                    [billing]\nbudgets = 'awards.csv'\nmapping = 'payers.csv'\n[[billing.rate]]\nper_gpu_hour = '2'";
    let cluster = cluster!["--collector", "--toml", settings];
    cluster.write("etc/awards.csv", "account,from,until,gpu hours\nphysics,2020-01-01,2199-01-01,500\nhidden-lab,2020-01-01,2199-01-01,77\n");
    cluster.write("etc/payers.csv", "account,project,department\nphysics,\"Quarks, R&D\",Matter\nhidden-lab,hidden-project,hidden-department\n");
    let submit =
        |user, flags: &str, script| cluster.sbatch(user, &format!("--gres=gpu:1 {flags}"), script);
    let idle = submit("alice", &format!("-A physics -J '{HOSTILE}'"), "sleep 3");
    let array = submit("alice", "-A physics -J sweep --array=0-9%2", "gpusim load 600 --busy 90");
    let queued = submit("alice", "-A physics -J later --hold", "gpusim load 600 --busy 90");
    let of_bob = submit("bob", "-A bio -J bobs-own", "gpusim load 2 --busy 90");
    let hidden = submit("carol", "-A hidden-lab -J hidden-job", "gpusim load 600 --busy 90");
    let hidden_queued = submit("carol", "-A hidden-lab -J hidden-queued --hold", "true");
    import_history(&cluster);
    cluster.ended(&idle);
    cluster.ended(&of_bob);
    for job in [&format!("{array}_0"), &format!("{array}_1"), &hidden] {
        cluster.measured(job);
    }

    for (user, secrets, pages_of_interest) in [
        (
            "alice",
            &["hidden-", "carol", "bob"][..],
            [format!("/job/{queued}"), format!("/jobs?array={array}")],
        ),
        ("bob", &["hidden-", "carol"], [format!("/job/{idle}"), "/jobs?user=alice".into()]),
        ("root", &[], [format!("/job/{hidden}"), "/jobs?array=900".into()]),
    ] {
        let pages = crawl(&cluster, user);
        let is_reached =
            |page: &String| pages.keys().any(|it| it.split("?start=").next() == Some(page));
        assert!(pages_of_interest.iter().all(is_reached), "{user}: {:#?}", pages.keys());
        eprintln!("{user} has followed {} links", pages.len());
        for (address, html) in &pages {
            let shown = visible(html);
            let leak = secrets.iter().find(|&it| html.contains(it));
            assert_eq!(leak, None, "{address}, as {user}: {shown}");
            assert!(!html.contains("<img") && html.contains("role=\"search\""), "{address}");
            let for_terminal = ["see -v", "--html", "--wait", "-a is for", "too many jobs"];
            assert_eq!(
                for_terminal.iter().find(|&it| shown.contains(it)),
                None,
                "{address}: {shown}"
            );
        }
    }

    let start = visible(&page(&cluster, "alice", "/"));
    for words in
        [&format!("{array} (2 tasks)"), &format!("{array} (8 tasks)"), "Its owner holds it"]
    {
        assert_says(&start, words);
    }
    assert_says(&page(&cluster, "alice", "/jobs?q=LATE"), "Its owner holds it");
    assert_says(&page(&cluster, "alice", &format!("/jobs?q={queued}")), "Status: 303");
    assert_says(&page(&cluster, "bob", &format!("/job/{queued}")), "It is queued");
    assert_says(&page(&cluster, "root", "/jobs?state=PENDING"), "hidden-queued");

    // What a user may not see looks like what does not exist.
    for user in ["alice", "bob"] {
        for (address, secret) in [
            ("/job/", &*hidden),
            ("/job/", &hidden_queued),
            ("/jobs?q=", &hidden_queued),
            ("/jobs?q=", "hidden-"),
            ("/jobs?array=", "900"),
            ("/jobs?state=PENDING&user=", "carol"),
            ("/jobs?department=", "hidden-department"),
            ("/dashboard?project=", "hidden-project"),
        ] {
            let [of_secret, of_nothing] = [secret, "4711"].map(|value| {
                let shown = visible(&page(&cluster, user, &format!("{address}{value}")));
                // The digits of the time can differ.
                shown.replace(value, "").replace(|it: char| it.is_ascii_digit(), "")
            });
            assert_eq!(of_secret, of_nothing, "{address}{secret}, as {user}");
        }
        assert!(!page(&cluster, user, "/cards").starts_with("Status: 200"));
    }

    cluster.sh("alice", &format!("scontrol release {queued}"));
    cluster.measured(&queued);
    assert_says(&page(&cluster, "alice", &format!("/job/{queued}")), "Efficiency");
    cluster.sh("root", &format!("scontrol requeuehold {queued}"));
    wait_until("the job to be queued again", || {
        page(&cluster, "alice", &format!("/job/{queued}")).contains("is queued again")
    });
    cluster.stop_collector("KILL");
    let down = page(&cluster, "alice", "/");
    assert!(
        down.starts_with("Status: 503") && down.contains("The collector does not answer"),
        "{down}"
    );
    assert!(!visible(&down).contains("gpuacct serve"), "{down}");
}

#[test]
fn pages_say_that_more_jobs_may_be_queued() {
    let cluster = cluster![];
    let array = cluster.sbatch("alice", "--gres=gpu:1 -J sweep --hold --array=0-4", "sleep 1");
    cluster.sh("alice", &format!("scontrol release {array}_0"));
    cluster.ended(&format!("{array}_0"));
    assert_says(&page(&cluster, "root", &format!("/job/{array}")), "others of its array");
    assert_says(&page(&cluster, "root", "/jobs?q=sweep&cluster=x"), "Queued jobs are left out");
}
