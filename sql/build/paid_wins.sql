-- One row per episode and context: what the costs of its paid wins say about the auctions' type.
CREATE OR REPLACE TEMP TABLE paid_wins AS
WITH wins AS (
    SELECT
        *,
        -- Logs round their costs, to whole micros for one.
        abs(cost - bid * coalesce(exposure, 1)) <= 0.01 * cost AS at_the_bid
    FROM impressions
    WHERE won AND cost > 0
),

counted AS (
    SELECT
        episode,
        context,
        auction_type IS NULL AS untyped,
        count(*) AS wins,
        count(*) FILTER (at_the_bid) AS paid_the_bid,
        -- At second price a win pays its bid now and then, when the price is as high.
        count(*) FILTER (at_the_bid AND coalesce(market_price < 0.99 * bid, true))
            AS paid_more_than_needed,
        count(market_price) FILTER (at_the_bid) AS paid_at_known_price,
        count(*) FILTER (at_the_bid AND market_price >= 0.99 * bid) AS price_is_the_bid
    FROM wins
    GROUP BY ALL
)

SELECT day, counted.* REPLACE (untyped AND terms.auction_type IS NULL AS untyped)
FROM counted
JOIN terms USING (episode)
