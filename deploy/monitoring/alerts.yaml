# A Prometheus rule file. CredbrokerDown expects the brokers in the job "credbroker".
groups:
  - name: credbroker
    rules:
      - alert: CredbrokerDown
        expr: absent(up{job="credbroker"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica answers. Agents serve their sessions until these expire.
      - alert: CredbrokerAuditLogUnwritable
        expr: credbroker_audit_writable == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The audit log cannot be written, so this replica serves nothing.
      - alert: CredbrokerDatabaseUnreachable
        expr: credbroker_store_reachable == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The database is away, full or read-only, so nothing is minted or revoked. Run credctl status.
      - alert: CredbrokerMemoryBudgetNearlyUsed
        expr: credbroker_memory_budget_used_bytes / credbroker_memory_budget_bytes > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 80% of the memory budget stays in use, and calls may be refused. Raise the memory limit, or add a replica.
      - alert: CredbrokerConfigRefused
        expr: credbroker_config_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The documents are invalid, and older ones are in force. Run credctl status.
      - alert: CredbrokerResourceInvalid
        expr: credbroker_invalid_resources > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A custom resource is invalid, and grants nothing. Run credctl status.
      - alert: CredbrokerTemplateSecretBad
        expr: credbroker_template_secrets{state="bad"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A Secret that a template selects gives no usable Credential. Run credctl status.
      - alert: CredbrokerTemplateFailing
        expr: credbroker_failing_templates > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A template's Secrets cannot be listed, so new tenants are not served. Run credctl status.
      - alert: CredbrokerKubernetesWatchFailing
        expr: credbroker_failing_kubernetes_watches > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The API server cannot be watched, so a deleted resource or Secret may still be in force.
      - alert: CredbrokerSecretOfWrongType
        expr: credbroker_secrets_of_wrong_type > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A root's Secret has the wrong type. Run credctl secrets migrate.
      # This counter does not exist before its first refusal, which increase() would miss.
      - alert: CredbrokerEndpointNotPaired
        expr: |
          sum by (job) (
            increase(credbroker_decisions_total{reason="ENDPOINT_NOT_PAIRED"}[10m]) > 0
            or (credbroker_decisions_total{reason="ENDPOINT_NOT_PAIRED"}
              unless credbroker_decisions_total{reason="ENDPOINT_NOT_PAIRED"} offset 10m)
          )
        labels: {severity: warning}
        annotations:
          summary: A caller asked for an endpoint that is not paired. A Machine may be steering its controller. See the audit log.
      - alert: CredbrokerBootTicketReplayed
        expr: sum by (job) (increase(credbroker_decisions_total{reason="TICKET_REPLAYED"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A boot ticket was used again. Someone may have read a machine's user data. See the audit log.
      - alert: CredbrokerBootDataUnfetched
        expr: sum by (job) (increase(credbroker_boot_data_unfetched_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A machine did not fetch its boot data, and will never join. A SweepBootData or Release line in the audit log names it.
      - alert: CredbrokerCloudCallsFailing
        expr: |
          sum by (job, provider) (rate(credbroker_upstream_call_duration_seconds_count{result!="OK"}[10m]))
            / sum by (job, provider) (rate(credbroker_upstream_call_duration_seconds_count[10m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of the calls to the cloud fail. Run credctl status.
      - alert: CredbrokerServingStaleSessions
        expr: increase(credbroker_cache_requests_total{result="stale"}[10m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Sessions are not being renewed, and old ones are served until they expire.
      - alert: CredbrokerDenyPolicyFailing
        expr: increase(credbroker_deny_policy_writes_total{result="failed"}[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: A deny policy could not be written or removed. Revoked sessions may still work at the cloud.
      - alert: CredbrokerCertificateExpiring
        expr: credbroker_tls_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The broker's certificate has less than a week left.
      - alert: CredbrokerAgentHasNoCredential
        expr: credbroker_agent_credentials == 0 unless credbroker_agent_relayed_credentials > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: An agent holds no valid credential, so its controller cannot call the cloud.
      - alert: CredbrokerAgentNotRenewing
        expr: credbroker_agent_failing_watches > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: An agent's credential is not being renewed. Its log says why.
