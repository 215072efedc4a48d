-- One row per episode and step that had an auction.
CREATE OR REPLACE TEMP TABLE steps AS
WITH by_policy AS (
    SELECT episode, step, policy_id, count(*) AS tagged
    FROM auctions
    GROUP BY ALL
),

tags AS (
    SELECT episode, step, arg_max(policy_id, (tagged, policy_id)) AS policy_id
    FROM by_policy
    GROUP BY ALL
),

totals AS (
    SELECT
        episode,
        step,
        coalesce(
            sum(bid * uncapped::DOUBLE) / nullif(sum(value * uncapped::DOUBLE), 0),
            sum(bid) / nullif(sum(value * (bid > 0)::DOUBLE), 0),
            0
        ) AS multiplier,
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
)

-- In order, so that the last bits of its sums do not depend on the shard's other episodes.
SELECT * FROM totals JOIN tags USING (episode, step) ORDER BY episode, step
