-- How near a run came to each threshold, which tells whether an edit of the rules can change its findings.
ALTER TABLE run ADD COLUMN margins BLOB;
-- Packs have them too. The writer makes them again.
DELETE FROM rollup;
