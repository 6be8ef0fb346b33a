//! The command line of `gpuacct-sampler`.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use gpuacct_sampler::{daemon, doctor, flush, hook, look_command, power, repairs, standalone};

/// Measures the GPUs of each Slurm job on this node. The SPANK plugin starts it as needed.
#[derive(Parser)]
#[command(version)]
struct Cli {
    /// The config file [default: $GPUACCT_CONFIG, else /etc/gpuacct/gpuacct.toml]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run this node's sampler until it gets SIGTERM
    Daemon(daemon::Options),
    /// Put back the power limit of every card that is capped, also under running jobs
    RestorePower(power::restore::Options),
    /// Pass an event from the plugin to the sampler
    #[command(hide = true)]
    Hook(hook::Options),
    /// Measure for `gpuacct run`, until standard input is closed
    #[command(hide = true)]
    Measure,
    /// Wait for an empty spool, for `gpuacct flush`
    #[command(hide = true)]
    Flush(flush::Options),
    /// Look at the cards once, for the daemon
    #[command(hide = true)]
    Look(look_command::Options),
    /// Clear a card's faults, for `gpuacct nodes --repaired`
    #[command(hide = true)]
    Repaired(repairs::Options),
    /// Check this node for `gpuacct doctor`
    #[command(hide = true, name = "checkup")]
    Doctor {
        #[arg(long)]
        node: Option<String>,
    },
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let config = gpuacct_node_config::file::locate(cli.config.as_deref());
    let result = match cli.command {
        Command::Daemon(options) => daemon::run(&options, config.as_deref()),
        Command::RestorePower(options) => power::restore::run(&options, config.as_deref()),
        Command::Hook(options) => hook::run(&options, config.as_deref()),
        Command::Doctor { node } => doctor::run(node, config.as_deref()),
        Command::Flush(options) => flush::run(&options, config.as_deref()),
        Command::Look(options) => look_command::run(&options),
        Command::Repaired(options) => repairs::run(&options, config.as_deref()),
        Command::Measure => standalone::run(config.as_deref()),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error:#}");
            ExitCode::FAILURE
        }
    }
}
