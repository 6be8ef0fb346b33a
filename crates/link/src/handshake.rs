//! How the two ends of a TLS connection prove their uids, before any request.
//!
//! 1. The client asks for a credential of some [`Scheme`].
//! 2. The collector sends one, or says why it cannot. Until one can be verified, the client asks again
//!    with its next scheme.
//! 3. The client checks that a uid that [may be the collector](crate::trust) made the credential, for
//!    this connection. Up to here it has said nothing about itself.
//! 4. The client sends its own credential, which only that uid can verify, and then its request.
//!
//! A credential's payload is its maker's [`Role`] and the connection's [`Binding`]. A relay that
//! decrypts has two connections with different bindings, so it cannot pass a credential on. For the
//! same reason, none can be used twice.
//!
//! Records cross releases, so these messages may be added to, but not changed.

use std::io::{self, Read, Write};

use anyhow::{Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use gpuacct_record::doctor::Fixable;
use gpuacct_units::text::printable;
use rustls::ConnectionCommon;
use serde::{Deserialize, Serialize};

use crate::credentials::{Credentials, Scheme, Verified};

/// One step. It is sent as its length in two bytes, big-endian, and then JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    Ask(Scheme),
    Credential(Scheme, String),
    /// Why the collector has no credential to give.
    Refusal(String),
}

impl Message {
    pub fn encode(&self) -> io::Result<Vec<u8>> {
        let json = serde_json::to_vec(self)?;
        let length = u16::try_from(json.len())
            .map_err(|_| io::Error::other("a credential is larger than 64 KiB"))?;
        Ok([&length.to_be_bytes(), &json[..]].concat())
    }

    /// Decodes what follows the length.
    pub fn decode(json: &[u8]) -> io::Result<Self> {
        serde_json::from_slice(json).map_err(|_| io::Error::other("its handshake cannot be read"))
    }

    pub fn write(&self, stream: &mut impl Write) -> io::Result<()> {
        stream.write_all(&self.encode()?)?;
        stream.flush()
    }

    pub fn read(stream: &mut impl Read) -> io::Result<Self> {
        let mut length = [0; 2];
        stream.read_exact(&mut length)?;
        let mut json = vec![0; u16::from_be_bytes(length).into()];
        stream.read_exact(&mut json)?;
        Self::decode(&json)
    }
}

/// Which end made a credential. It keeps the collector's own from being sent back to it.
#[derive(Clone, Copy, Debug)]
pub enum Role {
    Collector,
    Client,
}

/// A value that both ends of one TLS connection know, and that no other connection has.
#[derive(Clone, Copy)]
pub struct Binding([u8; 32]);

impl Binding {
    /// The channel binding of RFC 9266. It exists once the TLS handshake is over.
    pub fn of<Side>(connection: &ConnectionCommon<Side>) -> io::Result<Self> {
        let exported =
            connection.export_keying_material([0; 32], b"EXPORTER-Channel-Binding", None);
        exported.map(Self).map_err(io::Error::other)
    }

    /// The payload of the credential that `role` makes on this connection.
    pub fn payload(&self, role: Role) -> String {
        let role = match role {
            Role::Collector => "collector",
            Role::Client => "client",
        };
        format!("gpuacct {role} {}", BASE64_STANDARD.encode(self.0))
    }

    /// The uid of the other end, if it made the credential as `role` on this connection.
    pub fn uid_of(&self, role: Role, credential: &Verified) -> Result<u32> {
        let is_bound = credential.payload == self.payload(role).as_bytes();
        ensure!(is_bound, "the credential was made for another connection");
        Ok(credential.uid)
    }
}

/// The collector's answer to [`Message::Ask`].
pub fn answer(scheme: Scheme, binding: &Binding, credentials: &Credentials) -> Message {
    match credentials.make(scheme, &binding.payload(Role::Collector), None) {
        Ok(credential) => Message::Credential(scheme, credential),
        Err(error) => Message::Refusal(format!("{error:#}")),
    }
}

/// The client's side. If the other end is not proved to be the collector, the error holds a [`Fixable`].
pub(crate) fn introduce(
    stream: &mut (impl Read + Write),
    binding: &Binding,
    credentials: &Credentials,
    may_be_collector: impl Fn(u32) -> bool,
) -> io::Result<()> {
    let (scheme, theirs) = ask_for_credential(stream, credentials)?;
    let uid = binding.uid_of(Role::Collector, &theirs).map_err(|problem| {
        distrust(problem, "see what holds that port; a proxy must pass TCP on unchanged")
    })?;
    if !may_be_collector(uid) {
        return Err(distrust(
            format!("it runs as uid {uid}, which is not root, SlurmUser or the service user"),
            "see what holds that port; if it is the collector, set `user` under [collector] to that uid",
        ));
    }
    let ours = credentials.make(scheme, &binding.payload(Role::Client), Some(uid));
    let ours = ours.map_err(|error| distrust(format!("{scheme}: {error:#}"), DAEMONS_FIX))?;
    Message::Credential(scheme, ours).write(stream)
}

const DAEMONS_FIX: &str = "check that both hosts run munged, or under auth/slurm one of slurmctld, \
    slurmd and sackd, with the same key, and that their clocks agree";

/// The first credential of the other end that this host can verify.
fn ask_for_credential(
    stream: &mut (impl Read + Write),
    credentials: &Credentials,
) -> io::Result<(Scheme, Verified)> {
    let mut failures = Vec::new();
    for &scheme in credentials.schemes() {
        Message::Ask(scheme).write(stream)?;
        failures.push(match Message::read(stream)? {
            Message::Credential(_, theirs) => match credentials.verify(scheme, &theirs) {
                Ok(verified) => return Ok((scheme, verified)),
                Err(error) => format!("{scheme} on this host: {error:#}"),
            },
            // Anyone may have written this text.
            Message::Refusal(why) => format!("{scheme} on its host: {:.300}", printable(&why)),
            Message::Ask(_) => format!("it gives no credential of {scheme}"),
        });
    }
    Err(distrust(failures.join("; "), DAEMONS_FIX))
}

fn distrust(problem: impl ToString, fix: &str) -> io::Error {
    io::Error::other(Fixable::new(problem, fix))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn messages_keep_the_form_that_other_releases_read() {
        for (message, bytes) in [
            (Message::Ask(Scheme::AuthSlurm), &b"\0\x14{\"ask\":\"auth_slurm\"}"[..]),
            (
                Message::Credential(Scheme::Munge, "x".into()),
                b"\0\x1c{\"credential\":[\"munge\",\"x\"]}",
            ),
            (Message::Refusal("no".into()), b"\0\x10{\"refusal\":\"no\"}"),
        ] {
            assert_eq!(message.encode().unwrap(), bytes);
        }
        assert!(Message::Refusal("x".repeat(1 << 16)).encode().is_err());
    }

    #[test]
    fn a_credential_counts_only_for_its_role_and_its_connection() {
        let payload = Binding([1; 32]).payload(Role::Client).into();
        let credential = Verified { uid: 7, payload };
        assert_eq!(Binding([1; 32]).uid_of(Role::Client, &credential).unwrap(), 7);
        assert!(Binding([1; 32]).uid_of(Role::Collector, &credential).is_err());
        assert!(Binding([2; 32]).uid_of(Role::Client, &credential).is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn arbitrary_bytes_are_no_message(bytes: Vec<u8>) {
            prop_assert!(Message::read(&mut &bytes[..]).is_err());
            prop_assert!(Message::decode(&bytes).is_err());
        }

        #[test]
        fn reading_a_message_leaves_the_request_that_follows(text: String, request: Vec<u8>) {
            let message = Message::Credential(Scheme::Munge, text);
            let bytes = [message.encode()?, request.clone()].concat();
            let mut rest = &bytes[..];
            prop_assert_eq!(Message::read(&mut rest)?, message);
            prop_assert_eq!(rest, request);
        }
    }
}
