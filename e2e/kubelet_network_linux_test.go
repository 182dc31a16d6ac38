//go:build e2e

package e2e

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/net/dns/dnsmessage"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	apiruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/credbroker/credbroker/internal/testing/kubetest"
)

// A pod has a veth pair to the node. The Services, the name servers and the clouds all have addresses of the node,
// which forwards no packet.
const (
	nodeAddress       = isolatedNetwork + "1"
	apiServiceAddress = kubetest.ServiceAddress
	// clusterDNS knows the Services and the clouds, and nodeDNS only the clouds.
	clusterDNS, nodeDNS = isolatedNetwork + "252", isolatedNetwork + "253"
	// podNetwork is reserved for documentation.
	podNetwork = "198.51.100."
)

// takeServiceAddresses puts the addresses of all Services on the node's loopback interface.
func (k *kubeletRig) takeServiceAddresses() {
	loopback, err := netlink.LinkByName("lo")
	k.Must(err)
	services, err := netlink.ParseAddr(apiServiceAddress + "/24")
	k.Must(err)
	k.Must(netlink.AddrAdd(loopback, services))
}

func (k *kubeletRig) startNetwork() {
	k.takeServiceAddresses()
	k.forward(apiServiceAddress+":443", strings.TrimPrefix(k.URL, "https://"))

	k.names = &nodeNames{hostsFile: k.Path("hosts")}
	k.serveDNS(clusterDNS, k.names.inCluster)
	k.serveDNS(nodeDNS, k.names.outside)
}

// setUpNetwork also writes the pod's hosts and resolv.conf.
func (p *nodePod) setUpNetwork() {
	k := p.k
	var hosts string
	if p.Spec.HostNetwork {
		p.ip = nodeAddress
		nodes, err := os.ReadFile("/etc/hosts")
		k.Must(err)
		hosts = "# Kubernetes-managed hosts file (host network).\n" + string(nodes)
	} else {
		p.ip = fmt.Sprint(podNetwork, k.serial)
		p.connect(fmt.Sprint("pod", k.serial))
		hosts = "# Kubernetes-managed hosts file.\n127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n" +
			"fe00::0\tip6-localnet\nfe00::0\tip6-mcastprefix\nfe00::1\tip6-allnodes\nfe00::2\tip6-allrouters\n" +
			p.ip + "\t" + p.Metadata.Name + "\n"
	}
	if len(p.Spec.HostAliases) > 0 {
		hosts += "\n# Entries added by HostAliases.\n"
	}
	for _, alias := range p.Spec.HostAliases {
		hosts += alias.IP + "\t" + strings.Join(alias.Hostnames, "\t") + "\n"
	}
	k.makeFile(p.dir+"/etc/hosts", hosts, 0o644)

	resolver := "nameserver " + nodeDNS + "\n"
	if p.Spec.DNSPolicy == "ClusterFirstWithHostNet" || p.Spec.DNSPolicy == "ClusterFirst" && !p.Spec.HostNetwork {
		resolver = "search " + p.Metadata.Namespace + ".svc.cluster.local svc.cluster.local cluster.local\n" +
			"nameserver " + clusterDNS + "\noptions ndots:5\n"
	}
	k.makeFile(p.dir+"/etc/resolv.conf", resolver, 0o644)
}

// connect gives the pod a network namespace, and the node an interface that leads to it.
func (p *nodePod) connect(name string) {
	k := p.k
	var namespace netns.NsHandle
	made := make(chan error)
	go func() {
		runtime.LockOSThread() // The thread enters the namespace, and ends with this goroutine.
		var err error
		namespace, err = netns.New()
		made <- err
	}()
	k.Must(<-made)
	k.t.Cleanup(func() { _ = namespace.Close() })
	p.network = fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), namespace)

	outer := &netlink.Veth{LinkAttrs: netlink.NewLinkAttrs(), PeerName: "eth0", PeerNamespace: netlink.NsFd(namespace)}
	outer.Name = name
	k.Must(netlink.LinkAdd(outer))
	k.Must(netlink.LinkSetUp(outer))
	node, own := net.ParseIP(nodeAddress), netlink.NewIPNet(net.ParseIP(p.ip))
	k.Must(netlink.RouteAdd(&netlink.Route{LinkIndex: outer.Index, Dst: own, Src: node, Scope: netlink.SCOPE_LINK}))

	inside, err := netlink.NewHandleAt(namespace)
	k.Must(err)
	defer inside.Close()
	loopback, err := inside.LinkByName("lo")
	k.Must(err)
	k.Must(inside.LinkSetUp(loopback))
	inner, err := inside.LinkByName("eth0")
	k.Must(err)
	k.Must(inside.LinkSetUp(inner))
	k.Must(inside.AddrAdd(inner, &netlink.Addr{IPNet: own}))
	k.Must(inside.RouteAdd(&netlink.Route{LinkIndex: inner.Attrs().Index, Gw: node, Flags: int(netlink.FLAG_ONLINK)}))
}

// joinServices makes the pod the one endpoint of each Service that selects it.
func (p *nodePod) joinServices() {
	k := p.k
	list, err := k.core("services", p.Metadata.Namespace).List(k.t.Context(), metav1.ListOptions{})
	k.Must(err)
	for _, object := range list.Items {
		var service struct {
			Spec struct {
				ClusterIP string     `json:"clusterIP"`
				Selector  labels.Set `json:"selector"`
				Ports     []struct {
					Port       int                `json:"port"`
					TargetPort intstr.IntOrString `json:"targetPort"`
				} `json:"ports"`
			} `json:"spec"`
		}
		k.Must(apiruntime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &service))
		spec := service.Spec
		if len(spec.Selector) == 0 || !spec.Selector.AsSelector().Matches(labels.Set(p.Metadata.Labels)) {
			continue
		}
		for _, port := range spec.Ports {
			k.forward(spec.ClusterIP+":"+strconv.Itoa(port.Port), p.ip+":"+portOf(port.TargetPort, p.allContainers()...))
		}
		k.names.services.Store(object.GetName()+"."+object.GetNamespace()+".svc.cluster.local", spec.ClusterIP)
	}
}

// forward stands in for kube-proxy.
func (k *kubeletRig) forward(from, to string) {
	listener, err := net.Listen("tcp", from)
	k.Must(err)
	k.t.Cleanup(func() { _ = listener.Close() })
	pour := func(into, source net.Conn) {
		_, _ = io.Copy(into, source) // Either end may break off.
		_ = into.Close()
	}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", to)
			if err != nil {
				_ = client.Close()
				continue
			}
			go pour(client, server)
			go pour(server, client)
		}
	}()
}

// nodeNames finds addresses by name. One that it does not find is not valid.
type nodeNames struct {
	hostsFile string
	services  sync.Map
}

func (n *nodeNames) outside(name string) netip.Addr {
	found, _ := lookUpIn(n.hostsFile, name+":0")
	address, _ := netip.ParseAddrPort(found)
	return address.Addr()
}

func (n *nodeNames) inCluster(name string) netip.Addr {
	if address, found := n.services.Load(name); found {
		return netip.MustParseAddr(address.(string))
	}
	return n.outside(name)
}

func (k *kubeletRig) serveDNS(address string, lookUp func(name string) netip.Addr) {
	socket, err := net.ListenPacket("udp", address+":53")
	k.Must(err)
	k.t.Cleanup(func() { _ = socket.Close() })
	go func() {
		for query := make([]byte, 1500); ; {
			size, client, err := socket.ReadFrom(query)
			if err != nil {
				return
			}
			if reply, err := answerDNS(query[:size], lookUp); err == nil {
				_, _ = socket.WriteTo(reply, client) // The client asks again.
			}
		}
	}()
}

func answerDNS(query []byte, lookUp func(name string) netip.Addr) ([]byte, error) {
	var parser dnsmessage.Parser
	header, err := parser.Start(query)
	if err != nil {
		return nil, err
	}
	question, err := parser.Question()
	if err != nil {
		return nil, err
	}
	reply := dnsmessage.Message{
		Header:    dnsmessage.Header{ID: header.ID, Response: true, RecursionAvailable: true},
		Questions: []dnsmessage.Question{question},
	}
	address := lookUp(strings.TrimSuffix(question.Name.String(), "."))
	if !address.IsValid() {
		reply.RCode = dnsmessage.RCodeNameError
	} else if question.Type == dnsmessage.TypeA {
		reply.Answers = []dnsmessage.Resource{{
			Header: dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class},
			Body:   &dnsmessage.AResource{A: address.As4()},
		}}
	}
	return reply.Pack()
}
