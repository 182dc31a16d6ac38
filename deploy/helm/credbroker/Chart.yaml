apiVersion: v2
name: credbroker
description: Keeps cloud keys out of the pods of a hosted Kubernetes platform.
type: application
version: 0.1.0
appVersion: 0.1.0
