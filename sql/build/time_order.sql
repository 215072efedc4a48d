-- The order in which auctions are stored. Sorting positions alone is quicker than sorting rows.
SELECT position
FROM impressions
JOIN terms USING (campaign_id)
ORDER BY campaign, ts, ingest_id, line
