-- One row per auction that a campaign bid in: the rows that were delivered whole and the bids,
-- each with its notices and conversions. Ingest has given every event its bid's day and time.
WITH auctions AS NOT MATERIALIZED (
    -- A campaign may bid more than once under one id.
    SELECT *, hash(value, bid, slot) AS variant
    FROM (
        FROM delivered
        UNION ALL BY NAME
        FROM bids
        ANTI JOIN delivered USING (day, campaign_id, impression_id, ts)
    )
),

events AS NOT MATERIALIZED (
    SELECT 'win' AS kind, * FROM wins
    UNION ALL BY NAME
    SELECT 'loss' AS kind, * FROM losses WHERE market_price IS NOT NULL
    UNION ALL BY NAME
    SELECT 'conversion' AS kind, * FROM conversions WHERE superseded IS NOT true
),

-- Each event with the bids that it may be about. That is one bid, unless the event names no
-- campaign and several bid in its auction, which their logs may time a few seconds apart.
candidates AS NOT MATERIALIZED (
    SELECT
        events.* EXCLUDE (ts),
        events.ts AS event_ts,
        {'campaign_id': auctions.campaign_id, 'ts': auctions.ts, 'variant': variant} AS bidder,
        auctions.bid,
        auctions.won
    FROM events
    JOIN auctions USING (day, impression_id)
    WHERE CASE
        WHEN events.campaign_id IS NULL
            THEN abs(epoch_ms(auctions.ts) - epoch_ms(events.auction_ts)) <= 5000
        ELSE auctions.campaign_id = events.campaign_id AND auctions.ts = events.auction_ts
    END
),

-- Of several candidates, the highest bid won. If its campaign made several at once, and the
-- notices differ in price or slot, the second of those is for its second bid.
win_notices AS (
    SELECT
        day, impression_id, campaign_id, event_ts, cost, market_price, slot,
        arg_min(bidder, (won IS NOT true, -bid, bidder), 8) AS bidders
    FROM candidates
    WHERE kind = 'win'
    GROUP BY ALL
),

placed_notices AS (
    SELECT * EXCLUDE (bidders), bidders[1] AS winner FROM win_notices WHERE len(bidders) = 1
    UNION ALL
    SELECT
        * EXCLUDE (bidders, own),
        own[least(len(own), dense_rank() OVER (
            PARTITION BY day, impression_id, own[1] ORDER BY slot, cost DESC
        ))]
    FROM (
        SELECT
            *,
            [b FOR b IN bidders IF (b.campaign_id, b.ts) = (bidders[1].campaign_id, bidders[1].ts)]
                AS own
        FROM win_notices
        WHERE len(bidders) > 1
    )
),

winners AS NOT MATERIALIZED (
    SELECT
        day, impression_id, winner.campaign_id, winner.ts, winner.variant,
        arg_min(cost, (event_ts, cost)) AS win_cost,
        arg_min(market_price, (event_ts, market_price)) AS win_price,
        arg_min(slot, (event_ts, slot)) FILTER (slot IS NOT NULL) AS win_slot
    FROM placed_notices
    GROUP BY day, impression_id, winner
),

losers AS (
    SELECT
        day, impression_id, bidder.campaign_id, bidder.ts, bidder.variant,
        arg_min(market_price, (event_ts, market_price)) AS loss_price
    FROM candidates
    WHERE kind = 'loss'
    GROUP BY day, impression_id, bidder
),

-- Of several candidates, the one that won converted.
conversion_events AS (
    SELECT
        c.day, c.impression_id, c.campaign_id, event_ts, conversion_id, revenue,
        arg_min(bidder, (win_cost IS NULL AND won IS NOT true, -bid, bidder)) AS converter
    FROM candidates AS c
    LEFT JOIN winners AS w
        ON c.day = w.day AND c.impression_id = w.impression_id
        AND bidder.campaign_id = w.campaign_id AND bidder.ts = w.ts AND bidder.variant = w.variant
    WHERE kind = 'conversion'
    GROUP BY ALL
),

-- An order is worth its latest amount, less the refunds from then on.
distinct_conversions AS (
    SELECT
        day, impression_id, converter,
        min(event_ts) AS first_ts,
        max((event_ts, revenue)) FILTER (revenue >= 0) AS stated,
        list((event_ts, revenue)) FILTER (revenue < 0) AS refunds,
        greatest(
            stated[2] + coalesce(list_sum([r[2] FOR r IN refunds IF r[1] >= stated[1]]), 0),
            0 * stated[2]
        ) AS worth
    FROM conversion_events
    GROUP BY
        day, impression_id, converter, conversion_id,
        CASE WHEN conversion_id IS NULL THEN event_ts END
    HAVING count(*) > coalesce(len(refunds), 0)
),

converters AS (
    SELECT
        day, impression_id, converter.campaign_id, converter.ts, converter.variant,
        count(*) AS conversion_count,
        sum(worth ORDER BY worth) AS conversion_revenue,
        min(first_ts) AS first_conversion
    FROM distinct_conversions
    GROUP BY day, impression_id, converter
)

-- A row that was delivered whole may already hold what its events say, so nothing is added up.
SELECT
    auctions.* EXCLUDE (variant) REPLACE (
        win_cost IS NOT NULL OR won IS true AS won,
        coalesce(win_cost, cost, 0) AS cost,
        coalesce(
            CASE WHEN win_cost IS NOT NULL OR won THEN win_price ELSE loss_price END, market_price
        ) AS market_price,
        coalesce(win_slot, slot) AS slot,
        greatest(conversion_count, conversions, conversions_without_events) AS conversions,
        greatest(conversion_revenue, revenue) AS revenue,
        least(first_conversion, converted_at) AS converted_at
    )
FROM auctions
LEFT JOIN winners USING (day, impression_id, campaign_id, ts, variant)
LEFT JOIN losers USING (day, impression_id, campaign_id, ts, variant)
LEFT JOIN converters USING (day, impression_id, campaign_id, ts, variant)
CROSS JOIN defaults
