-- One row per decision that was acted on. The step's impressions must bear its tag, and their bids
-- must be ones that it could have led to: a bidder may cap or shade them, and never raises them.
CREATE OR REPLACE TEMP TABLE acted AS
SELECT
    episode,
    step,
    decisions.policy_id,
    decisions.multiplier,
    planned_multiplier,
    density,
    steps.multiplier < 0.95 * decisions.multiplier AS bid_lower
FROM decisions
JOIN terms USING (day, campaign_id)
JOIN tags USING (episode)
LEFT JOIN steps USING (episode, step)
-- A step without auctions bears no tag, so the day's stands for it.
WHERE decisions.policy_id = coalesce(steps.policy_id, tags.policy_id)
    AND coalesce(steps.multiplier <= 1.05 * decisions.multiplier, true)
