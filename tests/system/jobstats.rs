//! `reconcile --write-jobstats`, read back by the real reportseff and Job Defense Shield.

use std::path::Path;
use std::process::Command;

use crate::support::*;

/// Job Defense Shield's own reading of a summary: its efficiency, and its number of unused GPUs.
const SHIELD: &str = "
import sys
from job_defense_shield import efficiency as e
stats = e.get_stats_dict(sys.argv[1])
print(*e.gpu_efficiency(stats, 1, '', '', single=True), *e.num_gpus_with_zero_util(stats, '', ''),
      e.gpu_memory_usage_eff_tuples(stats, '', '')[1])";

/// Stands in for a sacctmgr of 23.02, by writing to slurmdbd's table itself.
const NEWER_SACCTMGR: &str = r#"
[ "$1" != --version ] || exec echo slurm 23.02.0
[ "$2" = modify ] || exec $real "$@"
raw=$(sacct -XnP -j "${6#jobid=}" -o JobIDRaw)
mariadb --no-defaults -S ../run/mariadb.sock slurm_acct_db -e "UPDATE lab_job_table SET admin_comment = '${8#*=}' WHERE id_job = $raw"
"#;

#[test]
fn summaries_are_written_where_they_are_true_and_nothing_is_overwritten() {
    let python =
        need!(std::env::var("GPUACCT_PYTHON").map_err(|_| "it needs scripts/test".to_owned()));
    let cluster = cluster!["--dbd"];
    let write = || cluster.run("root", "gpuacct reconcile --write-jobstats", &[]);
    if slurm_release().as_str() < "23.02" {
        write().fails(1, "needs Slurm 23.02 or later");
        cluster.wrap_program("sacctmgr", NEWER_SACCTMGR);
    }
    cluster.fault("n2", "0 absurd");
    let work =
        "gpusim load 6 --on $(echo $SLURM_JOB_GPUS | cut -d, -f1) --busy 80 --memory-mib 40000";
    let half_used = cluster.sbatch("alice", "-w n1 --gres=gpu:2", work);
    let unmeasured = cluster.sbatch("alice", "-w n2 --gres=gpu:4", "sleep 3");
    let taken = cluster.sbatch("alice", "-w n1 --gres=gpu:1 -H", work);
    cluster.sh(
        "root",
        &format!("scontrol update job={taken} admincomment=theirs; scontrol release {taken}"),
    );
    // The last task has the array's own id, which to sacctmgr would mean both tasks.
    let array = cluster.sbatch(
        "bob",
        "-w n1 --gres=gpu:1 --array=1-2",
        "gpusim load 4 --busy ${SLURM_ARRAY_TASK_ID}0",
    );
    let [first, last] = [1, 2].map(|task| format!("{array}_{task}"));
    let runs = [&half_used, &unmeasured, &taken, &first, &last].map(|job| cluster.ended(job));
    wait_until("sacct to have their ends", || {
        cluster.sh("root", "sacct -aXnP -o State").lines().eq(["COMPLETED"; 5])
    });

    let comment = |job: &str| {
        cluster.sh("root", &format!("sacct -XnP -j {job} -o AdminComment")).trim().to_owned()
    };
    let dry_run = cluster.run("root", "gpuacct reconcile --write-jobstats --dry-run", &[]);
    dry_run.succeeds_saying("3 jobs would get a jobstats summary, and 1 cannot");
    assert_eq!(comment(&half_used), "");
    write().succeeds_saying("3 jobs got a jobstats summary");
    write().succeeds_saying("0 jobs got a jobstats summary");
    assert_eq!([&unmeasured, &taken].map(|job| comment(job)), ["", "theirs"]);

    // reportseff runs outside, since the cluster may have another root.
    let enter = format!("{:?} exec {:?}", repository().join("scripts/cluster"), cluster.path(""));
    for name in ["sacct", "scontrol"] {
        cluster.write(&format!("work/{name}"), &format!("#!/bin/sh\nexec {enter} {name} \"$@\"\n"));
    }
    cluster.sh("root", "chmod +x sacct scontrol");
    let path = format!("{}:{}", cluster.path("work").display(), std::env::var("PATH").unwrap());
    for (job, run) in [(&half_used, &runs[0]), (&first, &runs[3]), (&last, &runs[4])] {
        let mut reportseff = Command::new(Path::new(&python).with_file_name("reportseff"));
        reportseff.env("PATH", &path).args(["--parsable", "--format", "JobID,GPUEff,GPUMem", job]);
        let table = Ran::of(&mut reportseff).ok();
        let row = Vec::from_iter(table.lines().nth(1).unwrap().split('|'));
        let percent: f64 = row[1].trim_end_matches('%').parse().unwrap();
        assert_near(&run["gpu_util_percent"], percent, 0.15);
        assert_eq!(cluster.ended(job)["gpu_util_percent"], run["gpu_util_percent"]);
    }
    let read = Ran::of(Command::new(&python).args(["-c", SHIELD, &comment(&half_used)])).ok();
    let (percent, unused_and_errors) = read.trim().split_once(' ').unwrap();
    assert_near(&runs[0]["gpu_util_percent"], percent.parse().unwrap(), 0.15);
    assert_eq!(unused_and_errors, "0 1 0 0");
}
