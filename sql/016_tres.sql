-- A run's nodes, GRES and licenses, which can have a price.
ALTER TABLE run ADD COLUMN other_tres INTEGER;

-- The rollups of runs now add up the time for which these were held, so they are made again.
DELETE FROM rollup WHERE sheet != 4;
