-- The rows of `lake_rows` that fall in one day of their campaigns' own, with `day` as that day.
-- `own_days` has its bounds for each campaign with a zone, and a row for the others.
SELECT lake_rows.* REPLACE (own_days.day AS day)
FROM lake_rows
JOIN own_days USING (campaign_id)
WHERE epoch_us(ts) >= start_us AND epoch_us(ts) < end_us

UNION ALL

FROM lake_rows
ANTI JOIN own_days USING (day, campaign_id)
WHERE day IN (SELECT day FROM own_days)
