-- One row per episode: what its campaign was sold as on the day. `planned` has the terms of
-- the campaigns that are in a flight, and a `campaigns` row overrides them. `schedules` has each
-- episode's zone and hours.
CREATE OR REPLACE TEMP TABLE terms AS
WITH logged AS (
    SELECT episode, sum(spend) AS spend
    FROM step_spend
    GROUP BY episode
),

-- Serving plans a flight's day again at each step. The day's budget is the plan that it began with.
served AS (
    SELECT day, campaign_id, arg_min(budget, step) AS budget, arg_max(budget, step) AS last_budget
    FROM decisions
    GROUP BY day, campaign_id
)

SELECT
    episode,
    day,
    campaign_id,
    coalesce(campaigns.budget, served.budget, planned.budget, logged.spend) AS budget,
    coalesce(served.budget, campaigns.budget, planned.budget) AS planned,
    coalesce(campaigns.budget, last_budget, planned.budget, logged.spend) AS last_budget,
    coalesce(campaigns.budget, served.budget, planned.budget) IS NULL AS budget_is_logged_spend,
    campaigns.budget IS NULL AND planned.budget IS NOT NULL AS budget_is_planned,
    nullif(coalesce(campaigns.cpa_target, planned.cpa_target), 0) AS cpa_target,
    nullif(coalesce(campaigns.roas_target, planned.roas_target), 0) AS roas_target,
    nullif(coalesce(campaigns.max_bid, planned.max_bid), 0) AS max_bid,
    nullif(coalesce(campaigns.conversion_value, planned.conversion_value), 0) AS conversion_value,
    schedules.timezone,
    schedules.hours,
    open_share,
    closed_weekdays,
    make_timestamptz(start_us) AS day_start,
    partly_logged,
    coalesce(flight_overlaps, false) AS flight_overlaps,
    coalesce(flight_has_gaps, false) AS flight_has_gaps,
    campaigns.auction_type
FROM logged
JOIN schedules USING (episode)
LEFT JOIN campaigns USING (day, campaign_id)
LEFT JOIN planned USING (day, campaign_id)
LEFT JOIN served USING (day, campaign_id)
