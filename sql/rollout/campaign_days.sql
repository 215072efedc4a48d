-- One row per campaign and day of a canary's trial, or of the days before it.
-- A campaign that had a budget and reached no auction is a row of zeros: that is an outcome too.
WITH logged AS (
    SELECT
        day,
        campaign_id,
        count(*) AS all_auctions,
        count(*) FILTER (policy_id = $canary) AS canary_auctions,
        count(*) FILTER (
            list_contains($champions::VARCHAR[], coalesce(policy_id, 'untagged'))
        ) AS champion_auctions,
        max(hour(local_time(ts))) AS last_hour,
        sum(value * coalesce(exposure, 1)) FILTER (won) AS value,
        sum(cost) AS spend,
        sum(conversions) AS conversions,
        sum(revenue) AS revenue
    FROM impressions
    GROUP BY day, campaign_id
)

SELECT
    day,
    campaign_id,
    budget,
    COLUMNS('_target$'),
    coalesce(COLUMNS('_auctions$|^(last_hour|value|spend|conversions|revenue)$'), 0)
FROM logged
FULL JOIN campaigns USING (day, campaign_id)
WHERE coalesce(budget > 0, true)
