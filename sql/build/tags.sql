-- One row per episode: the policy whose tag most of its steps bear.
CREATE OR REPLACE TEMP TABLE tags AS
WITH by_policy AS (
    SELECT episode, policy_id, count(*) AS tagged
    FROM steps
    GROUP BY ALL
)

SELECT episode, arg_max(policy_id, (tagged, policy_id)) AS policy_id
FROM by_policy
GROUP BY ALL
