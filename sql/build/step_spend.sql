-- One row per episode and step that had an auction.
CREATE OR REPLACE TEMP TABLE step_spend AS
SELECT episode, step, sum(cost) AS spend, max(bid) AS highest_bid
FROM impressions
GROUP BY ALL
ORDER BY episode, step
