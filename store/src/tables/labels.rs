//! The ids that stand for repeated names and devices.

use gpuacct_protocol::query::Attribute;
use gpuacct_record::Device;
use rusqlite::{Result, named_params};

use super::columns::{from_json, to_json};
use crate::db::Db;

pub type LabelId = i64;

/// The ids that stand for the states of runs that are not over. They are never stored.
pub const RUNNING: LabelId = 0xFFFF_FFFF;
pub const SUSPENDED: LabelId = 0xFFFF_FFFE;

/// How SQLite must compare the names of `attribute`.
pub fn collation(attribute: Attribute) -> &'static str {
    if attribute.ignores_case() { "NOCASE" } else { "BINARY" }
}

impl Db<'_> {
    /// The id of a text, which is added if it is new.
    pub fn label(&self, text: &str) -> Result<LabelId> {
        if let Some(&id) = self.names.label_ids.borrow().get(text) {
            return Ok(id);
        }
        let id = match self.find_label(text)? {
            Some(id) => id,
            None => self.prepare("INSERT INTO label (text) VALUES (?)")?.insert([text])?,
        };
        self.names.label_ids.borrow_mut().insert(text.to_owned(), id);
        Ok(id)
    }

    /// The id of a text, if it has one.
    pub fn find_label(&self, text: &str) -> Result<Option<LabelId>> {
        self.first("SELECT id FROM label WHERE text = ?", [text], |row| row.get(0))
    }

    /// The ids of all the texts that are the same name as `name`, in the form that cells hold.
    pub fn find_spellings(&self, attribute: Attribute, name: &str) -> Result<Vec<u32>> {
        let sql = format!("SELECT id FROM label WHERE text COLLATE {} = ?", collation(attribute));
        self.all(&sql, [name], |row| row.get(0))
    }

    pub fn maybe_label(&self, text: &Option<String>) -> Result<Option<LabelId>> {
        text.as_deref().map(|text| self.label(text)).transpose()
    }

    pub fn text(&self, id: LabelId) -> Result<String> {
        if let Some(text) = self.names.labels.borrow().get(&id) {
            return Ok(text.clone());
        }
        let text: String = match id {
            RUNNING => "RUNNING".into(),
            SUSPENDED => "SUSPENDED".into(),
            _ => self.one("SELECT text FROM label WHERE id = ?", [id], |row| row.get(0))?,
        };
        self.names.labels.borrow_mut().insert(id, text.clone());
        Ok(text)
    }

    pub fn maybe_text(&self, id: Option<LabelId>) -> Result<Option<String>> {
        id.map(|id| self.text(id)).transpose()
    }

    /// The id of a device, which is added if it is new.
    pub fn device_id(&self, device: &Device) -> Result<i64> {
        if let Some(&id) = self.names.device_ids.borrow().get(device) {
            return Ok(id);
        }
        let description = to_json(device)?;
        let sql = "SELECT id FROM device WHERE uuid = ? AND description = ?";
        let id = match self.first(sql, [&device.uuid, &description], |row| row.get(0))? {
            Some(id) => id,
            None => self.insert_device(device, &description)?,
        };
        self.names.device_ids.borrow_mut().insert(device.clone(), id);
        Ok(id)
    }

    fn insert_device(&self, device: &Device, description: &str) -> Result<i64> {
        let sql = "INSERT INTO device (uuid, description, card_uuid, model, driver, memory_bytes, power_limit_mw)
            VALUES (:uuid, :description, :card_uuid, :model, :driver, :memory_bytes, :power_limit_mw)";
        self.prepare(sql)?.insert(named_params! {
            ":uuid": device.uuid,
            ":description": description,
            ":card_uuid": device.card_uuid,
            ":model": device.model,
            ":driver": device.driver,
            ":memory_bytes": device.memory_bytes,
            ":power_limit_mw": device.power_limit_mw,
        })
    }

    pub fn device(&self, id: i64) -> Result<Device> {
        if let Some(device) = self.names.devices.borrow().get(&id) {
            return Ok(device.clone());
        }
        let sql = "SELECT description FROM device WHERE id = ?";
        let device: Device = self.one(sql, [id], |row| from_json(&row.get::<_, String>(0)?))?;
        self.names.devices.borrow_mut().insert(id, device.clone());
        Ok(device)
    }
}
