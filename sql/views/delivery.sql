-- One row per campaign and day: what was planned and spent, and how that compares with hindsight.
-- A day that no night has audited has its share from the day's own log, and no cause.
CREATE VIEW delivery AS
WITH logged AS (
    SELECT
        day,
        campaign_id,
        policy_id,
        planned,
        spend,
        value * least(coalesce(max_cost_per_value * value / nullif(spend, 0), 1), 1) ** 2
            / nullif(attainable_value, 0) AS share_of_hindsight
    FROM episodes
)

SELECT
    day,
    campaign_id,
    coalesce(logged.policy_id, audited.policy_id) AS policy_id,
    coalesce(logged.planned, audited.planned) AS planned,
    coalesce(logged.spend, audited.spend) AS spend,
    coalesce(audited.share_of_hindsight, logged.share_of_hindsight) AS share_of_hindsight,
    live_share / nullif(replayed_share, 0) AS share_of_replay,
    cause
FROM logged
FULL JOIN audited USING (day, campaign_id)
