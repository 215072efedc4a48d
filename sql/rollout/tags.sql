-- One row per tag in the impressions.
SELECT DISTINCT coalesce(policy_id, 'untagged') AS tag
FROM impressions
