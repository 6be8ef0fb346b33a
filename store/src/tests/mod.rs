//! Tests of the whole store, on databases in memory.

mod ingest;
mod rollups;
