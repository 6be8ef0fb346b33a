//! The simulator is checked by NVIDIA's own client, so that it is not judged only by our code.

use crate::support::*;

fn python() -> Result<String, String> {
    let python = std::env::var("GPUACCT_PYTHON");
    assert!(python.is_ok() || std::env::var_os("CI").is_none(), "in CI this test must run");
    python
        .map_err(|_| "it needs GPUACCT_PYTHON, a Python with nvidia-ml-py; run scripts/test".into())
}

#[test]
fn pynvml_reads_what_was_scripted() {
    let script = repository().join("tests/check_simulator.py");
    let ran =
        Machine::new("h100:1,a100:0:3+1").sh(&format!("{} {}", need!(python()), script.display()));
    assert_says(&ran.ok(), "all as scripted");
}
