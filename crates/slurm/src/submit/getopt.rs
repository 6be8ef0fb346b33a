//! Reads words as sbatch's options, as its `getopt_long` does.

use gpuacct_units::text;

use super::Options;

/// The options that need a value, in any supported release, and gpuacct's own.
const WITH_VALUE: &str = "account acctg-freq array batch bb bbf begin chdir cluster \
    cluster-constraint clusters comment constraint container container-id container-type context \
    core-spec cores-per-socket cpu-freq cpus-per-gpu cpus-per-task deadline delay-boot dependency \
    distribution error exclude export export-file extra extra-node-info gid gpu-bind gpu-freq \
    gpu-power gpuacct gpus gpus-per-node gpus-per-socket gpus-per-task gres gres-flags hint input \
    job-name kill-on-invalid-dep licenses mail-type mail-user mcs-label mem mem-bind mem-per-cpu \
    mem-per-gpu mem-update mincpus network nodefile nodelist nodes ntasks ntasks-per-core \
    ntasks-per-gpu ntasks-per-node ntasks-per-socket ntasks-per-tres open-mode output partition power \
    prefer priority profile qos reservation resources segment signal sockets-per-node switches \
    tasks-per-node thread-spec threads-per-core time time-min tmp tres-bind tres-per-task uid \
    wait-all-nodes wckey wrap";
/// The others. Some take a value, but only after `=`.
const WITHOUT_VALUE: &str = "consolidate-segments contiguous exclusive external get-user-env hold \
    ignore-pbs nice no-kill no-requeue oom-kill-step overcommit oversubscribe parsable propagate quiet \
    reboot requeue resv-ports spread-job spread-segments stepmgr test-only use-min-nodes verbose wait";
const SHORT: &str = "A=account a=array B=extra-node-info b=begin C=constraint c=cpus-per-task D=chdir \
    d=dependency e=error F=nodefile G=gpus H=hold i=input J=job-name k=no-kill L=licenses M=clusters \
    m=distribution N=nodes n=ntasks O=overcommit o=output p=partition Q=quiet q=qos S=core-spec \
    s=oversubscribe t=time v=verbose W=wait w=nodelist x=exclude";

/// What is wrong with a list of options.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("`{}` is no option of sbatch", text::fit(.0, 60))]
    Stray(String),
    #[error("gpuacct does not know the option `{}`", text::fit(.0, 60))]
    Unknown(String),
    #[error("--{0} needs a value")]
    NoValue(&'static str),
}

/// The option that has this name, or else the only one that begins with it.
fn long(typed: &str) -> Option<&'static str> {
    let all = || WITH_VALUE.split(' ').chain(WITHOUT_VALUE.split(' '));
    let begun = Vec::from_iter(all().filter(|name| name.starts_with(typed)));
    all().find(|name| *name == typed).or(begun.first().copied().filter(|_| begun.len() == 1))
}

fn short(letter: char) -> Option<&'static str> {
    SHORT.split(' ').find_map(|pair| pair.strip_prefix(letter)?.strip_prefix('='))
}

fn needs_value(name: &str) -> bool {
    WITH_VALUE.split(' ').any(|it| it == name)
}

/// The options in `words`. Of one that is repeated, the last counts.
pub fn read(words: &[String]) -> Result<Options, Error> {
    let mut options = Options::new();
    let mut words = words.iter();
    while let Some(word) = words.next() {
        let unknown = || Error::Unknown(word.clone());
        let mut set = |name: &'static str, attached: Option<&str>| {
            let value = match attached {
                Some(value) => value,
                None if needs_value(name) => words.next().ok_or(Error::NoValue(name))?,
                None => "set",
            };
            let name = if name == "cluster" { "clusters" } else { name };
            options.insert(name.into(), value.into());
            Ok(())
        };
        if let Some(rest) = word.strip_prefix("--") {
            let (typed, value) = rest.split_once('=').map_or((rest, None), |(k, v)| (k, Some(v)));
            set(long(typed).ok_or_else(unknown)?, value)?;
        } else if let Some(letters) = word.strip_prefix('-').filter(|rest| !rest.is_empty()) {
            for (at, letter) in letters.char_indices() {
                let name = short(letter).ok_or_else(unknown)?;
                if needs_value(name) || name == "no-kill" {
                    set(name, Some(&letters[at + 1..]).filter(|rest| !rest.is_empty()))?;
                    break;
                }
                set(name, None)?;
            }
        } else {
            return Err(Error::Stray(word.clone()));
        }
    }
    Ok(options)
}
