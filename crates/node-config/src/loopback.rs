//! A URL that can only lead to this host.

use std::fmt;
use std::net::SocketAddr;

use serde::Deserialize;

/// An `http://` URL whose host is a loopback address. It holds no name, so no resolver is asked.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct LoopbackUrl {
    address: SocketAddr,
    path: String,
}

impl LoopbackUrl {
    fn parse(text: &str) -> Option<Self> {
        let rest = text.strip_prefix("http://")?;
        let (place, path) = rest.split_once('/').unwrap_or((rest, ""));
        let address = match place.strip_prefix("localhost:") {
            Some(port) => SocketAddr::from(([127, 0, 0, 1], port.parse().ok()?)),
            None => place.parse().ok()?,
        };
        let path = if path.is_empty() { "metrics" } else { path };
        let is_sound = address.ip().is_loopback() && path.chars().all(|c| c.is_ascii_graphic());
        is_sound.then(|| Self { address, path: path.into() })
    }
}

impl TryFrom<String> for LoopbackUrl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text)
            .ok_or("write a loopback URL with its port, such as http://127.0.0.1:9400/metrics")
    }
}

impl fmt::Display for LoopbackUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "http://{}/{}", self.address, self.path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_addresses_are_accepted() {
        let parse = |text| LoopbackUrl::parse(text).map(|url| url.to_string());
        assert_eq!(parse("http://localhost:9400").unwrap(), "http://127.0.0.1:9400/metrics");
        assert_eq!(parse("http://[::1]:9400/a/b").unwrap(), "http://[::1]:9400/a/b");
        for wrong in [
            "http://192.0.2.1:9400/metrics",
            "http://0.0.0.0:9400/metrics",
            "http://localhost.example:9400/metrics",
            "http://127.0.0.1:9400@host.example/metrics",
            "http://localhost:9400@host.example/metrics",
            "https://127.0.0.1:9400/metrics",
            "http://127.0.0.1/metrics",
            "http://127.0.0.1:9400/a b",
        ] {
            assert_eq!(parse(wrong), None, "{wrong}");
        }
    }
}
