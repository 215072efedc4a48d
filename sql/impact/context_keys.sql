-- A fingerprint of each round's context, so that a context which stays the same is read once.
SELECT journey, (round - 1)::INTEGER AS round, hash(*COLUMNS($columns)) AS key
FROM impact_journeys AS rounds
JOIN starts
  ON rounds.customer_id = starts.customer_id
 AND rounds.campaign_id IS NOT DISTINCT FROM starts.campaign_id
WHERE round BETWEEN first_round AND last_round
