-- One row per campaign that serving decided for on a day: how its log bears those decisions out.
WITH paired AS (
    SELECT
        decisions.*,
        transitions.policy_id = decisions.policy_id AND auctions > 0 AS was_bid,
        action > 1.05 * multiplier AS bid_higher,
        (transitions.budget - transitions.money_left) - (decisions.budget - decisions.money_left)
            AS unknown_spend
    FROM decisions
    LEFT JOIN transitions USING (campaign_id, step)
)

SELECT
    campaign_id,
    min(policy_id) AS decided_by,
    arg_min(budget, step) AS decided_budget,
    count(*) FILTER (was_bid) AS decided_steps,
    count(*) FILTER (was_bid AND bid_higher) AS overbid_steps,
    avg(abs(unknown_spend)) FILTER (was_bid) / nullif(max(budget), 0) AS unknown_share
FROM paired
GROUP BY ALL
