-- The SHA-256 of a closed month's terms and items, which `gpuacct db check` verifies.
ALTER TABLE statement ADD COLUMN checksum BLOB;

-- The month whose statement is being worked out for closing, if there is one.
CREATE TABLE closing (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    end_ms INTEGER NOT NULL
);

-- The runs that have changed meanwhile. They become corrections when the statement is stored.
CREATE TABLE changed_while_closing (
    start_ms INTEGER PRIMARY KEY,
    end_ms INTEGER NOT NULL
);
