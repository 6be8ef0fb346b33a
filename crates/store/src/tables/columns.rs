//! How values sit in columns.

use gpuacct_record::{EnergyMethod, ExitCode, FactsSource, Provenance, Status};
use gpuacct_slurm::node_state::NodeState;
use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, Type, ValueRef};
use rusqlite::{Error, Result, Row, ToSql};

/// Reads a row's columns from left to right.
pub struct Columns<'a> {
    row: &'a Row<'a>,
    position: usize,
}

impl<'a> Columns<'a> {
    pub fn new(row: &'a Row<'a>) -> Self {
        Self { row, position: 0 }
    }

    pub fn take<T: FromSql>(&mut self) -> Result<T> {
        self.position += 1;
        self.row.get(self.position - 1)
    }

    /// Takes a blob, which is empty for NULL.
    pub fn take_blob(&mut self) -> Result<&'a [u8]> {
        self.position += 1;
        Ok(self.row.get_ref(self.position - 1)?.as_blob_or_null()?.unwrap_or_default())
    }

    /// Whether the next column is NULL.
    pub fn is_null(&self) -> Result<bool> {
        Ok(self.row.get_ref(self.position)? == ValueRef::Null)
    }

    pub fn skip(&mut self, count: usize) {
        self.position += count;
    }
}

/// A value that is stored as a small integer. The numbers are part of the format.
pub trait Coded: Sized {
    fn code(&self) -> i64;
    fn from_code(code: i64) -> Option<Self>;
}

/// Wraps a [`Coded`] value for SQL.
#[derive(Clone, Copy, Debug)]
pub struct Code<T>(pub T);

impl<T: Coded> ToSql for Code<T> {
    fn to_sql(&self, column: Assign<'_>) -> Result<()> {
        self.0.code().to_sql(column)
    }
}

impl<T: Coded> FromSql for Code<T> {
    fn column_result(value: ValueRef) -> FromSqlResult<Self> {
        let code = value.as_i64()?;
        T::from_code(code).map(Code).ok_or(FromSqlError::OutOfRange(code))
    }
}

macro_rules! coded {
    ($type:ident: $($variant:ident = $code:literal),*) => {
        impl Coded for $type {
            fn code(&self) -> i64 {
                match self { $(Self::$variant => $code),* }
            }

            fn from_code(code: i64) -> Option<Self> {
                match code { $($code => Some(Self::$variant),)* _ => None }
            }
        }
    };
}

coded!(Status: Ended = 0, Running = 1, Suspended = 2, Lost = 3);
coded!(EnergyMethod: Counter = 0, Power = 1, Mixed = 2);
coded!(NodeState: Up = 0, Drained = 1, Down = 2, PoweredDown = 3);
coded!(FactsSource: Squeue = 0, Sacct = 1);

impl Coded for Provenance {
    fn code(&self) -> i64 {
        i64::from(self.is_reconciled)
            | i64::from(self.has_exact_times) << 1
            | i64::from(self.may_be_array_task) << 2
            | i64::from(self.is_cluster_guessed) << 3
    }

    fn from_code(code: i64) -> Option<Self> {
        Some(Self {
            is_reconciled: code & 1 != 0,
            has_exact_times: code & 2 != 0,
            may_be_array_task: code & 4 != 0,
            is_cluster_guessed: code & 8 != 0,
        })
    }
}

impl Coded for ExitCode {
    fn code(&self) -> i64 {
        u16::from_be_bytes([self.status, self.signal]).into()
    }

    fn from_code(code: i64) -> Option<Self> {
        let [status, signal] = u16::try_from(code).ok()?.to_be_bytes();
        Some(Self { status, signal })
    }
}

/// Wraps a value that is stored as JSON.
#[derive(Clone, Copy, Debug)]
pub struct Json<T>(pub T);

impl<T: serde::Serialize> ToSql for Json<T> {
    fn to_sql(&self, column: Assign<'_>) -> Result<()> {
        to_json(&self.0)?.to_sql(column)
    }
}

impl<T: serde::de::DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef) -> FromSqlResult<Self> {
        serde_json::from_str(value.as_str()?).map(Json).map_err(FromSqlError::other)
    }
}

pub fn to_json(value: &impl serde::Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|error| Error::ToSqlConversionFailure(error.into()))
}

pub fn from_json<T: serde::de::DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text)
        .map_err(|error| Error::FromSqlConversionFailure(0, Type::Text, error.into()))
}

/// An `INSERT` of the `names` columns, with a numbered parameter for each.
pub fn insert_sql(table: &str, names: &[&str]) -> String {
    let parameters: Vec<_> = (1..=names.len()).map(|number| format!("?{number}")).collect();
    format!("INSERT INTO {table} ({}) VALUES ({})", names.join(", "), parameters.join(", "))
}

/// Declares a struct whose fields are columns of the same names.
///
/// This is for the wide rows that are read and written for every job. Looking each column up by its
/// name would take longer than the query does. The SQL is made from `NAMES`, so its order cannot
/// differ from that of `read` and `values`. Other statements use named parameters.
macro_rules! columns {
    ($(#[$doc:meta])* $vis:vis struct $name:ident { $($column:ident: $type:ty,)* }) => {
        $(#[$doc])*
        $vis struct $name { $($vis $column: $type,)* }

        impl $name {
            $vis const NAMES: &[&str] = &[$(stringify!($column)),*];

            $vis fn read(row: &mut $crate::tables::columns::Columns) -> rusqlite::Result<Self> {
                Ok(Self { $($column: row.take()?,)* })
            }

            fn values(&self) -> [&dyn rusqlite::ToSql; Self::NAMES.len()] {
                [$(&self.$column),*]
            }
        }
    };
}

pub(crate) use columns;
