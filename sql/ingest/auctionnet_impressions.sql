-- One row per advertiser and auction. Three slots are sold, each at the next bid down, and are
-- shown 100%, 80% and 48% of the time; a slot is paid for only if it is shown.
WITH auctions AS (
    SELECT
        deliveryPeriodIndex,
        timeStepIndex,
        pvIndex,
        -- The second slot's price is the third highest bid: the one that a loser had to beat.
        max(cost) FILTER (adSlot = 2) AS third_bid,
        DATE '2024-01-01' + deliveryPeriodIndex::INTEGER AS day
    FROM source
    GROUP BY deliveryPeriodIndex, timeStepIndex, pvIndex
),

-- The logs have no times. A period is a day of 48 steps, and a step's auctions are spread
-- evenly over it, in order.
days AS (
    SELECT
        day,
        epoch_us(from_local_time(day::TIMESTAMP)) AS start_us,
        epoch_us(from_local_time((day + 1)::TIMESTAMP)) AS end_us
    FROM (SELECT DISTINCT day FROM auctions)
),

timed AS (
    SELECT
        auctions.*,
        timeStepIndex || '-' || pvIndex AS impression_id,
        (pvIndex - min(pvIndex) OVER step + 0.5)
            / (max(pvIndex) OVER step - min(pvIndex) OVER step + 1) AS share_of_step,
        make_timestamptz(
            start_us + ((timeStepIndex + share_of_step) * (end_us - start_us) / 48)::BIGINT
        ) AS ts
    FROM auctions
    JOIN days USING (day)
    WINDOW step AS (PARTITION BY deliveryPeriodIndex, timeStepIndex)
)

SELECT
    ts,
    advertiserNumber::VARCHAR AS campaign_id,
    impression_id,
    pValue AS value,
    -- Near the end of a budget a winning bid can be logged as 0. It was at least the price.
    if(adSlot > 0, greatest(bid, cost), bid) AS bid,
    -- leastWinningCost is the fourth highest bid, so it is the bar only for the three winners.
    if(adSlot > 0, leastWinningCost, greatest(third_bid, leastWinningCost, nextafter(bid, 'inf')))
        AS market_price,
    adSlot > 0 AS won,
    nullif(adSlot, 0) AS slot,
    if(adSlot > 0, cost * isExposed, 0) AS cost,
    conversionAction AS conversions,
    policy_id,
    -- The least bid that wins gets the third slot.
    if(adSlot > 0, isExposed, 0.48) AS exposure,
    line
FROM source
JOIN timed USING (deliveryPeriodIndex, timeStepIndex, pvIndex)
