//! The reasons for which a job is left alone.

/// Why a job is left alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spared {
    Working,
    /// It would have been warned, had only its utilisation counted.
    OnlyByPower,
    /// It is idle, but not yet for long enough.
    NotYet,
    Exempt,
    NotRunning,
    OtherRun,
    Heterogeneous,
    Scrontab,
    Unmeasured,
    Stale,
    HardwareFault,
    /// The pass has cancelled as many jobs as it may.
    PassIsFull,
    /// The job may be one that a wrong exemption was meant for.
    WrongExemption,
    /// `notify` has nothing to add to a warning.
    Told,
    HasChanged,
    ActionFailed,
}

impl Spared {
    pub fn why(self) -> &'static str {
        match self {
            Self::Working => "a GPU has work, or draws more than idle power",
            Self::OnlyByPower => {
                "it reads 0% busy, but a card's power or other activity may be work"
            }
            Self::NotYet => "it has not been idle for long",
            Self::Exempt => "it is exempt",
            Self::NotRunning => "Slurm does not have it as running",
            Self::OtherRun => "Slurm has another run under its id",
            Self::Heterogeneous => "it is part of a heterogeneous job",
            Self::Scrontab => "cancelling it would disable its scrontab entry",
            Self::Unmeasured => "the utilisation or power of a GPU is unknown",
            Self::Stale => "a node's data is not fresh",
            Self::HardwareFault => "a GPU has a hardware fault",
            Self::PassIsFull => "this pass has reached `max_cancels`",
            Self::WrongExemption => "an exemption names something that Slurm does not know",
            Self::Told => "its owner has been told",
            Self::HasChanged => "it changed during the pass",
            Self::ActionFailed => "the action failed",
        }
    }
}
