//! One line of the ledger.

use gpuacct_units::period::Window;
use gpuacct_units::usage::Usage;
use serde::{Deserialize, Serialize};

/// The use of some GPUs on one node, over one span.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub span: Window,
    pub node: Option<String>,
    /// None for GPUs that no node reported.
    pub gpu_number: Option<u32>,
    pub gpu_type: Option<String>,
    pub is_mig: bool,
    pub usage: Usage,
}
