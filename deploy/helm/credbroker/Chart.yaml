apiVersion: v2
name: credbroker
description: Keeps cloud keys outside tenant clusters, and issues short-lived credentials to machine controllers.
type: application
version: 0.1.0
appVersion: 0.1.0
