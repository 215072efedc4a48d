-- One row per campaign that bid on the day: what it was sold as. `planned` has the terms of
-- the campaigns that are in a flight, and a `campaigns` row overrides them.
CREATE OR REPLACE TEMP TABLE terms AS
WITH logged AS (
    SELECT campaign_id, sum(spend) AS spend
    FROM step_spend
    GROUP BY campaign_id
),

-- Serving plans a flight's day again at each step, so its last plan is what the day was held to.
served AS (
    SELECT campaign_id, arg_max(budget, step) AS budget
    FROM decisions
    SEMI JOIN planned USING (campaign_id)
    GROUP BY campaign_id
)

SELECT
    logged.campaign_id,
    -- Auctions are grouped and sorted by this number, which is quicker than by text.
    (row_number() OVER (ORDER BY logged.campaign_id) - 1)::INTEGER AS campaign,
    coalesce(campaigns.budget, served.budget, planned.budget, logged.spend) AS budget,
    coalesce(campaigns.budget, planned.budget) IS NULL AS budget_is_logged_spend,
    campaigns.budget IS NULL AND planned.budget IS NOT NULL AS budget_is_planned,
    nullif(coalesce(campaigns.cpa_target, planned.cpa_target), 0) AS cpa_target,
    nullif(coalesce(campaigns.roas_target, planned.roas_target), 0) AS roas_target,
    nullif(coalesce(campaigns.max_bid, planned.max_bid), 0) AS max_bid,
    coalesce(flight_overlaps, false) AS flight_overlaps,
    coalesce(flight_has_gaps, false) AS flight_has_gaps,
    campaigns.auction_type
FROM logged
LEFT JOIN campaigns USING (campaign_id)
LEFT JOIN planned USING (campaign_id)
LEFT JOIN served USING (campaign_id)
