# A strategic merge patch for the Deployments of machine-controller and its webhook. See docs/controllers.md.
# Set the image and CREDBROKER_ADDR. A null removes what the Deployment had there.
spec:
  template:
    spec:
      shareProcessNamespace: false
      initContainers:
        - name: credbroker-agent
          image: registry.example/credbroker:0.2.0
          restartPolicy: Always
          command: [credbroker-agent, --preset=machine-controller, "--metrics-listen=:9912"]
          env:
            - {name: CREDBROKER_ADDR, value: "credbroker.credbroker.svc:8443"}
            - {name: CREDBROKER_CA_FILE, value: /identity/ca.crt}
            - {name: CREDBROKER_TOKEN_FILE, value: /identity/token}
            - name: CREDBROKER_PLACEHOLDER
              valueFrom: {secretKeyRef: {name: credbroker-placeholder, key: value}}
          ports: [{name: agent-metrics, containerPort: 9912}]
          startupProbe: {httpGet: {path: /healthz, port: 9912}, periodSeconds: 1, failureThreshold: 30}
          readinessProbe: {httpGet: {path: /readyz, port: 9912}}
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 128Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: credbroker-identity, mountPath: /identity, readOnly: true}
      containers:
        - name: machine-controller
          env:
            - {name: AWS_ENDPOINT_URL_STS, value: "http://127.0.0.1:9911", valueFrom: null}
            - {name: AWS_ASSUME_ROLE_ARN, value: "arn:aws:iam::000000000000:role/credbroker", valueFrom: null}
            - {name: AWS_ACCESS_KEY_ID, value: CREDBROKER, valueFrom: null}
            - name: AWS_SECRET_ACCESS_KEY
              value: null
              valueFrom: {secretKeyRef: {name: credbroker-placeholder, key: value, optional: null}}
            - {name: AWS_SESSION_TOKEN, value: "", valueFrom: null}
            - {name: AWS_EC2_METADATA_DISABLED, value: "true", valueFrom: null}
      volumes:
        - name: credbroker-identity
          projected:
            sources:
              - serviceAccountToken: {audience: credbroker, path: token, expirationSeconds: 600}
              - configMap: {name: credbroker-ca, items: [{key: ca.crt, path: ca.crt}]}
