# A Hetzner Cloud token, for the calls of a machine controller. See docs/api-tokens.md.
# The broker's environment needs MACHINE_ACME_HETZNER_TOKEN, of a project that only this tenant uses.
apiVersion: credbroker.io/v1
kind: Credential
metadata: {name: acme-hetzner}
spec:
  tenant: acme
  from: {envRef: {name: MACHINE_ACME_HETZNER}}
  callers:
    - {issuer: platform, subject: "system:serviceaccount:cluster-acme:machine-controller"}
  endpoints: [https://api.hetzner.cloud/v1]
  http: {api: hetzner}
  # These rules narrow it to a machine controller. Calls that make or show a credential are refused without them too.
  rules:
    - methods: [GET]
      paths:
        - /v1/actions/**
        - /v1/datacenters/**
        - /v1/firewalls/**
        - /v1/images/**
        - /v1/locations/**
        - /v1/networks/**
        - /v1/placement_groups/**
        - /v1/server_types/**
        - /v1/servers/**
        - /v1/ssh_keys/**
    - methods: [POST]
      paths: [/v1/servers, /v1/placement_groups, /v1/ssh_keys]
    - methods: [PUT]
      paths: [/v1/servers/*]
    - methods: [DELETE]
      paths: [/v1/servers/*, /v1/placement_groups/*, /v1/ssh_keys/*]
