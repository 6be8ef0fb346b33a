-- A checksum of the [power] in the node's own config. NULL if the node sets no power limits.
ALTER TABLE pulse ADD COLUMN power_checksum INTEGER;
