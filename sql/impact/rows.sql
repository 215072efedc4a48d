-- The exposures as the fit takes them: effect and lag are numbered as in the planner. Past any
-- horizon their size no longer matters, so they are cut to fit a byte.
SELECT
    journey,
    (round - 1)::INTEGER AS round,
    least(CASE WHEN won THEN 1 + coalesce(lag, 0) ELSE coalesce(1 + last_gap, 0) END, 100)::TINYINT
        AS effect,
    least(CASE WHEN won THEN 0 ELSE coalesce(lag, 0) END, 100)::TINYINT AS lag,
    bid,
    coalesce(market_price, 'NaN'::DOUBLE) AS price,
    conversions
FROM exposures
JOIN starts
  ON exposures.customer_id = starts.customer_id
 AND exposures.campaign_id IS NOT DISTINCT FROM starts.campaign_id
WHERE round BETWEEN first_round AND last_round
