-- The rounds that the impact model learns from.
SELECT *
FROM query_table(getvariable('impact_source'))
WHERE coalesce(day <= getvariable('impact_through'), true)
-- Ingested journeys count neither a round's auctions nor its age, so they get those empty.
UNION ALL BY NAME
SELECT NULL::BIGINT AS auctions, NULL::BIGINT AS rounds_ago WHERE false
