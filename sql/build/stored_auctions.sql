-- The auctions as the replay reads them: by campaign and step, the cheapest per value first.
SELECT
    $day AS day,
    COLUMNS('^campaign_id$|^x_'),
    step,
    multiplier_to_win,
    arrival,
    first_price,
    floor,
    value,
    shown,
    bid,
    won,
    priced,
    market_price,
    cost_if_won,
    coalesce(conversions, 0) AS conversions
FROM auctions
ORDER BY campaign_id, step, multiplier_to_win NULLS LAST, arrival
