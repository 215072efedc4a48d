-- One row per campaign and step that had an auction.
CREATE OR REPLACE TEMP TABLE steps AS
WITH by_policy AS (
    SELECT campaign, step, policy_id, count(*) AS tagged
    FROM auctions
    GROUP BY ALL
),

tags AS (
    SELECT campaign, step, arg_max(policy_id, (tagged, policy_id)) AS policy_id
    FROM by_policy
    GROUP BY ALL
),

totals AS (
    SELECT
        campaign,
        step,
        coalesce(
            sum(bid) FILTER (uncapped) / nullif(sum(value) FILTER (uncapped), 0),
            sum(bid) / nullif(sum(value) FILTER (bid > 0), 0),
            0
        ) AS multiplier,
        count(*) AS auctions,
        count(*) FILTER (winnable) AS winnable_auctions,
        sum(value) AS value_offered,
        count(*) FILTER (won) AS wins,
        coalesce(sum(value * coalesce(exposure, 1)) FILTER (won), 0) AS value_won,
        sum(cost) AS spend,
        avg(market_price) AS mean_market_price,
        avg(reported_price) AS mean_reported_price,
        sum(conversions) AS conversions,
        sum(revenue) AS revenue
    FROM auctions
    GROUP BY ALL
)

SELECT campaign_id, totals.* EXCLUDE (campaign), policy_id
FROM totals
JOIN tags USING (campaign, step)
JOIN terms USING (campaign)
