//! The ids that stand for repeated names and devices.

use std::cell::{OnceCell, RefCell};
use std::ops::Deref;

use foldhash::HashMap;
use gpuacct_analysis::findings::Rules;
use gpuacct_record::Device;
use gpuacct_units::period::Window;
use rusqlite::{Connection, OptionalExtension, Result, Row, params};

use crate::columns::{from_json, to_json};
use crate::rollup::Basis;

pub type LabelId = i64;

/// The ids that stand for the states of runs that are not over. They are never stored.
pub const RUNNING: LabelId = 0xFFFF_FFFF;
pub const SUSPENDED: LabelId = 0xFFFF_FFFE;

/// More than this many remembered names are forgotten between transactions.
const MAX_KEPT: usize = 50_000;

/// What has been looked up so far.
#[derive(Debug, Default)]
pub struct Names {
    ids: RefCell<HashMap<String, LabelId>>,
    texts: RefCell<HashMap<LabelId, String>>,
    device_ids: RefCell<HashMap<Device, i64>>,
    devices: RefCell<HashMap<i64, Device>>,
}

/// A connection during one transaction.
pub struct Db<'a> {
    connection: &'a Connection,
    names: Names,
    /// The rules by which stored runs are judged.
    pub rules: OnceCell<Rules>,
    /// When the last closed month ended.
    pub closed_until_ms: OnceCell<i64>,
    /// What [`crate::rollup::drop_stale`] must deal with before the commit.
    pub stale: RefCell<Vec<(Basis, Window)>>,
}

impl Deref for Db<'_> {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        self.connection
    }
}

impl<'a> Db<'a> {
    pub fn new(connection: &'a Connection, names: Names) -> Self {
        Self {
            connection,
            names,
            rules: OnceCell::new(),
            closed_until_ms: OnceCell::new(),
            stale: RefCell::default(),
        }
    }

    /// For the next transaction, but only once this one is committed: the ids that a transaction
    /// handed out are void if it is rolled back.
    pub fn into_names(self) -> Names {
        let count = self.names.ids.borrow().len()
            + self.names.texts.borrow().len()
            + self.names.device_ids.borrow().len();
        if count > MAX_KEPT { Names::default() } else { self.names }
    }

    pub fn run(&self, sql: &str, params: impl rusqlite::Params) -> Result<usize> {
        self.prepare_cached(sql)?.execute(params)
    }

    pub fn first<T>(
        &self,
        sql: &str,
        params: impl rusqlite::Params,
        read: impl FnOnce(&Row) -> Result<T>,
    ) -> Result<Option<T>> {
        self.prepare_cached(sql)?.query_row(params, read).optional()
    }

    pub fn all<T>(
        &self,
        sql: &str,
        params: impl rusqlite::Params,
        read: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.prepare_cached(sql)?.query_map(params, read)?.collect()
    }

    fn find_or_insert(
        &self,
        (select, key): (&str, impl rusqlite::Params),
        (insert, values): (&str, impl rusqlite::Params),
    ) -> Result<i64> {
        match self.first(select, key, |row| row.get(0))? {
            Some(id) => Ok(id),
            None => self.prepare_cached(insert)?.insert(values),
        }
    }

    pub fn label(&self, text: &str) -> Result<LabelId> {
        if let Some(&id) = self.names.ids.borrow().get(text) {
            return Ok(id);
        }
        let id = self.find_or_insert(
            ("SELECT id FROM label WHERE text = ?", [text]),
            ("INSERT INTO label (text) VALUES (?)", [text]),
        )?;
        self.names.ids.borrow_mut().insert(text.to_owned(), id);
        Ok(id)
    }

    /// For readers, who cannot add one.
    pub fn find_label(&self, text: &str) -> Result<Option<LabelId>> {
        self.first("SELECT id FROM label WHERE text = ?", [text], |row| row.get(0))
    }

    pub fn maybe_label(&self, text: &Option<String>) -> Result<Option<LabelId>> {
        text.as_deref().map(|text| self.label(text)).transpose()
    }

    pub fn text(&self, id: LabelId) -> Result<String> {
        match id {
            RUNNING => return Ok("RUNNING".into()),
            SUSPENDED => return Ok("SUSPENDED".into()),
            _ => {}
        }
        if let Some(text) = self.names.texts.borrow().get(&id) {
            return Ok(text.clone());
        }
        let mut select = self.prepare_cached("SELECT text FROM label WHERE id = ?")?;
        let text: String = select.query_row([id], |row| row.get(0))?;
        self.names.texts.borrow_mut().insert(id, text.clone());
        Ok(text)
    }

    pub fn maybe_text(&self, id: Option<LabelId>) -> Result<Option<String>> {
        id.map(|id| self.text(id)).transpose()
    }

    pub fn device_id(&self, device: &Device) -> Result<i64> {
        if let Some(&id) = self.names.device_ids.borrow().get(device) {
            return Ok(id);
        }
        let Device { uuid, card_uuid, model, driver, memory_bytes, power_limit_mw, .. } = device;
        let description = to_json(device)?;
        let id = self.find_or_insert(
            ("SELECT id FROM device WHERE uuid = ? AND description = ?", [uuid, &description]),
            (
                "INSERT INTO device
                     (uuid, description, card_uuid, model, driver, memory_bytes, power_limit_mw)
                 VALUES (?, ?, ?, ?, ?, ?, ?)",
                params![uuid, description, card_uuid, model, driver, memory_bytes, power_limit_mw],
            ),
        )?;
        self.names.device_ids.borrow_mut().insert(device.clone(), id);
        Ok(id)
    }

    pub fn device(&self, id: i64) -> Result<Device> {
        if let Some(device) = self.names.devices.borrow().get(&id) {
            return Ok(device.clone());
        }
        let mut select = self.prepare_cached("SELECT description FROM device WHERE id = ?")?;
        let device: Device = select.query_row([id], |row| from_json(&row.get::<_, String>(0)?))?;
        self.names.devices.borrow_mut().insert(id, device.clone());
        self.names.device_ids.borrow_mut().insert(device.clone(), id);
        Ok(device)
    }
}
