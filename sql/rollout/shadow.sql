-- One row: the decisions that shadows recorded while the incumbent ran the campaign, set against
-- the multiplier that it really bid in the same step.
WITH unheeded AS (
    SELECT
        decisions.policy_id,
        day,
        campaign_id,
        decisions.multiplier / transitions.action AS ratio
    FROM decisions
    JOIN built_transitions AS transitions USING (day, campaign_id, step)
    JOIN episodes USING (day, campaign_id)
    WHERE list_contains($shadows, decisions.policy_id)
        AND NOT list_contains($ours, episodes.policy_id)
        AND transitions.auctions > 0
        AND transitions.action > 0
)

SELECT
    arg_max(policy_id, day) AS policy_id,
    count(*) AS decisions,
    count(DISTINCT campaign_id) AS campaigns,
    count(DISTINCT day) AS days,
    quantile_cont(ratio, 0.1) AS p10,
    median(ratio) AS median,
    quantile_cont(ratio, 0.9) AS p90
FROM unheeded
