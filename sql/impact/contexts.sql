-- The context of each round in which a journey's context changes.
SELECT changes.context, COLUMNS($columns)
FROM impact_journeys AS rounds
JOIN starts
  ON rounds.customer_id = starts.customer_id
 AND rounds.campaign_id IS NOT DISTINCT FROM starts.campaign_id
JOIN changes ON changes.journey = starts.journey AND changes.round = rounds.round - 1
