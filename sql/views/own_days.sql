-- The rows of `lake_rows` that fall in their campaigns' own days, with `day` as that day.
-- `own_days` has a row for each day of a campaign with a zone, and one for the day's others.
SELECT lake_rows.* REPLACE (own_days.day AS day)
FROM lake_rows
JOIN own_days USING (campaign_id)
WHERE epoch_us(ts) >= start_us AND epoch_us(ts) < end_us

UNION ALL

FROM lake_rows
ANTI JOIN own_days USING (day, campaign_id)
WHERE day IN (SELECT day FROM own_days)
