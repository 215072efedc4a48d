-- The stored events that carry the id of a bid that has just come, each with its place.
SELECT
    parse_filename(events.filename) AS file,
    events.file_row_number AS position,
    impression_id,
    campaign_id,
    epoch_us(ts) AS us
FROM read_parquet($events, hive_partitioning = false) AS events
SEMI JOIN read_parquet($new_auctions, hive_partitioning = false, union_by_name = true)
    USING (impression_id)
