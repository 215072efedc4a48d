CREATE MACRO is_incomplete(came, to_come) AS
    coalesce(came, 0) < getvariable('min_completeness') * (coalesce(came, 0) + to_come);

-- Spend, win rate, CPA and ROI by day, campaign and behaviour policy.
CREATE VIEW performance AS
WITH logged AS (
    SELECT
        day,
        campaign_id,
        policy_id,
        count(*) AS auctions,
        count(*) FILTER (won) AS wins,
        sum(cost) AS spend,
        coalesce(sum(value * coalesce(exposure, 1)) FILTER (won), 0) AS value,
        sum(conversions) AS conversions,
        sum(revenue) AS revenue
    FROM impressions
    GROUP BY day, campaign_id, policy_id
)

SELECT
    logged.*,
    wins / auctions AS win_rate,
    spend / nullif(logged.conversions, 0) AS cpa,
    revenue / nullif(spend, 0) AS roi,
    coalesce(value * conversion_ratio * tracked::INTEGER * (1 - completeness), 0) AS still_to_come,
    spend / nullif(coalesce(logged.conversions, 0) + still_to_come, 0) AS expected_cpa,
    is_incomplete(logged.conversions, still_to_come) AS cpa_incomplete
FROM logged
LEFT JOIN conversion_days USING (day, campaign_id)
LEFT JOIN (SELECT campaign_id, conversion_ratio, tracked FROM conversion_rates) USING (campaign_id)
