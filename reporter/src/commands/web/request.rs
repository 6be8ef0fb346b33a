//! Reads a CGI request, and says why one gets no page.

use std::fmt;

use form_urlencoded::byte_serialize;
use gpuacct_pages::address::{Address, BadAddress};
use gpuacct_units::text;
use percent_encoding::percent_decode_str;

/// Why a request gets no page.
#[derive(Debug)]
pub struct Refusal {
    pub status: &'static str,
    pub title: &'static str,
    why: String,
}

pub const UNAVAILABLE: &str = "503 Service Unavailable";

impl Refusal {
    fn new(status: &'static str, why: impl Into<String>) -> Self {
        Self { status, title: status, why: why.into() }
    }

    pub fn bad_request(why: impl Into<String>) -> Self {
        Self::new("400 Bad Request", why)
    }

    pub fn not_found(why: impl Into<String>) -> Self {
        Self::new("404 Not Found", why)
    }

    /// A page that is open shows `title` when its refresh is refused in this way.
    pub fn unavailable(title: &'static str, why: impl Into<String>) -> Self {
        Self { title, ..Self::new(UNAVAILABLE, why) }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text::printable(&self.why))
    }
}

impl std::error::Error for Refusal {}

/// `SCRIPT_NAME` as the start of every link. It is always a path on this host.
pub fn base(script_name: &str) -> String {
    let encoded =
        |part: &str| String::from_iter(byte_serialize(part.as_bytes())).replace('+', "%20");
    let parts = script_name.split('/').filter(|part| !part.is_empty());
    parts
        .map(|part| format!("/{}", encoded(&percent_decode_str(part).decode_utf8_lossy())))
        .collect()
}

/// The page that a request asks for.
pub fn address(method: &str, path: &str, query: &str) -> Result<Address, Refusal> {
    if !["", "GET", "HEAD"].contains(&method) {
        return Err(Refusal::new("405 Method Not Allowed", "These pages can only be read."));
    }
    // CGI decodes the path, and Rack does not.
    Address::parse(&percent_decode_str(path).decode_utf8_lossy(), query).map_err(|bad| match bad {
        BadAddress::NoSuchPage => Refusal::not_found("There is no such page."),
        BadAddress::Parameter(why) => Refusal::bad_request(why),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_may_be_encoded_and_links_stay_on_this_host() {
        assert_eq!(address("GET", "/job/7%2B1", "").unwrap(), address("", "/job/7+1", "").unwrap());
        assert!(address("POST", "/", "").is_err());
        assert_eq!(base("//example.org/a \"b/"), "/example.org/a%20%22b");
    }
}
