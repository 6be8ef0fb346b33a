//! The line under a job's heading. Each name in it leads to the other jobs that have that name.

use gpuacct_analysis::run::RunSummary;
use gpuacct_record::JobFacts;
use gpuacct_slurm::hostlist;
use gpuacct_view::job::wording;

use super::anchors::Link;
use crate::links::{Key, Links};

/// More nodes than this are given as Slurm's list. Their GPUs lead to each.
const MAX_NAMED_NODES: usize = 8;

/// A word or two, and what follows them.
pub struct Phrase {
    pub lead: &'static str,
    pub names: Vec<Link>,
}

impl Phrase {
    pub fn plain(text: &str) -> Self {
        Self { lead: "", names: vec![Link::new(text, None)] }
    }

    fn of(lead: &'static str, key: Key, name: Option<&str>, links: &Links) -> Option<Self> {
        Some(Self { lead, names: vec![Link::new(name?, links.jobs_with(key, name))] })
    }
}

/// Whose job it is, and where it was sent.
pub fn owner(job: &JobFacts, links: &Links) -> Vec<Phrase> {
    let phrases = [
        Phrase::of("", Key::User, job.user.as_deref(), links),
        Phrase::of("account ", Key::Account, job.account.as_deref(), links),
        Phrase::of("cluster ", Key::Cluster, Some(&job.cluster), links),
        Phrase::of("partition ", Key::Partition, job.partition.as_deref(), links),
    ];
    phrases.into_iter().flatten().collect()
}

/// The same for one run, with its state, its nodes, its program and its array.
pub fn run(run: &RunSummary, links: &Links) -> Vec<Phrase> {
    let job = &run.job;
    let array = job.array.map(|task| Phrase {
        lead: "array ",
        names: vec![Link::new(&task.leader_id.to_string(), links.array(task.leader_id))],
    });
    let more = [
        job.node_list.as_deref().map(|list| nodes(list, links)),
        Phrase::of("program ", Key::Program, run.program.as_deref(), links),
        array,
    ];
    let status = Phrase::plain(&wording::status(run));
    [status].into_iter().chain(owner(job, links)).chain(more.into_iter().flatten()).collect()
}

fn nodes(list: &str, links: &Links) -> Phrase {
    let each = hostlist::expand(list).ok();
    let names = match each.filter(|it| links.is_served() && it.len() <= MAX_NAMED_NODES) {
        Some(each) => {
            each.iter().map(|it| Link::new(it, links.jobs_with(Key::Node, &**it))).collect()
        }
        None => vec![Link::new(list, None)],
    };
    Phrase { lead: "on ", names }
}
