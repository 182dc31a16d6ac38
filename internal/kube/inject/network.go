package inject

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"maps"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
)

const (
	listenPort  = 9911
	metricsPort = 9912
	readyFile   = stateDir + "/ready"
	// defaultMetricsPort is where many controllers listen without the pod's saying so.
	defaultMetricsPort = "8080"
)

var (
	// The agent's own calls use these. Where there are two spellings, Go prefers capitals.
	proxyVariables  = []string{"HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "NO_PROXY", "no_proxy"}
	httpsVariables  = proxyVariables[:2]
	bypassVariables = proxyVariables[4:]
	toPodsLists     = strings.NewReplacer("$(NO_PROXY)", "$(POD_NO_PROXY)", "$(no_proxy)", "$(POD_no_proxy)")
	reference       = regexp.MustCompile(`\$\(([^()]+)\)`)
)

func (j *injection) onHostNetwork() bool { return j.spec["hostNetwork"] == true }

// setNetwork gives the agent its probe, and a way to the broker and to the cloud.
func (j *injection) setNetwork() {
	taken := j.mentionedPorts()
	// The files are right once the probe passes. After five minutes the kubelet restarts the agent, and goes on waiting.
	probe := object{"periodSeconds": int64(1), "timeoutSeconds": int64(5), "failureThreshold": int64(300)}
	j.agent["startupProbe"] = probe
	if j.onHostNetwork() { // Any port could be another pod's.
		j.addFlag("ready-file", readyFile)
		probe["exec"] = object{"command": listOf(agentName, "ready", readyFile)}
	} else {
		port := takePort(taken, metricsPort)
		j.addFlag("metrics-listen", fmt.Sprintf(":%d", port))
		j.agent["ports"] = listOf(object{"name": "agent-metrics", "containerPort": port})
		probe["httpGet"] = object{"path": "/readyz", "port": port}
	}
	j.copyProxyVariables()
	j.leadProxyToAgent(taken)
	j.reachService()
}

// mentionedPorts returns the numbers in the containers' ports, commands and probes. They may listen on any of them.
func (j *injection) mentionedPorts() map[string]bool {
	found := map[string]bool{defaultMetricsPort: true}
	isNoDigit := func(r rune) bool { return r < '0' || r > '9' }
	for _, c := range allContainers(j.spec) {
		for _, field := range []string{"ports", "command", "args", "livenessProbe", "readinessProbe", "startupProbe"} {
			for digits := range strings.FieldsFuncSeq(fmt.Sprint(c[field]), isNoDigit) {
				found[digits] = true
			}
		}
	}
	return found
}

func takePort(taken map[string]bool, port int64) int64 {
	for taken[strconv.FormatInt(port, 10)] {
		port++
	}
	taken[strconv.FormatInt(port, 10)] = true
	return port
}

// copyProxyVariables gives the agent those of the first client that sets a proxy for HTTPS.
// If none does, any client's envFrom may hold one.
func (j *injection) copyProxyVariables() {
	clients := j.clients
	if i := slices.IndexFunc(clients, setsProxy); i >= 0 {
		clients = clients[i : i+1]
	}
	var possible, explicit []object
	seen, sources := map[string]bool{}, 0
	for _, client := range clients {
		if len(explicit) == 0 {
			explicit = j.explicitProxyVariables(client)
		}
		sources += len(children(client, "envFrom"))
		if sources > maxSources {
			j.warn("the agent looks for a proxy in at most %d sources of envFrom; set HTTPS_PROXY in env", maxSources)
			break
		}
		for _, v := range slices.Backward(j.possibleProxyVariables(client)) {
			if key := fmt.Sprint(v); !seen[key] {
				seen[key] = true
				possible = append(possible, v)
			}
		}
	}
	slices.Reverse(possible) // The last variable of a name counts, so the first client's do.
	if all := slices.Concat(possible, explicit); len(all) > 0 {
		j.agent["env"] = listOf(all...)
	}
}

func setsProxy(container object) bool {
	return slices.ContainsFunc(httpsVariables, func(name string) bool { return isSet(container, name) })
}

// explicitProxyVariables returns copies of those in a container's env, and of the variables that they refer to.
func (j *injection) explicitProxyVariables(container object) (copied []object) {
	wanted := map[string]bool{}
	for _, name := range proxyVariables {
		wanted[name] = true
	}
	for _, variable := range slices.Backward(children(container, "env")) {
		if !wanted[text(variable, "name")] {
			continue
		}
		copied = append(copied, runtime.DeepCopyJSON(variable))
		for _, part := range j.partsOf(variable) {
			wanted[part] = true
		}
	}
	slices.Reverse(copied)
	return copied
}

// partsOf returns the names that a variable's value refers to.
func (j *injection) partsOf(variable object) (names []string) {
	unescaped := strings.ReplaceAll(text(variable, "value"), "$$", "") // The kubelet does not expand $$(NAME).
	for _, found := range reference.FindAllStringSubmatch(unescaped, maxReferences+1) {
		names = append(names, found[1])
	}
	return j.firstParts(names)
}

// firstParts keeps as many names as the agent takes, and warns if there are more.
func (j *injection) firstParts(names []string) []string {
	if len(names) <= maxReferences {
		return names
	}
	j.warn("the agent takes at most %d parts of its proxy variables from other variables; write the rest out", maxReferences)
	return names[:maxReferences]
}

// missingParts returns the names that a container's proxy variables refer to before its env defines them.
func (j *injection) missingParts(container object) (names []string) {
	var ofProxies, ofLists []string
	defined := map[string]bool{}
	for _, variable := range j.explicitProxyVariables(container) {
		parts := &ofProxies
		if slices.Contains(bypassVariables, text(variable, "name")) {
			parts = &ofLists
		}
		for _, part := range j.partsOf(variable) {
			if !defined[part] && len(part) <= validation.DNS1123SubdomainMaxLength { // No key is longer.
				*parts = append(*parts, part)
			}
		}
		defined[text(variable, "name")] = true
	}
	for _, name := range slices.Concat(ofProxies, ofLists) { // The agent needs its proxy most.
		if len(names) <= maxReferences && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return j.firstParts(names)
}

// possibleProxyVariables returns the proxy variables that a container's envFrom may hold, and their parts.
// The agent takes nothing else from there, since the rest may be keys, or may look like its own settings.
func (j *injection) possibleProxyVariables(container object) (variables []object) {
	if len(children(container, "envFrom")) == 0 {
		return nil
	}
	isInEnv := func(name string) bool { return named(container, "env", name) != nil }
	names := append(slices.DeleteFunc(slices.Clone(proxyVariables), isInEnv), j.missingParts(container)...)
	for _, source := range children(container, "envFrom") {
		kind := "configMap"
		if source["secretRef"] != nil {
			kind = "secret"
		}
		sourceName := text(child(source, kind+"Ref"), "name")
		if len(sourceName) > validation.DNS1123SubdomainMaxLength { // The API server will refuse the pod.
			continue
		}
		for _, name := range names {
			key, fits := strings.CutPrefix(name, text(source, "prefix"))
			if fits && key != "" {
				from := object{"name": sourceName, "key": key, "optional": true}
				variables = append(variables, object{"name": name, "valueFrom": object{kind + "KeyRef": from}})
			}
		}
	}
	return variables
}

// leadProxyToAgent changes the clients' HTTPS_PROXY, unless the spec shows that the agent can answer in that proxy's
// place. A hosts file cannot lead an address elsewhere, and the port may be one that the pod or its node listens on.
func (j *injection) leadProxyToAgent(taken map[string]bool) {
	own := proxyIn(j.agent, "HTTPS_PROXY")
	if !isSet(j.agent, "HTTPS_PROXY") {
		own = proxyIn(j.agent, "https_proxy")
	}
	likely := cmp.Or(own, proxyIn(j.agent, "https_proxy")) // The capitals may come from a source that lacks them.
	mayAnswer := !j.onHostNetwork() && (likely == nil || isName(likely.Hostname()) && !taken[cmp.Or(likely.Port(), "80")])
	address := j.listenAddress(taken)
	changed, nameNeeded := false, false
	for _, client := range j.clients {
		hasSources := len(children(client, "envFrom")) > 0
		nameNeeded = nameNeeded || hasSources && !setsProxy(client)
		for _, name := range httpsVariables {
			proxy := proxyIn(client, name)
			if mayAnswer && own != nil && proxy != nil && proxy.Host == own.Host {
				nameNeeded = true
			} else if isSet(client, name) {
				setVariable(client, name, "http://"+address)
				if hasSources { // A source may hold the capitals, which Go would prefer.
					setVariable(client, "HTTPS_PROXY", "http://"+address)
				}
				changed = true
			}
		}
	}
	if !changed {
		j.addFlag("listen", "127.0.0.1:0")
		return
	}
	j.addFlag("listen", address)
	if !mayAnswer || !nameNeeded {
		j.addFlag("answer-for-proxy", "false")
	}
	if !mayAnswer && nameNeeded {
		j.warn("a container that gets a proxy only from envFrom bypasses the agent; if one does, set HTTPS_PROXY in its env")
	}
}

// listenAddress returns one at which the agent can be the clients' proxy.
func (j *injection) listenAddress(taken map[string]bool) string {
	host := "127.0.0.1"
	if j.onHostNetwork() { // Each target has its own address, since a node may run several.
		hash := fnv.New32a()
		_, _ = hash.Write([]byte(j.Target.Name)) // It never fails.
		sum := hash.Sum(nil)
		host = fmt.Sprintf("127.0.%d.%d", 1+sum[0]%254, 1+sum[1]%254)
	}
	return fmt.Sprintf("%s:%d", host, takePort(taken, listenPort))
}

// proxyIn returns the proxy in a container's variable, without its login. It is nil unless the pod's spec shows it.
func proxyIn(container object, name string) *url.URL {
	value := variable(container, name)
	if _, rest, hasScheme := strings.Cut(value, "://"); hasScheme {
		value = rest
	}
	proxy, err := url.Parse("http://" + value[strings.LastIndex(value, "@")+1:])
	if err != nil || proxy.Host == "" || reference.MatchString(proxy.Host) {
		return nil
	}
	return proxy
}

// variable returns "" for one that is missing, or whose value comes from elsewhere.
func variable(container object, name string) string {
	return text(named(container, "env", name), "value")
}

func isName(host string) bool { return host != "localhost" && net.ParseIP(host) == nil }

// reachService lets the agent find a broker in its own cluster, which a proxy and a node's resolver do not know.
func (j *injection) reachService() {
	host, _, _ := net.SplitHostPort(j.Broker)
	if !strings.Contains(host+".", ".svc.") {
		return
	}
	if j.agent["env"] != nil {
		j.bypassProxy(host)
	}
	switch policy := text(j.spec, "dnsPolicy"); {
	case policy == "None":
		j.warn("its dnsPolicy is None, so it starts only if its own name servers know %s", host)
	case j.onHostNetwork():
		j.spec["dnsPolicy"] = "ClusterFirstWithHostNet"
	case policy == "Default":
		j.spec["dnsPolicy"] = "ClusterFirst"
	}
}

// bypassProxy adds a host to the agent's NO_PROXY. The pod's lists get other names and keep their places, so the kubelet
// expands them as it does for the clients. If a source lacks one, the reference stays as it is, and matches no host.
func (j *injection) bypassProxy(host string) {
	variables := children(j.agent, "env")
	lists := map[string]bool{}
	for _, v := range variables {
		if value := text(v, "value"); value != "" {
			v["value"] = toPodsLists.Replace(value)
		}
		if name := text(v, "name"); slices.Contains(bypassVariables, name) {
			v["name"] = "POD_" + name
			lists["$(POD_"+name+")"] = true
		}
	}
	all := strings.Join(append(slices.Sorted(maps.Keys(lists)), host), ",")
	j.agent["env"] = listOf(append(variables, object{"name": "NO_PROXY", "value": all})...)
}
