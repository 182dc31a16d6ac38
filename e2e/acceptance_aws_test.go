//go:build e2e && acceptance

package e2e

import (
	"encoding/base64"
	"maps"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"

	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

const ec2Version = "2016-11-15"

// A query calls an action of one API, with parameters as pairs of a name and a value, and returns the reply.
type query func(action string, parameters ...string) string

func (m *moto) queryAPI(keys aws.Credentials, service, version string) query {
	return func(action string, parameters ...string) string {
		m.w.t.Helper()
		form := url.Values{"Action": {action}, "Version": {version}}
		for pair := range slices.Chunk(parameters, 2) {
			form.Set(pair[0], pair[1])
		}
		reply, err := m.call(m.w.t.Context(), keys, service, form)
		m.w.Must(err)
		return reply
	}
}

func awsRoot(keys aws.Credentials) map[string]string {
	return map[string]string{"ACCESS_KEY_ID": keys.AccessKeyID, "SECRET_ACCESS_KEY": keys.SecretAccessKey}
}

func awsVariables(fields map[string]string) []string {
	return []string{
		"AWS_ACCESS_KEY_ID=" + fields["ACCESS_KEY_ID"],
		"AWS_SECRET_ACCESS_KEY=" + fields["SECRET_ACCESS_KEY"],
	}
}

// The root is a bare key: the account has no role for the broker.
func TestAcceptanceAWS(t *testing.T) {
	acceptance(t, func(r *interceptRig) acceptanceCloud { return awsForMachines(r, r.startMoto()) })
}

func TestAcceptanceAWSBootData(t *testing.T) { stageBootData(t, bootingAWS) }

func TestAcceptanceAWSFlatcar(t *testing.T) { bootFlatcar(t, bootingAWS) }

func bootingAWS(r *interceptRig) bootingCloud {
	m := r.startMoto()
	ec2 := m.queryAPI(m.newUser("owner", "ec2:*"), "ec2", ec2Version)
	cloud := awsForMachines(r, m)
	spot := object{"isSpotInstance": true, "spotInstanceConfig": object{"maxPrice": "0.1", "persistentRequest": true}}
	maps.Copy(spot, cloud.spec)
	return bootingCloud{
		acceptanceCloud: cloud,
		userData:        func(machine string) string { return userDataAtAWS(r.world, ec2, machine) },
		unstageable:     ubuntuDeployment("spot", spot),
		cause:           "a spot request may wait",
	}
}

// userDataAtAWS undoes the gzip in which the controller sends all but Flatcar's.
func userDataAtAWS(w *world, ec2 query, machine string) string {
	id := element(ec2("DescribeInstances", "Filter.1.Name", "tag:Name", "Filter.1.Value.1", machine), "instanceId")
	data, err := base64.StdEncoding.DecodeString(element(ec2("DescribeInstanceAttribute", "InstanceId", id, "Attribute", "userData"), "value"))
	w.Must(err)
	return w.run("gzip", "--decompress", "--stdout", "--force", w.Write("user-data", string(data)))
}

// awsForMachines ends the set-up of moto. The root belongs to the user "platform".
func awsForMachines(r *interceptRig, m *moto) acceptanceCloud {
	r.frontAt(m.url, Endpoint, realSTS)
	root, own := m.newUser("platform", "ec2:*"), m.newUser("tenant", "ec2:*")
	ec2 := m.queryAPI(own, "ec2", ec2Version)

	const zone, instanceProfile = home + "a", "kubernetes-" + awsClusterID
	vpc := element(ec2("CreateVpc", "CidrBlock", "10.0.0.0/16"), "vpcId")
	ec2("ModifyVpcAttribute", "VpcId", vpc, "EnableDnsHostnames.Value", "true")
	subnet := ec2("CreateSubnet", "VpcId", vpc, "CidrBlock", "10.0.1.0/24", "AvailabilityZone", zone)
	group := ec2("CreateSecurityGroup", "VpcId", vpc, "GroupName", "nodes", "GroupDescription", "nodes")
	// moto lacks a filter that the controller uses to find an image by itself.
	image := element(ec2("RegisterImage", "Name", "ubuntu"), "imageId")
	m.iam("CreateInstanceProfile", "InstanceProfileName", instanceProfile)
	m.checkSignatures()

	return acceptanceCloud{
		credential: "endpoints: [" + Endpoint + "]\naws: {}",
		root:       awsRoot(root),
		variables:  awsVariables,
		provider:   "aws",
		spec: object{
			"region": home, "availabilityZone": zone, "vpcId": vpc,
			"subnetId": element(subnet, "subnetId"), "securityGroupIDs": []string{element(group, "groupId")},
			"instanceProfile": instanceProfile, "instanceType": "t3.small",
			"ami": image, "diskSize": 25, "diskType": "gp3",
		},
		ownKeys: object{"accessKeyId": own.AccessKeyID, "secretAccessKey": own.SecretAccessKey},
		instances: func() int {
			running := []string{"Filter.1.Name", "instance-state-name", "Filter.1.Value.1", "running"}
			return strings.Count(ec2("DescribeInstances", running...), "<instanceId>")
		},
	}
}
