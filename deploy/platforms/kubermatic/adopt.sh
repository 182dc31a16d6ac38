#!/bin/sh
# Runs 'credctl adopt' for one Kubermatic cluster, with the labels that its template reads. See docs/kubermatic.md.
# It needs kubectl, with the seed as its current context. Further arguments go to credctl.
set -eu
if [ $# -lt 2 ]; then
	echo "usage: adopt.sh CLOUD CLUSTER-ID [FLAG]..." >&2
	exit 2
fi
cloud=$1 id=$2
shift 2

field() { kubectl get clusters.kubermatic.k8c.io "$id" -o "jsonpath={$1}"; }

if [ "$cloud" = aws ]; then
	role=$(field .spec.cloud.aws.roleARN)
	case $role in
	arn:*:role/kubernetes-"$id"-control-plane) ;;
	*)
		echo "adopt.sh: the template fits only the role that Kubermatic makes, and the Cluster $id has another or none yet" >&2
		exit 3
		;;
	esac
	datacenter=$(field .spec.cloud.dc)
	region=$(kubectl -n kubermatic get seeds.kubermatic.k8c.io -o "jsonpath={.items[*].spec.datacenters['$datacenter'].spec.aws.region}")
	set -- --label "account=$(printf %s "$role" | cut -d: -f5)" --label "region=$region" "$@"
elif [ "$cloud" != anexia ] && [ "$cloud" != nutanix ]; then
	# The CSI driver runs in the tenant's cluster, and logs in with a token of that cluster.
	url=$(field .status.address.url)
	tenant=$(mktemp)
	trap 'rm -f "$tenant"' EXIT
	kubectl -n "cluster-$id" get secret admin-kubeconfig -o 'go-template={{base64decode .data.kubeconfig}}' >"$tenant"
	keys=$(kubectl --kubeconfig "$tenant" get --raw /openid/v1/jwks)
	set -- --label "api-port=${url##*:}" --annotation "jwks=$keys" --tenant-kubeconfig "$tenant" "$@"
fi

secret=credential-$cloud-$id
if [ "$cloud" = vcd ]; then
	secret=credential-vmware-cloud-director-$id
fi

credctl adopt "kubermatic/$secret" --to "credbroker-roots/cluster-$id" \
	--label platform=kubermatic --label "cloud=$cloud" --label "cluster-id=$id" "$@"
