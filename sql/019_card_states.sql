-- How each of the node's cards was at that heartbeat: a JSON list of gpuacct_record::CardState.
ALTER TABLE pulse ADD COLUMN cards TEXT;
