-- One row per auction, with its type and what winning it would take and bring.
WITH with_level AS (
    SELECT *, context[(SELECT any_value(place) FROM auction_types)] AS level
    FROM impressions
),

-- Some logs put what a first-price win paid in market_price, which then says nothing of rivals.
echoes AS (
    SELECT campaign_id, sum(price_is_the_bid) >= 0.95 * nullif(sum(paid_at_known_price), 0) AS echoing
    FROM paid_wins
    GROUP BY campaign_id
),

by_campaign AS (
    SELECT terms.*, first_price, first_price_share, echoing IS true AS echoing
    FROM terms
    LEFT JOIN (FROM auction_types WHERE by_campaign AND NOT by_level) USING (campaign_id)
    LEFT JOIN echoes USING (campaign_id)
),

-- Only the levels that say more than their campaign does, which in most logs are none.
by_both AS (
    SELECT types.*
    FROM auction_types AS types
    JOIN by_campaign AS whole USING (campaign_id)
    WHERE by_level AND (types.first_price = whole.first_price) IS NOT true
),

typed AS (
    SELECT
        auction.* EXCLUDE (auction_type, context, level),
        campaign,
        budget,
        max_bid,
        echoing,
        coalesce(exposure, 1) AS shown,
        coalesce(auction.auction_type, by_campaign.auction_type) AS stated_type,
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
    JOIN by_campaign USING (campaign_id)
    LEFT JOIN by_both
        ON by_both.campaign_id = auction.campaign_id
        AND by_both.level IS NOT DISTINCT FROM auction.level
    LEFT JOIN (FROM auction_types WHERE by_level AND NOT by_campaign) AS by_level
        ON by_level.level = auction.level
),

priced AS (
    SELECT
        *,
        CASE
            WHEN NOT (won AND first_price) THEN won OR market_price IS NOT NULL
            ELSE market_price IS NOT NULL AND NOT echoing
        END AS priced,
        -- Without a price model, a win is only known to repeat at what it paid.
        coalesce(market_price, CASE WHEN won THEN cost END) AS price,
        NOT won AND coalesce(bid > market_price * (1 + 1e-9), false) AS lost_downstream
    FROM typed
)

SELECT
    COLUMNS('^position$|^x_'),
    campaign,
    step,
    policy_id,
    value,
    bid,
    won,
    cost,
    conversions,
    revenue,
    exposure,
    first_price,
    stated_type IS NULL AS type_inferred,
    floor,
    priced,
    lost_downstream,
    market_price AS reported_price,
    price AS market_price,
    -- Null for the usual cost of a win, which is its price if it is shown. A null takes no room.
    CASE WHEN won AND NOT first_price THEN nullif(cost, price * shown) END AS other_cost,
    NOT lost_downstream AND coalesce(price = 0 OR (price > 0 AND value > 0), false) AS winnable,
    prerank_price / nullif(prerank_value, 0) AS multiplier_to_enter,
    bid > 0 AND bid < least(max_bid, money_left, budget) - 1e-6 * least(max_bid, budget) AS uncapped
FROM priced
LEFT JOIN short_of_money USING (position)
