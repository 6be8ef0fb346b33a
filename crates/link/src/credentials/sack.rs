//! auth/slurm's two calls, on the socket that slurmctld, slurmd, slurmdbd and sackd each serve.
//!
//! The daemon learns the caller's uid from the kernel, and signs it into a JSON Web Token. Slurm has no
//! public interface for this. The calls are those of its `src/common/sack_api.c`, which are the same
//! from 23.11 to 26.05. All numbers are big-endian.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use serde::Deserialize;

use super::Verified;

const CREATE: u32 = 64001;
const VERIFY: u32 = 64002;
/// The reply to `VERIFY` for a valid token. For any other, some releases send a number and some nothing.
const VALID: [u8; 4] = [0; 4];
const MAX_REPLY_BYTES: u64 = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(10);

/// Where Slurm's commands look for the socket, in their order.
pub fn usual_sockets() -> Vec<PathBuf> {
    if let Some(socket) = std::env::var_os("SLURM_SACK_SOCKET") {
        return vec![socket.into()];
    }
    let of_cluster = gpuacct_slurm::conf::cluster_name(None).map(|name| format!("slurm-{name}"));
    let folders = of_cluster.as_deref().into_iter().chain(["slurm", "slurmctld", "slurmdbd"]);
    folders.map(|folder| format!("/run/{folder}/sack.socket").into()).collect()
}

pub struct Sack {
    pub sockets: Vec<PathBuf>,
}

impl Sack {
    pub fn is_there(&self) -> bool {
        self.sockets.iter().any(|socket| socket.exists())
    }

    pub fn create(&self, payload: &str, reader: u32) -> Result<String> {
        let arguments = [&reader.to_be_bytes()[..], &with_length(payload.as_bytes())].concat();
        token_in(&self.call(CREATE, &arguments)?).context("Slurm's daemon gave no token")
    }

    pub fn verify(&self, token: &str) -> Result<Verified> {
        let claims = claims_in(token).context("it is not a token")?;
        let reply = self.call(VERIFY, &with_length(format!("{token}\0").as_bytes()))?;
        ensure!(reply == VALID, "the token has expired, or is for another key or another user");
        Ok(claims)
    }

    /// Makes one call. The daemon closes the connection after its reply.
    fn call(&self, call: u32, arguments: &[u8]) -> Result<Vec<u8>> {
        let mut stream = (self.sockets.iter().find_map(|socket| connect(socket).ok()))
            .context("none of slurmctld, slurmd and sackd serves its socket")?;
        let mut reply = Vec::new();
        stream
            .write_all(&request(call, arguments))
            .and_then(|()| stream.take(MAX_REPLY_BYTES).read_to_end(&mut reply))
            .context("Slurm's daemon does not answer")?;
        Ok(reply)
    }
}

/// The time limits are set first, because connecting to a daemon that hangs can block too.
fn connect(path: &Path) -> io::Result<UnixStream> {
    let socket = rustix::net::socket_with(
        AddressFamily::UNIX,
        SocketType::STREAM,
        SocketFlags::CLOEXEC,
        None,
    )?;
    let stream = UnixStream::from(socket);
    stream.set_write_timeout(Some(PATIENCE))?;
    stream.set_read_timeout(Some(PATIENCE))?;
    let address = SocketAddrUnix::new(path)?;
    rustix::io::retry_on_intr(|| rustix::net::connect(&stream, &address))?;
    Ok(stream)
}

fn with_length(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

/// A version that Slurm does not check, a length that counts itself, the call and its arguments.
fn request(call: u32, arguments: &[u8]) -> Vec<u8> {
    let length = 8 + arguments.len() as u32;
    [&[0, 0][..], &length.to_be_bytes(), &call.to_be_bytes(), arguments].concat()
}

/// Reads the reply to `CREATE`: a length, and a token that ends in NUL.
fn token_in(reply: &[u8]) -> Option<String> {
    let (length, token) = reply.split_first_chunk()?;
    let token = token.get(..u32::from_be_bytes(*length) as usize)?.strip_suffix(b"\0")?;
    String::from_utf8(token.into()).ok()
}

/// What a token says, without checking its signature. It must have exactly three parts and no NUL, so
/// that Slurm verifies the same text that is read here.
fn claims_in(token: &str) -> Option<Verified> {
    #[derive(Deserialize)]
    struct Claims {
        uid: u32,
        payload: String,
    }
    let parts = token.split('.').map(|part| BASE64_URL_SAFE_NO_PAD.decode(part).ok());
    let [_header, claims, _signature] = &parts.collect::<Option<Vec<_>>>()?[..] else {
        return None;
    };
    let Claims { uid, payload } = serde_json::from_slice(claims).ok()?;
    Some(Verified { uid, payload: BASE64_STANDARD.decode(payload).ok()? })
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixListener;

    use proptest::prelude::*;

    use super::*;

    fn token(claims: &[u8]) -> String {
        format!("e30.{}.c2ln", BASE64_URL_SAFE_NO_PAD.encode(claims))
    }

    #[test]
    fn a_token_is_read_only_if_it_is_whole_and_alone() {
        let good = token(br#"{"uid":7,"gid":8,"payload":"aGk="}"#);
        assert_eq!(claims_in(&good), Some(Verified { uid: 7, payload: b"hi".into() }));
        for bad in [
            format!("{good}.{good}"),
            format!("{good}\0{good}"),
            token(br#"{"payload":"aGk="}"#),
            token(br#"{"uid":7,"uid":0,"payload":"aGk="}"#),
            token(br#"{"uid":4294967296,"payload":"aGk="}"#),
        ] {
            assert_eq!(claims_in(&bad), None, "{bad}");
        }
    }

    #[test]
    fn only_four_zeros_from_the_first_socket_that_answers_make_a_token_valid() {
        let dir = tempfile::tempdir().unwrap();
        let sack = Sack { sockets: ["none", "stale", "live"].map(|it| dir.path().join(it)).into() };
        std::fs::write(&sack.sockets[1], "").unwrap();
        let daemon = UnixListener::bind(&sack.sockets[2]).unwrap();
        let token = token(br#"{"uid":7,"payload":""}"#);
        for reply in [&VALID[..], &[], &[0; 3], &[0; 5], &[255; 4]] {
            std::thread::scope(|scope| {
                let verifying = scope.spawn(|| sack.verify(&token));
                let (mut stream, _) = daemon.accept().unwrap();
                stream.read_exact(&mut vec![0; 15 + token.len()]).unwrap();
                stream.write_all(reply).unwrap();
                drop(stream);
                assert_eq!(verifying.join().unwrap().is_ok(), reply == VALID, "{reply:?}");
            });
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn arbitrary_bytes_are_no_token(bytes: Vec<u8>) {
            prop_assert_eq!(claims_in(&String::from_utf8_lossy(&bytes)), None);
            prop_assert_eq!(claims_in(&token(&bytes)), None);
            prop_assert!(token_in(&bytes).is_none_or(|token| token.len() + 5 <= bytes.len()));
        }

        #[test]
        fn a_reply_gives_its_token_unless_it_is_cut_short(token: String, cut: prop::sample::Index) {
            let reply = with_length(format!("{token}\0").as_bytes());
            prop_assert_eq!(token_in(&reply[..cut.index(reply.len())]), None);
            prop_assert_eq!(token_in(&reply), Some(token));
        }
    }
}
