apiVersion: v2
name: credbroker
description: Keeps cloud keys out of the pods of a hosted Kubernetes platform.
type: application
version: 0.2.0
appVersion: 0.2.0
