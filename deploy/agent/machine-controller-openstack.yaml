# A second patch, for a machine-controller on OpenStack. See docs/presets.md.
spec:
  template:
    spec:
      initContainers:
        - name: credbroker-agent
          env:
            - {name: CREDBROKER_POD_KEY, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
      containers:
        - name: machine-controller
          env:
            - {name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}} # It must come before its use.
            - {name: OS_AUTH_URL, value: "http://127.0.0.1:9911/openstack/$(POD_UID)/identity/v3", valueFrom: null}
            - {name: OS_USERNAME, value: credbroker, valueFrom: null}
            - {name: OS_PASSWORD, value: credbroker-placeholder, valueFrom: null}
            - {name: OS_DOMAIN_NAME, value: Default, valueFrom: null}
            - {name: OS_PROJECT_NAME, value: credbroker, valueFrom: null}
            - {name: OS_APPLICATION_CREDENTIAL_ID, $patch: delete}
            - {name: OS_APPLICATION_CREDENTIAL_SECRET, $patch: delete}
