{{- if .Values.placementPolicy.enabled }}
{{- $name := include "credbroker.name" . }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-placement
  labels:
    {{- include "credbroker.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      # An update can add a toleration and, while the pod is gated, a selector.
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods]}
    {{- with .Values.placementPolicy.exemptNamespaces }}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: {{ toJson . }}}
    {{- end }}
  matchConditions:
    # A kubelet's record of a static pod, which runs whether it is admitted or not.
    - name: not-a-mirror-pod
      expression: |-
        !("system:nodes" in request.userInfo.groups && object.metadata.?annotations["kubernetes.io/config.mirror"].hasValue())
  variables:
    - name: account
      expression: object.spec.?serviceAccountName.orValue("default")
    - name: inTolerantNamespace
      expression: |-
        {{- range $key, $values := .Values.placementPolicy.tolerantNamespaces }}
        namespaceObject.metadata.labels.exists(k, k == {{ toJson $key }} && namespaceObject.metadata.labels[k] in {{ toJson $values }}) ||
        {{- end }}
        false
    # A toleration with no key matches every taint.
    - name: addsToleration
      expression: |-
        object.spec.?tolerations.orValue([]).exists(t,
          t.?key.orValue("") in {{ prepend .Values.placementPolicy.taints "" | toJson }} &&
          (t.?key.orValue("") == "" || !variables.inTolerantNamespace) &&
          (oldObject == null || !(t in oldObject.spec.?tolerations.orValue([]))))
    # The DaemonSet controller ties each of its pods to a node by matchFields.
    - name: byDaemonSet
      expression: |-
        request.userInfo.username in ["system:serviceaccount:kube-system:daemon-set-controller", "system:kube-controller-manager"] &&
        object.metadata.?ownerReferences.orValue([]).exists(o, o.kind == "DaemonSet")
    - name: namesNode
      expression: |-
        object.spec.?nodeName.orValue("") != "" && oldObject == null ||
        object.spec.?nodeSelector["kubernetes.io/hostname"].hasValue() &&
          (oldObject == null || object.spec.?nodeSelector != oldObject.spec.?nodeSelector) ||
        object.spec.?affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms.orValue([]).exists(term,
          term.?matchExpressions.orValue([]).exists(e, e.key == "kubernetes.io/hostname" && e.operator == "In") ||
          term.?matchFields.orValue([]).exists(f, f.operator == "In") && !variables.byDaemonSet) &&
          (oldObject == null || object.spec.?affinity != oldObject.spec.?affinity)
  # The checks name no namespace, so that a namespace's admin cannot grant them.
  validations:
    - expression: |-
        !variables.addsToleration || authorizer.serviceAccount(request.namespace, variables.account)
          .group("credbroker.io").resource("placements").name("control-plane").check("use").allowed()
      reason: Forbidden
      messageExpression: |-
        "the service account " + variables.account + " may not tolerate the control-plane taint, or all taints: " +
        "that needs a ClusterRoleBinding to {{ $name }}-control-plane"
    - expression: |-
        !variables.namesNode || authorizer.serviceAccount(request.namespace, variables.account)
          .group("credbroker.io").resource("placements").name("node-name").check("use").allowed()
      reason: Forbidden
      messageExpression: |-
        "the service account " + variables.account + " may not choose a node by name: " +
        "that needs a ClusterRoleBinding to {{ $name }}-node-name"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-placement
  labels:
    {{- include "credbroker.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}-placement
  validationActions: {{ toJson .Values.placementPolicy.actions }}
{{- range list "control-plane" "node-name" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-{{ . }}
  labels:
    {{- include "credbroker.labels" $ | nindent 4 }}
rules:
  - {apiGroups: [credbroker.io], resources: [placements], resourceNames: [{{ . }}], verbs: [use]}
{{- end }}
{{- end }}
