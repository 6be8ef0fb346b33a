//! The cards of a simulated machine, on profiles of real ones.

use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::script;

pub const MIB: u64 = 1 << 20;
const FILE: &str = "machine.json";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Model {
    T4,
    Rtx3090,
    A100,
    H100,
    H200,
    B200,
}

/// Figures that `nvidia-smi` has shown on such cards.
pub struct Profile {
    pub name: &'static str,
    pub memory_mib: u64,
    pub reserved_mib: u64,
    pub idle_watts: f64,
    /// What a CUDA context adds while it has no work. Only the H200's has been measured.
    pub context_watts: f64,
    pub limit_watts: f64,
    /// The least that the limit can be set to.
    pub min_limit_watts: f64,
    pub slowdown_c: u32,
    pub shutdown_c: u32,
    pub clock_mhz: u32,
    pub has_ecc: bool,
    /// NVLink, MIG, and a sensor on the memory.
    pub is_sxm: bool,
    pub has_gpm: bool,
}

impl Profile {
    pub fn allows_limit(&self, watts: f64) -> bool {
        (self.min_limit_watts..=self.limit_watts).contains(&watts)
    }
}

impl Model {
    pub fn profile(self) -> Profile {
        let (
            name,
            memory_mib,
            reserved_mib,
            idle_watts,
            limit_watts,
            slowdown_c,
            shutdown_c,
            clock_mhz,
        ) = match self {
            Self::T4 => ("Tesla T4", 15360, 388, 27.0, 70.0, 93, 96, 1590),
            Self::Rtx3090 => ("NVIDIA GeForce RTX 3090", 24576, 316, 27.0, 350.0, 95, 98, 2100),
            Self::A100 => ("NVIDIA A100-SXM4-80GB", 81920, 869, 67.0, 500.0, 89, 92, 1410),
            Self::H100 => ("NVIDIA H100 80GB HBM3", 81559, 479, 70.0, 700.0, 89, 95, 1980),
            Self::H200 => ("NVIDIA H200", 143_771, 616, 77.0, 700.0, 89, 95, 1980),
            Self::B200 => ("NVIDIA B200", 183_359, 728, 140.0, 1000.0, 89, 95, 1965),
        };
        Profile {
            name,
            memory_mib,
            reserved_mib,
            idle_watts,
            context_watts: if self == Self::H200 { 43.0 } else { 0.0 },
            limit_watts,
            min_limit_watts: match self {
                Self::T4 => 60.0,
                Self::Rtx3090 | Self::A100 => 100.0,
                Self::H100 | Self::H200 | Self::B200 => 200.0,
            },
            slowdown_c,
            shutdown_c,
            clock_mhz,
            has_ecc: self != Self::Rtx3090,
            is_sxm: matches!(self, Self::A100 | Self::H100 | Self::H200 | Self::B200),
            has_gpm: matches!(self, Self::H100 | Self::H200 | Self::B200),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Card {
    pub model: Model,
    pub minor: u32,
    pub uuid: String,
    /// The slices of each MIG instance. Instance `n` has GPU instance id `n + 1`, unless all share one.
    pub mig_slices: Vec<u32>,
}

impl Card {
    pub fn instance_uuid(&self, instance: usize) -> String {
        format!("MIG-{instance:04x}{}", &self.uuid["GPU-0000".len()..])
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Machine {
    pub driver: String,
    /// In NVML's order.
    pub cards: Vec<Card>,
    /// Functions that answer NOT_SUPPORTED.
    pub unsupported: Vec<String>,
    #[serde(default)]
    pub quirks: Quirks,
    /// The nodes of a test cluster share one kernel's log. So n1 has domain 0, n2 has 1, and so on.
    #[serde(default)]
    pub pci_domain: u32,
}

/// Ways in which real drivers are slow or odd. A client gets those in force when it attaches.
#[derive(Clone, Debug, Default, Serialize, Deserialize, clap::Args)]
#[serde(default)]
pub struct Quirks {
    /// Persistence mode is off
    #[arg(long)]
    pub no_persistence: bool,
    /// How long nvmlInit takes
    #[arg(long, default_value_t = 0)]
    pub init_ms: u64,
    /// How long nvmlShutdown takes
    #[arg(long, default_value_t = 0)]
    pub shutdown_ms: u64,
    /// How long a card takes to give its handle, one card at a time
    #[arg(long, default_value_t = 0)]
    pub wake_ms: u64,
    /// How long the energy counter takes to read, one card at a time
    #[arg(long, default_value_t = 0)]
    pub read_ms: u64,
    /// How long GPM calls and field values take, which makes an overlap likely
    #[arg(long, default_value_t = 0)]
    pub unsafe_call_ms: u64,
    /// For how long after nvmlInit the cards read 100% busy, while they clear ECC memory
    #[arg(long, default_value_t = 0)]
    pub scrub_ms: i64,
    /// The utilisation ring gets no samples while the card is idle
    #[arg(long)]
    pub ring_skips_idle: bool,
    /// The ring's times count from boot
    #[arg(long)]
    pub ring_on_boot_clock: bool,
    /// NVLink fields answer 0 when asked for all links at once
    #[arg(long)]
    pub no_link_sums: bool,
    /// GPU memory is a NUMA node, as on GH200, and the kernel keeps this much page cache in it
    #[arg(long)]
    pub page_cache_mib: Option<u64>,
    /// nvmlInit prints to stdout, as NVIDIA's stub library does
    #[arg(long)]
    pub prints: bool,
    /// Each call spends as much CPU time as it took on a real H200
    #[arg(long)]
    pub slow: bool,
    /// With --slow, the microseconds for the calls of which only an upper limit was measured [default: 200]
    #[arg(long)]
    pub quick_call_us: Option<u64>,
    /// A card's MIG instances are compute instances of one GPU instance
    #[arg(long)]
    pub one_gpu_instance: bool,
    /// GPM does not take a compute instance's handle, as in older drivers
    #[arg(long)]
    pub no_gpm_by_handle: bool,
    /// The cards have no memory of their own, as on GB10, so only processes' figures are given
    #[arg(long)]
    pub unified_memory: bool,
    /// Loading the library leaves a descriptor open
    #[arg(long)]
    pub leaks_at_load: bool,
    /// Each nvmlInit leaves this many descriptors open
    #[arg(long, default_value_t = 0)]
    pub leaks_at_init: u32,
}

impl Machine {
    /// `cards` are in NVML's order, each written `MODEL[:MINOR[:SLICES+SLICES..]]`.
    pub fn new(name: &str, cards: &[String]) -> Result<Self, String> {
        let tag =
            name.bytes().fold(0u32, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
        let card = |(index, text): (usize, &String)| {
            let mut parts = text.split(':');
            let model = clap::ValueEnum::from_str(parts.next()?, true).ok()?;
            let minor = parts.next().map_or(Some(index as u32), |minor| minor.parse().ok())?;
            let slices = parts.flat_map(|list| list.split('+')).map(|slices| slices.parse().ok());
            let uuid = format!("GPU-{tag:08x}-5117-4000-8000-{minor:012x}");
            Some(Card { model, minor, uuid, mig_slices: slices.collect::<Option<_>>()? })
        };
        let cards = cards.iter().enumerate().map(card).collect::<Option<_>>();
        let cards =
            cards.ok_or("write a card as MODEL[:MINOR[:SLICES+..]], such as h100:0:3+2+1")?;
        Ok(Self {
            driver: "590.48.01".into(),
            cards,
            unsupported: vec![],
            quirks: Quirks::default(),
            pci_domain: (name.strip_prefix('n').and_then(|number| number.parse::<u32>().ok()))
                .map_or(0, |number| number.saturating_sub(1)),
        })
    }

    /// Saves the machine, and starts an empty script, which any user's job may add to.
    pub fn create(&self, dir: &Path) -> io::Result<()> {
        fs::create_dir_all(dir)?;
        self.save(dir)?;
        fs::write(dir.join(script::FILE), "")?;
        fs::set_permissions(dir.join(script::FILE), fs::Permissions::from_mode(0o666))
    }

    pub fn save(&self, dir: &Path) -> io::Result<()> {
        fs::write(dir.join(FILE), serde_json::to_vec_pretty(self)?)
    }

    pub fn load(dir: &Path) -> io::Result<Self> {
        Ok(serde_json::from_slice(&fs::read(dir.join(FILE))?)?)
    }

    pub fn card(&self, minor: u32) -> Option<&Card> {
        self.cards.iter().find(|card| card.minor == minor)
    }
}

/// This host's directory under `base`.
pub fn directory(base: &Path) -> PathBuf {
    let own = base.join(&*rustix::system::uname().nodename().to_string_lossy());
    if own.is_dir() { own } else { base.to_owned() }
}
