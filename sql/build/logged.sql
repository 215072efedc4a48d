-- The step of each row of `logged`, which has the lake's impressions in order of `episode` and time,
-- with their `position`. The queries that follow see both together as `impressions`.
SELECT
    COLUMNS('^position$|^x_'),
    -- A 23- or 25-hour day has as many steps as any other. A row that an earlier release filed
    -- under the neighbouring day is in the nearest step.
    least(greatest(epoch_us(ts) - start_us, 0) * steps // length_us, steps - 1)::INTEGER AS step
FROM logged
JOIN (SELECT episode, start_us, length_us, getvariable('steps') AS steps FROM schedules) USING (episode)
