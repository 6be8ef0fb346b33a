//! How values sit in columns.

use gpuacct_record::{EnergyMethod, ExitCode, Source, Status};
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

    /// Empty for NULL.
    pub fn take_blob(&mut self) -> Result<&'a [u8]> {
        self.position += 1;
        Ok(self.row.get_ref(self.position - 1)?.as_blob_or_null()?.unwrap_or_default())
    }

    pub fn skip(&mut self, count: usize) {
        self.position += count;
    }

    pub fn take_code<T: Coded>(&mut self) -> Result<T> {
        self.take().map(|Code(value)| value)
    }

    pub fn take_maybe_code<T: Coded>(&mut self) -> Result<Option<T>> {
        Ok(self.take::<Option<Code<T>>>()?.map(|Code(value)| value))
    }
}

/// A value that is stored as a small integer. The numbers are part of the format.
pub trait Coded: Sized {
    fn code(&self) -> i64;
    fn from_code(code: i64) -> Option<Self>;
}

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
coded!(Source: Squeue = 0, Sacct = 1);

impl Coded for ExitCode {
    fn code(&self) -> i64 {
        u16::from_be_bytes([self.status, self.signal]).into()
    }

    fn from_code(code: i64) -> Option<Self> {
        let [status, signal] = u16::try_from(code).ok()?.to_be_bytes();
        Some(Self { status, signal })
    }
}

pub fn to_json(value: &impl serde::Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|error| Error::ToSqlConversionFailure(error.into()))
}

pub fn from_json<T: serde::de::DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text)
        .map_err(|error| Error::FromSqlConversionFailure(0, Type::Text, error.into()))
}

/// `?, ?, ?`, one for each of the comma-separated `columns`.
pub fn placeholders(columns: &str) -> String {
    vec!["?"; columns.split(',').count()].join(", ")
}
