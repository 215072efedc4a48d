-- One row per auction that some multiplier wins, cheapest per value first within its step.
CREATE VIEW landscapes AS
SELECT
    day,
    campaign_id,
    step,
    multiplier_to_win,
    arrival,
    market_price,
    value,
    cost_if_won,
    value * shown AS value_if_won,
    conversions,
    sum(cost_if_won) OVER cheapest_first AS running_cost,
    sum(value * shown) OVER cheapest_first AS running_value,
    sum(conversions) OVER cheapest_first AS running_conversions
FROM auctions
WHERE multiplier_to_win IS NOT NULL
WINDOW cheapest_first AS (
    PARTITION BY day, campaign_id, step ORDER BY multiplier_to_win, arrival ROWS UNBOUNDED PRECEDING
)
ORDER BY day, campaign_id, step, multiplier_to_win, arrival
