//! Tests of the whole store, on databases in memory.

mod imports;
mod ingest;
mod rollups;
