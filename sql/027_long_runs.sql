-- The long runs by their whole days, up to 32. Among runs of one length, those that were under way at
-- some time have ends that lie close together.
CREATE INDEX long_run_by_days ON run (min((end_ms - start_ms) / 86400000, 32), end_ms, start_ms)
    WHERE end_ms - start_ms > 86400000;
