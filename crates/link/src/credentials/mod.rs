//! Proof of a process's uid, from a daemon that the site already runs. No key file is read.

#[allow(unsafe_code)]
mod munge;
mod sack;

use std::fmt;
use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::{Result, bail};
use gpuacct_node_config::Collector;
use gpuacct_record::doctor::Fixable;
use serde::{Deserialize, Serialize};

use munge::Munge;
use sack::Sack;

/// Who makes and verifies a credential.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scheme {
    AuthSlurm,
    Munge,
}

impl fmt::Display for Scheme {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::AuthSlurm => "auth/slurm",
            Self::Munge => "MUNGE",
        })
    }
}

/// What a valid credential says.
#[derive(Debug, PartialEq, Eq)]
pub struct Verified {
    /// Who made it.
    pub uid: u32,
    pub payload: Vec<u8>,
}

/// This host's ways to make and verify credentials. A daemon may start or stop at any time, so each
/// call looks for it again.
pub struct Credentials {
    sack: Sack,
    munge_socket: Option<PathBuf>,
    munge: OnceLock<Munge>,
}

impl Credentials {
    /// Looks for auth/slurm's socket where Slurm's commands do.
    pub fn new(config: &Collector) -> Self {
        Self::at(sack::usual_sockets(), config.munge_socket.clone())
    }

    /// Uses the first of `slurm_sockets` that answers. Without `munge_socket`, libmunge uses its default.
    pub fn at(slurm_sockets: Vec<PathBuf>, munge_socket: Option<PathBuf>) -> Self {
        Self { sack: Sack { sockets: slurm_sockets }, munge_socket, munge: OnceLock::new() }
    }

    /// The schemes that are worth a try. auth/slurm comes first, because its socket exists only where
    /// Slurm uses it, while a package may have started a munged with a key that no other host has.
    pub fn schemes(&self) -> &'static [Scheme] {
        if self.sack.is_there() { &[Scheme::AuthSlurm, Scheme::Munge] } else { &[Scheme::Munge] }
    }

    /// A credential that holds this process's uid and `payload`. With `reader`, only that uid can verify it.
    pub fn make(&self, scheme: Scheme, payload: &str, reader: Option<u32>) -> Result<String> {
        // Both take this to mean anyone.
        let reader = reader.unwrap_or(u32::MAX);
        match scheme {
            Scheme::AuthSlurm => self.sack.create(payload, reader),
            Scheme::Munge => self.munge()?.encode(payload, reader),
        }
    }

    /// Fails unless the credential was made with this host's key, and is fresh. auth/slurm verifies
    /// one any number of times, so only its payload can show that it is no replay.
    pub fn verify(&self, scheme: Scheme, credential: &str) -> Result<Verified> {
        match scheme {
            Scheme::AuthSlurm => self.sack.verify(credential),
            Scheme::Munge => self.munge()?.decode(credential),
        }
    }

    /// The first scheme that makes and verifies a credential on this host.
    pub fn working_scheme(&self) -> Result<Scheme> {
        let mut failures = Vec::new();
        for &scheme in self.schemes() {
            match self.make(scheme, "gpuacct check", None).and_then(|it| self.verify(scheme, &it)) {
                Ok(_) => return Ok(scheme),
                Err(error) => failures.push(format!("{scheme}: {error:#}")),
            }
        }
        bail!(Fixable::new(
            format!("this host cannot make a credential ({})", failures.join("; ")),
            "start munged, or correct `munge_socket` under [collector]. Under auth/slurm, start slurmctld, slurmd or sackd",
        ))
    }

    fn munge(&self) -> Result<&Munge> {
        if let Some(munge) = self.munge.get() {
            return Ok(munge);
        }
        let loaded = Munge::load(self.munge_socket.as_deref())?;
        Ok(self.munge.get_or_init(|| loaded))
    }
}
