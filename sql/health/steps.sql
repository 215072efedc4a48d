-- One row per day and step: its auctions, the usual number, and how many of those were due.
WITH capped AS (
    SELECT
        day,
        campaign_id,
        -- Where the budget is unknown or was not kept to, the usual spend stands in for it.
        CASE
            WHEN budget_is_logged_spend OR spend > 1.05 * budget
                THEN 0.8 * median(spend) OVER (PARTITION BY campaign_id)
            ELSE 0.9 * budget
        END AS nearly_all_money,
        spent_budget,
        open_share
    FROM episodes
    SEMI JOIN largest_campaigns USING (campaign_id)
),

until_dry AS (
    SELECT
        day,
        campaign_id,
        spent_budget,
        coalesce(min(step) FILTER (budget - next_money_left >= nearly_all_money) + 1, $steps)
            AS steps_with_money
    FROM capped
    JOIN (FROM built_transitions WHERE spend > 0 OR step = 0) USING (day, campaign_id)
    GROUP BY ALL
),

funded AS MATERIALIZED (
    SELECT until_dry.*, open_share FROM until_dry JOIN capped USING (day, campaign_id)
),

-- No auctions are due outside a campaign's hours.
chances AS (
    SELECT campaign_id, step, sum(coalesce(open_share[step + 1], 1)) AS days
    FROM (SELECT campaign_id, open_share, unnest(range(steps_with_money)) AS step FROM funded)
    GROUP BY ALL
    HAVING days > 0
),

seen AS (
    SELECT campaign_id, step, sum(auctions) AS auctions
    FROM built_transitions
    JOIN funded USING (day, campaign_id)
    WHERE auctions > 0 AND step < steps_with_money AND coalesce(open_share[step + 1], 1) > 0
    GROUP BY ALL
),

usual AS (
    SELECT campaign_id, step, auctions / days AS usual
    FROM seen
    JOIN chances USING (campaign_id, step)
),

expected AS (
    SELECT
        day,
        step,
        sum(usual) AS usual,
        sum(usual * coalesce(open_share[step + 1], 1))
            FILTER (step < steps_with_money AND NOT spent_budget) AS due
    FROM funded
    JOIN usual USING (campaign_id)
    GROUP BY ALL
),

logged AS (
    SELECT day, step, sum(auctions)::BIGINT AS auctions
    FROM built_transitions
    SEMI JOIN capped USING (day, campaign_id)
    WHERE auctions > 0
    GROUP BY ALL
)

SELECT
    day,
    step,
    coalesce(auctions, 0) AS auctions,
    coalesce(usual, 0) AS usual,
    coalesce(due, 0) AS due
FROM (SELECT DISTINCT day FROM episodes)
CROSS JOIN range($steps) AS steps (step)
LEFT JOIN expected USING (day, step)
LEFT JOIN logged USING (day, step)
ORDER BY day, step
