-- There is a new kind of rollup of runs. All of those kinds are made together, so they are made again.
DELETE FROM rollup WHERE sheet != 4;
