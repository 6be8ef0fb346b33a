-- The payer that an account's credit was made for, as JSON. Without one, the mapping of today decides.
ALTER TABLE credit ADD COLUMN payer TEXT;

-- A month that was closed earlier keeps the columns that it was printed with.
ALTER TABLE statement ADD COLUMN prints_reasons INTEGER NOT NULL DEFAULT 0;
