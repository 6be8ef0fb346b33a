-- Filters find accounts, partitions, QOS and clusters without regard to case.
CREATE INDEX label_in_any_case ON label (text COLLATE NOCASE);
