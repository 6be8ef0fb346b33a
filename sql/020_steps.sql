-- A stay's steps, as of its latest record. Users choose the names in them, so those have no labels,
-- and go when the job is pruned.
ALTER TABLE stay ADD COLUMN steps BLOB; -- packed by crates/store/src/tables/packed_steps.rs
-- The stay's gpuacct_analysis::steps::MainProgram: its name, and its GPU-milliseconds.
ALTER TABLE stay ADD COLUMN program TEXT;
ALTER TABLE stay ADD COLUMN program_ms INTEGER;
