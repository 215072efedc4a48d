-- One row per campaign: the policy whose tag most of its steps bear.
CREATE OR REPLACE TEMP TABLE tags AS
WITH by_policy AS (
    SELECT campaign_id, policy_id, count(*) AS tagged
    FROM steps
    GROUP BY ALL
)

SELECT campaign_id, arg_max(policy_id, (tagged, policy_id)) AS policy_id
FROM by_policy
GROUP BY ALL
