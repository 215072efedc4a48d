-- What a day's wins show of auctions whose type is not stated. A row is an episode, a level of the
-- x_ column that best tells the types apart, both, or all the day's episodes in the shard.
CREATE OR REPLACE TEMP TABLE auction_types AS
WITH untyped AS (
    FROM paid_wins WHERE untyped
),

levels AS (
    SELECT day, place, level, sum(wins) AS wins, sum(paid_the_bid) AS paid
    FROM (
        SELECT *, unnest(context) AS level, generate_subscripts(context, 1) AS place FROM untyped
    )
    GROUP BY ALL
),

-- Each level counts as one mistake, so that a column of ids explains nothing.
best_column AS (
    SELECT day, arg_min(place, (mistakes, place)) AS place
    FROM (SELECT day, place, sum(least(paid, wins - paid) + 1) AS mistakes FROM levels GROUP BY ALL)
    GROUP BY day
),

grouped AS (
    SELECT
        day,
        place,
        episode,
        context[place] AS level,
        grouping(episode) = 0 AS by_episode,
        grouping(context[place]) = 0 AS by_level,
        sum(wins) AS wins,
        sum(paid_the_bid) / sum(wins) AS paid_the_bid,
        sum(paid_more_than_needed) / sum(wins) AS first_price_share
    FROM untyped
    LEFT JOIN best_column USING (day)
    GROUP BY day, place, CUBE (episode, context[place])
)

SELECT
    * EXCLUDE (paid_the_bid),
    -- Null where the wins are of both types.
    CASE WHEN paid_the_bid >= 0.95 THEN true WHEN first_price_share <= 0.1 THEN false END
        AS first_price
FROM grouped
WHERE wins >= 5 OR NOT by_level
