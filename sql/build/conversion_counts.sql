-- One row per day, campaign and whole days from an auction to its first conversion. The delay is
-- null for auctions that have not converted, and for conversions without a time.
SELECT
    day,
    campaign_id,
    CASE
        WHEN conversions > 0 AND converted_at IS NOT NULL
            THEN greatest(local_time(converted_at)::DATE - day, 0)
    END AS delay_days,
    sum(value * coalesce(exposure, 1) * won::DOUBLE) AS value,
    sum(cost) AS spend,
    sum(conversions) AS conversions,
    sum(revenue) AS revenue
FROM impressions
GROUP BY ALL
ORDER BY ALL
