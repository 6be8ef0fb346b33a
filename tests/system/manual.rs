//! The examples in the manual work.

use std::fs;

use gpuacct_config::Config;

use crate::promises::latest;
use crate::support::*;

/// Each page's name and text.
fn pages() -> Vec<(String, String)> {
    let docs = fs::read_dir(repository().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let paths = docs
        .filter(|path| path.extension().is_some_and(|it| it == "md"))
        .chain([repository().join("README.md")]);
    paths.map(|path| (path.display().to_string(), fs::read_to_string(path).unwrap())).collect()
}

fn blocks(language: &str) -> Vec<String> {
    let of_page = |(_, text): (String, String)| -> Vec<String> {
        text.split("```")
            .skip(1)
            .step_by(2)
            .filter_map(|block| Some(block.strip_prefix(language)?.strip_prefix('\n')?.to_owned()))
            .collect()
    };
    let blocks: Vec<_> = pages().into_iter().flat_map(of_page).collect();
    assert!(!blocks.is_empty(), "there is no {language} example");
    blocks
}

#[test]
fn every_config_loads() {
    let shipped = fs::read_to_string(repository().join("packaging/gpuacct.toml")).unwrap();
    let uncommented: String = shipped
        .lines()
        .filter(|line| !line.starts_with("# "))
        .map(|line| format!("{}\n", line.strip_prefix('#').unwrap_or(line)))
        .collect();
    let file = scratch_dir();
    for text in blocks("toml").into_iter().chain([shipped, uncommented]) {
        fs::write(file.path().join("toml"), &text).unwrap();
        Config::load(Some(&file.path().join("toml")))
            .unwrap_or_else(|error| panic!("{error} in\n{text}"));
    }
}

#[test]
fn every_query_runs() {
    let site = latest();
    for query in blocks("sql") {
        Ran::of(site.command("sqlite3 -bail -readonly gpuacct.db \"$0\"").arg(&query)).ok();
    }
}

/// Those that start with `gpuacct` or pipe into it, from inside a job of a cluster with sacct.
#[test]
fn every_command_runs() {
    let cluster = cluster![
        "--dbd",
        "--toml",
        "[billing]\ncurrency = 'EUR'\n[[billing.rate]]\nper_gpu_hour = 1"
    ];
    let blocks = blocks("sh").concat().replace("\\\n", "");
    let is_ours =
        |line: &&str| line.trim_start().starts_with("gpuacct ") || line.contains("| gpuacct ");
    let commands: Vec<&str> = blocks.lines().filter(is_ours).collect();
    assert!(commands.len() > 10, "{commands:?}");
    cluster.write("bin/python", "#!/bin/sh\necho 1000\n");
    cluster.sh("root", "chmod +x ../bin/python");
    cluster.write(
        "work/examples",
        &format!(
            "until gpuacct job 1; do sleep 0.2; done\n{}",
            commands.join("\n").replace(" 123", " 1")
        ),
    );
    cluster.sh("root", "srun --gres=gpu:1 sh -ex examples");
}

#[test]
fn every_link_leads_somewhere() {
    let anchor = |heading: &str| {
        heading
            .trim_start_matches(['#', ' '])
            .to_lowercase()
            .replace(' ', "-")
            .replace(['\'', '`', ','], "")
    };
    for (name, text) in pages() {
        for link in text
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split(')').next())
            .filter(|link| !link.contains("://"))
        {
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let path = if file.is_empty() {
                name.clone().into()
            } else {
                std::path::Path::new(&name).with_file_name(file)
            };
            let target = fs::read(&path).unwrap_or_else(|_| panic!("{name}: {link}"));
            let has_anchor = String::from_utf8_lossy(&target)
                .lines()
                .any(|line| line.starts_with('#') && anchor(line) == wanted);
            assert!(wanted.is_empty() || has_anchor, "{name}: {link}");
        }
    }
}
