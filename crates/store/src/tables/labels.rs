//! The ids that stand for repeated names and devices.

use std::collections::hash_map::Entry;

use gpuacct_protocol::query::Attribute;
use gpuacct_record::{Device, GpuCount};
use gpuacct_units::name::Name;
use rusqlite::functions::FunctionFlags;
use rusqlite::{Connection, Result, named_params};
use serde_json::json;

use super::columns::{from_json, to_json};
use crate::db::Db;

pub type LabelId = i64;

/// The ids that stand for the states of runs that are not over. They are never stored.
pub const RUNNING: LabelId = 0xFFFF_FFFF;
pub const SUSPENDED: LabelId = 0xFFFF_FFFE;

/// Gives a connection the SQL function `as_name`, which is [`Name::new`]. SQLite's own `lower` and
/// `NOCASE` know only A to Z. No index or view may use it, since `sqlite3` could then not read them.
pub fn add_name_function(connection: &Connection) -> Result<()> {
    let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC;
    connection.create_scalar_function("as_name", 1, flags, |call| {
        Ok(call.get_raw(0).as_str().ok().map(|text| String::from(Name::new(text))))
    })
}

/// A query for the ids of the labels that are one of `names`, as `attribute` compares them.
/// `bind` takes a value, and returns its parameter.
pub fn spellings_sql(
    attribute: Attribute,
    names: &[impl AsRef<str>],
    bind: impl FnOnce(String) -> String,
) -> String {
    let names = names.iter().map(AsRef::as_ref);
    if !attribute.ignores_case() {
        let list = bind(json!(Vec::from_iter(names)).to_string());
        return format!("SELECT id FROM label WHERE text IN (SELECT value FROM json_each({list}))");
    }
    let list = bind(json!(Vec::from_iter(names.map(search_for))).to_string());
    format!(
        "SELECT label.id FROM json_each({list}) CROSS JOIN label
         WHERE text COLLATE NOCASE BETWEEN value ->> 'from' AND value ->> 'to'
            AND as_name(text) = value ->> 'name'"
    )
}

/// A name, and the part of the index `label_in_any_case` that has its spellings. That index can
/// find a name only up to its first letter beyond ASCII.
fn search_for(text: &str) -> serde_json::Value {
    let name = Name::new(text);
    match text.split_once(|letter: char| !letter.is_ascii()) {
        None => json!({ "name": name, "from": text, "to": text }),
        Some((start, _)) => {
            json!({ "name": name, "from": format!("{start}\u{80}"), "to": format!("{start}{}", char::MAX) })
        }
    }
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
        let mut names = String::new();
        let sql = spellings_sql(attribute, &[name], |list| {
            names = list;
            "?".into()
        });
        self.all(&sql, [names], |row| row.get(0))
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

    /// The GPUs that a label lists as JSON.
    pub fn gpus(&self, id: LabelId) -> Result<Vec<GpuCount>> {
        Ok(match self.names.gpus.borrow_mut().entry(id) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(slot) => slot.insert(from_json(&self.text(id)?)?).clone(),
        })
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
