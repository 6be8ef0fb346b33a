//! `gpuacct run`: measures one command. The sampler program does the measuring, and its records go
//! through a database in memory, so that the figures are those that a job would get.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use gpuacct_analysis::run::RunDetail;
use gpuacct_protocol::query::{JobLookup, Viewer};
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
/// The longest wait for the sampler, before the command and after it. The sampler itself gives a
/// cold driver a minute.
const SAMPLER_TIMEOUT: Duration = Duration::from_secs(90);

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

pub fn run(options: &Options, config_path: Option<&Path>) -> Result<ExitCode> {
    // The figures stay on this host, and the command never waits for a collector.
    let app = &App::local(wrapped::config(config_path), None);
    options.show.check(app)?;
    let mut measure = Command::new(sampler_program());
    measure.arg("measure").args(config_path.iter().flat_map(|path| [Path::new("--config"), path]));
    let sampler = SamplerProcess::start(measure, SAMPLER_TIMEOUT)
        .inspect_err(|error| note(format_args!("the command runs unmeasured: {error:#}")));
    let mut command = Command::new(&options.command[0]);
    command.args(&options.command[1..]);
    let status = match Wrapped::start(command) {
        Ok(mut wrapped) => wrapped.wait()?,
        Err(status) => return Ok(status),
    };

    if let Ok(sampler) = sampler {
        let show = || {
            let run = summarise(&sampler.finish()?, &options.command, status, app.backend.site())?;
            options.show.show(vec![Named::one(run)], app, &mut anstream::stderr())
        };
        // The command's status matters more than ours, even after a panic.
        let shown = panic::catch_unwind(AssertUnwindSafe(show))
            .unwrap_or_else(|_| Err(anyhow!("internal error")));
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
    /// Its first line, and then the rest of its output. A thread reads them, so a wait can end.
    output: Receiver<Vec<u8>>,
    timeout: Duration,
}

impl SamplerProcess {
    /// Starts the sampler, and returns once it has taken its first reading.
    fn start(mut command: Command, timeout: Duration) -> Result<Self> {
        // Out of reach of Ctrl-C, which is meant for the command.
        command
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut process = command.spawn().with_context(|| {
            format!("cannot run {SAMPLER}; install it beside gpuacct or on the PATH")
        })?;
        let output = read_in_two_parts(process.stdout.take().context("it has no output")?)?;
        let errors = read_in_two_parts(process.stderr.take().context("it has no stderr")?)?;
        let mut sampler = Self { process, output, timeout };
        if sampler.next_part()?.is_empty() {
            let parts = [(); 2].map(|()| errors.recv_timeout(timeout).unwrap_or_default());
            match String::from_utf8_lossy(&parts.concat()).trim() {
                "" => bail!("{SAMPLER} ended without saying why"),
                why => bail!("{why}"),
            }
        }
        Ok(sampler)
    }

    /// Stops the sampler, and returns its records.
    fn finish(mut self) -> Result<Vec<Record>> {
        drop(self.process.stdin.take());
        Ok(Record::decode_all(&self.next_part()?).into_iter().collect::<Result<_, _>>()?)
    }

    /// It kills a sampler that hangs.
    fn next_part(&mut self) -> Result<Vec<u8>> {
        self.output.recv_timeout(self.timeout).map_err(|_| {
            let _ = self.process.kill();
            anyhow!("{SAMPLER} gave no answer in {} s", self.timeout.as_secs())
        })
    }
}

/// Sends the first line of `pipe`, and at its end all the rest.
fn read_in_two_parts(pipe: impl Read + Send + 'static) -> io::Result<Receiver<Vec<u8>>> {
    let (sender, parts) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        let mut pipe = BufReader::new(pipe);
        let mut line = Vec::new();
        let _ = pipe.read_until(b'\n', &mut line);
        let _ = sender.send(line);
        let mut rest = Vec::new();
        let _ = pipe.read_to_end(&mut rest);
        let _ = sender.send(rest);
    })?;
    Ok(parts)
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
    let question = JobLookup { ids: vec![JobId::Plain(0)], clusters: vec![], after: None };
    let found = store.ask(site, &Viewer::Everything, question)?;
    let mut run = found
        .into_iter()
        .flat_map(|found| found.page.runs)
        .next()
        .context("the sampler ended early")?;

    let job = &mut run.summary.job;
    job.name = Some(command.join(" ".as_ref()).to_string_lossy().into_owned());
    job.user = filters::caller().name;
    job.node_list = run.nodes.first().map(|node| node.node.clone());
    job.state = Some(if status.success() { "COMPLETED" } else { "FAILED" }.into());
    job.exit_code = Some(record::ExitCode::from_wait_status(status.into_raw().cast_unsigned()));
    Ok(run)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn start(script: &str, timeout: Duration) -> Result<SamplerProcess> {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        SamplerProcess::start(command, timeout)
    }

    #[test]
    fn a_sampler_that_hangs_or_crashes_is_given_up() {
        let short = Duration::from_millis(20);
        let why = |script, timeout| start(script, timeout).err().unwrap().to_string();
        assert!(why("exec sleep 600", short).contains("gave no answer"));
        assert!(why("kill -KILL $$", SAMPLER_TIMEOUT).contains("without saying why"));

        let started = start("echo ready; exec sleep 600", SAMPLER_TIMEOUT).unwrap();
        let error = SamplerProcess { timeout: short, ..started }.finish().unwrap_err();
        assert!(error.to_string().contains("gave no answer"));
    }
}
