//go:build e2e

package e2e

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// These types have the fields of a Pod that the kubeletRig knows. A pod with any other field fails its test.

// ignored is the type of a field that the kubeletRig does not act on.
type ignored any

type kubeletPod struct {
	Metadata metav1.ObjectMeta
	Spec     struct {
		ServiceAccountName, NodeName, DNSPolicy string
		HostNetwork                             bool
		InitContainers, Containers              []kubeletContainer
		Volumes                                 []kubeletVolume
		HostAliases                             []struct {
			IP        string
			Hostnames []string
		}
		SecurityContext struct {
			kubeletSecurity
			FSGroup            *uint32
			SupplementalGroups []uint32
			Sysctls            []struct{ Name, Value string }
		}

		// The API server and the scheduler act on these.
		ServiceAccount, AutomountServiceAccountToken, SchedulerName, Priority, PreemptionPolicy, Tolerations ignored

		EnableServiceLinks, RestartPolicy, TerminationGracePeriodSeconds ignored
	}
	APIVersion, Kind, Status ignored
}

// kubeletSecurity has the settings that a container takes from its pod, unless it has its own.
type kubeletSecurity struct {
	RunAsUser, RunAsGroup *uint32
	RunAsNonRoot          *bool
	SeccompProfile        *struct{ Type string }
}

type kubeletContainer struct {
	Name, Image, RestartPolicy string
	Command, Args              []string
	Env                        []kubeletVariable
	Ports                      []struct {
		Name, Protocol          string
		ContainerPort, HostPort int
	}
	VolumeMounts []struct {
		Name, MountPath, SubPath string
		ReadOnly                 bool
	}
	StartupProbe, ReadinessProbe, LivenessProbe *kubeletProbe
	SecurityContext                             struct {
		kubeletSecurity
		AllowPrivilegeEscalation *bool
		ReadOnlyRootFilesystem   bool
		Capabilities             struct{ Add, Drop []string }
	}

	ImagePullPolicy, Resources, TerminationMessagePath, TerminationMessagePolicy ignored
}

type kubeletVariable struct {
	Name, Value string
	ValueFrom   struct {
		FieldRef                      *kubeletField
		SecretKeyRef, ConfigMapKeyRef *struct {
			Name, Key string
			Optional  bool
		}
	}
}

type kubeletField struct{ APIVersion, FieldPath string }

type kubeletProbe struct {
	Exec    *struct{ Command []string }
	HTTPGet *struct {
		Scheme, Host, Path string
		Port               intstr.IntOrString
	}

	PeriodSeconds, TimeoutSeconds, SuccessThreshold, FailureThreshold ignored
}

type kubeletVolume struct {
	Name string
	kubeletSource
	Projected *struct {
		DefaultMode uint32
		Sources     []kubeletSource
	}
	// A claim gets an empty directory that only root and the fsGroup can write to, like a new disk.
	EmptyDir, PersistentVolumeClaim map[string]ignored
}

// A kubeletSource is a volume of files, or one part of a projected volume.
type kubeletSource struct {
	Secret, ConfigMap, DownwardAPI *kubeletFiles
	ServiceAccountToken            *struct {
		Path, Audience    string
		ExpirationSeconds int64
	}
}

type kubeletFiles struct {
	Name, SecretName string
	Optional         bool
	DefaultMode      uint32
	Items            []kubeletItem
}

type kubeletItem struct {
	Key, Path string
	Mode      uint32
	FieldRef  *kubeletField
}
