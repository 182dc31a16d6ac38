package awsname

import "testing"

// The hosts and regions are those of the endpoint rules in botocore 1.43.
func TestHosts(t *testing.T) {
	for name, want := range map[string][2]string{
		"ec2-fips.us-east-1.amazonaws.com":                   {"ec2", "us-east-1"},
		"ec2-fips.us-gov-west-1.api.aws":                     {"ec2", "us-gov-west-1"},
		"ec2.cn-north-1.api.amazonwebservices.com.cn":        {"ec2", "cn-north-1"},
		"ec2.us-iso-east-1.api.aws.ic.gov":                   {"ec2", "us-iso-east-1"},
		"fips.eks.us-east-1.amazonaws.com":                   {"eks", "us-east-1"},
		"iam.s3-fips.dualstack.us-west-2.amazonaws.com":      {"s3", "us-west-2"},
		"route53-fips.global.api.aws":                        {"route53", "us-east-1"},
		"route53.us-gov.api.aws":                             {"route53", "us-gov-west-1"},
		"route53.global.api.amazonwebservices.com.cn":        {"route53", "cn-northwest-1"},
		"route53.amazonaws.eu":                               {"route53", "eusc-de-east-1"},
		"a.us-gov.s3.amazonaws.com":                          {"s3", "us-east-1"},
		"ec2-fips.us-east-1.amazonaws.com.somewhere.example": {},
	} {
		if h := ParseHost(name); [2]string{h.Service, h.SigningRegion()} != want {
			t.Errorf("%s is %s in %s, want %v", name, h.Service, h.SigningRegion(), want)
		}
	}
}
