-- What a build needs of its days' impressions. This is its only reading of the lake's auctions.
SELECT
    COLUMNS('^campaign_id$|^x_'),
    day,
    -- A 23- or 25-hour day has as many steps as any other. A row that an earlier release filed
    -- under the neighbouring day is in the nearest step.
    least(greatest(epoch_us(ts) - start_us, 0) * steps // length_us, steps - 1)::INTEGER AS step,
    ts,
    ingest_id,
    line,
    policy_id,
    value,
    bid,
    market_price,
    won,
    cost,
    conversions,
    revenue,
    converted_at,
    exposure,
    prerank_value,
    prerank_price,
    auction_type,
    floor
FROM impressions
JOIN days USING (day)
