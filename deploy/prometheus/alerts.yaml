# Alerts on the series of `batchgate serve --export`. docs/monitoring.md explains them.
groups:
  - name: batchgate-exporter
    rules:
      - alert: BatchgateExporterAbsent
        expr: absent(batchgate_poll_healthy)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No gateway is exporting, so no other Batch alert can fire.

      - alert: BatchgateExporterDuplicated
        expr: count by (account) (batchgate_poll_healthy{collection="pools"}) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} gateways export account {{ $labels.account }}, so sums are too high."

      - alert: BatchgatePollFailing
        expr: batchgate_poll_healthy == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The gateway cannot read the {{ $labels.collection }} of {{ or $labels.job_id $labels.pool_id $labels.account }}."

      # A poll that is slow or hangs has not failed.
      - alert: BatchgatePollStale
        expr: batchgate_poll_age_seconds > 900 and batchgate_poll_healthy == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Figures on the {{ $labels.collection }} of {{ or $labels.job_id $labels.pool_id $labels.account }} are over 15 minutes old."

  - name: batchgate-pools
    rules:
      - alert: BatchPoolWithoutSlots
        expr: >-
          batchgate_pool_usable_slots == 0
          and sum without (priority) (batchgate_pool_target_nodes) > 0
        for: 30m
        labels: {severity: critical}
        annotations:
          summary: "Pool {{ $labels.pool_id }} should have nodes, but none can run a task."

      - alert: BatchPoolResizeFailing
        expr: batchgate_pool_condition{condition=~"resize_failed|resize_overdue"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.pool_id }} cannot reach its size: {{ $labels.condition }}."

      - alert: BatchPoolBelowTarget
        expr: >-
          batchgate_pool_condition{condition="too_few_nodes"} == 1
          unless ignoring (condition) batchgate_pool_condition{condition="resize_failed"} == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.pool_id }} has stopped resizing below its target."

      - alert: BatchPoolNodesBroken
        expr: batchgate_pool_condition{condition=~"start_task_failing|nodes_unusable"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.pool_id }} has nodes that take no tasks: {{ $labels.condition }}."

      - alert: BatchPoolNodesPreempted
        expr: batchgate_pool_condition{condition="nodes_preempted"} == 1
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "Pool {{ $labels.pool_id }} has had pre-empted nodes for an hour."

      - alert: BatchPoolAutoscaleBroken
        expr: batchgate_pool_condition{condition=~"auto_scale_failing|auto_scale_stalled"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.pool_id }} does not follow its formula: {{ $labels.condition }}."

  - name: batchgate-jobs
    rules:
      # The count of completed tasks tells a stuck job from one whose tasks are too short to be seen running.
      # On a full pool, a job is waiting its turn. Even such a pool has a few free slots between tasks.
      - alert: BatchJobStuck
        expr: >-
          batchgate_job_tasks{state="active"} > 0
          and ignoring (state) batchgate_job_tasks{state="running"} == 0
          and ignoring (state) changes(batchgate_job_tasks{state="completed"}[5m]) == 0
          and ignoring (state) batchgate_job_state{state="active"}
          unless on (account, job_id) (
            batchgate_job_info and on (account, pool_id)
            avg_over_time(batchgate_pool_busy_slots[1h]) / avg_over_time(batchgate_pool_usable_slots[1h]) > 0.9
          )
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.job_id }} has {{ $value }} tasks waiting, and has run none for an hour."

      # The series lasts until the job is deleted, so only a new one fires. In the exporter's first hour old
      # jobs look new too, so then a job must have been seen before it ended.
      # Task counts may lag behind a job's end.
      - alert: BatchJobEndedEarly
        expr: >-
          batchgate_job_ended_early{reason!~"UserTerminate|TerminateJobSchedule|TerminateWorkitem"}
          unless on (account, job_id) batchgate_job_ended_early offset 1h
          and on (account, job_id) (
            max_over_time(batchgate_job_state{state!="completed"}[1h])
            or (batchgate_job_ended_early and on (account) batchgate_poll_age_seconds{collection="jobs"} offset 1h)
          )
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.job_id }} ended before its tasks had: {{ $labels.reason }}."

      - alert: BatchJobTasksFailing
        expr: >-
          sum without (result) (increase(batchgate_job_task_completions_total{result="failure"}[15m]))
          / sum without (result) (increase(batchgate_job_task_completions_total[15m])) > 0.1
          and sum without (result) (increase(batchgate_job_task_completions_total{result="failure"}[15m])) >= 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the recent tasks of job {{ $labels.job_id }} failed."
