# A second patch, for a machine-controller on OpenStack. See docs/openstack.md.
spec:
  template:
    spec:
      containers:
        - name: machine-controller
          env:
            - name: AGENT_PLACEHOLDER # It must come before its use.
              valueFrom: {secretKeyRef: {name: credbroker-placeholder, key: value}}
            - {name: OS_AUTH_URL, value: "http://127.0.0.1:9911/openstack/$(AGENT_PLACEHOLDER)/identity/v3", valueFrom: null}
            - {name: OS_USERNAME, value: credbroker, valueFrom: null}
            - {name: OS_PASSWORD, value: credbroker-placeholder, valueFrom: null}
            - {name: OS_DOMAIN_NAME, value: Default, valueFrom: null}
            - {name: OS_PROJECT_NAME, value: credbroker, valueFrom: null}
            - {name: OS_APPLICATION_CREDENTIAL_ID, $patch: delete}
            - {name: OS_APPLICATION_CREDENTIAL_SECRET, $patch: delete}
