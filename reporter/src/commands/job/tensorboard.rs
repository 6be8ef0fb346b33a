//! The flags that ask for a run's throughput from TensorBoard, and the notes about it.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use gpuacct_tensorboard::{Board, Counter, MAX_MESSAGES};
use gpuacct_view::throughput::Lookup;

use crate::messages::note;

#[derive(clap::Args)]
pub struct BoardArgs {
    /// Show steps per second, from the TensorBoard event files in this directory or below it; %j, %A and %a are as in sbatch
    #[arg(long, value_name = "DIR")]
    tensorboard: Option<PathBuf>,
    /// Count this scalar instead of steps; it must be a total so far, such as all tokens seen
    #[arg(long, requires = "tensorboard")]
    tag: Option<String>,
    /// Count the steps of this scalar [default: the one that is logged most often]
    #[arg(long, value_name = "TAG", requires = "tensorboard", conflicts_with = "tag")]
    steps_of: Option<String>,
}

impl BoardArgs {
    /// None without `--tensorboard`.
    pub fn board(&self) -> Option<Arc<Board>> {
        let steps = Counter::Steps(self.steps_of.clone());
        let counter = self.tag.clone().map_or(steps, Counter::Values);
        Some(Arc::new(Board::new(self.tensorboard.as_ref()?, counter)))
    }
}

pub fn lookup(board: Arc<Board>) -> Lookup {
    Arc::new(move |run| board.outcome(run))
}

pub fn check_path(board: &Board) -> Result<()> {
    let path = board.path().display();
    board.check_path().with_context(|| {
        format!("--tensorboard needs the program's log directory; cannot read {path}")
    })
}

/// Prints the warnings and problems.
pub fn note_messages(board: &Board) {
    let messages = board.messages();
    messages.iter().take(MAX_MESSAGES).for_each(note);
    if messages.len() > MAX_MESSAGES {
        note("there are more messages about the event files; --json has them all");
    }
}
