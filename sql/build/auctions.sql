-- One row per auction, with its type and what winning it would take. These columns, beside those
-- of its row in `impressions`, make the table `auctions`.

-- Some logs put what a first-price win paid in market_price, which then says nothing of rivals.
WITH echoes AS (
    SELECT episode, sum(price_is_the_bid) >= 0.95 * nullif(sum(paid_at_known_price), 0) AS echoing
    FROM paid_wins
    GROUP BY episode
),

by_episode AS (
    SELECT
        terms.*,
        own.first_price,
        own.first_price_share,
        whole_day.first_price AS usual_first_price,
        whole_day.place,
        echoing IS true AS echoing
    FROM terms
    LEFT JOIN (FROM auction_types WHERE NOT by_episode AND NOT by_level) AS whole_day USING (day)
    LEFT JOIN (FROM auction_types WHERE by_episode AND NOT by_level) AS own
        ON own.episode = terms.episode
    LEFT JOIN echoes ON echoes.episode = terms.episode
),

-- Only the levels that say more than their episode does, which in most logs are none.
by_both AS (
    SELECT types.*
    FROM auction_types AS types
    JOIN by_episode AS whole USING (episode)
    WHERE by_level AND (types.first_price = whole.first_price) IS NOT true
),

by_level AS (
    FROM auction_types WHERE by_level AND NOT by_episode AND level IS NOT NULL
),

typed AS (
    SELECT
        auction.*,
        budget,
        max_bid,
        echoing,
        coalesce(exposure, 1) AS shown,
        coalesce(auction.auction_type, by_episode.auction_type) AS stated_type,
        coalesce(
            stated_type = 'first_price',
            by_both.first_price,
            by_episode.first_price,
            by_level.first_price,
            -- Where nothing explains a mix, a win shows its own type, and a loss gets one by lot.
            CASE
                WHEN won AND cost > 0 THEN abs(cost - bid * shown) <= 0.01 * cost
                ELSE hash(ts, bid, value) / 2 ** 64
                    < coalesce(by_both.first_price_share, by_episode.first_price_share)
            END,
            usual_first_price,
            false
        ) AS first_price
    FROM impressions AS auction
    JOIN by_episode USING (episode)
    LEFT JOIN by_both
        ON by_both.episode = auction.episode
        AND by_both.level IS NOT DISTINCT FROM context[by_episode.place]
    LEFT JOIN by_level ON by_level.day = auction.day AND by_level.level = context[by_episode.place]
)

SELECT
    position,
    first_price,
    stated_type IS NULL AS type_inferred,
    CASE
        WHEN NOT (won AND first_price) THEN won OR market_price IS NOT NULL
        ELSE market_price IS NOT NULL AND NOT echoing
    END AS priced,
    NOT won AND coalesce(bid > market_price * (1 + 1e-9), false) AS lost_downstream,
    -- Without a price model, a win is only known to repeat at what it paid.
    coalesce(market_price, CASE WHEN won THEN cost END) AS price,
    -- Null for the usual cost of a win, which is its price if it is shown. A null takes no room.
    CASE WHEN won AND NOT first_price THEN nullif(cost, price * shown) END AS other_cost,
    NOT lost_downstream AND coalesce(price = 0 OR (price > 0 AND value > 0), false) AS winnable,
    bid > 0 AND bid < least(max_bid, money_left, budget) - 1e-6 * least(max_bid, budget) AS uncapped
FROM typed
LEFT JOIN short_of_money USING (position)
