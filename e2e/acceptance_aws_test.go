//go:build e2e && acceptance

package e2e

import (
	"net/url"
	"slices"
	"strings"
	"testing"

	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

// The root is a bare key: the account has no role for the broker.
func TestAcceptanceAWS(t *testing.T) {
	acceptance(t, func(r *interceptRig) acceptanceCloud {
		m := r.startMoto()
		r.frontAt(m.url, Endpoint)
		root, own := m.newUser("platform", "ec2:*"), m.newUser("tenant", "ec2:*")
		ec2 := func(action string, parameters ...string) string {
			form := url.Values{"Action": {action}, "Version": {"2016-11-15"}}
			for pair := range slices.Chunk(parameters, 2) {
				form.Set(pair[0], pair[1])
			}
			reply, err := m.call(r.t.Context(), own, "ec2", form)
			r.Must(err)
			return reply
		}

		const zone = home + "a"
		vpc := element(ec2("CreateVpc", "CidrBlock", "10.0.0.0/16"), "vpcId")
		ec2("ModifyVpcAttribute", "VpcId", vpc, "EnableDnsHostnames.Value", "true")
		subnet := ec2("CreateSubnet", "VpcId", vpc, "CidrBlock", "10.0.1.0/24", "AvailabilityZone", zone)
		group := ec2("CreateSecurityGroup", "VpcId", vpc, "GroupName", "nodes", "GroupDescription", "nodes")
		// moto lacks a filter that the controller uses to find an image by itself.
		image := element(ec2("RegisterImage", "Name", "ubuntu"), "imageId")
		m.iam("CreateInstanceProfile", "InstanceProfileName", "nodes")
		m.checkSignatures()

		return acceptanceCloud{
			credential: "endpoints: [" + Endpoint + "]\naws: {}",
			root:       map[string]string{"ACCESS_KEY_ID": root.AccessKeyID, "SECRET_ACCESS_KEY": root.SecretAccessKey},
			variables: func(fields map[string]string) []string {
				return []string{
					"AWS_ACCESS_KEY_ID=" + fields["ACCESS_KEY_ID"],
					"AWS_SECRET_ACCESS_KEY=" + fields["SECRET_ACCESS_KEY"],
				}
			},
			provider: "aws",
			spec: object{
				"region": home, "availabilityZone": zone, "vpcId": vpc,
				"subnetId": element(subnet, "subnetId"), "securityGroupIDs": []string{element(group, "groupId")},
				"instanceProfile": "nodes", "instanceType": "t3.small",
				"ami": image, "diskSize": 25, "diskType": "gp3",
			},
			ownKeys: object{"accessKeyId": own.AccessKeyID, "secretAccessKey": own.SecretAccessKey},
			instances: func() int {
				running := []string{"Filter.1.Name", "instance-state-name", "Filter.1.Value.1", "running"}
				return strings.Count(ec2("DescribeInstances", running...), "<instanceId>")
			},
		}
	})
}
