-- What a build needs of the day's impressions. This is its only reading of the lake's auctions.
SELECT
    COLUMNS('^campaign_id$|^x_'),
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
