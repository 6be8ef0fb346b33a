use super::ceiling::{self, Ceiling, Job};
use super::cluster::{Cluster, UserDefaults};
use super::request::{Request, TimeLimit};
use super::trial::Trial;
use super::{Options, script, weights};

const CONFIG: &str = "ClusterName = lab\nDefMemPerCPU = 1024\nOverTimeLimit = 0 min\n\
    SelectTypeParameters = CR_CORE_MEMORY\nAccountingStorageEnforce = associations,limits";
const PARTITIONS: &str = "\
    PartitionName=main Default=YES QoS=N/A DefaultTime=NONE MaxTime=UNLIMITED MinNodes=0 OverTimeLimit=NONE\n\
    PartitionName=short Default=NO DefaultTime=00:30:00 MaxTime=02:00:00 OverTimeLimit=5 \
    JobDefaults=DefCpuPerGPU=4,DefMemPerGPU=8192 TRESBillingWeights=CPU=1,Mem=0.25G,GRES/gpu=10\n\
    PartitionName=whole Default=NO MaxTime=1-00:00:00 OverSubscribe=EXCLUSIVE";
const NODES: &str = "\
    a1|main|32|65536|2|gpu:a100:4(S:0,1),shard:32|ib\n\
    a2|main|32|65536|2|gpu:a100:4(S:0,1),shard:32|ib\n\
    h1|main|64|131072|1|gpu:h100:8|ib,new\n\
    c1|main|8|1000|1|(null)|(null)\n\
    a1|short|32|65536|2|gpu:a100:4(S:0,1),shard:32|ib\n\
    a1|whole|32|65536|2|gpu:a100:4(S:0,1),shard:32|ib\n\
    a2|whole|32|65536|2|gpu:a100:4(S:0,1),shard:32|ib";

fn words(line: &str) -> Vec<String> {
    line.split_whitespace().map(Into::into).collect()
}

fn read(lines: &str, command_line: &str) -> Result<Vec<Options>, String> {
    let variable = |name: &str| (name == "SBATCH_QOS").then(|| "of-variable".into());
    script::read(format!("#!/bin/sh\n{lines}").as_bytes(), variable, &words(command_line))
}

fn request(command_line: &str) -> Result<Request, String> {
    Request::of(&script::read(b"#!/bin/sh", |_| None, &words(command_line))?[0])
}

fn ceilings(command_line: &str) -> Result<Vec<Ceiling>, String> {
    let mut cluster = Cluster::parse(CONFIG, PARTITIONS, NODES);
    let associations = "physics||high,normal||3-00:00:00\nphysics|short|debug||";
    cluster.user = Some(UserDefaults::parse("physics|", associations, "high|12:00:00\nnormal|"));
    let request = &request(command_line)?;
    let job = Job { request, account: Some("physics"), tried_partition: None, tried_cpus: None };
    ceiling::in_cluster(&job, &cluster)
}

/// The GPUs of each ceiling.
fn gpus(command_line: &str) -> String {
    let all = ceilings(command_line).unwrap().into_iter().flat_map(|it| it.gpus);
    Vec::from_iter(all.map(|it| format!("{} {}", it.amount.as_f64(), it.gpu_type.unwrap())))
        .join(", ")
}

#[test]
fn the_command_line_overrides_variables_and_they_the_script() {
    let lines = "# note\n\n#SBATCH -J \"a #b\" --part gpu -t5 # -G 9\n#SBATCH -q own -HOc4\n\
        #SBATCH --comment=it\\'s\n #SBATCH -G 1\necho\n#SBATCH -G 2";
    let [options] = &read(lines, "--time=7").unwrap()[..] else { panic!("not one component") };
    let found = Vec::from_iter(options.iter().map(|(name, value)| format!("{name}={value}")));
    assert_eq!(
        found.join(";"),
        "comment=it's;cpus-per-task=4;hold=set;job-name=a #b;overcommit=set;partition=gpu;qos=of-variable;time=7"
    );
    assert_eq!(read("", "-q typed").unwrap()[0]["qos"], "typed");
    assert_eq!(script::ignored_lines(format!("#!/bin/sh\n{lines}").as_bytes()), [7, 9]);
}

#[test]
fn a_component_inherits_the_time_but_not_the_resources() {
    let parts = read("#SBATCH -t 5 -G 2 -p a\n#SBATCH hetjob\n#SBATCH -n 2", "").unwrap();
    assert_eq!(Vec::from_iter(parts[1].keys().map(String::as_str)), ["ntasks", "qos", "time"]);
    assert_eq!(read("", "-G 1 : -G 3").unwrap()[1]["gpus"], "3");
}

#[test]
fn what_is_not_understood_is_named() {
    for (lines, named) in [
        ("#SBATCH --gpsu=2", "--gpsu=2"),
        ("#SBATCH --gpus-per=2", "--gpus-per=2"),
        ("#SBATCH --time = 5", "`5` is no option"),
        ("#SBATCH -J 'open", "line 2 has an unmatched quote"),
        ("#SBATCH --time", "--time needs a value"),
        ("#SBATCH --mem=1 --mem-per-cpu=1", "only one of"),
        ("#PBS -l ngpus=2", "another scheduler"),
        ("#SBATCH -G 1\r\n", "line breaks"),
    ] {
        assert!(read(lines, "").unwrap_err().contains(named), "{lines}");
    }
    for option in [
        "--gpus=$N",
        "--gpus=two",
        "--gres=gpu:$N",
        "--time=2h",
        "--array=5-1",
        "--mem=1.5G",
        "--clusters=a,b",
    ] {
        assert_eq!(request(option).unwrap_err(), format!("{option} is not understood"));
    }
    assert!(ceilings("--gres=gpu:t4:1").unwrap_err().contains("no node"));
    assert_eq!(script::stray_word(&words("-t 5 data.txt")), Some("data.txt".into()));
}

#[test]
fn times_and_arrays_are_counted_as_slurm_counts_them() {
    for (text, minutes) in
        [("90", 90), ("1:01", 2), ("2:00:00", 120), ("1-2", 1560), ("1-0:30", 1470), ("0-0:0:1", 1)]
    {
        assert_eq!(TimeLimit::parse(text), Some(TimeLimit::Seconds(60 * minutes)), "{text}");
    }
    assert_eq!(TimeLimit::parse("0"), Some(TimeLimit::Unlimited));
    for (array, tasks) in [("0-99%5", 100), ("1,3,3", 2), ("1-9:2,5", 5), ("7", 1)] {
        assert_eq!(request(&format!("-a {array}")).unwrap().array_tasks, tasks, "{array}");
    }
}

#[test]
fn every_way_to_ask_for_gpus_is_counted() {
    for (command_line, expected) in [
        ("--gres=gpu", "1 a100, 1 h100"),
        ("--gres=gpu:6", "6 h100"),
        ("--gres=gpu:2 -C new", "2 h100"),
        ("--gres=gpu:2 -x h1", "2 a100"),
        ("--gres=gpu:2 -w a2", "2 a100"),
        ("--gres=gpu:a100:2 -N 1-2", "4 a100"),
        ("--gres=gpu:a100:1 -n 8", "2 a100"),
        ("--gres=gpu:a100:1 -n 8 --ntasks-per-node=8", "1 a100"),
        ("-G a100:6", "6 a100"),
        ("-G a100:4 --gpus-per-node=a100:2", "4 a100"),
        ("--gpus-per-task=h100:2 -n 3", "6 h100"),
        ("--gpus-per-task=a100:1 -N 2 --ntasks-per-node=3", "6 a100"),
        ("--tres-per-task=cpu=2,gres/gpu:h100=2 -n 2", "4 h100"),
        ("--gpus-per-socket=h100:2 --sockets-per-node=2", "4 h100"),
        ("--ntasks-per-gpu=2 -n 6 -p short", "3 a100"),
        ("--gres=shard:2", "0.25 a100"),
        ("--gres=gpu:h100:1 --exclusive", "8 h100"),
        ("--gres=gpu:h100:1 --exclusive=user", "1 h100"),
        ("-p whole", "4 a100"),
        ("-p whole -G 2", "4 a100"),
        ("-p whole -G 5", "8 a100"),
        ("-p whole --gres=gpu:1 -n 2 --spread-job", "8 a100"),
        ("-p whole -n 8", "4 a100"),
        ("-n 4", ""),
    ] {
        assert_eq!(gpus(command_line), expected, "{command_line}");
    }
}

#[test]
fn defaults_come_from_the_partition_and_the_association() {
    let first = |command_line| ceilings(command_line).unwrap().remove(0);
    let short = first("-p short --gres=gpu:2");
    assert_eq!((short.time_limit_s, short.longest_run_s), (Some(1800), Some(2100)));
    assert_eq!((short.tres.cpus, short.tres.host_memory_bytes), (Some(8), Some(16 << 30)));
    assert_eq!((short.qos.as_deref(), short.billing), (Some("debug"), Some(8 + 4 + 20)));
    let main = first("--gres=gpu:a100:1 -c 3");
    assert_eq!((main.qos.as_deref(), main.time_limit_s), (Some("normal"), Some(3 * 86_400)));
    assert_eq!((main.tres.cpus, main.tres.host_memory_bytes), (Some(4), Some(4 << 30)));
    assert_eq!(first("-G 1 -q high").time_limit_s, Some(12 * 3600));
    assert_eq!(first("-G 1 --mem=0?").tres.host_memory_bytes, Some(64 << 30));
    assert_eq!(first("-G 1 -t 0").time_limit_s, None);

    let held = [("cpu".into(), 8), ("gres/gpu".into(), 2), ("license/x".into(), 1)];
    assert_eq!(weights::billing(Some("CPU=1,GRES/gpu=10,license/x=3"), &held, true), Some(23));
}

#[test]
fn a_trial_has_each_components_options_and_slurms_verdict() {
    let listed = "sbatch: defined options\nsbatch: ---- ----\nsbatch: gres      : gres:gpu:2\n\
        sbatch: job-name  : a: b\nsbatch: end of defined options\nsbatch: select/linear: loaded\n";
    let verdict = "sbatch: Job 1 to start at 9 using 16 processors on nodes n2 in partition short";
    let trial = Trial::parse(&format!("{listed}{verdict}"), true);
    assert_eq!(trial.components[0]["job-name"], "a: b");
    assert_eq!(
        (trial.partition.as_deref(), trial.cpus, trial.refusal),
        (Some("short"), Some(16), None)
    );
    let refused = Trial::parse(&format!("{listed}{listed}allocation failure: Invalid qos"), false);
    assert_eq!((refused.components.len(), refused.refusal.as_deref()), (2, Some("Invalid qos")));
}

#[test]
fn no_bytes_make_a_reader_panic() {
    let pieces = Vec::from_iter(
        "#SBATCH |\n#SBATCH |\n| |hetjob|-N|-n|-G|-c|-t|-a|-L|-w|-k|--gres=gpu:|--gres=shard:|--gres=x:|--mem=|\
         --mem-per-cpu=|--gpus-per-task=|--ntasks-per-node=|--ntasks-per-gpu=|--exclusive|-p whole|-p short|\
         0|1|7|3999999|4294967295|16383P|-|:|,|%|=|'|\\|é|a100"
            .split('|'),
    );
    let cluster = Cluster::parse(CONFIG, PARTITIONS, NODES);
    let mut rng = fastrand::Rng::with_seed(1);
    let mut understood = 0;
    for _ in 0..20_000 {
        let mut bytes = b"#!/bin/sh\n#SBATCH ".to_vec();
        for _ in 0..rng.usize(..9) {
            match rng.u8(..12) {
                0 => bytes.push(rng.u8(..)),
                _ => bytes.extend(rng.choice(&pieces).unwrap().bytes()),
            }
        }
        let text = String::from_utf8_lossy(&bytes);
        script::ignored_lines(&bytes);
        Trial::parse(&format!("defined options\n{text}"), false);
        Cluster::parse(&text, &text, &format!("n|p|1|1|1|{text}|"));
        for options in script::read(&bytes, |_| None, &[]).unwrap_or_default() {
            let Ok(request) = &Request::of(&options) else { continue };
            let job = Job { request, account: None, tried_partition: None, tried_cpus: None };
            understood += usize::from(ceiling::in_cluster(&job, &cluster).is_ok());
            let _ = ceiling::as_written(request);
        }
    }
    assert!(understood > 1000, "{understood}");
}
