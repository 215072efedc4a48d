-- The built episodes, with R* under the targets that the latest conversion rates imply.
CREATE VIEW episodes AS
SELECT
    built.* EXCLUDE (
        shard, "offset", sample_rate, sampled, sample_offset, shared_rate, steps_behind, open_share,
        closed_weekdays
    ) REPLACE (
        coalesce(retargeted.optimal_value, built.optimal_value) AS optimal_value,
        coalesce(retargeted.optimal_spend, built.optimal_spend) AS optimal_spend,
        coalesce(retargeted.optimal_multiplier, built.optimal_multiplier) AS optimal_multiplier,
        coalesce(retargeted.attainable_value, built.attainable_value) AS attainable_value
    ),
    coalesce(max_cost_per_value, cpa_target) AS max_cost_per_value
FROM built_episodes AS built
LEFT JOIN retargeted ON built.day = retargeted.day AND built.campaign_id = retargeted.campaign_id
