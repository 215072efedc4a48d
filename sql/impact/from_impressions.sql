-- One row per customer, campaign and round that held an auction. Rounds follow the local clock,
-- and a journey's first round is the one of its first auction. A round with no auction has no
-- row, since nothing in this table would record its conversions; it still counts toward lags.
WITH auctions AS (
    SELECT
        impressions.* EXCLUDE (auction_type),
        coalesce(impressions.auction_type, campaigns.auction_type) AS stated_type,
        -- Logs round their costs, to whole micros for one.
        CASE WHEN won AND cost > 0 THEN abs(cost - bid * coalesce(exposure, 1)) <= 0.01 * cost END
            AS paid_the_bid,
        floor(epoch(local_time(ts)) / getvariable('impact_round_seconds'))::BIGINT AS period
    FROM impressions
    LEFT JOIN campaigns USING (day, campaign_id)
    WHERE coalesce(day <= getvariable('impact_through'), true)
),

-- A round that runs past the last logged day is still missing some of its conversions.
last_finished AS (
    SELECT floor(epoch(max(day) + 1) / getvariable('impact_round_seconds'))::BIGINT - 1 AS last_period
    FROM auctions
),

-- At second price a bid meets the price now and then. Where over a tenth of a campaign's wins cost
-- the bid, those were at first price.
habits AS (
    SELECT campaign_id, avg(paid_the_bid::INTEGER) > 0.1 AS meets_first_price
    FROM auctions
    WHERE stated_type IS NULL
    GROUP BY campaign_id
),

typed AS (
    SELECT
        *,
        coalesce(
            stated_type,
            CASE
                WHEN paid_the_bid AND meets_first_price THEN 'first_price'
                WHEN won THEN 'second_price'
            END
        ) AS auction_type
    FROM auctions
    CROSS JOIN last_finished
    LEFT JOIN habits USING (campaign_id)
    WHERE user_id IS NOT NULL AND period <= last_period
),

-- Of several auctions in a round, the first one won speaks for it, or else the first one. The
-- context is their median, which does not depend on which was won.
rounds AS (
    SELECT
        user_id AS customer_id,
        campaign_id,
        period,
        last_period - period AS rounds_ago,
        arg_min(
            {
                'bid': bid,
                'market_price': coalesce(
                    market_price, CASE WHEN won AND auction_type = 'second_price' THEN cost END
                ),
                'auction_type': auction_type
            },
            (NOT won, ts, ingest_id, line)
        ) AS auction,
        bool_or(won) AS won,
        coalesce(sum(conversions), 0) AS conversions,
        max(day) AS day,
        count(*) AS auctions,
        median(COLUMNS(getvariable('impact_context_columns')))
    FROM typed
    GROUP BY user_id, campaign_id, period, last_period
)

SELECT
    * EXCLUDE (period, auction),
    period - min(period) OVER (PARTITION BY customer_id, campaign_id) + 1 AS round,
    unnest(auction)
FROM rounds
