-- The rounds that the impact model learns from.
SELECT * REPLACE (
    -- Some logs give a first-price win's cost as its price. That only bounds the price.
    CASE
        WHEN won AND auction_type = 'first_price' AND market_price >= bid THEN NULL
        ELSE market_price
    END AS market_price
)
FROM query_table(getvariable('impact_source'))
WHERE coalesce(day <= getvariable('impact_through'), true)
-- Ingested journeys count neither a round's auctions nor its age, so they get those empty.
UNION ALL BY NAME
SELECT NULL::BIGINT AS auctions, NULL::BIGINT AS rounds_ago WHERE false
