-- The rows of logged.sql for one shard's campaigns, with their day and step.
CREATE OR REPLACE TEMP VIEW impressions AS
SELECT
    *,
    getvariable('day') AS day,
    -- A 23- or 25-hour day has as many steps as any other. A row that an earlier release filed
    -- under the neighbouring day is in the nearest step.
    least(
        greatest(epoch_us(ts) - getvariable('day_start_us'), 0)
            * getvariable('steps') // getvariable('day_length_us'),
        getvariable('steps') - 1
    )::INTEGER AS step
FROM logged
