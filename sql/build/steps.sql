-- One row per episode and step that had an auction.
CREATE OR REPLACE TEMP TABLE steps AS
WITH totals AS (
    SELECT
        episode,
        step,
        coalesce(
            sum(bid * uncapped::DOUBLE) / nullif(sum(value * uncapped::DOUBLE), 0),
            sum(bid) / nullif(sum(value * (bid > 0)::DOUBLE), 0),
            0
        ) AS multiplier,
        min(policy) AS first_policy,
        max(policy) AS last_policy,
        count(*) AS auctions,
        count_if(winnable)::BIGINT AS winnable_auctions,
        sum(value) AS value_offered,
        count_if(won)::BIGINT AS wins,
        sum(value * coalesce(exposure, 1) * won::DOUBLE) AS value_won,
        sum(cost) AS spend,
        avg(price) AS mean_market_price,
        avg(market_price) AS mean_reported_price,
        sum(conversions) AS conversions,
        sum(revenue) AS revenue
    FROM auctions
    GROUP BY ALL
),

-- Few steps bear more than one tag.
by_policy AS (
    SELECT episode, step, policy, count(*) AS tagged
    FROM auctions
    SEMI JOIN (FROM totals WHERE first_policy < last_policy) USING (episode, step)
    GROUP BY ALL
),

commonest AS (
    SELECT episode, step, arg_max(policy, (tagged, policy)) AS policy
    FROM by_policy
    GROUP BY ALL
)

SELECT totals.* EXCLUDE (first_policy, last_policy), policy_id
FROM totals
LEFT JOIN commonest USING (episode, step)
JOIN policy_numbers ON policy_numbers.policy = coalesce(commonest.policy, first_policy)
-- In order, so that the last bits of its sums do not depend on the shard's other episodes.
ORDER BY episode, step
