groups:
  - name: lockstep
    rules:
      - alert: LockstepDown
        expr: >-
          up{job=~".*lockstep.*"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A replica does not answer Prometheus.
          description: >-
            Read its log and its pod's events. If it ran out of memory, raise the limit.
      - alert: LockstepHasNoReplica
        expr: >-
          absent(lockstep_engine_steps_total{job=~".*lockstep.*"})
          or absent(lockstep_grammar_open_sessions{job=~".*lockstep.*"})
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: One of the two services has no replica that reports.
          description: >-
            Look for pending pods. They most often wait for a free GPU, a volume or an image.
      - alert: LockstepRequestsFail
        expr: >-
          sum by (namespace, job) (rate(lockstep_request_failure_total{job=~".*lockstep.*", code=~"INTERNAL|UNAVAILABLE"}[5m]))
          / (sum by (namespace, job) (rate(lockstep_request_failure_total{job=~".*lockstep.*", code=~"INTERNAL|UNAVAILABLE"}[5m]))
          + sum by (namespace, job) (rate(lockstep_request_success_total{job=~".*lockstep.*"}[5m]))) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: More than 5% of requests fail through no fault of their own.
          description: >-
            UNAVAILABLE means that no grammar replica answers or that a GPU is lost, so check those.
            INTERNAL is most often NaN from damaged weights; the client has the message.
      - alert: LockstepOverloaded
        expr: >-
          sum by (namespace, job) (rate(lockstep_request_failure_total{job=~".*lockstep.*", code="RESOURCE_EXHAUSTED"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Requests are refused because the queue is full.
          description: >-
            Add compute replicas, or have bulk clients lower their concurrency. A longer --max-queue
            only makes them wait.
      - alert: LockstepSlowFirstToken
        expr: >-
          histogram_quantile(0.95, sum by (namespace, job, le)
          (rate(lockstep_time_to_first_token_seconds_bucket{job=~".*lockstep.*"}[5m]))) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One request in twenty waits more than 10 s for its first token.
          description: >-
            If the queue time is as long, add compute replicas. If not, the prompts are long: put
            their common part first, so that the prefix cache serves it.
      - alert: LockstepKvCacheFull
        expr: >-
          sum by (namespace, job) (rate(lockstep_num_preemptions_total{job=~".*lockstep.*"}[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Requests keep being preempted and computed again.
          description: >-
            Give the pod more memory, or use --kv-type bf16, or lower --max-batch. If the KV cache is
            not full, masks are overdue: look at the grammar service.
      - alert: LockstepForcedEndings
        expr: >-
          sum by (namespace, job) (rate(lockstep_request_success_total{job=~".*lockstep.*", finished_reason="forced_end"}[15m]))
          / sum by (namespace, job) (rate(lockstep_request_success_total{job=~".*lockstep.*"}[15m])) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: More than 5% of outputs were ended for the model. They are valid, but may be wrong.
          description: >-
            Find their grammar_hash in the request log. Raise those clients' max_tokens, or bound
            the strings and lists of that schema.
      - alert: LockstepPlanDowngraded
        expr: >-
          sum by (namespace, job, setting) (lockstep_plan_downgrades_total{job=~".*lockstep.*"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A replica runs with less than its flags ask for.
          description: >-
            The warning at the start of its log gives the reason. Mend that, or set the flag to what
            runs. A lower precision or KV type changes the fingerprint.
      - alert: LockstepOverflows
        expr: >-
          sum by (namespace, job) (rate(lockstep_precision_fallbacks_total{job=~".*lockstep.*", kind="overflow"}[5m])) > 0.01
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Steps keep overflowing 16 bits, and are redone in FP32.
          description: >-
            Use --precision bf16 or fp32 for this model.
      - alert: LockstepWaitsForMasks
        expr: >-
          sum by (namespace, job) (rate(lockstep_mask_wait_seconds_total{job=~".*lockstep.*"}[5m]))
          / sum by (namespace, job) (rate(lockstep_engine_step_seconds_total{job=~".*lockstep.*"}[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The model waits for masks more than 10% of the time.
          description: >-
            If the mask time is high, give the grammar service more CPU or replicas. If it is low,
            the network is slow: run the grammar service as a sidecar.
      - alert: LockstepGrammarReplicasFail
        expr: >-
          sum by (namespace, job) (rate(lockstep_session_rebuilds_total{job=~".*lockstep.*"}[5m])) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: Sessions keep being rebuilt, so grammar replicas keep dying or hanging.
          description: >-
            Look for restarts of the grammar pods, and raise their memory limit if they were killed
            for it.
