//! gpuacct-mail as slurmctld's MailProg.

use crate::support::*;

/// Each message becomes a file, named for how it was sent.
const SETTINGS: &str = r#"
[findings]
min_runtime = '1s'
[notify]
command = ['/bin/sh', '-c', 'cd @DIR@/work; test ! -e broken && cat >.$$ && mv .$$ sent-$$']
[job_mail]
chain = ['/bin/sh', '-c', 'cd @DIR@/work; { echo "$SLURM_JOB_ID $*"; cat; } >.$$; mv .$$ chained-$$', 'sh']"#;

fn start() -> Result<Cluster, String> {
    let cluster = Cluster::start(&["--collector", "--conf", "MailProg=@DIR@/bin/mail-prog"])?;
    let settings = SETTINGS.replace("@DIR@", cluster.path("").to_str().unwrap());
    cluster.write("etc/gpuacct.toml", &(cluster.read("etc/gpuacct.toml") + &settings));
    Ok(cluster)
}

/// Waits for the one message that went this `way` and holds `words`.
#[track_caller]
fn mail(cluster: &Cluster, way: &str, words: &str) -> String {
    wait_for(&format!("a mail with `{words}`"), || {
        let names = cluster.files_in("work").into_iter().filter(|name| name.starts_with(way));
        let mails = names.map(|name| cluster.read(&format!("work/{name}")));
        let mut found = Vec::from_iter(mails.filter(|text| text.contains(words)));
        assert!(found.len() <= 1, "{found:#?}");
        found.pop()
    })
}

#[test]
fn a_gpu_job_s_mail_has_its_final_figures_and_the_others_go_to_the_site_s_program() {
    let cluster = need!(start());
    let submit = |flags: &str, script| {
        cluster.sbatch("alice", &format!("--mail-type=BEGIN,END,FAIL {flags}"), script)
    };
    let failed =
        submit("-N2 --gres=gpu:1 --mail-user=a@example.org,bob", "gpusim load 4 --busy 90; exit 3");
    let array = submit("--gres=gpu:1 --array=1-3", "gpusim load ${SLURM_ARRAY_TASK_ID} --busy 50");
    let without_gpus = submit("-J plain", "true");

    let text = mail(&cluster, "sent", &format!("Subject: Slurm Job_id={failed} "));
    for words in ["To: a@example.org, bob\n", "FAILED (exit code 3)", "unused-gpus", "#SBATCH"] {
        assert_says(&text, words);
    }
    assert_says(&text, &format!("{:.1}%", number(&cluster.ended(&failed)["gpu_util_percent"])));
    assert_says(&mail(&cluster, "sent", &format!("Summary Job_id={array}_*")), "3 COMPLETED");
    let ended = mail(&cluster, "chained", "Name=plain Ended");
    assert!(
        ended.starts_with(&format!("{without_gpus} -s Slurm")) && ended.ends_with(" alice\n"),
        "{ended}"
    );
    mail(&cluster, "chained", &format!("Job_id={failed} Name=wrap Began"));
}

#[test]
fn names_and_recipients_stay_text_and_a_mail_goes_out_whatever_is_broken() {
    let cluster = need!(start());
    let script =
        "sbatch --parsable --mail-type=END --gres=gpu:1 -J \"$1\" --mail-user=\"$2\" --wrap true";
    cluster.run("alice", script, &["Månen\nBcc: x@example.org", "-oQ/tmp"]).ok();
    let text = mail(&cluster, "sent", "Efficiency");
    let headers = text.split_once("\n\n").unwrap().0;
    assert!(
        headers.starts_with("To: alice\n") && headers.is_ascii() && !text.contains("\nBcc"),
        "{text}"
    );
    assert_says(&headers.replace("?=\n =?utf-8?Q?", ""), "M=C3=A5nen");

    let submit =
        |name| cluster.sbatch("alice", &format!("--mail-type=END --gres=gpu:1 -J {name}"), "true");
    cluster.write("work/broken", "");
    submit("no-sendmail");
    assert_says(&mail(&cluster, "chained", "Name=no-sendmail"), "Efficiency");
    cluster.sh("root", "rm broken; pkill -STOP -f 'gpuacct [s]erve'");
    cluster.edit("etc/gpuacct.toml", "[job_mail]", "[job_mail]\nwait = '1s'");
    submit("no-collector");
    mail(&cluster, "chained", "Name=no-collector");
}

#[test]
fn a_mistake_in_the_config_or_a_broken_database_keeps_no_mail_from_the_site_s_mailer() {
    let site = records::Site::new(&[]);
    let job = "SLURM_JOB_MAIL_TYPE=Ended SLURM_JOB_ID=1 SLURM_JOB_UID=1 SLURM_CLUSTER_NAME=lab";
    for mistake in ["", "[billing]\ncurency = 'EUR'", "digets = true", "[sampler]\nstate_dir = 7"] {
        site.configure(&format!("[notify]\ncommand = ['sh', '-c', 'cat >mail']\n{mistake}"));
        let send = format!("{job} gpuacct --db gpuacct.toml mail-prog -s Ended alice");
        let mail = site.sh(&format!("{send} && cat mail && rm mail")).ok();
        assert_says(&mail, "Subject: Ended");
    }
}
