//! The collector's side of TLS and of the handshake that [`gpuacct_link::handshake`] describes.

use std::io;
use std::sync::Arc;

use gpuacct_link::handshake::{self, Binding, Message, Role};
use gpuacct_link::{Credentials, tls};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::spawn_blocking;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

/// A client asks once for each scheme, and then sends its credential. A later release may have more schemes.
const MAX_MESSAGES: usize = 4;

/// Who is at the other end of a connection.
pub enum Caller {
    /// It speaks plain HTTP: Prometheus, or an older release.
    Plain,
    /// Its credential proves nothing, for this reason.
    Unproved(String),
    Uid(u32),
}

/// Turns TCP connections into encrypted ones with a known caller.
pub struct Greeter {
    tls: TlsAcceptor,
    credentials: Arc<Credentials>,
}

impl Greeter {
    pub fn new(credentials: Credentials) -> anyhow::Result<Self> {
        Ok(Self { tls: tls::server_config()?.into(), credentials: credentials.into() })
    }

    pub async fn greet(&self, stream: TcpStream) -> io::Result<(TlsStream<TcpStream>, Caller)> {
        let mut stream = self.tls.accept(stream).await?;
        let binding = Binding::of(stream.get_ref().1)?;
        for _ in 0..MAX_MESSAGES {
            let mut json = vec![0; stream.read_u16().await?.into()];
            stream.read_exact(&mut json).await?;
            let credentials = self.credentials.clone();
            let answer = match Message::decode(&json) {
                Ok(Message::Ask(scheme)) => {
                    spawn_blocking(move || handshake::answer(scheme, &binding, &credentials))
                        .await?
                }
                Ok(Message::Credential(scheme, theirs)) => {
                    let verified =
                        spawn_blocking(move || credentials.verify(scheme, &theirs)).await?;
                    let caller = match verified.and_then(|it| binding.uid_of(Role::Client, &it)) {
                        Ok(uid) => Caller::Uid(uid),
                        Err(error) => Caller::Unproved(format!("{scheme}: {error:#}")),
                    };
                    return Ok((stream, caller));
                }
                _ => Message::Refusal("the collector is an older release, and lacks it".into()),
            };
            stream.write_all(&answer.encode()?).await?;
            stream.flush().await?;
        }
        Err(io::ErrorKind::InvalidData.into())
    }
}
