//! A stand-in for dcgm-exporter: the simulated cards' true activity, in its format and with its lag.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::thread;

use anyhow::Result;
use nvml_sim::machine::{MIB, Machine};
use nvml_sim::model::Gpu;
use nvml_sim::now_us;
use nvml_sim::script::{Script, Work};

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value_t = 9400)]
    port: u16,
    /// Milliseconds between collections
    #[arg(long, default_value_t = 1000)]
    collect_interval: i64,
    /// Use the names of DCGM 4.6
    #[arg(long)]
    new_names: bool,
    #[arg(long)]
    fault: Option<Fault>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Fault {
    /// Leave out SM activity and occupancy, as the default counters file does
    DefaultCounters,
    /// Every value is zero
    Zeros,
    /// GR_ENGINE_ACTIVE is stuck at zero, and the others go on
    DeadBusy,
    /// The page has spaces between its labels
    Spaces,
    /// Start an answer, and never finish it
    Hangs,
    /// Send without end
    Floods,
    /// Redirect /metrics to another path, which has the page
    Redirects,
}

struct Counter {
    /// The older and the newer name.
    names: [&'static str; 2],
    value: fn(&Work) -> f64,
}

const COUNTERS: [Counter; 7] = [
    Counter { names: ["GR_ENGINE_ACTIVE", "GR_ENGINE_UTIL_RATIO"], value: |it| it.busy / 100.0 },
    Counter { names: ["SM_ACTIVE", "SM_UTIL_RATIO"], value: |it| it.sm_percent() / 100.0 },
    Counter { names: ["SM_OCCUPANCY", "SM_OCCUPANCY_RATIO"], value: |it| it.sm_percent() / 200.0 },
    Counter { names: ["PIPE_TENSOR_ACTIVE", "TENSOR_UTIL_RATIO"], value: |it| it.tensor / 100.0 },
    Counter { names: ["DRAM_ACTIVE", "DRAM_UTIL_RATIO"], value: |it| it.dram / 100.0 },
    Counter { names: ["PCIE_TX_BYTES"; 2], value: |it| it.pcie_mib * MIB as f64 },
    Counter { names: ["PCIE_RX_BYTES"; 2], value: |it| 2.0 * it.pcie_mib * MIB as f64 },
];

/// Serves until it is killed, and prints a line for each request.
pub fn serve(dir: &Path, options: &Options) -> Result<()> {
    let listener = TcpListener::bind(("127.0.0.1", options.port))?;
    println!("listening");
    thread::scope(|scope| {
        for stream in listener.incoming().flatten() {
            scope.spawn(move || drop(answer(&stream, dir, options)));
        }
    });
    Ok(())
}

fn answer(mut stream: &TcpStream, dir: &Path, options: &Options) -> Result<()> {
    const OK: &str =
        "HTTP/1.1 200 OK\r\nContent-Type: text/plain; version=0.0.4\r\nConnection: close";
    let lines = BufReader::new(stream).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let request = head.first().map_or("", String::as_str);
    println!("{request}");
    match options.fault {
        Some(Fault::Hangs) => {
            write!(stream, "{OK}\r\n\r\n# HELP")?;
            io::copy(&mut stream, &mut io::sink())?;
        }
        Some(Fault::Floods) => {
            write!(stream, "{OK}\r\n\r\n")?;
            io::copy(&mut io::repeat(b'#'), &mut stream)?;
        }
        Some(Fault::Redirects) if request.contains("/metrics") => {
            write!(stream, "HTTP/1.1 302 Found\r\nLocation: /moved\r\nContent-Length: 0\r\n\r\n")?;
        }
        _ => {
            let page = page(&Machine::load(dir)?, &Script::open(dir)?, options);
            write!(stream, "{OK}\r\nContent-Length: {}\r\n\r\n{page}", page.len())?;
        }
    }
    Ok(())
}

fn page(machine: &Machine, script: &Script, options: &Options) -> String {
    let period_us = 1000 * options.collect_interval;
    let collection = now_us() / period_us;
    let end_us = collection * period_us;
    // Real counters never give the same value twice under load.
    let noise = 1.0 - (collection % 97) as f64 / 2e4;
    let scale = if options.fault == Some(Fault::Zeros) { 0.0 } else { noise };
    let mut page = String::new();
    for Counter { names, value } in COUNTERS {
        if options.fault == Some(Fault::DefaultCounters) && names[0].starts_with("SM_") {
            continue;
        }
        let is_dead = options.fault == Some(Fault::DeadBusy) && names[0] == "GR_ENGINE_ACTIVE";
        let scale = if is_dead { 0.0 } else { scale };
        let name = format!("DCGM_FI_PROF_{}", names[usize::from(options.new_names)]);
        page += &format!("# HELP {name} Simulated.\n# TYPE {name} gauge\n");
        let decimals = if name.ends_with("BYTES") { 0 } else { 6 };
        for (index, card) in machine.cards.iter().enumerate() {
            let instances = (0..card.mig_slices.len()).map(Some);
            for instance in instances.chain(card.mig_slices.is_empty().then_some(None)) {
                let gpu = Gpu { card, instance, script };
                let mean = scale * gpu.mean(end_us - period_us, end_us, value).abs();
                page += &format!("{name}{{{}}} {mean:.decimals$}\n", labels(index, gpu));
            }
        }
    }
    if options.fault == Some(Fault::Spaces) { page.replace("\",", "\", ") } else { page }
}

fn labels(index: usize, gpu: Gpu) -> String {
    let Gpu { card, instance, .. } = gpu;
    let mig = instance.map_or(String::new(), |it| {
        format!(r#",GPU_I_PROFILE="{}g",GPU_I_ID="{}""#, card.mig_slices[it], it + 1)
    });
    format!(
        r#"gpu="{index}",UUID="{}",pci_bus_id="00000000:{index:02X}:00.0",device="nvidia{}",modelName="{}"{mig},hostname="sim""#,
        card.uuid,
        card.minor,
        gpu.profile().name
    )
}
