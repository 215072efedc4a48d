-- One row per day: the signs that win notices are missing. A rate is a share of its auctions.
WITH totals AS (
    SELECT
        day,
        sum(auctions)::BIGINT AS auctions,
        sum(wins) AS wins,
        sum(losses) AS losses,
        sum(downstream_losses) AS lost_above_price
    FROM episodes
    GROUP BY day
),

-- A step's wins, and those that its campaigns' rates for the day would give. A campaign that bids
-- less than half of its usual multiplier, or has run out of money, expects none.
steps AS (
    SELECT day, step, sum(auctions) AS auctions, sum(wins) AS wins, sum(expected) AS expected
    FROM (
        SELECT
            day,
            step,
            auctions,
            wins,
            auctions * sum(wins) OVER episode / sum(auctions) FILTER (wins > 0) OVER episode
                * (action >= 0.5 * median(action) OVER episode AND money_left > 0.05 * budget)::INT
                AS expected
        FROM built_transitions
        SEMI JOIN largest_campaigns USING (campaign_id)
        WHERE auctions > 0
        WINDOW episode AS (PARTITION BY day, campaign_id)
    )
    GROUP BY day, step
),

winless AS (
    SELECT day, sum(expected) FILTER (wins = 0 AND expected >= 10) / sum(auctions) AS winless
    FROM steps
    GROUP BY day
),

-- The most that the bidder had surely spent, against the logs up to that step. It takes the steps
-- that it has not heard of yet to have spent their share of what is left, so two hours' is put back.
reported AS (
    SELECT day, campaign_id, arg_max(step, (spent, step)) AS step, greatest(max(spent), 0) AS spend
    FROM (
        SELECT
            *,
            max(step) OVER (PARTITION BY day, campaign_id) - step + 1 AS steps_left,
            budget - money_left * (1 + ceil($steps / 12) / steps_left) AS spent
        FROM decisions
        SEMI JOIN largest_campaigns USING (campaign_id)
        WHERE multiplier > 0 AND budget - money_left IS NOT NULL
    )
    GROUP BY day, campaign_id
),

logged AS (
    SELECT day, campaign_id, reported.spend AS reported, sum(logged.spend) AS logged
    FROM reported
    JOIN built_transitions AS logged USING (day, campaign_id)
    WHERE logged.step <= reported.step AND (logged.spend > 0 OR logged.step = 0)
    GROUP BY ALL
),

unlogged AS (
    SELECT day, 1 - sum(least(logged, reported)) / nullif(sum(reported), 0) AS share
    FROM logged
    GROUP BY day
)

SELECT
    day,
    auctions,
    wins / auctions AS win_rate,
    -- Of the losses, which grow on a day of low bids, since only some exchanges may notify them.
    if(notices > 0, 1 - notices / greatest(losses, notices), NULL) AS unanswered_rate,
    lost_above_price / auctions AS lost_above_price_rate,
    if(wins = 0, 1, coalesce(winless, 0)) AS winless_rate,
    coalesce(share, 0) AS unlogged_share
FROM totals
JOIN loss_notices USING (day)
LEFT JOIN winless USING (day)
LEFT JOIN unlogged USING (day)
ORDER BY day
