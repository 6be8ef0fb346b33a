-- Finds the row that stands in for one silent node of a large run. A run's first eight such rows are
-- quick to search without it, so most runs have no entry here.
CREATE INDEX ledger_silent ON ledger (run, node) WHERE reporter = 0 AND position >= 8;
