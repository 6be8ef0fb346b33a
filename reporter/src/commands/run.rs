//! `gpuacct run`: measures one command. The sampler program does the measuring, and its records go
//! through a database in memory, so that the figures are those that a job would get.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, ExitCode, ExitStatus, Stdio};

use anyhow::{Context, Result, bail};
use gpuacct_analysis::run::RunDetail;
use gpuacct_protocol::query::{JobDetails, Question, Viewer};
use gpuacct_record::{self as record, Record};
use gpuacct_slurm::job_id::JobId;
use gpuacct_store::{Site, Store};
use signal_hook::consts::SIGINT;

use super::job::show::ShowArgs;
use super::wrapped::{self, Wrapped};
use crate::app::App;
use crate::args::filters;
use crate::commands::job::named::Named;
use crate::messages::note;

const SAMPLER: &str = "gpuacct-sampler";

#[derive(clap::Args)]
#[command(
    after_help = "The summary goes to stderr. JSON and CSV go to stdout, after the command's own output."
)]
pub struct Options {
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    #[command(flatten)]
    show: ShowArgs,
}

pub fn run(options: &Options, config_path: Option<&Path>, app: &App) -> Result<ExitCode> {
    options.show.check(app)?;
    let sampler = SamplerProcess::start(config_path)
        .inspect_err(|error| note(format_args!("the command runs unmeasured: {error:#}")));
    let mut command = Command::new(&options.command[0]);
    command.args(&options.command[1..]);
    let status = match Wrapped::start(command) {
        Ok(mut wrapped) => wrapped.wait()?,
        Err(status) => return Ok(status),
    };

    if let Ok(sampler) = sampler {
        let shown = sampler.finish().and_then(|records| {
            let run = summarise(&records, &options.command, status, app.backend.site())?;
            options.show.show(vec![Named::one(run)], app, &mut anstream::stderr())
        });
        // The command's status matters more than ours.
        shown.unwrap_or_else(|error| note(format_args!("there is no summary: {error:#}")));
    }
    // A shell stops its loop only for a child that died of the interrupt.
    let is_interrupted = status.signal() == Some(SIGINT);
    Ok(if is_interrupted { wrapped::end_like(status) } else { wrapped::exit_code(status) })
}

/// The sampler program: the one beside this program, or else the one on the `PATH`.
pub fn sampler_program() -> PathBuf {
    let beside = std::env::current_exe().ok().map(|path| path.with_file_name(SAMPLER));
    beside.filter(|path| path.exists()).unwrap_or(SAMPLER.into())
}

/// A running `gpuacct-sampler measure`. It measures until its standard input is closed.
struct SamplerProcess {
    process: Child,
    output: BufReader<ChildStdout>,
}

impl SamplerProcess {
    /// Starts the sampler, and returns once it has taken its first reading.
    fn start(config_path: Option<&Path>) -> Result<Self> {
        let mut process = Command::new(sampler_program())
            .arg("measure")
            .args(config_path.into_iter().flat_map(|path| [Path::new("--config"), path]))
            // Out of reach of Ctrl-C, which is meant for the command.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .with_context(|| {
                format!("cannot run {SAMPLER}; install it beside gpuacct or on the PATH")
            })?;
        let mut output = BufReader::new(process.stdout.take().context("it has no output")?);
        if output.read_line(&mut String::new())? == 0 {
            bail!("{}", String::from_utf8_lossy(&process.wait_with_output()?.stderr).trim());
        }
        Ok(Self { process, output })
    }

    /// Stops the sampler, and returns its records.
    fn finish(mut self) -> Result<Vec<Record>> {
        drop(self.process.stdin.take());
        let mut bytes = Vec::new();
        self.output.read_to_end(&mut bytes)?;
        Ok(Record::decode_all(&bytes).into_iter().collect::<Result<_, _>>()?)
    }
}

/// Turns the sampler's records into a run that is named after the command.
fn summarise(
    records: &[Record],
    command: &[OsString],
    status: ExitStatus,
    site: &Site,
) -> Result<RunDetail> {
    let mut store = Store::in_memory()?;
    store.ingest(records)?;
    let question = JobDetails { ids: vec![JobId::Plain(0)], clusters: vec![] };
    let reply = store.answer(site, &Viewer::Everything, &question.into_request())?;
    let runs = JobDetails::answer_in(reply).unwrap_or_default();
    let mut run = runs.into_iter().flatten().next().context("the sampler ended early")?;

    let job = &mut run.summary.job;
    job.name = Some(command.join(" ".as_ref()).to_string_lossy().into_owned());
    job.user = filters::caller().name;
    job.node_list = run.nodes.first().map(|node| node.node.clone());
    job.state = Some(if status.success() { "COMPLETED" } else { "FAILED" }.into());
    job.exit_code = Some(record::ExitCode::from_wait_status(status.into_raw().cast_unsigned()));
    Ok(run)
}
