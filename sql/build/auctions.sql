-- One row per auction of the day, with its type and what winning it would take and bring.
CREATE OR REPLACE TEMP TABLE auctions AS
WITH with_level AS (
    SELECT *, context[(SELECT any_value(place) FROM auction_types)] AS level
    FROM logged
),

typed AS (
    SELECT
        auction.* EXCLUDE (auction_type, context, level),
        terms.budget,
        terms.max_bid,
        coalesce(exposure, 1) AS shown,
        coalesce(auction.auction_type, terms.auction_type) AS stated_type,
        coalesce(
            stated_type = 'first_price',
            by_both.first_price,
            by_campaign.first_price,
            by_level.first_price,
            -- Where nothing explains a mix, a win shows its own type, and a loss gets one by lot.
            CASE
                WHEN won AND cost > 0 THEN abs(cost - bid * shown) <= 0.01 * cost
                ELSE hash(ts, bid, value) / 2 ** 64
                    < coalesce(by_both.first_price_share, by_campaign.first_price_share)
            END,
            (SELECT first_price FROM auction_types WHERE NOT by_campaign AND NOT by_level),
            false
        ) AS first_price
    FROM with_level AS auction
    JOIN terms USING (campaign_id)
    LEFT JOIN (FROM auction_types WHERE by_campaign AND by_level) AS by_both
        ON (by_both.campaign_id, by_both.level) = (auction.campaign_id, auction.level)
    LEFT JOIN (FROM auction_types WHERE by_campaign AND NOT by_level) AS by_campaign
        ON by_campaign.campaign_id = auction.campaign_id
    LEFT JOIN (FROM auction_types WHERE by_level AND NOT by_campaign) AS by_level
        ON by_level.level = auction.level
),

-- Some logs put what a first-price win paid in market_price, which then says nothing of rivals.
echoing AS (
    SELECT campaign_id
    FROM paid_wins
    WHERE paid_the_bid
    GROUP BY campaign_id
    HAVING avg(price_is_the_bid::DOUBLE) >= 0.95
),

priced AS (
    SELECT
        *,
        CASE
            WHEN NOT (won AND first_price) THEN won OR market_price IS NOT NULL
            ELSE market_price IS NOT NULL AND campaign_id NOT IN (FROM echoing)
        END AS priced,
        -- Without a price model, a win is only known to repeat at what it paid.
        coalesce(market_price, CASE WHEN won THEN cost END) AS price,
        NOT won AND coalesce(bid > market_price * (1 + 1e-9), false) AS lost_downstream,
        price / nullif(value, 0) AS ratio,
        nextafter(ratio, 0) AS just_below
    FROM typed
)

SELECT
    -- A 23- or 25-hour day has as many steps as any other. A row that an earlier release filed
    -- under the neighbouring day is in the nearest step.
    least(greatest((epoch_us(ts) - $day_start_us) * $steps // $day_length_us, 0), $steps - 1)::INTEGER
        AS step,
    row_number() OVER in_time AS arrival,
    COLUMNS('^campaign_id$|^x_'),
    policy_id,
    value,
    bid,
    won,
    cost,
    conversions,
    revenue,
    shown,
    first_price,
    stated_type IS NULL AS type_inferred,
    coalesce(floor, 0) AS floor,
    priced,
    lost_downstream,
    market_price AS reported_price,
    price AS market_price,
    value * shown AS value_if_won,
    CASE WHEN won AND NOT first_price THEN cost ELSE price * shown END AS cost_if_won,
    -- The least multiplier for which multiplier * value >= price in floating point, so that a
    -- search by it and a bid-by-bid loop agree on every tie.
    CASE
        WHEN lost_downstream THEN NULL
        WHEN price = 0 THEN 0
        WHEN nextafter(just_below, 0) * value >= price THEN nextafter(just_below, 0)
        WHEN just_below * value >= price THEN just_below
        WHEN ratio * value >= price THEN ratio
        ELSE nextafter(ratio, 'infinity'::DOUBLE)
    END AS multiplier_to_win,
    prerank_price / nullif(prerank_value, 0) AS multiplier_to_enter,
    bid > 0
        AND bid < least(max_bid, budget - (sum(cost) OVER in_time - cost)) - 1e-6 * least(max_bid, budget)
        AS uncapped
FROM priced
WINDOW in_time AS (PARTITION BY campaign_id ORDER BY ts, ingest_id, line ROWS UNBOUNDED PRECEDING)
