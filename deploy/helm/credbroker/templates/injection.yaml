{{- if .Values.injection.enabled }}
{{- $version := ternary "v1" "v1beta1" (semverCompare ">=1.36.0-0" .Capabilities.KubeVersion.Version) }}
{{- range $targetName, $target := .Values.injection.targets }}
{{- if $target }}
{{- $name := printf "%s-inject-%s" (include "credbroker.name" $) $targetName }}
{{- $sidecar := include "credbroker.sidecar" (dict "root" $ "preset" $target.preset) | fromYaml }}
{{- $containers := toJson $target.containers }}
{{- $removed := $target.removeVolumes | default list | toJson }}
{{- $replaced := list }}
{{- range $sidecar.env }}{{ $replaced = append $replaced .name }}{{ end }}
---
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "credbroker.labels" $ | nindent 4 }}
spec:
  # A pod that was not changed would start with the real keys.
  failurePolicy: Fail
  reinvocationPolicy: IfNeeded
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    namespaceSelector:
      matchLabels: {credbroker.io/inject: enabled}
    objectSelector:
      matchLabels: {{ toJson $target.podLabels }}
  matchConditions:
    - name: has-the-controller
      expression: |-
        object.spec.containers.exists(c, c.name in {{ $containers }})
    - name: has-no-agent
      expression: |-
        !object.spec.?initContainers.orValue([]).exists(c, c.name == "credbroker-agent")
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: |-
          object.spec.containers.transformList(i, c, c.name in {{ $containers }}, JSONPatch{
            op: "add", path: "/spec/containers/" + string(i) + "/env",
            value: {{ include "credbroker.cel" $sidecar.env }} +
              c.?env.orValue([]).filter(e, !(e.name in {{ toJson $replaced }}))
          }) + object.spec.containers.transformList(i, c, c.name in {{ $containers }}, JSONPatch{
            op: "add", path: "/spec/containers/" + string(i) + "/volumeMounts",
            value: {{ include "credbroker.cel" $sidecar.volumeMounts }} +
              c.?volumeMounts.orValue([]).filter(m, !(m.name in {{ $removed }}))
          }) + [
            JSONPatch{
              op: "add", path: "/spec/initContainers",
              value: {{ include "credbroker.cel" (list $sidecar.agent) }} +
                object.spec.?initContainers.orValue([])
            },
            JSONPatch{
              op: "add", path: "/spec/volumes",
              value: {{ include "credbroker.cel" $sidecar.volumes }} +
                object.spec.?volumes.orValue([]).filter(v, !(v.name in {{ $removed }}))
            },
            // Or the controller could read the token through /proc.
            JSONPatch{op: "add", path: "/spec/shareProcessNamespace", value: false}
          ]
---
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "credbroker.labels" $ | nindent 4 }}
spec:
  policyName: {{ $name }}
{{- end }}
{{- end }}
{{- end }}
