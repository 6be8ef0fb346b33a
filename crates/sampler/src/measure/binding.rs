//! Which device, and how much of it, a job holds.

use gpuacct_record::{Device, Fraction};
use serde::{Deserialize, Serialize};

/// A whole card, in millionths.
pub const WHOLE_PPM: u64 = 1_000_000;

/// What one of Slurm's GPU numbers stands for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Binding {
    pub number: u32,
    pub gpu_type: Option<String>,
    pub share: Fraction,
    /// None if it could not be resolved, and is then never guessed.
    pub device: Option<Device>,
    pub gpu_instance_id: Option<u32>,
}

impl Binding {
    pub fn card_uuid(&self) -> Option<&str> {
        self.device.as_ref().map(|device| device.card_uuid.as_deref().unwrap_or(&device.uuid))
    }

    /// How much of the card the device is.
    pub fn device_fraction(&self) -> Fraction {
        self.device.as_ref().and_then(|device| device.card_fraction).unwrap_or(Fraction::ONE)
    }

    /// How much of the card the job holds, in millionths.
    pub(super) fn card_ppm(&self) -> u64 {
        self.share.scale(self.device_fraction().scale(WHOLE_PPM))
    }

    pub fn is_whole_card(&self) -> bool {
        self.share == Fraction::ONE && self.gpu_instance_id.is_none()
    }
}
