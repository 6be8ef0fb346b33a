//! The record of imports.

use serde::{Deserialize, Serialize};

/// Who imported what, and when.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ImportDescription {
    pub at_ms: i64,
    pub user: String,
    pub files: Vec<String>,
    /// The zone in which local times were read.
    pub timezone: String,
    /// The cluster that was given for rows that name none.
    pub cluster: Option<String>,
}

/// One import, with how many runs it added, updated and left unchanged.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImportRecord {
    pub number: i64,
    pub description: ImportDescription,
    pub added: u64,
    pub updated: u64,
    pub unchanged: u64,
    pub undone_ms: Option<i64>,
}

/// Asks for every import, oldest first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Imports {}
