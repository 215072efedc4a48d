-- One row per auction whose bid the money left may have capped. A running sum is slow, so it is
-- taken only within the few steps that end with less money than their highest bid.
CREATE OR REPLACE TEMP TABLE short_of_money AS
WITH short_steps AS (
    SELECT
        episode,
        step,
        budget - sum(spend) OVER (PARTITION BY episode ORDER BY step) + spend AS opening_money
    FROM step_spend
    JOIN terms USING (episode)
    QUALIFY opening_money - spend <= highest_bid + 1e-6 * budget
)

SELECT position, opening_money - (sum(cost) OVER in_time - cost) AS money_left
FROM impressions
JOIN short_steps USING (episode, step)
WHERE bid > 0 OR cost > 0
WINDOW in_time AS (PARTITION BY episode, step ORDER BY position ROWS UNBOUNDED PRECEDING)
