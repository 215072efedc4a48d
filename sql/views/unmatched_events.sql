-- The events that wait for their bid.
WITH waiting_wins AS (
    SELECT arg_min(cost, ts) AS cost FROM wins WHERE day IS NULL GROUP BY impression_id, campaign_id
)

SELECT
    (SELECT count(*) FROM waiting_wins) AS wins,
    (SELECT count(DISTINCT (impression_id, campaign_id)) FROM losses WHERE day IS NULL) AS losses,
    (
        SELECT count(DISTINCT (impression_id, coalesce(conversion_id, epoch_us(ts)::VARCHAR)))
        FROM conversions WHERE day IS NULL
    ) AS conversions,
    (SELECT coalesce(sum(cost), 0) FROM waiting_wins) AS spend
