-- One row per conversion event whose conversion_id is listed against several ads, and is in a file
-- that has changed. Listings that begin with the same time and revenue are one order, as are those
-- of one time of which one was corrected. It counts for the ad whose listing was restated last, or
-- else for the latest ad.
WITH events AS (
    SELECT stored.*, parse_filename(stored.filename) AS file, stored.file_row_number AS position
    FROM read_parquet($events, hive_partitioning = false, union_by_name = true) AS stored
    SEMI JOIN read_parquet($changed, hive_partitioning = false) USING (conversion_id)
),

listings AS (
    SELECT
        conversion_id,
        (impression_id, campaign_id) AS ad,
        coalesce(max(revised_by), 0) AS revision,
        (min(ts), CASE
            WHEN max(revision) OVER (PARTITION BY conversion_id, min(ts)) = 0
                THEN arg_min(revenue, (ts, -revenue))
        END) AS original,
        (max(auction_ts) IS NOT NULL, max(ts), count(*), revision, max(auction_ts), ad) AS claim
    FROM events
    GROUP BY conversion_id, impression_id, campaign_id
),

judged AS (
    SELECT
        conversion_id,
        ad,
        count(*) OVER (PARTITION BY conversion_id, original) > 1 AS is_shared,
        nullif(claim < max(claim) OVER (PARTITION BY conversion_id, original), false) AS superseded,
        count(*) OVER (PARTITION BY conversion_id) AS ads
    FROM listings
)

SELECT
    file,
    position,
    ingest_id,
    conversion_id,
    is_shared,
    judged.superseded,
    judged.superseded IS DISTINCT FROM events.superseded AS is_changed
FROM events
JOIN judged USING (conversion_id)
WHERE ad IS NOT DISTINCT FROM (impression_id, campaign_id) AND ads > 1
