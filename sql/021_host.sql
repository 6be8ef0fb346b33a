-- A stay's host memory without the page cache. peak_host_memory_bytes has it with.
ALTER TABLE stay ADD COLUMN peak_without_cache_bytes INTEGER;

-- What the job did on the host while its GPUs went short of work: gpuacct_record::InputUsage.
ALTER TABLE stay ADD COLUMN input_cpu_ms_per_s INTEGER;
ALTER TABLE stay ADD COLUMN storage_wait_ms_per_s INTEGER;
ALTER TABLE stay ADD COLUMN storage_bytes_per_s INTEGER;
ALTER TABLE stay ADD COLUMN read_bytes_per_s INTEGER;
