-- One row per episode and step that had an auction. Here and in the queries that follow,
-- `impressions` has the rows of logged.sql with their `episode` and `position` in time order.
CREATE OR REPLACE TEMP TABLE step_spend AS
SELECT episode, step, sum(cost) AS spend, max(bid) AS highest_bid
FROM impressions
GROUP BY ALL
ORDER BY episode, step
