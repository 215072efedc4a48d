-- One row per campaign that paid for a win on the day: what flights are planned from.
SELECT
    day,
    campaign_id,
    sum(cost) AS spend,
    sum(bid) / nullif(sum(value), 0) AS multiplier
FROM impressions
WHERE won
GROUP BY ALL
HAVING spend > 0
ORDER BY campaign_id
