-- The stored auctions, with the columns that are not stored because they follow from the rest.
CREATE VIEW auctions AS
WITH ratios AS (
    SELECT *, market_price / nullif(value, 0) AS ratio, nextafter(ratio, 0) AS just_below
    FROM built_auctions
)

SELECT
    day,
    COLUMNS('^campaign_id$|^x_'),
    step,
    -- The least multiplier for which multiplier * value >= price in floating point, so that a
    -- search by it and a bid-by-bid loop agree on every tie.
    CASE
        WHEN lost_downstream THEN NULL
        WHEN market_price = 0 THEN 0
        WHEN nextafter(just_below, 0) * value >= market_price THEN nextafter(just_below, 0)
        WHEN just_below * value >= market_price THEN just_below
        WHEN ratio * value >= market_price THEN ratio
        ELSE nextafter(ratio, 'infinity'::DOUBLE)
    END AS multiplier_to_win,
    arrival,
    first_price,
    coalesce(floor, 0) AS floor,
    value,
    coalesce(exposure, 1) AS shown,
    bid,
    won,
    priced,
    market_price,
    coalesce(other_cost, market_price * shown) AS cost_if_won,
    coalesce(conversions, 0) AS conversions
FROM ratios
