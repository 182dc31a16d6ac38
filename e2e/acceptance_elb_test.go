//go:build e2e && acceptance

package e2e

import (
	"encoding/xml"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

const (
	realELB = "https://elasticloadbalancing." + home + ".amazonaws.com"

	// Kubermatic names the role and the tag after the cluster's id.
	awsClusterID     = "x7k2m9q4zb"
	controlPlaneRole = "kubernetes-" + awsClusterID + "-control-plane"
	awsClusterTag    = "kubernetes.io/cluster/" + awsClusterID
)

// kubermaticCloudConfig has the keys that Kubermatic writes, and takes a VPC, a route table and a role. Its zone does
// not exist, and only gives the region. With the VPC, the role and the cluster's id, the controller needs nothing from
// a metadata service. The world's AWS_EC2_METADATA_DISABLED keeps it from asking one for its log.
const kubermaticCloudConfig = `[global]
Zone = "` + home + `x"
VPC = %q
SubnetID = ""
RouteTableID = %q
RoleARN = %q
KubernetesClusterID = "` + awsClusterID + `"
DisableSecurityGroupIngress = false
ElbSecurityGroup = ""
`

// The root may only assume roles, so every call that moto accepts was made in the role of the cloud-config.
func TestAcceptanceAWSCloudController(t *testing.T) {
	program := stockProgram(t, "AWS_CCM")
	t.Parallel()
	intercepted(t, func(r *interceptRig) {
		m := r.startMoto()
		r.frontAt(m.url, Endpoint, realSTS)
		elb := r.proxyTo(m.url)
		elb.ModifyResponse = addDefaultHealthCheck
		r.serveAt(elb, realELB)
		c := newAWSCluster(m)
		m.checkSignatures()

		role := motoRole(controlPlaneRole)
		config := r.Write("cloud-config", fmt.Sprintf(kubermaticCloudConfig, c.vpc, c.routeTable, role))
		balanceAService(r, balancingCloud{
			credential: fmt.Sprintf("endpoints: [%s, %s, %s]\naws: {assumeRoles: [%q], passRoles: []}",
				Endpoint, realELB, realSTS, role),
			root: awsRoot(m.root),
			command: func(fields map[string]string) []string {
				return append(awsVariables(fields),
					"AWS_CA_BUNDLE=", // Kubermatic sets only SSL_CERT_FILE.
					program, "--v=2", "--cloud-provider=aws", "--cloud-config="+config,
					"--use-service-account-credentials=false", "--configure-cloud-routes=false",
					"--cluster-cidr=172.25.0.0/16", "--cluster-name", awsClusterID)
			},
			launch:      c.launch,
			forwardings: c.forwardings,
			leftovers:   c.leftovers,
		})
	})
}

// addDefaultHealthCheck mends moto's description of a load balancer that has no health check yet.
// The controller takes it for granted that there is one, and panics without it.
func addDefaultHealthCheck(resp *http.Response) error {
	const name, check = "<LoadBalancerName>", "<HealthCheck><Target>TCP:80</Target></HealthCheck>"
	original := resp.Body
	defer original.Close()
	body, err := io.ReadAll(original)
	if err != nil {
		return err
	}
	reply := string(body)
	if strings.Contains(reply, "<LoadBalancerDescriptions>") && !strings.Contains(reply, "<HealthCheck>") {
		reply = strings.ReplaceAll(reply, name, check+name)
	}
	resp.Body, resp.ContentLength = io.NopCloser(strings.NewReader(reply)), int64(len(reply))
	resp.Header.Del("Content-Length")
	return nil
}

// An awsCluster is what a platform has prepared in an account, as the account's owner sees it.
type awsCluster struct {
	*world
	ec2, elb query

	vpc, routeTable, subnet, nodesGroup, image string
	// nodes has the name of each instance's Node, by the instance's id.
	nodes map[string]string
}

func newAWSCluster(m *moto) *awsCluster {
	const trust = `{"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "sts:AssumeRole",
		"Principal": {"AWS": "arn:aws:iam::` + motoAccount + `:user/credbroker"}}]}`
	m.iam("CreateRole", "RoleName", controlPlaneRole, "AssumeRolePolicyDocument", trust)
	for _, service := range []string{"ec2", "elasticloadbalancing"} {
		m.iam("PutRolePolicy", "RoleName", controlPlaneRole, "PolicyName", service, "PolicyDocument", allow(service+":*"))
	}

	owner := m.newUser("owner", "*")
	ec2 := m.queryAPI(owner, "ec2", ec2Version)
	c := &awsCluster{
		world: m.w, ec2: ec2, elb: m.queryAPI(owner, "elasticloadbalancing", "2012-06-01"), nodes: map[string]string{},
	}
	c.vpc = element(ec2("CreateVpc", "CidrBlock", "10.0.0.0/16"), "vpcId")
	subnet := ec2("CreateSubnet", "VpcId", c.vpc, "CidrBlock", "10.0.1.0/24", "AvailabilityZone", home+"a")
	group := ec2("CreateSecurityGroup", "VpcId", c.vpc, "GroupName", "nodes", "GroupDescription", "nodes")
	c.subnet, c.nodesGroup = element(subnet, "subnetId"), element(group, "groupId")
	c.image = element(ec2("RegisterImage", "Name", "ubuntu"), "imageId")
	c.tag(c.subnet)
	c.tag(c.nodesGroup)

	// The controller puts a load balancer only in a subnet with a route to the internet.
	gateway := element(ec2("CreateInternetGateway"), "internetGatewayId")
	ec2("AttachInternetGateway", "InternetGatewayId", gateway, "VpcId", c.vpc)
	c.routeTable = element(ec2("CreateRouteTable", "VpcId", c.vpc), "routeTableId")
	ec2("CreateRoute", "RouteTableId", c.routeTable, "DestinationCidrBlock", "0.0.0.0/0", "GatewayId", gateway)
	ec2("AssociateRouteTable", "RouteTableId", c.routeTable, "SubnetId", c.subnet)
	return c
}

// tag marks a resource as the cluster's.
func (c *awsCluster) tag(id string) {
	c.ec2("CreateTags", "ResourceId.1", id, "Tag.1.Key", awsClusterTag, "Tag.1.Value", "")
}

// launch ignores the name: the controller finds an instance only if its Node has its private DNS name.
func (c *awsCluster) launch(string) (node, address string) {
	instance := c.ec2("RunInstances", "ImageId", c.image, "InstanceType", "t3.small", "MinCount", "1", "MaxCount", "1",
		"SubnetId", c.subnet, "SecurityGroupId.1", c.nodesGroup)
	id := element(instance, "instanceId")
	c.tag(id)
	c.nodes[id] = element(instance, "privateDnsName")
	return c.nodes[id], element(instance, "privateIpAddress")
}

// A classicBalancer is the kind that a Service gets by default.
type classicBalancer struct {
	Listeners []struct{ LoadBalancerPort, InstancePort int } `xml:"ListenerDescriptions>member>Listener"`
	Instances []string                                       `xml:"Instances>member>InstanceId"`
	Group     string                                         `xml:"SecurityGroups>member"`
}

func (c *awsCluster) balancers() []classicBalancer {
	var reply struct {
		All []classicBalancer `xml:"DescribeLoadBalancersResult>LoadBalancerDescriptions>member"`
	}
	c.Must(xml.Unmarshal([]byte(c.elb("DescribeLoadBalancers")), &reply))
	return reply.All
}

// admittedGroups returns the security groups whose traffic the nodes' group lets in.
func (c *awsCluster) admittedGroups() []string {
	var reply struct {
		IDs []string `xml:"securityGroupInfo>item>ipPermissions>item>groups>item>groupId"`
	}
	c.Must(xml.Unmarshal([]byte(c.ec2("DescribeSecurityGroups", "GroupId.1", c.nodesGroup)), &reply))
	return reply.IDs
}

// forwardings leaves out a load balancer that the nodes do not let in.
func (c *awsCluster) forwardings() (all []forwarding) {
	for _, balancer := range c.balancers() {
		if !slices.Contains(c.admittedGroups(), balancer.Group) {
			continue
		}
		for _, listener := range balancer.Listeners {
			for _, id := range balancer.Instances {
				all = append(all, forwarding{listener.LoadBalancerPort, c.nodes[id], listener.InstancePort})
			}
		}
	}
	return all
}

func (c *awsCluster) leftovers() int {
	balancersGroups := strings.Count(c.ec2("DescribeSecurityGroups"), "<groupName>k8s-elb-")
	return len(c.balancers()) + balancersGroups + len(c.admittedGroups())
}
