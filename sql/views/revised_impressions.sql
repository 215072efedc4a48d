-- The rows that were delivered whole, each as its latest revision has it.
FROM stored
ANTI JOIN revisions USING (day, file, position)
UNION ALL BY NAME
FROM revisions
QUALIFY revised_by = max(revised_by) OVER (PARTITION BY day, file, position)
