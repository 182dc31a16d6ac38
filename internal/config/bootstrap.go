package config

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/credbroker/credbroker/internal/cloud/awsname"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/ref"
)

// The storages of boot data.
const (
	StorageBroker      = "Broker"
	StorageS3          = "ClusterObjectStore"
	StorageSSM         = "SSMParameterStore"
	StoragePassthrough = "UnencryptedUserData"
)

// The values of spec.ifCannotStage.
const (
	Refuse      = "Refuse"
	PassThrough = "PassThrough"
)

const unprotected = "lets boot data go into user data, which can be read for the machine's whole life"

// Storage returns a storage's own name, or "" if text names none.
func Storage(text string) string {
	if text == "InstanceUserData" {
		return StoragePassthrough
	} else if slices.Contains([]string{StorageBroker, StorageS3, StorageSSM, StoragePassthrough}, text) {
		return text
	}
	return ""
}

// StorageNames is for messages.
const StorageNames = StorageBroker + ", " + StorageS3 + ", " + StorageSSM + " or " + StoragePassthrough

// A Bootstrap says who may stage boot data, and which Secrets may go into it.
type Bootstrap struct {
	Origin
	Spec BootstrapSpec

	// The spec, parsed and with its defaults.
	Tenant           string
	Storages         []string
	TTL, RetryWindow time.Duration
	MaxStaged        int
}

// BootstrapSpec says who may stage boot data, where it is kept, and which Secrets may go into it.
type BootstrapSpec struct {
	// The tenant that the machines belong to. The default is the Bootstrap's name.
	// +nullable
	Tenant string `json:"tenant,omitempty"`
	// The callers that may stage and release boot data themselves. The launches of a Credential that names the
	// Bootstrap need none.
	// +nullable
	Callers []Caller `json:"callers,omitempty"`
	// The Secrets that may go into files of the boot data. A machine's owner can read them.
	// +nullable
	Secrets []SecretRef `json:"secrets,omitempty"`
	// The storages that a request may choose from: Broker, ClusterObjectStore, SSMParameterStore and
	// UnencryptedUserData. The default is Broker alone.
	// +nullable
	Storage []string `json:"storage,omitempty"`
	// How long the boot data waits for its machine, at most 12h. The default is 30m.
	// +kubebuilder:validation:Pattern=`^([0-9.]+(h|m|s))+$`
	// +nullable
	TTL string `json:"ttl,omitempty"`
	// How long a ticket works after its first use, at most 1h. The default is 1m, but 10m for a relayed launch with
	// cloud-init's data.
	// +nullable
	RetryWindow string `json:"retryWindow,omitempty"`
	// How many pieces of boot data the tenant may have staged at once, at most 10000. The default is 200.
	// +nullable
	MaxStaged *int `json:"maxStaged,omitempty"`
	// What becomes of a relayed launch whose user data cannot be staged: Refuse, which is the default, or PassThrough,
	// which sends the data to the cloud unprotected.
	// +kubebuilder:validation:Enum=Refuse;PassThrough
	// +nullable
	IfCannotStage string `json:"ifCannotStage,omitempty"`
	// The bucket for the storage ClusterObjectStore.
	// +nullable
	S3 *S3 `json:"s3,omitempty"`
	// The place in Parameter Store for the storage SSMParameterStore.
	// +nullable
	SSM *SSM `json:"ssm,omitempty"`
}

// An AWSStorage is a place at AWS, and the Credential that writes there.
type AWSStorage struct {
	// The name of the tenant's AWS Credential that writes the boot data. Its endpoints must list the service.
	// +nullable
	Credential string `json:"credential"`
	// The AWS region, such as eu-central-1.
	// +nullable
	Region string `json:"region"`
	// A path to keep the boot data under, such as clusters/acme.
	// +nullable
	Prefix string `json:"prefix,omitempty"`
	// The URL of the service, with no path. The default is AWS's own in the region.
	// +nullable
	Endpoint string `json:"endpoint,omitempty"`
	// The id, ARN or alias of the KMS key that encrypts the boot data.
	// +nullable
	KMSKeyID string `json:"kmsKeyID,omitempty"`
}

// URL returns where a service is. It is zero if the document is invalid.
func (s AWSStorage) URL(service string) endpoint.URL {
	url, _ := endpoint.Parse(cmp.Or(s.Endpoint, strings.Replace(awsname.EC2(s.Region), "ec2", service, 1)))
	return url
}

// S3 is for ClusterObjectStore.
type S3 struct {
	AWSStorage `json:",inline"`
	// The name of the bucket.
	// +nullable
	Bucket string `json:"bucket"`
	// If true, machines read the boot data with their own role, and not by a presigned URL.
	// +nullable
	InstanceProfile bool `json:"instanceProfile,omitempty"`
}

// SSM is for SSMParameterStore.
type SSM struct {
	AWSStorage `json:",inline"`
}

var (
	bucketForm = regexp.MustCompile(`^[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]$`)
	prefixForm = regexp.MustCompile(`^/?(\w[\w.-]{0,63}/?){0,8}$`)
	keyIDForm  = regexp.MustCompile(`^[\w:/-]*$`)
	keyRegion  = regexp.MustCompile(`^arn:[\w-]+:kms:([\w-]+):`)
	// reservedBySSM matches the names that Parameter Store keeps for AWS.
	reservedBySSM = regexp.MustCompile(`(?i)^/?(aws|ssm)`)
)

func (b *Bootstrap) check(r *Report) {
	b.Tenant = cmp.Or(b.Spec.Tenant, b.Name)
	if b.Spec.Tenant != "" {
		checkName(b.Origin, "spec.tenant", b.Tenant, r)
	}
	if len(b.Spec.Callers)+len(b.Spec.Secrets) > 0 { // Only a caller can ask for a Secret.
		checkCallers(b.Origin, b.Spec.Callers, r)
	}
	refuseProfiles(b.Origin, b.Spec.Callers, r)
	for i, s := range b.Spec.Secrets {
		if err := (ref.Ref{Kind: ref.Secret, Namespace: s.Namespace, Name: s.Name}).Check(); err != nil {
			r.Errorf(b.Origin, index("spec.secrets", i), "%v", err)
		}
	}
	b.TTL = b.duration("spec.ttl", b.Spec.TTL, 30*time.Minute, 12*time.Hour, r)
	b.RetryWindow = b.duration("spec.retryWindow", b.Spec.RetryWindow, time.Minute, time.Hour, r)
	b.MaxStaged = *cmp.Or(b.Spec.MaxStaged, new(200))
	if b.MaxStaged < 1 || b.MaxStaged > 10_000 {
		r.Errorf(b.Origin, "spec.maxStaged", "must be from 1 to 10000")
	}
	b.checkStorages(r)
	switch b.Spec.IfCannotStage {
	case "", Refuse:
	case PassThrough:
		r.Warnf(b.Origin, "spec.ifCannotStage", unprotected)
	default:
		r.Errorf(b.Origin, "spec.ifCannotStage", "must be %s or %s", Refuse, PassThrough)
	}
}

func (b *Bootstrap) duration(field, text string, usual, most time.Duration, r *Report) time.Duration {
	d, err := time.ParseDuration(cmp.Or(text, usual.String()))
	if err != nil || d < time.Second || d > most {
		r.Errorf(b.Origin, field, "must be a duration from 1s to %v, such as %v", most, usual)
	}
	return d
}

func (b *Bootstrap) checkStorages(r *Report) {
	for i, text := range b.Spec.Storage {
		b.Storages = append(b.Storages, Storage(text))
		if Storage(text) == "" {
			r.Errorf(b.Origin, index("spec.storage", i), "must be %s", StorageNames)
		} else if Storage(text) == StoragePassthrough {
			r.Warnf(b.Origin, index("spec.storage", i), unprotected)
		}
	}
	if b.Storages == nil {
		b.Storages = []string{StorageBroker}
	}
	if (b.Spec.S3 != nil) != slices.Contains(b.Storages, StorageS3) {
		r.Errorf(b.Origin, "spec.s3", "goes together with %s in spec.storage; give both, or neither", StorageS3)
	} else if b.Spec.S3 != nil {
		b.checkAWS("spec.s3", "s3", b.Spec.S3.AWSStorage, r)
		if !bucketForm.MatchString(b.Spec.S3.Bucket) {
			r.Errorf(b.Origin, "spec.s3.bucket", "must be a bucket's name: 3 to 63 lower-case letters, digits, - and .")
		}
	}
	if (b.Spec.SSM != nil) != slices.Contains(b.Storages, StorageSSM) {
		r.Errorf(b.Origin, "spec.ssm", "goes together with %s in spec.storage; give both, or neither", StorageSSM)
	} else if b.Spec.SSM != nil {
		b.checkAWS("spec.ssm", "ssm", b.Spec.SSM.AWSStorage, r)
	}
}

func (b *Bootstrap) checkAWS(field, service string, s AWSStorage, r *Report) {
	checkName(b.Origin, field+".credential", s.Credential, r)
	if !awsname.IsRegion(s.Region) {
		r.Errorf(b.Origin, field+".region", "must be a region, such as eu-central-1")
	} else if _, err := endpoint.Parse(s.Endpoint); s.Endpoint != "" && err != nil {
		r.Errorf(b.Origin, field+".endpoint", "%v", err)
	} else if s.URL(service).Path() != "" {
		r.Errorf(b.Origin, field+".endpoint", "must have no path")
	} else if host := awsname.ParseHost(s.URL(service).Host()); host.Service == service &&
		host.SigningRegion() != s.Region {
		r.Errorf(b.Origin, field+".endpoint", "is in %s, and will refuse requests that are signed for %s; "+
			"make it agree with %s.region", host.SigningRegion(), s.Region, field)
	}
	if !prefixForm.MatchString(s.Prefix) {
		r.Errorf(b.Origin, field+".prefix",
			"must be a short path of letters, digits, _, - and ., such as clusters/acme")
	} else if service == "ssm" && reservedBySSM.MatchString(s.Prefix) {
		r.Errorf(b.Origin, field+".prefix",
			"begins with aws or ssm, which Parameter Store reserves in any case; use another, such as clusters/acme")
	}
	if !keyIDForm.MatchString(s.KMSKeyID) {
		r.Errorf(b.Origin, field+".kmsKeyID", "must be a key's id, ARN or alias")
	} else if key := keyRegion.FindStringSubmatch(s.KMSKeyID); key != nil && key[1] != s.Region {
		r.Errorf(b.Origin, field+".kmsKeyID",
			"is a key in %s, and AWS encrypts only with one in %s.region", key[1], field)
	}
}

// checkUses only warns. Credentials may come and go as resources, and each Stage checks again.
func (s *Set) checkUses(b *Bootstrap, r *Report) {
	for service, storage := range b.AWSStorages() {
		if doc, problem := s.Writer(b.Tenant, storage.Credential, storage.URL(service)); problem != "" {
			r.Warnf(b.Origin, "spec."+service+".credential", "cannot write there: %s", problem)
		} else if aws := doc.Spec.AWS; service == "s3" && !b.Spec.S3.InstanceProfile &&
			len(aws.SourceIPs)+len(aws.SourceVPCEndpoints) > 0 {
			r.Warnf(b.Origin, "spec.s3.credential",
				"has sourceIPs or sourceVPCEndpoints, which bind its presigned URLs too; they must cover the machines")
		}
	}
}

// AWSStorages returns those that the document has, by their service.
func (b *Bootstrap) AWSStorages() map[string]AWSStorage {
	all := map[string]AWSStorage{}
	if b.Spec.S3 != nil {
		all["s3"] = b.Spec.S3.AWSStorage
	}
	if b.Spec.SSM != nil {
		all["ssm"] = b.Spec.SSM.AWSStorage
	}
	return all
}

// Writer returns the Credential that may write a tenant's boot data to a URL, or says why there is none.
func (s *Set) Writer(tenant, name string, url endpoint.URL) (_ *Credential, problem string) {
	switch doc := s.credential(name); {
	case doc == nil || doc.Tenant != tenant || doc.Spec.AWS == nil:
		return nil, "tenant " + tenant + " has no AWS Credential named " + name
	case doc.Spec.AWS.RoleARN == "": // A URL that the root had presigned could not be revoked.
		return nil, "Credential " + name + " has no spec.aws.roleARN, and only a role's session writes boot data"
	case !slices.ContainsFunc(doc.Endpoints, func(entry endpoint.URL) bool { return entry.Covers(url) }):
		return nil, "the endpoints of Credential " + name + " do not list " + url.String()
	default:
		return doc, ""
	}
}
