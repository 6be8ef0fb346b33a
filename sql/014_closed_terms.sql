-- The time zone in which a month was closed, and the first month of its fiscal year if the site had a
-- yearly allowance. A later change of either must not correct the month.
ALTER TABLE statement ADD COLUMN zone TEXT;
ALTER TABLE statement ADD COLUMN year_starts INTEGER;

-- Pruned months are now corrected for the runs listed here, so those from before the prune must go.
DELETE FROM restated WHERE period IN (SELECT period FROM statement WHERE is_final);
