//! Tests of the whole store, on databases in memory.

mod arrays;
mod books;
mod imports;
mod ingest;
mod months;
mod privacy;
mod rollups;
