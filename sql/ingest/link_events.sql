-- The bid that each event in `events` is about, for those that have one. It has the event's id,
-- and its campaign if the event names one. Where an id is used again, it is the latest bid before
-- the event, allowing five minutes for clocks that disagree; failing that, the first bid after.
SELECT
    events.file,
    events.position,
    arg_min(
        epoch_us(bids.ts),
        (
            events.us - epoch_us(bids.ts) < -300000000,
            abs(events.us - epoch_us(bids.ts)),
            epoch_us(bids.ts)
        )
    ) AS auction_us,
    min(bids.campaign_id) <> max(bids.campaign_id) AS ambiguous
FROM events
JOIN read_parquet($auctions, hive_partitioning = false, union_by_name = true) AS bids
    USING (impression_id)
WHERE coalesce(events.campaign_id = bids.campaign_id, true)
    AND events.us - epoch_us(bids.ts) BETWEEN -$max_lead_us AND $max_delay_us
GROUP BY events.file, events.position
