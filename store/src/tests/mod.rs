//! Tests of the whole store, on databases in memory.

mod books;
mod imports;
mod ingest;
mod months;
mod rollups;
