-- The delivered files whose rows a policy was built from. A revised row counts for both files.
WITH used AS (
    SELECT ingest_id, revised_by, day FROM impressions
    UNION ALL
    SELECT ingest_id, revised_by, day FROM campaigns
    UNION ALL
    SELECT ingest_id, revised_by, day FROM wins
    UNION ALL
    SELECT ingest_id, revised_by, day FROM losses
    UNION ALL
    SELECT ingest_id, revised_by, day FROM conversions
    UNION ALL
    SELECT ingest_id, revised_by, day FROM decisions
),

counted AS (
    SELECT unnest([ingest_id, revised_by]) AS ingest_id, day, count(*) AS rows_used
    FROM used
    GROUP BY used.ingest_id, revised_by, day
)

SELECT
    ingest_id,
    table_name AS "table",
    file,
    checksum,
    sum(rows_used)::BIGINT AS rows_used,
    min(day) AS first_day,
    max(day) AS last_day
FROM counted
JOIN ingests USING (ingest_id)
GROUP BY ALL
ORDER BY "table", first_day, ingest_id
