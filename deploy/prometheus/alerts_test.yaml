# promtool test rules alerts_test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: an exporter that goes away
    interval: 1m
    input_series:
      - {series: 'batchgate_poll_healthy{account="a",collection="pools"}', values: 1x10 stale}
    alert_rule_test:
      - {eval_time: 15m, alertname: BatchgateExporterAbsent}
      - eval_time: 25m
        alertname: BatchgateExporterAbsent
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No gateway is exporting, so no other Batch alert can fire."}

  - name: two exporters of one account, for longer than a rollout
    interval: 1m
    input_series:
      - {series: 'batchgate_poll_healthy{account="a",collection="pools",instance="1"}', values: 1x20}
      - {series: 'batchgate_poll_healthy{account="a",collection="pools",instance="2"}', values: 1x20}
      - {series: 'batchgate_poll_healthy{account="b",collection="pools",instance="1"}', values: 1x20}
      - {series: 'batchgate_poll_healthy{account="b",collection="jobs",instance="1"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 10m, alertname: BatchgateExporterDuplicated}
      - eval_time: 20m
        alertname: BatchgateExporterDuplicated
        exp_alerts:
          - exp_labels: {severity: warning, account: a}
            exp_annotations: {summary: "2 gateways export account a, so sums are too high."}

  - name: a poll is failing or stale, never both
    interval: 1m
    input_series:
      - {series: 'batchgate_poll_healthy{account="a",collection="tasks",job_id="j"}', values: 0x30}
      - {series: 'batchgate_poll_age_seconds{account="a",collection="tasks",job_id="j"}', values: 0+60x30}
      - {series: 'batchgate_poll_healthy{account="a",collection="jobs"}', values: 1x30}
      - {series: 'batchgate_poll_age_seconds{account="a",collection="jobs"}', values: 0+60x30}
      - {series: 'batchgate_poll_healthy{account="a",collection="nodes",pool_id="p"}', values: 0x30}
    alert_rule_test:
      - {eval_time: 5m, alertname: BatchgatePollFailing}
      - {eval_time: 15m, alertname: BatchgatePollStale}
      - eval_time: 25m
        alertname: BatchgatePollFailing
        exp_alerts:
          - exp_labels: {severity: warning, account: a, collection: tasks, job_id: j}
            exp_annotations: {summary: The gateway cannot read the tasks of j.}
          - exp_labels: {severity: warning, account: a, collection: nodes, pool_id: p}
            exp_annotations: {summary: The gateway cannot read the nodes of p.}
      - eval_time: 25m
        alertname: BatchgatePollStale
        exp_alerts:
          - exp_labels: {severity: warning, account: a, collection: jobs}
            exp_annotations: {summary: Figures on the jobs of a are over 15 minutes old.}

  - name: no slots is trouble only for a pool that wants nodes
    interval: 1m
    input_series:
      - {series: 'batchgate_pool_usable_slots{pool_id="broken"}', values: 0x40}
      - {series: 'batchgate_pool_target_nodes{pool_id="broken",priority="dedicated"}', values: 0x40}
      - {series: 'batchgate_pool_target_nodes{pool_id="broken",priority="low_priority"}', values: 2x40}
      - {series: 'batchgate_pool_usable_slots{pool_id="empty"}', values: 0x40}
      - {series: 'batchgate_pool_target_nodes{pool_id="empty",priority="dedicated"}', values: 0x40}
    alert_rule_test:
      - {eval_time: 20m, alertname: BatchPoolWithoutSlots}
      - eval_time: 35m
        alertname: BatchPoolWithoutSlots
        exp_alerts:
          - exp_labels: {severity: critical, pool_id: broken}
            exp_annotations: {summary: "Pool broken should have nodes, but none can run a task."}

  - name: a failed resize is not also a pool below its target
    interval: 1m
    input_series:
      - {series: 'batchgate_pool_condition{pool_id="quota",condition="resize_failed"}', values: 1x40}
      - {series: 'batchgate_pool_condition{pool_id="quota",condition="too_few_nodes"}', values: 1x40}
      - {series: 'batchgate_pool_condition{pool_id="short",condition="resize_failed"}', values: 0x40}
      - {series: 'batchgate_pool_condition{pool_id="short",condition="too_few_nodes"}', values: 1x40}
    alert_rule_test:
      - eval_time: 35m
        alertname: BatchPoolResizeFailing
        exp_alerts:
          - exp_labels: {severity: warning, pool_id: quota, condition: resize_failed}
            exp_annotations: {summary: "Pool quota cannot reach its size: resize_failed."}
      - eval_time: 35m
        alertname: BatchPoolBelowTarget
        exp_alerts:
          - exp_labels: {severity: warning, pool_id: short, condition: too_few_nodes}
            exp_annotations: {summary: Pool short has stopped resizing below its target.}

  - name: conditions that last, and not those that pass
    interval: 1m
    input_series:
      - {series: 'batchgate_pool_condition{pool_id="p",condition="nodes_unusable"}', values: 1x70}
      - {series: 'batchgate_pool_condition{pool_id="p",condition="start_task_failing"}', values: 0x60 1x9}
      - {series: 'batchgate_pool_condition{pool_id="p",condition="nodes_preempted"}', values: 1x70}
      - {series: 'batchgate_pool_condition{pool_id="p",condition="auto_scale_stalled"}', values: 1x70}
      - {series: 'batchgate_pool_condition{pool_id="p",condition="auto_scale_failing"}', values: 1x30 0x39}
    alert_rule_test:
      - {eval_time: 50m, alertname: BatchPoolNodesPreempted}
      - eval_time: 65m
        alertname: BatchPoolNodesBroken
        exp_alerts:
          - exp_labels: {severity: warning, pool_id: p, condition: nodes_unusable}
            exp_annotations: {summary: "Pool p has nodes that take no tasks: nodes_unusable."}
      - eval_time: 65m
        alertname: BatchPoolNodesPreempted
        exp_alerts:
          - exp_labels: {severity: info, pool_id: p, condition: nodes_preempted}
            exp_annotations: {summary: Pool p has had pre-empted nodes for an hour.}
      - eval_time: 65m
        alertname: BatchPoolAutoscaleBroken
        exp_alerts:
          - exp_labels: {severity: warning, pool_id: p, condition: auto_scale_stalled}
            exp_annotations: {summary: "Pool p does not follow its formula: auto_scale_stalled."}

  - name: a stuck job, beside a disabled one and one with short tasks
    interval: 1m
    input_series:
      - {series: 'batchgate_job_state{job_id="stuck",state="active"}', values: 1x70}
      - {series: 'batchgate_job_tasks{job_id="stuck",state="active"}', values: 7x70}
      - {series: 'batchgate_job_tasks{job_id="stuck",state="running"}', values: 0x70}
      - {series: 'batchgate_job_tasks{job_id="stuck",state="completed"}', values: 3x70}
      - {series: 'batchgate_job_state{job_id="paused",state="disabled"}', values: 1x70}
      - {series: 'batchgate_job_tasks{job_id="paused",state="active"}', values: 7x70}
      - {series: 'batchgate_job_tasks{job_id="paused",state="running"}', values: 0x70}
      - {series: 'batchgate_job_tasks{job_id="paused",state="completed"}', values: 3x70}
      - {series: 'batchgate_job_state{job_id="quick",state="active"}', values: 1x70}
      - {series: 'batchgate_job_tasks{job_id="quick",state="active"}', values: 7x70}
      - {series: 'batchgate_job_tasks{job_id="quick",state="running"}', values: 0x70}
      - {series: 'batchgate_job_tasks{job_id="quick",state="completed"}', values: 0+5x70}
    alert_rule_test:
      - {eval_time: 50m, alertname: BatchJobStuck}
      - eval_time: 65m
        alertname: BatchJobStuck
        exp_alerts:
          - exp_labels: {severity: warning, job_id: stuck, state: active}
            exp_annotations: {summary: "Job stuck has 7 tasks waiting, and has run none for an hour."}

  - name: a job that waits on a full pool is not stuck
    interval: 1m
    input_series:
      - {series: 'batchgate_pool_usable_slots{pool_id="full"}', values: 40x70}
      - {series: 'batchgate_pool_busy_slots{pool_id="full"}', values: 39x70}
      - {series: 'batchgate_job_info{job_id="in-line",pool_id="full"}', values: 1x70}
      - {series: 'batchgate_job_state{job_id="in-line",state="active"}', values: 1x70}
      - {series: 'batchgate_job_tasks{job_id="in-line",state="active"}', values: 7x70}
      - {series: 'batchgate_job_tasks{job_id="in-line",state="running"}', values: 0x70}
      - {series: 'batchgate_job_tasks{job_id="in-line",state="completed"}', values: 0x70}
    alert_rule_test:
      - {eval_time: 65m, alertname: BatchJobStuck}

  - name: a job is stuck beside free slots, even if they fill for a while, and on a pool with no slot
    interval: 1m
    input_series:
      - {series: 'batchgate_pool_usable_slots{pool_id="roomy"}', values: 8x70}
      - {series: 'batchgate_pool_busy_slots{pool_id="roomy"}', values: 4x30 8x10 4x28}
      - {series: 'batchgate_job_info{job_id="blocked",pool_id="roomy"}', values: 1x70}
      - {series: 'batchgate_job_state{job_id="blocked",state="active"}', values: 1x70}
      - {series: 'batchgate_job_tasks{job_id="blocked",state="active"}', values: 7x70}
      - {series: 'batchgate_job_tasks{job_id="blocked",state="running"}', values: 0x70}
      - {series: 'batchgate_job_tasks{job_id="blocked",state="completed"}', values: 0x70}
      - {series: 'batchgate_pool_usable_slots{pool_id="empty"}', values: 0x70}
      - {series: 'batchgate_pool_busy_slots{pool_id="empty"}', values: 0x70}
      - {series: 'batchgate_job_info{job_id="stranded",pool_id="empty"}', values: 1x70}
      - {series: 'batchgate_job_state{job_id="stranded",state="active"}', values: 1x70}
      - {series: 'batchgate_job_tasks{job_id="stranded",state="active"}', values: 7x70}
      - {series: 'batchgate_job_tasks{job_id="stranded",state="running"}', values: 0x70}
      - {series: 'batchgate_job_tasks{job_id="stranded",state="completed"}', values: 0x70}
    alert_rule_test:
      - eval_time: 65m
        alertname: BatchJobStuck
        exp_alerts:
          - exp_labels: {severity: warning, job_id: blocked, state: active}
            exp_annotations: {summary: "Job blocked has 7 tasks waiting, and has run none for an hour."}
          - exp_labels: {severity: warning, job_id: stranded, state: active}
            exp_annotations: {summary: "Job stranded has 7 tasks waiting, and has run none for an hour."}

  - name: a job that could not be scheduled, beside an old one and one that its owner ended
    interval: 1m
    input_series:
      - {series: 'batchgate_poll_age_seconds{account="a",collection="jobs"}', values: 5x140}
      - {series: 'batchgate_job_ended_early{account="a",job_id="quota",reason="PoolQuotaReached"}', values: _x70 1x70}
      - {series: 'batchgate_job_ended_early{account="a",job_id="old",reason="TaskFailed"}', values: 1x140}
      - {series: 'batchgate_job_ended_early{account="a",job_id="cancelled",reason="UserTerminate"}', values: _x70 1x70}
      - {series: 'batchgate_job_ended_early{account="a",job_id="counted-late",reason="JMComplete"}', values: _x74 1 1 stale}
    alert_rule_test:
      - {eval_time: 10m, alertname: BatchJobEndedEarly}
      - eval_time: 75m
        alertname: BatchJobEndedEarly
        exp_alerts:
          - exp_labels: {severity: warning, account: a, job_id: quota, reason: PoolQuotaReached}
            exp_annotations: {summary: "Job quota ended before its tasks had: PoolQuotaReached."}
      - {eval_time: 135m, alertname: BatchJobEndedEarly}

  - name: a job that ends early in the exporter's first hour
    interval: 1m
    input_series:
      - {series: 'batchgate_poll_age_seconds{account="a",collection="jobs"}', values: 5x20}
      - {series: 'batchgate_job_state{account="a",job_id="slow",state="active"}', values: 1x4 stale}
      - {series: 'batchgate_job_ended_early{account="a",job_id="slow",reason="MaxWallClockTimeExpiry"}', values: _x5 1x15}
    alert_rule_test:
      - eval_time: 10m
        alertname: BatchJobEndedEarly
        exp_alerts:
          - exp_labels: {severity: warning, account: a, job_id: slow, reason: MaxWallClockTimeExpiry}
            exp_annotations: {summary: "Job slow ended before its tasks had: MaxWallClockTimeExpiry."}

  - name: failures must be both many and a large share
    interval: 1m
    input_series:
      - {series: 'batchgate_job_task_completions_total{job_id="bad",result="failure"}', values: 0+1x30}
      - {series: 'batchgate_job_task_completions_total{job_id="bad",result="success"}', values: 0+3x30}
      - {series: 'batchgate_job_task_completions_total{job_id="busy",result="failure"}', values: 0+1x30}
      - {series: 'batchgate_job_task_completions_total{job_id="busy",result="success"}', values: 0+99x30}
      - {series: 'batchgate_job_task_completions_total{job_id="small",result="failure"}', values: 0x15 1x14}
      - {series: 'batchgate_job_task_completions_total{job_id="small",result="success"}', values: 0x30}
    alert_rule_test:
      - eval_time: 25m
        alertname: BatchJobTasksFailing
        exp_alerts:
          - exp_labels: {severity: warning, job_id: bad}
            exp_annotations: {summary: 25% of the recent tasks of job bad failed.}
