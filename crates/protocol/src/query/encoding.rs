//! A reply on its way from a collector. It is JSON, unless it is of a kind that can have very many rows.
//!
//! Those are a zero byte and then postcard's encoding, which is five times as small and as quick. It
//! has no names, and so cannot have a type that leaves fields out, as records do.

use std::io::{Error, Result, Write};

use gpuacct_analysis::run::RunSummary;
use gpuacct_billing::price::Cost;
use gpuacct_record::{
    Allocation, ExitCode, FactsSource, GpuCount, JobFacts, Member, Provenance, Shares, Status,
    Summary, Tres,
};
use gpuacct_units::period::Window;
use gpuacct_units::usage::Usage;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Groups, ListedRun, Page, Ranking, Reply, Shortlist, Statement};

const PACKED: u8 = 0;

#[derive(Serialize, Deserialize)]
enum Long {
    JobList(Page<ListedRun>),
    TopRuns(Shortlist),
    Report(Groups),
    /// It lists no runs.
    Underused(Ranking),
    Chargeback(Statement),
}

impl Reply {
    pub fn encode(self, out: &mut impl Write) -> Result<()> {
        let long = match self {
            Self::JobList(page) => Long::JobList(page),
            Self::TopRuns(list) => Long::TopRuns(list),
            Self::Report(groups) => Long::Report(groups),
            Self::Underused(ranking) if ranking.worst.is_empty() => Long::Underused(ranking),
            Self::Chargeback(statement) => Long::Chargeback(statement),
            short => return Ok(serde_json::to_writer(out, &short)?),
        };
        out.write_all(&postcard::to_extend(&long, vec![PACKED]).map_err(Error::other)?)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let [PACKED, packed @ ..] = bytes else { return Ok(serde_json::from_slice(bytes)?) };
        Ok(match postcard::from_bytes(packed).map_err(Error::other)? {
            Long::JobList(page) => Self::JobList(page),
            Long::TopRuns(list) => Self::TopRuns(list),
            Long::Report(groups) => Self::Report(groups),
            Long::Underused(ranking) => Self::Underused(ranking),
            Long::Chargeback(statement) => Self::Chargeback(statement),
        })
    }
}

/// This and the next two are the same types, with no field ever left out.
#[derive(Serialize, Deserialize)]
#[serde(remote = "RunSummary")]
pub(super) struct WholeSummary {
    #[serde(with = "WholeFacts")]
    job: JobFacts,
    span: Window,
    status: Status,
    usage: Option<Usage>,
    cost: Option<Cost>,
    program: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "JobFacts")]
struct WholeFacts {
    cluster: String,
    job_id: u32,
    start_s: i64,
    source: FactsSource,
    observed_ms: i64,
    restart_count: Option<u32>,
    name: Option<String>,
    uid: Option<u32>,
    user: Option<String>,
    account: Option<String>,
    partition: Option<String>,
    qos: Option<String>,
    wckey: Option<String>,
    array: Option<Member>,
    het: Option<Member>,
    submit_s: Option<i64>,
    eligible_s: Option<i64>,
    end_s: Option<i64>,
    suspended_s: Option<u64>,
    time_limit_s: Option<u64>,
    state: Option<String>,
    exit_code: Option<ExitCode>,
    node_list: Option<String>,
    cpus: Option<u32>,
    host_memory_bytes: Option<u64>,
    gpus: Vec<GpuCount>,
    summary: Option<Summary>,
    #[serde(serialize_with = "write_allocations", deserialize_with = "read_allocations")]
    earlier: Vec<Allocation>,
    provenance: Provenance,
    billing: Option<u32>,
    other_tres: Option<String>,
    shares: Option<Shares>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Allocation")]
struct WholeAllocation {
    until_s: i64,
    gpus: Vec<GpuCount>,
    node_list: Option<String>,
    suspended_s: u64,
    billing: Option<u32>,
    tres: Option<Tres>,
}

#[derive(Serialize, Deserialize)]
struct InList(#[serde(with = "WholeAllocation")] Allocation);

fn write_allocations<S: Serializer>(
    all: &[Allocation],
    out: S,
) -> std::result::Result<S::Ok, S::Error> {
    out.collect_seq(all.iter().cloned().map(InList))
}

fn read_allocations<'de, D: Deserializer<'de>>(
    input: D,
) -> std::result::Result<Vec<Allocation>, D::Error> {
    Ok(Vec::<InList>::deserialize(input)?.into_iter().map(|it| it.0).collect())
}

#[cfg(test)]
mod tests {
    use gpuacct_analysis::fleet::{Demand, Fleet};

    use super::*;

    fn encoded_list() -> (Reply, Vec<u8>) {
        let listed = |earlier| {
            let run = RunSummary {
                job: JobFacts { earlier, name: Some("é".into()), ..JobFacts::default() },
                span: Window::ALL_TIME,
                status: Status::Ended,
                usage: Some(Usage { co2e_ug: 5, ..Usage::default() }),
                cost: Some(Cost::of_amount(3.into())),
                program: None,
            };
            ListedRun { run, findings: None, figures: Some(Box::default()) }
        };
        let runs = vec![listed(vec![]), listed(vec![Allocation::default()])];
        let (reply, mut bytes) = (Reply::JobList(Page { runs, next: None }), Vec::new());
        reply.clone().encode(&mut bytes).unwrap();
        (reply, bytes)
    }

    #[test]
    fn a_run_comes_back_whole_whichever_of_its_fields_are_empty() {
        let (reply, bytes) = encoded_list();
        assert_eq!((bytes[0], Reply::decode(&bytes).unwrap()), (PACKED, reply));
    }

    #[test]
    fn a_figure_comes_back_from_json_to_its_last_digit() {
        let mut rng = fastrand::Rng::with_seed(1);
        let demand = |_| Demand { wasted_percent: Some(rng.f64() * 100.0), ..Demand::default() };
        let fleet = Fleet { demand: (0..100).map(demand).collect(), ..Fleet::default() };
        let (reply, mut bytes) = (Reply::Cards(fleet), Vec::new());
        reply.clone().encode(&mut bytes).unwrap();
        assert_eq!(Reply::decode(&bytes).unwrap(), reply);
    }

    #[test]
    fn damaged_bytes_never_panic_and_a_reply_cut_short_is_refused() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (_, whole) = encoded_list();
        for _ in 0..5000 {
            assert!(Reply::decode(&whole[..rng.usize(..whole.len())]).is_err());
            let mut bytes = whole.clone();
            (0..rng.usize(1..20)).for_each(|_| bytes[rng.usize(..whole.len())] = rng.u8(..));
            drop(Reply::decode(&bytes));
        }
    }
}
