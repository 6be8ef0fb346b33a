-- Rollups of runs are now stored by column, beside a pack of each day's runs. The writer makes them again.
DELETE FROM rollup WHERE sheet != 4;
