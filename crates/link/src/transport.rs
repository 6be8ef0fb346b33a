//! The connections that the HTTP client gets. It gets one only after the other end has proved to be
//! the collector, so no request can reach anyone else.

use std::fmt;
use std::io::{Read, Write};
use std::time::Duration;

use gpuacct_node_config::Collector;
use rustls::{ClientConnection, StreamOwned};
use ureq::Error;
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, LazyBuffers, NextTimeout, Transport, TransportAdapter,
};

use crate::credentials::Credentials;
use crate::handshake::{self, Binding};
use crate::{tls, trust};

/// Short, so that a command soon gives up on a collector that hangs.
const TLS_TIME: Duration = Duration::from_secs(5);
/// Long, since a whole cluster may be waiting for its credentials.
const HANDSHAKE_TIME: Duration = Duration::from_secs(30);

/// Adds TLS and the handshake to a TCP connection.
pub struct Authenticator {
    pub config: Collector,
    pub credentials: Credentials,
}

impl<Tcp: Transport> Connector<Tcp> for Authenticator {
    type Out = Authenticated<Tcp>;

    fn connect(
        &self,
        details: &ConnectionDetails,
        tcp: Option<Tcp>,
    ) -> Result<Option<Self::Out>, Error> {
        let Some(tcp) = tcp else { return Ok(None) };
        let within = |time: Duration| NextTimeout { after: time.into(), ..details.timeout };
        let mut socket = TransportAdapter::new(tcp, details.current_time.clone());
        socket.set_timeout(within(TLS_TIME));
        let mut connection = tls::client()?;
        connection.complete_io(&mut socket)?;
        let binding = Binding::of(&connection)?;

        socket.set_timeout(within(HANDSHAKE_TIME));
        let mut stream = StreamOwned::new(connection, socket);
        let may_be_collector = |uid| trust::may_be_collector(uid, &self.config);
        handshake::introduce(&mut stream, &binding, &self.credentials, may_be_collector)?;

        let config = details.config;
        let buffers = LazyBuffers::new(config.input_buffer_size(), config.output_buffer_size());
        Ok(Some(Authenticated { stream, buffers }))
    }
}

/// An encrypted connection to the collector.
pub struct Authenticated<Tcp: Transport> {
    stream: StreamOwned<ClientConnection, TransportAdapter<Tcp>>,
    buffers: LazyBuffers,
}

impl<Tcp: Transport> Transport for Authenticated<Tcp> {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), Error> {
        self.stream.sock.set_timeout(timeout);
        self.stream.write_all(&self.buffers.output()[..amount])?;
        Ok(self.stream.flush()?)
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, Error> {
        self.stream.sock.set_timeout(timeout);
        let amount = self.stream.read(self.buffers.input_append_buf())?;
        self.buffers.input_appended(amount);
        Ok(amount > 0)
    }

    fn is_open(&mut self) -> bool {
        self.stream.sock.get_mut().is_open()
    }
}

impl fmt::Debug for Authenticator {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("Authenticator")
    }
}

impl<Tcp: Transport> fmt::Debug for Authenticated<Tcp> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("Authenticated")
    }
}
