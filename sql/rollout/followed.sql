-- One row per campaign that serving decided for on a day: how its log bears those decisions out.
WITH paired AS (
    SELECT
        decisions.*,
        transitions.policy_id IN (decisions.policy_id, 'untagged') AND auctions > 0 AS was_bid,
        action / nullif(multiplier, 0) AS bid_over_decided,
        decisions.budget - decisions.money_left AS known_spend,
        transitions.budget - transitions.money_left - known_spend AS unknown_spend
    FROM decisions
    LEFT JOIN built_transitions AS transitions USING (campaign_id, step)
)

SELECT
    campaign_id,
    arg_max(policy_id, step) AS decided_by,
    arg_min(budget, step) AS first_decided_budget,
    arg_max(budget, step) AS last_decided_budget,
    max(step) AS last_decided_step,
    arg_max(known_spend, step) AS last_known_spend,
    count(*) FILTER (was_bid) AS decided_steps,
    count(*) FILTER (was_bid AND bid_over_decided > 1.05) AS overbid_steps,
    count(*) FILTER (was_bid AND bid_over_decided < 0.95) AS underbid_steps,
    avg(abs(unknown_spend)) FILTER (was_bid) / nullif(max(budget), 0) AS unknown_share
FROM paired
GROUP BY ALL
