-- The events in some data files, each with its place.
SELECT
    parse_filename(filename) AS file,
    file_row_number AS position,
    impression_id,
    campaign_id,
    epoch_us(ts) AS us
FROM read_parquet($events, hive_partitioning = false)
