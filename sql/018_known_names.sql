-- Every user, account, partition and so on that a stored run has had, even one that was pruned. The
-- program fills it, in the same transaction as this file.
CREATE TABLE known_name (
    kind INTEGER NOT NULL, -- gpuacct_units::known::Kind
    name TEXT NOT NULL,
    PRIMARY KEY (kind, name)
) WITHOUT ROWID;
