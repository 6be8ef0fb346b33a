//! The sheet of a day's pack that says which GPUs each run held.

use foldhash::HashSet;
use gpuacct_protocol::query::CardName;
use rusqlite::params_from_iter;

use crate::db::Db;
use crate::error::Result;
use crate::sheet::{Sheet, SheetWriter};
use crate::tables::condition::{Bindings, CardQueries};

/// The run's first row, the node, Slurm's number, and the device or zero.
pub const CARD_COLUMNS: usize = 4;

pub fn push_cards(db: &Db, run: i64, first_row: usize, sheet: &mut SheetWriter) -> Result<()> {
    let sql = "SELECT node, number, coalesce(device, 0) FROM stay CROSS JOIN gpu_segment AS g ON g.stay = stay.id
        WHERE stay.run = ?";
    let mut gpus: Vec<(u64, u64, u64)> = db.all(sql, [run], |row| row.try_into())?;
    gpus.sort_unstable();
    gpus.dedup();
    for (node, number, device) in gpus {
        sheet.push([first_row as u64, node, number, device]);
    }
    Ok(())
}

/// The answers to [`CardQueries`].
pub struct WantedCards {
    devices: HashSet<u64>,
    places: HashSet<(u64, u64)>,
    devices_of_nodes: HashSet<(u64, u64)>,
}

impl WantedCards {
    pub fn of(db: &Db, cards: &[CardName]) -> Result<Self> {
        let mut bindings = Bindings::default();
        let CardQueries { devices, places, devices_of_nodes } = bindings.cards(cards);
        let sql = format!(
            "SELECT 0, 0, * FROM ({devices}) UNION ALL SELECT 1, * FROM ({places})
             UNION ALL SELECT 2, * FROM ({devices_of_nodes})"
        );
        let rows: Vec<(u8, u64, u64)> =
            db.all(&sql, params_from_iter(&bindings.values), |row| row.try_into())?;
        let pairs = |query| rows.iter().filter(move |it| it.0 == query).map(|it| (it.1, it.2));
        Ok(Self {
            devices: pairs(0).map(|(_, device)| device).collect(),
            places: pairs(1).collect(),
            devices_of_nodes: pairs(2).collect(),
        })
    }

    /// The first rows of the runs that held one of them, in order.
    pub fn first_rows(&self, sheet: &Sheet) -> Vec<u32> {
        let [rows, nodes, numbers, devices] = sheet.columns();
        let mut by_device = Vec::from_iter(0..sheet.rows());
        let mut by_node = by_device.clone();
        match self.devices.is_empty() {
            true => by_device.clear(),
            false => devices.retain(&mut by_device, |device| self.devices.contains(&device)),
        }
        let known =
            HashSet::from_iter(self.places.iter().chain(&self.devices_of_nodes).map(|it| it.0));
        nodes.retain(&mut by_node, |node| known.contains(&node));
        by_node.retain(|&at| {
            self.places.contains(&(nodes.get(at), numbers.get(at)))
                || self.devices_of_nodes.contains(&(nodes.get(at), devices.get(at)))
        });
        let mut first_rows =
            Vec::from_iter(by_device.into_iter().chain(by_node).map(|at| rows.get(at) as u32));
        first_rows.sort_unstable();
        first_rows
    }
}
