-- Slurm's `billing` TRES. The rollups of runs now add it up, so they are made again.
ALTER TABLE run ADD COLUMN billing INTEGER;
DELETE FROM rollup WHERE sheet != 4;

-- The class of each account when the month was closed, as JSON.
ALTER TABLE statement ADD COLUMN classes TEXT;
-- Its items have their prices and jobs.
ALTER TABLE statement ADD COLUMN is_explained INTEGER NOT NULL DEFAULT 0;

-- The time before which jobs have been pruned, if any have. An award that began earlier has lost some use.
CREATE TABLE pruned (before_ms INTEGER NOT NULL);
INSERT INTO pruned SELECT end_ms FROM statement WHERE is_final ORDER BY end_ms DESC LIMIT 1;

CREATE TABLE credit (
    number INTEGER PRIMARY KEY,
    at_ms INTEGER NOT NULL,
    made_by TEXT NOT NULL,
    period TEXT NOT NULL,
    account TEXT,
    amount TEXT NOT NULL, -- what comes off the bill
    currency TEXT,
    reason TEXT NOT NULL,
    job_id TEXT,
    refunded TEXT NOT NULL, -- JSON: a list of gpuacct_billing::credit::Refunded
    reverses INTEGER UNIQUE REFERENCES credit
);
CREATE INDEX credit_by_period ON credit (period);
CREATE TRIGGER credit_is_never_changed BEFORE UPDATE ON credit
BEGIN SELECT RAISE(ABORT, 'a credit cannot be changed; reverse it with gpuacct credit --reverse'); END;
CREATE TRIGGER credit_is_never_removed BEFORE DELETE ON credit
BEGIN SELECT RAISE(ABORT, 'a credit cannot be removed; reverse it with gpuacct credit --reverse'); END;

-- The items of closed months once more, added up by user, for the view below.
CREATE TABLE statement_line (
    period TEXT NOT NULL REFERENCES statement,
    position INTEGER NOT NULL,
    corrects TEXT,
    kind TEXT NOT NULL,
    account TEXT,
    user TEXT,
    project TEXT,
    department TEXT,
    cost_centre TEXT,
    class TEXT,
    gpu_type TEXT,
    reason TEXT,
    gpu_ms INTEGER NOT NULL,
    energy_mj INTEGER,
    amount TEXT,
    PRIMARY KEY (period, position)
) WITHOUT ROWID;
CREATE INDEX line_of_allowance ON statement_line (period) WHERE kind = 'allowance';

CREATE VIEW billed AS
SELECT period, corrects, kind, account, user, project, department, cost_centre, class, gpu_type, reason,
    gpu_ms / 3.6e6 AS gpu_hours,
    energy_mj / 3.6e9 AS energy_kwh,
    CAST(amount AS REAL) AS amount,
    amount AS exact_amount,
    currency
FROM statement_line JOIN statement USING (period);
