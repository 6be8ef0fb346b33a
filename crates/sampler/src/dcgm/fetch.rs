//! Fetches the exporter's page, within limits. Any local user can take its port while it is down.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use gpuacct_node_config::LoopbackUrl;

use super::page::Page;

/// For the whole request. It is less than a tick.
const TIMEOUT: Duration = Duration::from_secs(3);
/// 56 MIG instances with 50 counters each take about 1 MiB.
const MAX_PAGE_BYTES: u64 = 2 << 20;

/// Blocks for up to [`TIMEOUT`]. An error is a clause about the exporter, such as "it is too slow".
pub fn scrape(url: &LoopbackUrl) -> Result<Page> {
    let agent: ureq::Agent = ureq::Agent::config_builder()
        .proxy(None)
        .max_redirects(0)
        .http_status_as_error(false)
        .timeout_global(Some(TIMEOUT))
        .input_buffer_size(16 << 10)
        .output_buffer_size(4 << 10)
        .build()
        .into();
    let mut response = agent.get(url.to_string()).call().map_err(describe)?;
    let status = response.status().as_u16();
    ensure!(status == 200, "it answers with status {status}");
    let body = response.body_mut().with_config().limit(MAX_PAGE_BYTES).read_to_vec();
    Page::parse(&String::from_utf8_lossy(&body.map_err(describe)?))
}

/// Never quotes the answer, since the words go to slurmd's log.
fn describe(error: ureq::Error) -> anyhow::Error {
    match error {
        ureq::Error::Timeout(_) => anyhow!("it takes more than {} s", TIMEOUT.as_secs()),
        ureq::Error::BodyExceedsLimit(_) => {
            anyhow!("it sends more than {} MiB", MAX_PAGE_BYTES >> 20)
        }
        ureq::Error::Io(cause) => anyhow!("it does not answer ({})", cause.kind()),
        _ => anyhow!("it gives no valid HTTP answer"),
    }
}
