-- One row per campaign that bid on the day: what it was sold as.
CREATE OR REPLACE TEMP TABLE terms AS
WITH logged AS (
    SELECT campaign_id, sum(cost) AS spend
    FROM impressions
    GROUP BY campaign_id
)

SELECT
    logged.campaign_id,
    coalesce(campaigns.budget, logged.spend) AS budget,
    campaigns.budget IS NULL AS budget_is_logged_spend,
    nullif(campaigns.cpa_target, 0) AS cpa_target,
    nullif(campaigns.roas_target, 0) AS roas_target,
    nullif(campaigns.max_bid, 0) AS max_bid,
    campaigns.auction_type
FROM logged
LEFT JOIN campaigns USING (campaign_id)
