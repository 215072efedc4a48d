-- The policy that made most of each campaign-day's decisions, among those that may have been bid.
SELECT day, campaign_id, arg_max(policy_id, (steps, policy_id)) AS policy_id
FROM (
    SELECT day, campaign_id, policy_id, count(*) AS steps
    FROM decisions
    WHERE list_contains($bidding::VARCHAR[], policy_id)
    GROUP BY ALL
)
GROUP BY ALL
