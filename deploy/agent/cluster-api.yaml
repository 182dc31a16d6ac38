# A strategic merge patch for the Deployment of Cluster API's AWS provider. See docs/controllers.md.
# Set the image and CREDBROKER_ADDR. A null removes what the Deployment had there.
spec:
  template:
    spec:
      shareProcessNamespace: false
      initContainers:
        - name: credbroker-agent
          image: registry.example/credbroker:0.2.0
          restartPolicy: Always
          command: [credbroker-agent, --preset=sdk, "--metrics-listen=:9912"]
          env:
            - {name: CREDBROKER_ADDR, value: "credbroker.credbroker.svc:8443"}
            - {name: CREDBROKER_CA_FILE, value: /identity/ca.crt}
            - {name: CREDBROKER_TOKEN_FILE, value: /identity/token}
            - {name: CREDBROKER_PLACEHOLDER_FILE, value: /run/credbroker/placeholder}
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
            - {name: credbroker-placeholder, mountPath: /run/credbroker}
      containers:
        - name: manager
          env:
            - {name: AWS_CONTAINER_CREDENTIALS_FULL_URI, value: "http://127.0.0.1:9911/credentials", valueFrom: null}
            - {name: AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE, value: /run/credbroker/placeholder, valueFrom: null}
            - {name: AWS_SHARED_CREDENTIALS_FILE, value: /dev/null, valueFrom: null}
            - {name: AWS_ACCESS_KEY_ID, value: "", valueFrom: null}
            - {name: AWS_SECRET_ACCESS_KEY, value: "", valueFrom: null}
            - {name: AWS_SESSION_TOKEN, value: "", valueFrom: null}
            - {name: AWS_EC2_METADATA_DISABLED, value: "true", valueFrom: null}
          volumeMounts:
            - {name: credbroker-placeholder, mountPath: /run/credbroker, readOnly: true}
            - {mountPath: /home/.aws, $patch: delete}
      volumes:
        - name: credbroker-identity
          projected:
            sources:
              - serviceAccountToken: {audience: credbroker, path: token, expirationSeconds: 600}
              - configMap: {name: credbroker-ca, items: [{key: ca.crt, path: ca.crt}]}
        - {name: credbroker-placeholder, emptyDir: {medium: Memory}}
        - {name: credentials, $patch: delete}
