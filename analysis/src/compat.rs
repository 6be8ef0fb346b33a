//! Paths of earlier releases, for programs that were written against them. Nothing here uses them.

pub use gpuacct_billing::mapping;
pub use gpuacct_slurm::{hostlist, job_id, sacct, state, tres};
pub use gpuacct_units::{decode, period, text, usage};

/// Now [`gpuacct_billing::bill`] and [`gpuacct_billing::rounding`].
pub mod bill {
    pub use gpuacct_billing::bill::{LineKey as Heading, StatementLine as Line, *};
    pub use gpuacct_billing::rounding::RunningSum;
}

/// Now [`gpuacct_billing::price`] and [`gpuacct_billing::selectors`].
pub mod price {
    pub use gpuacct_billing::price::*;
    pub use gpuacct_billing::rate_on;
    pub use gpuacct_billing::selectors::Purchase;
}

/// Now [`gpuacct_record::doctor`].
pub mod checkup {
    pub use gpuacct_record::doctor::{Check, Diagnosis as Checkup, GpuMapping as Chain, Grade};
}

/// Now [`gpuacct_units::duration`].
pub mod length {
    pub use gpuacct_units::duration::HumanDuration as Length;
}
