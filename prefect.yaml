# For teams with work pools. `sorl schedule` needs none of this. See docs/guides/scheduling.md.
#
#   SORL_WORKSPACE=/data/sorl SORL_WORK_POOL=my-pool prefect deploy --all
#
# The pool's workers need sorl-data installed, and this checkout and the workspace at the same paths.
name: sorl-data

deployments:
  - name: nightly
    description: Ingests the inbox, checks yesterday, trains a candidate and gates it.
    entrypoint: pipelines/nightly.py:nightly
    parameters:
      workspace: "{{ $SORL_WORKSPACE }}"
      scheduled: true
    schedules:
      - cron: "0 3 * * *"
        timezone: UTC
    concurrency_limit: 1
    work_pool: &pool
      name: "{{ $SORL_WORK_POOL }}"

  - name: backfill
    description: Runs a night for each logged day from `first` to `last`.
    entrypoint: pipelines/backfill.py:backfill
    parameters:
      workspace: "{{ $SORL_WORKSPACE }}"
    concurrency_limit: 1
    work_pool: *pool
