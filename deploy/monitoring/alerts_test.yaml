# promtool test rules deploy/monitoring/alerts_test.yaml
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - series: 'up{job="credbroker", instance="a"}'
        values: 1x9 0x20
      - series: 'up{job="credbroker", instance="b"}'
        values: 1x14 0x15
    alert_rule_test:
      - {alertname: CredbrokerDown, eval_time: 14m}
      - alertname: CredbrokerDown
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica answers. Agents serve their sessions until these expire.
  - interval: 1m
    input_series:
      - series: 'credbroker_audit_writable{job="credbroker", instance="a"}'
        values: 1x9 0x20
    alert_rule_test:
      - {alertname: CredbrokerAuditLogUnwritable, eval_time: 10m}
      - alertname: CredbrokerAuditLogUnwritable
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, job: credbroker, instance: a}
            exp_annotations:
              summary: The audit log cannot be written, so this replica serves nothing.
  - interval: 1m
    input_series:
      - series: 'credbroker_store_reachable{job="credbroker", instance="a"}'
        values: 1x9 0x20
    alert_rule_test:
      - {alertname: CredbrokerDatabaseUnreachable, eval_time: 10m}
      - alertname: CredbrokerDatabaseUnreachable
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, job: credbroker, instance: a}
            exp_annotations:
              summary: The database is away, full or read-only, so nothing is minted or revoked. Run credctl status.
  - interval: 1m
    input_series:
      - series: 'credbroker_config_last_reload_successful{job="credbroker", instance="a"}'
        values: 1x9 0x20
    alert_rule_test:
      - {alertname: CredbrokerConfigRefused, eval_time: 14m}
      - alertname: CredbrokerConfigRefused
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: credbroker, instance: a}
            exp_annotations:
              summary: The documents are invalid, and older ones are in force. Run credctl status.
  - interval: 1m
    input_series:
      - series: 'credbroker_decisions_total{job="credbroker", instance="a", reason="ENDPOINT_NOT_PAIRED"}'
        values: _x5 1x20 2x10
      - series: 'credbroker_decisions_total{job="credbroker", instance="a", reason="NOT_ALLOWED"}'
        values: 0+5x40
    alert_rule_test:
      - {alertname: CredbrokerEndpointNotPaired, eval_time: 20m}
      - alertname: CredbrokerEndpointNotPaired
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: credbroker}
            exp_annotations:
              summary: A caller asked for an endpoint that is not paired. A Machine may be steering its controller. See the audit log.
      - alertname: CredbrokerEndpointNotPaired
        eval_time: 28m
        exp_alerts:
          - exp_labels: {severity: warning, job: credbroker}
            exp_annotations:
              summary: A caller asked for an endpoint that is not paired. A Machine may be steering its controller. See the audit log.
  - interval: 1m
    input_series:
      - series: 'credbroker_upstream_call_duration_seconds_count{job="credbroker", instance="a", provider="aws", result="OK"}'
        values: 0+100x40
      - series: 'credbroker_upstream_call_duration_seconds_count{job="credbroker", instance="a", provider="aws", result="UPSTREAM_REFUSED"}'
        values: 0+1x19 100+100x20
    alert_rule_test:
      - {alertname: CredbrokerCloudCallsFailing, eval_time: 19m}
      - alertname: CredbrokerCloudCallsFailing
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, job: credbroker, provider: aws}
            exp_annotations:
              summary: Over a tenth of the calls to the cloud fail. Run credctl status.
  - interval: 1m
    input_series:
      - series: 'credbroker_cache_requests_total{job="credbroker", instance="a", result="stale"}'
        values: 0x9 1+1x20
    alert_rule_test:
      - {alertname: CredbrokerServingStaleSessions, eval_time: 15m}
      - alertname: CredbrokerServingStaleSessions
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: warning, job: credbroker, instance: a, result: stale}
            exp_annotations:
              summary: Sessions are not being renewed, and old ones are served until they expire.
  - interval: 1m
    input_series:
      - series: 'credbroker_deny_policy_writes_total{job="credbroker", instance="a", result="failed"}'
        values: 0x9 1x20
    alert_rule_test:
      - {alertname: CredbrokerDenyPolicyFailing, eval_time: 9m}
      - alertname: CredbrokerDenyPolicyFailing
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, job: credbroker, instance: a, result: failed}
            exp_annotations:
              summary: A deny policy could not be written or removed. Revoked sessions may still work at the cloud.
  - interval: 1m
    input_series:
      - series: 'credbroker_tls_certificate_expiry_timestamp_seconds{job="credbroker", instance="a"}'
        values: 605400x40
    alert_rule_test:
      - {alertname: CredbrokerCertificateExpiring, eval_time: 20m}
      - alertname: CredbrokerCertificateExpiring
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: credbroker, instance: a}
            exp_annotations:
              summary: The broker's certificate has less than a week left.
  - interval: 1m
    input_series:
      - series: 'credbroker_agent_credentials{job="credbroker", instance="a"}'
        values: 1x9 0x20
    alert_rule_test:
      - {alertname: CredbrokerAgentHasNoCredential, eval_time: 14m}
      - alertname: CredbrokerAgentHasNoCredential
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, job: credbroker, instance: a}
            exp_annotations:
              summary: An agent holds no valid credential, so its controller cannot call the cloud.
  - interval: 1m
    input_series:
      - series: 'credbroker_agent_failing_watches{job="credbroker", instance="a"}'
        values: 0x9 1x20
    alert_rule_test:
      - {alertname: CredbrokerAgentNotRenewing, eval_time: 19m}
      - alertname: CredbrokerAgentNotRenewing
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: warning, job: credbroker, instance: a}
            exp_annotations:
              summary: An agent's credential is not being renewed. Its log says why.
  - interval: 1m
    input_series:
      - series: 'credbroker_invalid_resources{job="credbroker", instance="a"}'
        values: 0x9 1x20
    alert_rule_test:
      - {alertname: CredbrokerResourceInvalid, eval_time: 12m}
      - alertname: CredbrokerResourceInvalid
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: credbroker, instance: a}
            exp_annotations:
              summary: A custom resource is invalid, and grants nothing. Run credctl status.
  - interval: 1m
    input_series:
      - series: 'credbroker_template_secrets{job="credbroker", instance="a", state="bad"}'
        values: 0x9 1x20
      - series: 'credbroker_template_secrets{job="credbroker", instance="a", state="good"}'
        values: 2000x30
    alert_rule_test:
      - {alertname: CredbrokerTemplateSecretBad, eval_time: 12m}
      - alertname: CredbrokerTemplateSecretBad
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: credbroker, instance: a, state: bad}
            exp_annotations:
              summary: A Secret that a template selects gives no usable Credential. Run credctl status.
  - interval: 1m
    input_series:
      - series: 'credbroker_failing_templates{job="credbroker", instance="a"}'
        values: 0x9 1x20
    alert_rule_test:
      - {alertname: CredbrokerTemplateFailing, eval_time: 12m}
      - alertname: CredbrokerTemplateFailing
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: credbroker, instance: a}
            exp_annotations:
              summary: A template's Secrets cannot be listed, so new tenants are not served. Run credctl status.
  - interval: 1m
    input_series:
      - series: 'credbroker_secrets_of_wrong_type{job="credbroker", instance="a"}'
        values: 0x9 1x20
    alert_rule_test:
      - {alertname: CredbrokerSecretOfWrongType, eval_time: 12m}
      - alertname: CredbrokerSecretOfWrongType
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: credbroker, instance: a}
            exp_annotations:
              summary: A root's Secret has the wrong type. Run credctl secrets migrate.
  - interval: 1m
    input_series:
      - series: 'credbroker_failing_kubernetes_watches{job="credbroker", instance="a"}'
        values: 0x9 1x20
    alert_rule_test:
      - {alertname: CredbrokerKubernetesWatchFailing, eval_time: 12m}
      - alertname: CredbrokerKubernetesWatchFailing
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: credbroker, instance: a}
            exp_annotations:
              summary: The API server cannot be watched, so a deleted resource or Secret may still be in force.
  - interval: 1m
    input_series:
      - series: 'credbroker_decisions_total{job="credbroker", instance="a", reason="TICKET_REPLAYED"}'
        values: 0x9 1x20
    alert_rule_test:
      - {alertname: CredbrokerBootTicketReplayed, eval_time: 9m}
      - alertname: CredbrokerBootTicketReplayed
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: credbroker}
            exp_annotations:
              summary: A boot ticket was used again. Someone may have read a machine's user data. See the audit log.
  - interval: 1m
    input_series:
      - series: 'credbroker_boot_data_unfetched_total{job="credbroker", instance="a"}'
        values: 0x9 1x20
    alert_rule_test:
      - {alertname: CredbrokerBootDataUnfetched, eval_time: 9m}
      - alertname: CredbrokerBootDataUnfetched
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: credbroker}
            exp_annotations:
              summary: A machine did not fetch its boot data, and will never join. A SweepBootData or Release line in the audit log names it.
  - interval: 1m
    input_series:
      - series: 'credbroker_memory_budget_bytes{job="credbroker", instance="a"}'
        values: 100x40
      - series: 'credbroker_memory_budget_used_bytes{job="credbroker", instance="a"}'
        values: 99x4 80x14 81x20
    alert_rule_test:
      - {alertname: CredbrokerMemoryBudgetNearlyUsed, eval_time: 4m}
      - {alertname: CredbrokerMemoryBudgetNearlyUsed, eval_time: 29m}
      - alertname: CredbrokerMemoryBudgetNearlyUsed
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning, job: credbroker, instance: a}
            exp_annotations:
              summary: Over 80% of the memory budget stays in use, and calls may be refused. Raise the memory limit, or add a replica.
