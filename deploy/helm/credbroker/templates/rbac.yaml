{{- $name := include "credbroker.name" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "credbroker.metadata" . | nindent 2 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "credbroker.metadata" . | nindent 2 }}
rules:
  - apiGroups: [credbroker.io]
    resources: [issuers, credentials, credentialtemplates, operators, bootstraps]
    verbs: [list, watch]
  - apiGroups: [credbroker.io]
    resources: [issuers/status, credentials/status, credentialtemplates/status, operators/status, bootstraps/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "credbroker.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
{{ include "credbroker.subjects" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "credbroker.labels" . | nindent 4 }}
rules:
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  {{- if .Values.rbac.readPods }}
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  {{- end }}
  {{- if .Values.rbac.readNodes }}
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "credbroker.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
{{ include "credbroker.subjects" . }}
---
# Bind this in each namespace that holds roots or callers.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-tenant
  labels:
    {{- include "credbroker.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [get]}
{{- range uniq .Values.tenantNamespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-tenant
  namespace: {{ quote . }}
  labels:
    {{- include "credbroker.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}-tenant}
{{ include "credbroker.subjects" $ }}
{{- end }}
{{- range uniq (default list .Values.rootsNamespaces) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-roots
  namespace: {{ quote . }}
  labels:
    {{- include "credbroker.labels" $ | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-roots
  namespace: {{ quote . }}
  labels:
    {{- include "credbroker.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-roots}
{{ include "credbroker.subjects" $ }}
{{- end }}
{{- if .Values.rbac.allNamespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}-tenant
  labels:
    {{- include "credbroker.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}-tenant}
{{ include "credbroker.subjects" . }}
{{- end }}
